"""Before a window ends: notice to its pods, and their eviction."""

import asyncio
from collections.abc import Collection
from datetime import datetime

from prefect import task

from hightide.checks.nodes import CORDON_ANNOTATION
from hightide.checks.view import has_notice, notice_of, notice_time, pool_of
from hightide.checks.workloads import JOBSET_LABEL
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError
from hightide.resources.fields import at
from hightide.resources.losses import full_name
from hightide.session import Session
from hightide.spec.values import Json
from hightide.state.stored import now
from hightide.tasks.logs import log
from hightide.tasks.options import IDEMPOTENT
from hightide.workloads.keeper import last_look
from hightide.workloads.release import update_queue


@task(task_run_name="notice", **IDEMPOTENT)
async def give_notice(
    session: Session, node_pools: Collection[str], evict_at: datetime, others: Collection[str] = ()
) -> None:
    """Take node pools out of the queue, cordon their nodes, and tell users' pods there when they will be evicted.

    Pods on the `others` are only told: those nodes serve the cluster until it is deleted.
    """
    session.state.note(lambda record: [record.released.pop(name, None) for name in node_pools])
    for name in node_pools:
        session.mark(name, "draining")
    # Pods get their notice even if Kueue's webhook keeps the queue from being held.
    holding = asyncio.ensure_future(update_queue(session))
    try:
        await _annotate(session, await _cordon(session, node_pools) + await pods_on(session, others), evict_at)
        try:
            await holding
        except CloudError as error:
            log.warning("The queue could not be held, but the nodes are cordoned: %s", error)
    finally:
        holding.cancel()


@task(task_run_name="eviction", **IDEMPOTENT)
async def evict_pods(
    session: Session, node_pools: Collection[str], others: Collection[str] = (), until: datetime | None = None
) -> None:
    """Send SIGTERM to users' pods on these node pools, and record their jobs as cut off.

    On the `others`, only pods whose notice is up get it. They have `until` then to save, or else their own grace.
    """
    pods, moment = await _cordon(session, node_pools), now()
    told = filter(has_notice, await pods_on(session, others))
    pods += [pod for pod in told if (time := notice_time(pod)) and time <= moment]
    await record_cut_off(session, pods)
    # Suspended first, a job is neither restarted nor taken to be complete when its pods end.
    await last_look(session)
    grace = {"gracePeriodSeconds": max(int((until - now()).total_seconds()), 1)} if until else {}
    # Not through the eviction API: a disruption budget cannot hold back the end of a reservation.
    await asyncio.gather(*(in_thread(session.cloud.kubernetes.delete, pod, **grace) for pod in pods))


async def last_notice(session: Session, node_pools: Collection[str]) -> None:
    """Record the jobs on pools that are about to be deleted as cut off, and tell any pod that has had no notice."""
    pods = await pods_on(session, node_pools)
    await record_cut_off(session, pods)
    await _annotate(session, [pod for pod in pods if not has_notice(pod)], now().replace(microsecond=0))


async def undo_drain(session: Session, nodes: list[Json]) -> None:
    """Uncordon nodes that a drain cordoned, and take back the notice of the pods on them."""
    await _annotate(session, list(filter(has_notice, await in_thread(session.view.users_pods, nodes))), None)
    free = {"metadata": {"annotations": {CORDON_ANNOTATION: None}}, "spec": {"unschedulable": None}}
    await asyncio.gather(*(in_thread(session.cloud.kubernetes.patch, node, free) for node in nodes))


async def _annotate(session: Session, pods: list[Json], evict_at: datetime | None) -> None:
    notice = {"metadata": {"annotations": notice_of(evict_at)}}
    await asyncio.gather(*(in_thread(session.cloud.kubernetes.patch, pod, notice) for pod in pods))


async def pods_on(session: Session, node_pools: Collection[str]) -> list[Json]:
    return [pod for pool, pod in await in_thread(session.view.pods_by_pool) if pool in node_pools]


async def record_cut_off(session: Session, pods: list[Json]) -> None:
    def job_of(pod: Json) -> str:
        owner: Json = next(iter(at(pod, "metadata.ownerReferences", [])), {})
        if jobset := at(pod, "metadata.labels", {}).get(JOBSET_LABEL):
            owner = {"kind": "JobSet", "name": jobset}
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
    cordon = {"metadata": {"annotations": {CORDON_ANNOTATION: "true"}}, "spec": {"unschedulable": True}}
    await asyncio.gather(*(in_thread(patch, node, cordon) for node in schedulable))
    return await in_thread(session.view.users_pods, nodes)
