"""The device count: every host of a slice must see exactly what was paid for."""

import re
from collections.abc import Iterator
from dataclasses import replace
from importlib import resources

from hightide.checks.runner import Ending, Failure, Host, Runner
from hightide.checks.view import name_of
from hightide.cloud.cloud import in_thread
from hightide.resources.fields import at, merged
from hightide.resources.mirror import image_of
from hightide.resources.pods import NODE_POOL_LABEL, accelerators, pod_template
from hightide.spec.config import Config
from hightide.spec.pool import Pool
from hightide.spec.slices import Slice
from hightide.spec.values import Json
from hightide.state.checks import Check

KIND = "device-count"
SCRIPT = resources.files("hightide.checks").joinpath("count_devices.py").read_text()
_HOSTNAME = "kubernetes.io/hostname"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NVIDIA_PATHS = {
    "PATH": "/usr/local/nvidia/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LD_LIBRARY_PATH": "/usr/local/nvidia/lib64",
}


def expected_devices(pool: Pool, nodes: int) -> int:
    return nodes * (pool.devices_per_node if pool.machine.tpu else pool.allocatable_per_node)


async def count_devices(runner: Runner, one: Slice, nodes: list[Json]) -> tuple[Check, Ending]:
    """Return the check and its pods' logs. With no nodes, the Job wakes one host, or one slice."""
    pool, pods = one.pool, len(nodes) or one.pool.hosts
    if short := list(_short_nodes(pool, nodes)):
        offered = sum(allocatable(node, pool) for node in nodes)
        found = expected_devices(pool, offered) // pool.allocatable_per_node
        ending = Ending(KIND, one.name)
        return ending.as_check(*short, expected=expected_devices(pool, pods), found=found), ending
    template = _template(runner, one)
    ending = await runner.run(KIND, one.name, template, pods, wakes_nodes=not nodes)
    if not (pool.is_multi_host or ending.failure):
        ending, pods = await _on_every_node(runner, one, template, nodes, ending)
    if pool.machine.tpu:
        found, failures = judge_tpus(ending, pool, pods, runner.cloud.connection.jax_platform)
    else:
        found, failures = judge_gpus(ending, pool, pods, nodes or await in_thread(runner.view.nodes, one.name))
    return ending.as_check(*failures, expected=expected_devices(pool, pods), found=found), ending


async def _on_every_node(
    runner: Runner, one: Slice, template: Json, nodes: list[Json], ending: Ending
) -> tuple[Ending, int]:
    """A pod that ends early frees its node for the next pod, so the nodes that got none are asked by name.

    Returns one answer from each node, and how many nodes should have answered.
    """
    hosts = {host.node: host for host in ending.hosts}
    left = [node for node in nodes if name_of(node) not in hosts]
    if left and one.pool.scales:
        still_there = set(map(name_of, await in_thread(runner.view.nodes, one.name)))
        left = [node for node in left if name_of(node) in still_there]
    pods = max(len(hosts) + len(left), 1)
    while left and ending.hosts and not ending.failure:
        names = [node["metadata"]["labels"][_HOSTNAME] for node in left]
        terms = [{"matchExpressions": [{"key": _HOSTNAME, "operator": "In", "values": names}]}]
        pinned = merged(template, {"spec": {"affinity": {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}}}})
        ending = await runner.run(KIND, one.name, pinned, len(left))
        hosts |= {host.node: host for host in ending.hosts}
        if ending.failure:
            unchecked = f"on {', '.join(map(name_of, left[:8]))}: {ending.failure.message}"
            ending = replace(ending, failure=replace(ending.failure, message=unchecked))
        left = [node for node in left if name_of(node) not in hosts]
    return replace(ending, hosts=list(hosts.values())), pods


def _template(runner: Runner, one: Slice) -> Json:
    pool = one.pool
    measures = runner.config.checks.performance.enabled
    container = jax_container(runner.config, pool.hosts, measures) if pool.machine.tpu else _nvidia_smi(runner)
    container |= {"resources": accelerators(pool)}
    # Counting GPUs must not depend on the NCCL plug-in.
    template = pod_template(runner.config, container, pool, one.name, fast_network=not pool.gpus)
    if not pool.divides_gpus:
        return template
    labels = {NODE_POOL_LABEL: one.name}
    apart = {"podAntiAffinity": {_REQUIRED: [{"labelSelector": {"matchLabels": labels}, "topologyKey": _HOSTNAME}]}}
    return dict(merged(template, {"metadata": {"labels": labels}, "spec": {"affinity": apart}}))


