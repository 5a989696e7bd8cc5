"""NCCL's all-gather between two pods. Nothing runs: the log is made from the pods' specs and their nodes' state."""

import asyncio
import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from hightide.sandbox.kubernetes.api import Api
from hightide.sandbox.kubernetes.fleet import Fleet
from hightide.sandbox.kubernetes.networks import is_resolvable
from hightide.sandbox.kubernetes.pods import Pod
from hightide.sandbox.kubernetes.pools import GPU, Node

SOCKET_GBPS = 4.0
SIZES = (2 << 30, 4 << 30, 8 << 30)
_NVIDIA, _GIB = "/home/kubernetes/bin/nvidia", "/home/kubernetes/bin/gib"


@dataclass(frozen=True)
class Fabric:
    """What a machine type's plug-in needs in a pod, by Google's examples, and what it then gives."""

    network: str
    bus_gbps: float
    nics: int
    host_paths: tuple[str, ...]
    variables: tuple[str, ...]
    needs_daemon: bool = False


def _gib(bus_gbps: float, nics: int) -> Fabric:
    return Fabric("gIB", bus_gbps, nics, (_NVIDIA, _GIB), ("NCCL_NET",))


# The figures are those of Cluster Toolkit's sample runs. It has none for A4 and A4X, which follow from their NICs.
FABRICS = {
    "a3-highgpu-8g": Fabric(
        "GPUDirectTCPX_v7", 71, 4, (_NVIDIA,), ("NCCL_GPUDIRECTTCPX_SOCKET_IFNAME", "NCCL_GPUDIRECTTCPX_CTRL_DEV"), True
    ),
    "a3-megagpu-8g": Fabric(
        "FasTrak", 189, 8, (_NVIDIA, "/dev/aperture_devices"), ("NCCL_FASTRAK_IFNAME", "NCCL_FASTRAK_CTRL_DEV"), True
    ),
    "a3-ultragpu-8g": _gib(329, 8),
    "a4-highgpu-8g": _gib(329, 8),
    "a4x-highgpu-4g": _gib(165, 4),
}


def lacks(pod: Pod, fabric: Fabric) -> Iterator[str]:
    """Yield what keeps the pod off the fast network."""
    interfaces = json.loads(pod.annotations.get("networking.gke.io/interfaces", "[]"))
    networks = {one["network"] for one in interfaces} - {"default"}
    claimed = {claim["name"] for claim in pod.container.get("resources", {}).get("claims", [])}
    # NVIDIA's examples give this name to the claim for NVLink, which brings no NIC.
    has_claim = any("compute-domain" not in name for name in claimed)
    if len(networks) < fabric.nics and not (has_claim or pod.spec.get("hostNetwork")):
        yield f"{fabric.nics} extra interfaces"
    mounted = {mount["name"] for mount in pod.container.get("volumeMounts", [])}
    paths = {one.get("hostPath", {}).get("path") for one in pod.spec.get("volumes", []) if one["name"] in mounted}
    yield from (f"a mount of {path}" for path in fabric.host_paths if paths.isdisjoint({path, f"{path}/lib64"}))
    variables = pod.environment()
    yield from (name for name in fabric.variables if not variables.get(name))
    if "/usr/local/nvidia/lib64" not in variables.get("LD_LIBRARY_PATH", "").split(":"):
        yield "the plug-in in LD_LIBRARY_PATH"
    sidecars = [one for one in pod.spec.get("initContainers", []) if one.get("restartPolicy") == "Always"]
    if fabric.needs_daemon and not any("tcpgpudmarxd" in one["image"] for one in [*sidecars, *pod.spec["containers"]]):
        yield "the plug-in's daemon"


@dataclass(frozen=True)
class Member:
    pod: Pod
    node: Node

    @property
    def fabric(self) -> Fabric:
        return FABRICS.get(self.node.pool.machine_type) or Fabric("Socket", SOCKET_GBPS, 0, (), ())

    @property
    def network(self) -> str:
        return "Socket" if "sockets" in self.node.faults or any(lacks(self.pod, self.fabric)) else self.fabric.network

    @property
    def bus_gbps(self) -> float:
        full = SOCKET_GBPS if self.network == "Socket" else self.fabric.bus_gbps
        return full / 2 if "slow" in self.node.faults else full


