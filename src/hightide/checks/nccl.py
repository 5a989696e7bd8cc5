"""The `performance` check on GPUs: NCCL's all-gather between the nodes of a slice, two at a time."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib import resources

from hightide.checks.nccl_output import Output
from hightide.checks.nccl_pairing import WRONG, Pair, Pairing, Trial
from hightide.checks.runner import Ending, Failure, Runner
from hightide.checks.speeds import Slow, Standard
from hightide.checks.view import is_ready, name_of
from hightide.cloud.cloud import in_thread
from hightide.resources.fast_network import plugin_of
from hightide.resources.fields import at, merged
from hightide.resources.mirror import mirrored_image
from hightide.resources.nccl_plugins import REGISTRY
from hightide.resources.pods import accelerators, pod_template
from hightide.spec.config import Config
from hightide.spec.pool import Pool
from hightide.spec.slices import Slice
from hightide.spec.values import Json

KIND = "performance"
PAIRS_AT_ONCE = 128
LIMIT_SECONDS = 120
"""How long `all_gather_perf` may run. NCCL often hangs where it meets a fault."""
# The installers of TCPX and TCPXO hold the test too. That of gIB has it in an image of its own.
# It runs with the node's NCCL, which may be newer than the test but not older, so the release is an early one.
_GIB_IMAGES = {
    "a3-ultragpu-8g": f"{REGISTRY}/gpudirect-gib/nccl-plugin-gib-diagnostic:v1.0.6",
    "a4-highgpu-8g": f"{REGISTRY}/gpudirect-gib/nccl-plugin-gib-diagnostic:v1.0.6",
    "a4x-highgpu-4g": f"{REGISTRY}/gpudirect-gib/nccl-plugin-gib-diagnostic-arm64:v1.0.6",
}
_HOSTNAME, _ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
_PLACE = [f"cloud.google.com/gce-topology-{level}" for level in ("block", "subblock")]
_UNFIT_IMAGE = re.compile(r"^The image has no .*|error while loading shared libraries.*|symbol lookup error.*", re.M)


@dataclass(frozen=True)
class Pairs:
    figures: dict[str, float] = field(default_factory=dict)
    """Each node's best bus bandwidth, in GB/s."""
    slow: list[Slow] = field(default_factory=list)
    """The nodes that were slow twice, the second time beside a good node if there is one."""
    failures: list[Failure] = field(default_factory=list)
    simulated: bool = False
    note: str = ""
    """Why some nodes, or all, were not measured."""


def image_for(config: Config, pool: Pool) -> str | None:
    """Return the image that measures the pool, or None if the pool is not measured."""
    plugin, settings = plugin_of(config, pool), config.checks.performance
    default = plugin and _GIB_IMAGES.get(pool.machine_type, plugin.installer_image)
    if not (default and settings.enabled):
        return None
    return settings.nccl_image or mirrored_image(config.mirror, default)


def applies(config: Config, pool: Pool) -> bool:
    """Return whether the pool has whole GPUs on a fast network, and the check is on."""
    return image_for(config, pool) is not None


async def measure_pairs(runner: Runner, one: Slice, nodes: list[Json], standard: Standard) -> Pairs:
    """Measure each node beside another of its zone, and try those that did badly again beside good ones."""
    present = {name_of(node): node for node in nodes}
    trials: list[Trial] = []
    lost: list[str] = []
    rounds, simulated = 0, False
    while True:
        zones = _by_zone(present.values())
        pairing = Pairing(zones, trials, standard)
        if (lost and not one.pool.scales) or not (pairs := pairing.next_round(rounds)):
            break
        endings = await _run_round(runner, one, pairs, present)
        latest = [read_trial(pair, ending) for pair, ending in zip(pairs, endings, strict=True)]
        simulated |= any(host.result.get("simulated") is True for ending in endings for host in ending.hosts)
        if any(trial.failure for trial in latest):
            lost += await _lost(runner, one, present)
            present = {name: node for name, node in present.items() if name not in lost}
        trials += [trial for trial in latest if not trial.failure or present.keys() >= set(trial.pair)]
        rounds += 1
    slow, failures = pairing.verdict()
    if lost and not one.pool.scales:
        failures.append(Failure("nodes", f"lost during the check: {_listed(lost)}"))
    left_out = {
        "no other node in its zone to pair with": [zone[0] for zone in zones if len(zone) == 1],
        "left the pool during the check": lost,
        "not judged, as the check had already failed": pairing.unsettled,
    }
    note = "; ".join(f"{_listed(names)}: {why}" for why, names in left_out.items() if names)
    return Pairs(pairing.figures, slow, failures, simulated, note if nodes else "it has no nodes")


def _by_zone(nodes: Collection[Json]) -> list[list[str]]:
    """Return the names of each zone's nodes, with neighbours in the data centre next to each other."""
    zones = defaultdict(list)
    for node in sorted(nodes, key=lambda node: [*(_label(node, key) for key in _PLACE), name_of(node)]):
        zones[_label(node, _ZONE)].append(name_of(node))
    return list(zones.values())