def jax_container(config: Config, hosts: int, measures: bool = False) -> Json:
    return {
        "image": image_of(config, config.checks, "jax_image"),
        "command": ["python3", "-c", SCRIPT],
        "env": [{"name": "HOSTS", "value": str(hosts)}, *[{"name": "MEASURE", "value": "1"}] * measures],
        "ports": [{"containerPort": port} for port in (8471, 8431, 8476)],
    }


def _nvidia_smi(runner: Runner) -> Json:
    return {
        "image": image_of(runner.config, runner.config.checks, "gpu_image"),
        "command": ["nvidia-smi", "-L"],
        "env": [{"name": name, "value": value} for name, value in _NVIDIA_PATHS.items()],
    }


def judge_tpus(ending: Ending, pool: Pool, pods: int, platform: str, slices: int = 1) -> tuple[int, list[Failure]]:
    hosts = slices * pool.hosts
    devices = hosts * pool.devices_per_node
    # From a host's own fault to what it makes the others see, so that the culprit is named first.
    wanted = {
        "platform": (platform, "runs on {found}, not {wanted}"),
        "local_devices": (pool.devices_per_node, "has {found} of its {wanted} devices"),
        "hosts": (hosts, "sees {found} of {wanted} hosts"),
        "devices": (devices, "sees {found} of {wanted} devices"),
        "sum": (devices * (devices - 1) // 2, "got {found} from the all-reduce, not {wanted}"),
    }
    answered = [host for host in ending.hosts if host.result]
    failures = [Failure("crash", f"{host} printed no result: {host.tail}") for host in ending.hosts if not host.result]
    if len(ending.hosts) != pods:
        failures.append(Failure("hosts", f"{len(ending.hosts)} of {pods} hosts ran"))
    for field, (value, wording) in wanted.items():
        wrong = [host for host in answered if host.result.get(field) != value]
        if wrong and not failures:
            failures = [
                Failure(field, f"{host} {wording.format(found=host.result.get(field), wanted=value)}") for host in wrong
            ]
    if pool.is_multi_host and not failures and len({host.result.get("host") for host in answered}) != pods:
        failures.append(Failure("hosts", "two hosts took the same process index"))
    counts = [int(host.result.get("devices", 0)) for host in answered]
    return (max(counts, default=0) if pool.is_multi_host else sum(counts)), failures


def judge_gpus(ending: Ending, pool: Pool, pods: int, nodes: list[Json]) -> tuple[int, list[Failure]]:
    """A pod gets one part of a divided GPU, so there the number of parts is the node's own word."""

    def listed(host: Host) -> int:
        return len(re.findall(r"^\s+MIG " if pool.gpu and pool.gpu.partition else r"^GPU \d", host.log, re.MULTILINE))

    def count(host: Host) -> int:
        node = next((node for node in nodes if name_of(node) == host.node), None)
        parts = allocatable(node, pool) if node else 0
        return listed(host) * parts if pool.divides_gpus else listed(host)

    wanted = pool.allocatable_per_node
    short = [host for host in ending.hosts if count(host) != wanted]
    failures = [Failure("devices", f"{host} has {count(host)} of its {wanted} GPUs") for host in short]
    if len(ending.hosts) != pods:
        failures.append(Failure("hosts", f"{len(ending.hosts)} of {pods} hosts ran"))
    return sum(map(count, ending.hosts)), failures


def allocatable(node: Json, pool: Pool) -> int:
    return int(at(node, "status.allocatable", {}).get(pool.resource, 0))


def _short_nodes(pool: Pool, nodes: list[Json]) -> Iterator[Failure]:
    for node in nodes:
        if (has := allocatable(node, pool)) < pool.allocatable_per_node:
            yield Failure(
                "devices", f"node {name_of(node)} offers {has} of its {pool.allocatable_per_node} {pool.resource}"
            )
