"""The device count: every host of a slice must see exactly what was paid for."""

import re
from collections.abc import Iterator
from importlib import resources

from hightide.checks.runner import Ending, Failure, Host, Runner
from hightide.checks.view import name_of
from hightide.cloud.record import Check
from hightide.resources.fields import at, merged
from hightide.resources.mirror import image_of
from hightide.resources.pods import NODE_POOL_LABEL, accelerators, pod_template
from hightide.spec.pool import Pool
from hightide.spec.slices import Slice
from hightide.spec.values import Json

KIND = "device-count"
_NVIDIA_PATHS = {
    "PATH": "/usr/local/nvidia/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LD_LIBRARY_PATH": "/usr/local/nvidia/lib64",
}


def expected_devices(pool: Pool, nodes: int) -> int:
    return nodes * (pool.devices_per_node if pool.machine.tpu else pool.allocatable_per_node)


async def count_devices(runner: Runner, one: Slice, nodes: list[Json]) -> Check:
    """With no nodes, the Job wakes one host, or one slice."""
    pool, config, pods = one.pool, runner.config, len(nodes) or one.pool.hosts
    container = _jax(runner, pool) if pool.machine.tpu else _nvidia_smi(runner)
    template = pod_template(config, container | {"resources": accelerators(pool)}, pool, one.name)
    if pool.divides_gpus:
        apart = {"labelSelector": {"matchLabels": {NODE_POOL_LABEL: one.name}}, "topologyKey": "kubernetes.io/hostname"}
        affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
        template = merged(
            template, {"metadata": {"labels": {NODE_POOL_LABEL: one.name}}, "spec": {"affinity": affinity}}
        )
    ending = await runner.run(KIND, one.name, template, pods, wakes_nodes=not nodes)
    if pool.machine.tpu:
        found, failures = judge_tpus(ending, pool, pods, runner.cloud.connection.jax_platform)
    else:
        found, failures = judge_gpus(ending, pool, nodes)
    if ending.failure and ending.failure.cause == "unschedulable" and (short := list(_short_nodes(pool, nodes))):
        ending = Ending(
            KIND, one.name, ending.hosts, Failure("devices", f"{short[0].message}; {ending.failure.message}")
        )
    return ending.as_check(*failures, expected=expected_devices(pool, pods), found=found)


def _jax(runner: Runner, pool: Pool) -> Json:
    script = resources.files("hightide.checks").joinpath("count_devices.py").read_text()
    return {
        "image": image_of(runner.config, runner.config.checks, "jax_image"),
        "command": ["python3", "-c", script],
        "env": [{"name": "HOSTS", "value": str(pool.hosts)}],
        "ports": [{"containerPort": port} for port in (8471, 8431, 8476)],
    }


def _nvidia_smi(runner: Runner) -> Json:
    return {
        "image": image_of(runner.config, runner.config.checks, "gpu_image"),
        "command": ["nvidia-smi", "-L"],
        "env": [{"name": name, "value": value} for name, value in _NVIDIA_PATHS.items()],
    }


def judge_tpus(ending: Ending, pool: Pool, pods: int, platform: str) -> tuple[int, list[Failure]]:
    devices = pool.hosts * pool.devices_per_node
    # From a host's own fault to what it makes the others see, so that the culprit is named first.
    wanted = {
        "platform": (platform, "runs on {found}, not {wanted}"),
        "local_devices": (pool.devices_per_node, "has {found} of its {wanted} devices"),
        "hosts": (pool.hosts, "sees {found} of {wanted} hosts"),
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


def judge_gpus(ending: Ending, pool: Pool, nodes: list[Json]) -> tuple[int, list[Failure]]:
    """A pod gets one part of a divided GPU, so there the number of parts is the node's own word."""

    def listed(host: Host) -> int:
        return len(re.findall(r"^\s+MIG " if pool.gpu and pool.gpu.partition else r"^GPU \d", host.log, re.MULTILINE))

    def count(host: Host) -> int:
        node = next((node for node in nodes if name_of(node) == host.node), None)
        parts = allocatable(node, pool) if node else pool.allocatable_per_node
        return listed(host) * parts if pool.divides_gpus else listed(host)

    wanted = pool.allocatable_per_node
    short = [host for host in ending.hosts if count(host) != wanted]
    failures = [Failure("devices", f"{host} has {count(host)} of its {wanted} GPUs") for host in short]
    return sum(map(count, ending.hosts)), failures


def allocatable(node: Json, pool: Pool) -> int:
    return int(at(node, "status.allocatable", {}).get(pool.resource, 0))


def _short_nodes(pool: Pool, nodes: list[Json]) -> Iterator[Failure]:
    for node in nodes:
        if (has := allocatable(node, pool)) < pool.allocatable_per_node:
            yield Failure(
                "devices", f"node {name_of(node)} offers {has} of its {pool.allocatable_per_node} {pool.resource}"
            )
