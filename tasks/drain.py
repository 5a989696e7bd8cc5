"""Before a window ends: notice to its pods, and their eviction."""

import asyncio
from collections.abc import Collection
from datetime import datetime

from prefect import task

from hightide.checks.view import full_name, pool_of
from hightide.cloud.cloud import in_thread
from hightide.resources.fields import at
from hightide.resources.pods import DRAIN_ANNOTATION
from hightide.session import Session
from hightide.spec.values import Json
from hightide.tasks.options import IDEMPOTENT
from hightide.workloads.release import update_queue


@task(task_run_name="notice", **IDEMPOTENT)
async def give_notice(session: Session, node_pools: Collection[str], evict_at: datetime) -> None:
    """Take node pools out of the queue, cordon their nodes, and tell users' pods there when they will be evicted."""
    session.state.note(lambda record: [record.released.pop(name, None) for name in node_pools])
    for name in node_pools:
        session.mark(name, "draining")
    # Pods get their notice even if Kueue's webhook keeps the queue from being held.
    holding = asyncio.ensure_future(update_queue(session))
    try:
        notice = {"metadata": {"annotations": {DRAIN_ANNOTATION: evict_at.isoformat().replace("+00:00", "Z")}}}
        pods = await _cordon(session, node_pools)
        await asyncio.gather(*(in_thread(session.cloud.kubernetes.patch, pod, notice) for pod in pods))
        await holding
    finally:
        holding.cancel()


@task(task_run_name="eviction", **IDEMPOTENT)
async def evict_pods(session: Session, node_pools: Collection[str]) -> None:
    """Delete users' pods on these node pools, and record their jobs as cut off."""
    pods = await _cordon(session, node_pools)
    await record_cut_off(session, pods)
    # Not through the eviction API: a disruption budget cannot hold back the end of a reservation.
    await asyncio.gather(*(in_thread(session.cloud.kubernetes.delete, pod) for pod in pods))


async def pods_on(session: Session, node_pools: Collection[str]) -> list[Json]:
    return await in_thread(session.view.users_pods, await _nodes_of(session, node_pools))


async def record_cut_off(session: Session, pods: list[Json]) -> None:
    def job_of(pod: Json) -> str:
        owner: Json = next(iter(at(pod, "metadata.ownerReferences", [])), {})
        return f"{owner['kind']} {pod['metadata']['namespace']}/{owner['name']}" if owner else f"Pod {full_name(pod)}"

    jobs = set(map(job_of, pods))
    session.edit_window(session.window, lambda stored: setattr(stored, "cut_off", sorted({*stored.cut_off, *jobs})))
    await session.save()


async def _nodes_of(session: Session, node_pools: Collection[str]) -> list[Json]:
    return [node for node in await in_thread(session.view.nodes) if pool_of(node) in node_pools]


async def _cordon(session: Session, node_pools: Collection[str]) -> list[Json]:
    """Cordon the pools' nodes, and return users' pods on them."""
    nodes, patch = await _nodes_of(session, node_pools), session.cloud.kubernetes.patch
    schedulable = [node for node in nodes if not at(node, "spec.unschedulable")]
    await asyncio.gather(*(in_thread(patch, node, {"spec": {"unschedulable": True}}) for node in schedulable))
    return await in_thread(session.view.users_pods, nodes)
