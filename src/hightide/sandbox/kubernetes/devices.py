"""Device counts: real JAX on CPU devices for small TPU Jobs, and the nodes' state for the rest."""

import asyncio
import json
import uuid
from contextlib import ExitStack
from dataclasses import dataclass, field

from hightide.sandbox.kubernetes.api import Api, Json
from hightide.sandbox.kubernetes.fleet import Fleet
from hightide.sandbox.kubernetes.networks import Peers, is_resolvable
from hightide.sandbox.kubernetes.pods import Pod
from hightide.sandbox.kubernetes.pools import GPU, TPU, Node
from hightide.sandbox.kubernetes.processes import reserve_port
from hightide.sandbox.kubernetes.runtime import run_python

SPEED_MARK = "HIGHTIDE_SPEED"
# What a sound device is made to show: TFLOP/s, and GB/s of memory and of all-reduce. They are made up.
SPEEDS = {
    "v4": (230, 1000, 140),
    "v5e": (165, 680, 70),
    "v5p": (380, 2200, 280),
    "v6e": (790, 1360, 230),
    "7x": (900, 3200, 180),
}


@dataclass(frozen=True)
class Host:
    """One pod's hardware at the moment it starts."""

    pool: str
    devices: int
    alone: bool  # it fell back to the CPU and joins nobody
    wrong_sum: bool
    pace: float  # the share of its full speed at which it works

    @classmethod
    def of(cls, pod: Pod, node: Node) -> "Host":
        tpu, alone = node.pool.machine.tpu, "cpu-fallback" in node.faults or not pod.asks_for(TPU)
        devices = (tpu.chips - ("missing-chip" in node.faults)) * tpu.devices_per_chip if tpu and not alone else 1
        return cls(node.pool.name, devices, alone, "wrong-sum" in node.faults, 0.5 if "slow" in node.faults else 1)


@dataclass
class Rendezvous:
    """The pods of one Job, or of one JobSet over several slices, that count together."""

    size: int
    slices: int
    hosts: dict[int, Host] = field(default_factory=dict)  # by their place in the whole
    complete: asyncio.Event = field(default_factory=asyncio.Event)
    present: int = 0
    port: int | None = None  # the coordinator's, when JAX runs for real
    held: ExitStack = field(default_factory=ExitStack)


class DeviceCounter:
    def __init__(self, api: Api, fleet: Fleet) -> None:
        self._api, self._fleet = api, fleet
        self._meetings: dict[str, Rendezvous] = {}

    async def count(self, pod: Pod, node: Node) -> int:
        """Write the pod's log and return its exit code."""
        if pod.asks_for(GPU):
            return await self._count_gpus(pod, node)
        host = Host.of(pod, node)
        if "crash" in node.faults or not host.devices:
            cause = "the chips did not answer" if host.devices else "no TPU chip found"
            pod.say(f"RuntimeError: Unable to initialize backend 'tpu': INTERNAL: {cause} on {node.name} (simulated)")
            return 1
        together = node.pool.slice_hosts > 1 and pod.asks_for(TPU) > 0 and gets_worker_ids(pod)
        if together:
            await self._resolvable(pod)
        key, index, size, slices = await self._place(pod) if together else (pod.uid, 0, 1, 1)
        meeting = self._meetings.setdefault(key, Rendezvous(size, slices))
        meeting.present += 1
        try:
            if not meeting.complete.is_set():
                meeting.hosts[index] = host
                if len(meeting.hosts) == meeting.size:
                    self._begin(meeting, pod)
            await meeting.complete.wait()
            code = await self._count_tpus(pod, meeting, index)
            if code == 0 and "MEASURE" in pod.environment():
                _say_speeds(pod, node, meeting)
            return code
        finally:
            meeting.present -= 1
            if not meeting.complete.is_set():
                meeting.hosts.pop(index, None)
            if not meeting.present:
                self._meetings.pop(key).held.close()

    async def _place(self, pod: Pod) -> tuple[str, int, int, int]:
        """A pod's meeting, its place there, and how many hosts and slices are to come.

        Slices join only if they are told how many they are, and a coordinator that is one of their hosts.
        """
        env, hosts = pod.environment(), pod.job["spec"]["parallelism"]
        slices, coordinator = int(env.get("MEGASCALE_NUM_SLICES", 1)), env.get("MEGASCALE_COORDINATOR_ADDRESS", "")
        if slices == 1 or coordinator.partition(".")[0] not in (await Peers.of(self._api, pod)).hostnames:
            return pod.job["metadata"]["uid"], pod.index, hosts, 1
        return pod.attempt, int(env.get("MEGASCALE_SLICE_ID", 0)) * hosts + pod.index, slices * hosts, slices

    async def _resolvable(self, pod: Pod) -> None:
        if not await is_resolvable(self._api, pod):
            pod.say(f"DNS resolution failed: no headless Service {pod.spec['subdomain']} selects this pod (simulated)")
            while not await is_resolvable(self._api, pod):
                await asyncio.sleep(1)

    def _begin(self, meeting: Rendezvous, pod: Pod) -> None:
        busy = sum(other.size for other in self._meetings.values() if other.port)
        job_size = pod.job.get("spec", {}).get("parallelism", 1)
        room = self._fleet.faults.real_pods
        # Real JAX cannot be made to add wrongly.
        if busy + meeting.size <= room and job_size <= room and not any(h.wrong_sum for h in meeting.hosts.values()):
            meeting.port = meeting.held.enter_context(reserve_port()).getsockname()[1]
        meeting.complete.set()

    async def _count_tpus(self, pod: Pod, meeting: Rendezvous, index: int) -> int:
        pools = sorted({host.pool for host in meeting.hosts.values()})
        if len(pools) != meeting.slices or index not in meeting.hosts:
            pod.say(f"RuntimeError: The Job's pods do not form one slice; they are in {', '.join(pools)} (simulated)")
            return 1
        host = meeting.hosts[index]
        peers = [index] if host.alone else sorted(number for number, peer in meeting.hosts.items() if not peer.alone)
        if meeting.port:
            env = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(host.devices), "TPU_SKIP_MDS_QUERY": "1"}
            if len(peers) > 1:
                env |= {
                    "JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{meeting.port}",
                    "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{meeting.port}",
                    "JAX_NUM_PROCESSES": str(len(peers)),
                    "JAX_PROCESS_ID": str(peers.index(index)),
                    "TPU_WORKER_ID": str(index),
                    "TPU_WORKER_HOSTNAMES": ",".join(["localhost"] * meeting.size),
                }
            return await run_python(pod, env)
        await asyncio.sleep(self._fleet.faults.check_seconds)
        devices = sum(meeting.hosts[peer].devices for peer in peers)
        return pod.answer(
            platform="cpu",
            devices=devices,
            local_devices=host.devices,
            hosts=len(peers),
            host=peers.index(index),
            sum=devices * (devices - 1) // 2 + host.wrong_sum,
        )

    async def _count_gpus(self, pod: Pod, node: Node) -> int:
        await asyncio.sleep(self._fleet.faults.check_seconds)
        lines = _nvidia_smi(node, pod.asks_for(GPU))
        if node.faults & {"crash", "cpu-fallback"}:
            pod.say("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver. (simulated)")
            return 9
        if not lines:
            pod.say("No devices were found (simulated)")
            return 6
        pod.say(*lines)
        return pod.answer()