def _label(node: Json, key: str) -> str:
    return str(at(node, "metadata.labels", {}).get(key, ""))


def _listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)


async def _lost(runner: Runner, one: Slice, nodes: dict[str, Json]) -> list[str]:
    """Return the nodes that are gone or not Ready. One that GKE has repaired keeps its name, but not its UID."""
    ready = {node["metadata"]["uid"] for node in await in_thread(runner.view.nodes, one.name) if is_ready(node)}
    return [name for name, node in nodes.items() if node["metadata"]["uid"] not in ready]


async def _run_round(runner: Runner, one: Slice, pairs: list[Pair], nodes: dict[str, Json]) -> list[Ending]:
    """Each pair has a Job, so that one failure ends no other pair's run."""
    template, turns = pair_template(runner.config, one), asyncio.Semaphore(PAIRS_AT_ONCE)

    async def run(number: int, pair: Pair) -> Ending:
        on_pair = {"key": _HOSTNAME, "operator": "In", "values": [_label(nodes[name], _HOSTNAME) for name in pair]}
        required = {"nodeSelectorTerms": [{"matchExpressions": [on_pair]}]}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
        async with turns:
            # Every round counts from 0, so the first round clears whatever Jobs a killed run has left.
            return await runner.run(KIND, f"{one.name}/{number}", merged(template, {"spec": {"affinity": affinity}}), 2)

    runs = [asyncio.create_task(run(number, pair)) for number, pair in enumerate(pairs)]
    try:
        return await asyncio.gather(*runs)
    finally:
        # After an error in one, the others must delete their Jobs before anything else asks for the GPUs.
        for task in runs:
            task.cancel()
        await asyncio.gather(*runs, return_exceptions=True)


def pair_template(config: Config, one: Slice) -> Json:
    """Return a pod with the interfaces, plug-in and variables that a job gets, so that a job's speed is measured."""
    variables = {"GPUS": one.pool.gpus, "LIMIT_SECONDS": LIMIT_SECONDS}
    if one.pool.machine.family == "a4x":
        # Over NVLink the pair would never use its NICs.
        variables["NCCL_MNNVL_ENABLE"] = 0
    script = resources.files("hightide.checks").joinpath("nccl.sh").read_text()
    container = {
        "image": image_for(config, one.pool),
        # The kubelet expands $(NAME) in a command, and reads $$ as $.
        "command": ["bash", "-c", script.replace("$", "$$")],
        "env": [{"name": name, "value": str(value)} for name, value in variables.items()],
        "resources": accelerators(one.pool),
    }
    return pod_template(config, container, one.pool, one.name)


def read_trial(pair: Pair, ending: Ending) -> Trial:
    """Say what one pair's Job found. What NCCL said of its network explains a crash or a hang, so it comes first."""
    leader = next((host for host in ending.hosts if host.index == 0), None)
    output, both = Output.parse(leader.log if leader else ""), " and ".join(sorted(pair))
    by_pod = pair if leader and leader.node == pair[0] else pair[::-1]

    def failed(cause: str, message: str) -> Trial:
        return Trial(pair, failure=Failure(cause, message))

    def nodes_of(pods: set[int]) -> str:
        return both if len(pods) > 1 else by_pod[0 not in pods]

    if output.on_sockets:
        return failed("sockets", f"NCCL fell back to sockets on {nodes_of(output.on_sockets)}")
    if output.without_network:
        return failed("sockets", f"NCCL could not start the fast network on {nodes_of(output.without_network)}")
    if output.is_wrong:
        return failed(WRONG, f"the all-gather between {both} gave wrong values")
    if unfit := _UNFIT_IMAGE.search("\n".join(host.log for host in ending.hosts)):
        remedy = "set `checks.performance.nccl_image` to an image that fits the nodes' NCCL plug-in"
        return failed("image", f"all_gather_perf could not start ({unfit[0][:300]}); {remedy}")
    if ending.failure:
        # New nodes would not mend ssh or MPI.
        is_setup = ending.failure.cause == "crash" and leader and leader.log and not output.has_started
        return failed("job" if is_setup else ending.failure.cause, f"between {both}, {ending.failure.message}")
    if leader is None or leader.log_error:
        return failed("logs", f"{leader}: {leader.log_error}" if leader else f"the pods on {both} left no log")
    # Neither says anything against the nodes. A program built without MPI runs alone, at a bus bandwidth of 0.
    if not output.bus_gbps:
        return failed("job", f"all_gather_perf printed no bandwidth between {both}: {leader.tail}")
    if output.networks.keys() != {0, 1}:
        return failed("job", f"NCCL did not say which network it used between {both}")
    return Trial(pair, output.bus_gbps)
