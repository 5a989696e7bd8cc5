"""Before the end: stop admitting work, give notice, and evict only after the checkpoint period."""

import asyncio
from datetime import datetime

from hightide.checks.view import full_name, pool_of
from hightide.cloud.cloud import in_thread
from hightide.lifecycle.phase import NothingToDo, WindowRun
from hightide.lifecycle.release import Releases
from hightide.lifecycle.summary import Summary
from hightide.resources.fields import at
from hightide.resources.pods import DRAIN_ANNOTATION
from hightide.spec.values import Json
from hightide.state.record import now


async def drain(phase: WindowRun) -> Summary:
    close_time = phase.window.end - phase.settings.close_before
    if phase.window.state not in ("open", "draining"):
        raise NothingToDo(f"The window is {phase.window.state}, so nothing runs in it.")
    # A late drain still gives the whole period, as far as the close allows.
    evict_at = min(now() + phase.settings.time_to_checkpoint, close_time).replace(microsecond=0)
    await phase.in_turn("drain", lambda: _give_notice(phase, evict_at), until=close_time, urgent=True)
    while now() < evict_at and (await work_on(phase))[1]:
        await asyncio.sleep(min(5, (evict_at - now()).total_seconds()))
    return await phase.in_turn("drain", lambda: _evict(phase), until=close_time, urgent=True)


async def work_on(phase: WindowRun) -> tuple[list[Json], list[Json]]:
    """The window's nodes, and users' pods on them."""
    nodes = [node for node in await in_thread(phase.run.view.nodes) if pool_of(node) in phase.window.slices]
    return nodes, await in_thread(phase.run.view.users_pods, nodes)


async def _cordon(phase: WindowRun) -> list[Json]:
    nodes, _ = await work_on(phase)
    patch, open_nodes = phase.run.cloud.kubernetes.patch, [node for node in nodes if not at(node, "spec.unschedulable")]
    await asyncio.gather(*(in_thread(patch, node, {"spec": {"unschedulable": True}}) for node in open_nodes))
    return await in_thread(phase.run.view.users_pods, nodes)


async def _give_notice(phase: WindowRun, evict_at: datetime) -> Summary:
    run, names = phase.run, list(phase.window.slices)
    await phase.become("draining")
    run.state.note(lambda record: [record.released.pop(name, None) for name in names])
    for name in names:
        run.mark(phase.window, name, "draining")
    # Pods get their notice even if Kueue's webhook keeps the queue from being held.
    holding = asyncio.ensure_future(Releases(run, phase.window).sync_queue())
    try:
        notice = {"metadata": {"annotations": {DRAIN_ANNOTATION: evict_at.isoformat().replace("+00:00", "Z")}}}
        await asyncio.gather(*(in_thread(run.cloud.kubernetes.patch, pod, notice) for pod in await _cordon(phase)))
        await holding
    finally:
        holding.cancel()
    return Summary(status="draining")


async def _evict(phase: WindowRun) -> Summary:
    pods = await _cordon(phase)
    await record_cut_off(phase, pods)
    # Not through the eviction API: a disruption budget cannot hold back the end of a reservation.
    await asyncio.gather(*(in_thread(phase.run.cloud.kubernetes.delete, pod) for pod in pods))
    return Summary(status="drained", notes=[f"Cut off: {job}" for job in phase.window.cut_off])


async def record_cut_off(phase: WindowRun, pods: list[Json]) -> None:
    def job_of(pod: Json) -> str:
        owner: Json = next(iter(at(pod, "metadata.ownerReferences", [])), {})
        return f"{owner['kind']} {pod['metadata']['namespace']}/{owner['name']}" if owner else f"Pod {full_name(pod)}"

    jobs = set(map(job_of, pods))
    await phase.edit(lambda stored: setattr(stored, "cut_off", sorted({*stored.cut_off, *jobs})))
    if jobs:
        await phase.alert("drain", "jobs cut off", "\n".join(phase.window.cut_off))