@dataclass
class Meeting:
    """The two pods of one Job."""

    members: dict[int, Member] = field(default_factory=dict)  # by completion index
    complete: asyncio.Event = field(default_factory=asyncio.Event)
    present: int = 0


class AllGather:
    def __init__(self, api: Api, fleet: Fleet) -> None:
        self._api, self._fleet = api, fleet
        self._meetings: dict[str, Meeting] = {}

    async def run(self, pod: Pod, node: Node) -> int:
        """Write the pod's log and return its exit code. Pod 0 speaks for both, as it runs mpirun."""
        pod.say("Waiting for the other pod (simulated)")
        while not await is_resolvable(self._api, pod):
            await asyncio.sleep(1)
        meeting = self._meetings.setdefault(pod.attempt, Meeting())
        meeting.members[pod.index] = Member(pod, node)
        meeting.present += 1
        try:
            if len(meeting.members) == 2:
                meeting.complete.set()
            await meeting.complete.wait()
            await asyncio.sleep(self._fleet.faults.check_seconds)
            pair = [member for _, member in sorted(meeting.members.items())]
            pod.answer()
            if not all(member.node.ready and member.node.name in self._fleet.nodes for member in pair):
                pod.say("ORTE has lost communication with a remote daemon. (simulated)")
                return 1
            return 0 if pod.index else _report(pod, pair)
        finally:
            meeting.present -= 1
            if not meeting.present:
                del self._meetings[pod.attempt]


def _report(pod: Pod, pair: list[Member]) -> int:
    ranks = [(member, gpu) for member in pair for gpu in range(member.pod.asks_for(GPU))]
    for member, gpu in ranks:
        pod.say(f"{member.pod.hostname}:{60 + gpu}:{90 + gpu} [{gpu}] NCCL INFO Using network {member.network}")
    for member in pair:
        pod.say(*(f"# {member.pod.hostname} lacks {what} (simulated)" for what in lacks(member.pod, member.fabric)))
        if "crash" in member.node.faults:
            pod.say(f"{member.pod.hostname}: Test CUDA failure common.cu:1030 'unspecified launch failure' (simulated)")
            return 2
    wrong = 16 * any("wrong-sum" in member.node.faults for member in pair)
    pod.say(*_table(min(member.bus_gbps for member in pair), len(ranks), wrong))
    return int(wrong > 0)


def _table(bus_gbps: float, ranks: int, wrong: int) -> Iterator[str]:
    """As nccl-tests prints it. Smaller messages are a little slower."""

    def row(start: str, *cells: object) -> str:
        return start + "  {:>7}  {:>6}  {:>6}  {:>6}".format(*cells) * 2

    def message(*cells: object) -> str:
        return "{:>10}  {:>12}  {:>8}  {:>6}  {:>6}".format(*cells)

    yield f"# {'':52}         out-of-place                       in-place"
    yield row("# " + message("size", "count", "type", "redop", "root"), "time", "algbw", "busbw", "#wrong")
    yield row("# " + message("(B)", "(elements)", "", "", ""), "(us)", "(GB/s)", "(GB/s)", "")
    figures = [bus_gbps * share for share in (0.97, 0.99, 1)]
    for size, bus in zip(SIZES, figures, strict=True):
        algorithm = bus * ranks / (ranks - 1)
        start = "  " + message(size, size // 4 // ranks, "float", "none", -1)
        yield row(start, f"{size / algorithm / 1e3:.0f}", f"{algorithm:.2f}", f"{bus:.2f}", wrong)
    yield f"# Out of bounds values : {2 * len(SIZES) if wrong else 0} {'FAILED' if wrong else 'OK'}"
    yield f"# Avg bus bandwidth    : {sum(figures) / len(figures):g}"