def _say_speeds(pod: Pod, node: Node, meeting: Rendezvous) -> None:
    """Follow the figures of a real run, which only say how busy this machine is, with some from the nodes' state."""
    assert node.pool.machine.tpu
    tflops, memory, all_reduce = SPEEDS[node.pool.machine.tpu.generation]
    hosts, pace = meeting.hosts.values(), Host.of(pod, node).pace
    figures = {"tflops": tflops * pace, "memory_gbps": memory * pace}
    if sum(host.devices for host in hosts) > 1:
        figures["all_reduce_gbps"] = all_reduce * min(host.pace for host in hosts)
    if meeting.port:
        logged = (line.text.decode(errors="replace").partition(" ") for line in pod.log.last(200))
        measured: Json = next((json.loads(text) for mark, _, text in logged if mark == SPEED_MARK), {})
        figures = {name: figure for name, figure in figures.items() if name in measured}
    rounds = {name: [figure, figure] for name, figure in figures.items()}
    pod.say(f"{SPEED_MARK} {json.dumps({**rounds, 'simulated': True})}")


def sharing_violation(pod: Pod, node: Node) -> str | None:
    """Why GKE's device plugin would refuse the pod its shared GPUs."""
    pool = node.pool
    if pod.asks_for(GPU) > 1 and pool.sharing == "TIME_SHARING":
        return f"invalid request for sharing GPU (time-sharing), at most 1 {GPU} can be requested on GPU nodes"
    if pod.asks_for(GPU) > 1 and pool.sharing == "MPS" and pool.gpus * pool.partitions > 1:
        return f"invalid request for sharing GPU (MPS), at most 1 {GPU} can be requested on multi-GPU nodes"
    return None


def gets_worker_ids(pod: Pod) -> bool:
    job = pod.job.get("spec", {})
    return job.get("completionMode") == "Indexed" and job["parallelism"] > 1 and "subdomain" in pod.spec


def _nvidia_smi(node: Node, asked: int) -> list[str]:
    pool = node.pool
    units = 1 if pool.sharing else asked  # whole GPUs, or MIG instances
    per_gpu = [min(pool.partitions, units - first) for first in range(0, units, pool.partitions)]
    if "missing-chip" in node.faults:
        per_gpu.pop()

    def identity(*place: int) -> uuid.UUID:
        return uuid.uuid5(uuid.NAMESPACE_DNS, f"{node.name}{place}")

    lines = []
    for gpu, instances in enumerate(per_gpu):
        lines.append(f"GPU {gpu}: {pool.gpu and pool.gpu.model} (UUID: GPU-{identity(gpu)})")
        if pool.partition:
            lines += [
                f"  MIG {pool.partition:<11} Device {n:>2}: (UUID: MIG-{identity(gpu, n)})" for n in range(instances)
            ]
    return lines
