"""Opening a slice to users' jobs: the result of its checks, its quota in Kueue, and its workloads."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from hightide.checks.nodes import digest_of
from hightide.checks.view import is_ready
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Conflict, Refused
from hightide.planning.inputs import inputs_of, slices_of
from hightide.resources import queues
from hightide.resources.base import OWNER_LABEL
from hightide.resources.fields import at, merged
from hightide.resources.jobs import workload
from hightide.resources.loop import Outcome
from hightide.session import Session
from hightide.spec.model import unknown
from hightide.spec.problems import InputError
from hightide.spec.slices import Slice
from hightide.spec.software import Job
from hightide.spec.values import Json
from hightide.state.record import Check, Record, Verdict

_NODES_KEY, _WINDOW_KEY = "hightide/nodes", "hightide/window"


def admit(session: Session, slice_: Slice, nodes: list[Json], verdict: Verdict) -> None:
    """Record that a slice has passed, and its share of the queue's quota."""
    # A pool that scales needs quota before it has nodes, or no pod would ever ask for them.
    share = queues.quota_of(slice_.pool, slice_.pool.max_nodes * len(slice_.zones))

    def edit(record: Record) -> None:
        record.verdicts[f"slice/{slice_.name}"] = verdict
        if slice_.pool.is_paid_capacity:
            record.released[slice_.name] = share

    session.state.note(edit)
    session.mark(slice_.name, "usable", "" if nodes else "no nodes until a pod asks")


def withdraw(session: Session, slice_: Slice, reason: str, verdict: Verdict | None = None) -> None:
    """Record that a slice is dead, so that Kueue admits no more jobs to it once the queue is updated."""

    def edit(record: Record) -> None:
        record.released.pop(slice_.name, None)
        record.verdicts.update({f"slice/{slice_.name}": verdict} if verdict else {})

    session.state.note(edit)
    session.mark(slice_.name, "dead", reason)


async def update_queue(session: Session) -> None:
    """Set Kueue's quota to that of the slices that have passed."""
    if queues.has_queues(session.config):
        async with session.one_at_a_time("queue"):
            await session.save()
            inputs = inputs_of(session)
            # An update of the quota that is refused must fail, even in a run that leaves other refused updates out.
            reconciler = replace(session.reconciler, unattended=False)
            await reconciler.ensure(queues.cluster_queue(session.config, inputs.released, inputs.hold_queue))


async def release(session: Session, slice_: Slice, workloads: Sequence[Job]) -> Outcome:
    """Update the queue and start the slice's workloads, if it has passed its checks."""
    verdict = (await session.save()).verdicts.get(f"slice/{slice_.name}")
    if verdict is None or verdict.failed:
        return Outcome("skipped", "it has not been validated")
    await update_queue(session)
    for job in workloads:
        await start_job(session, job, slice_, "" if slice_.pool.scales else verdict.basis)
    return Outcome("released")


async def start_job(session: Session, job: Job, on: Slice | None = None, nodes_digest: str = "") -> Outcome:
    """Start a workload once per window, and again on new nodes if it had not finished on the old ones."""
    kubernetes, window = session.cloud.kubernetes, session.window
    notes = {_NODES_KEY: nodes_digest, _WINDOW_KEY: window.id if window else ""}
    service, batch_job = workload(session.config, job, on)
    if earlier := await in_thread(kubernetes.get, batch_job):
        if at(earlier, "metadata.labels", {}).get(OWNER_LABEL) != session.cloud.mark:
            name = earlier["metadata"]["name"]
            raise Refused(f"the Job {name} already exists, without this cluster's `{OWNER_LABEL}` label")
        was, status = at(earlier, "metadata.annotations", {}), earlier.get("status", {})
        same_window, same_nodes = (was.get(key, "") == notes[key] for key in (_WINDOW_KEY, _NODES_KEY))
        if (same_window and (same_nodes or "completionTime" in status)) or (same_nodes and status.get("active")):
            return Outcome("unchanged")
        await in_thread(kubernetes.delete, earlier)
    for manifest in service, merged(batch_job, {"metadata": {"annotations": notes}}):
        with suppress(Conflict):
            await in_thread(kubernetes.create, manifest)
    return Outcome("started")


async def release_by_hand(session: Session, name: str) -> None:
    """Open a slice to jobs whatever its checks said, until its nodes are replaced."""
    if not await in_thread(session.has_state_bucket):
        raise Refused(f"{session.config.name} is not up.")
    async with session.locked("release", wait=60):
        by_name = {slice_.name: slice_ for slice_ in slices_of(session)}
        if name not in by_name:
            raise InputError(unknown("slice", name, by_name))
        slice_, nodes = by_name[name], await in_thread(session.view.nodes, name)
        if not any(map(is_ready, nodes)):
            raise Refused(f"{name} has no Ready node, so there is nothing to release.")
        check = Check(kind="device-count", target=name, status="skipped", reason="released by hand")
        admit(session, slice_, nodes, Verdict(basis=digest_of(nodes), checks=[check], by_hand=True))
        workloads = [job for job in session.config.jobs if (job.pool, job.run) == (slice_.pool.name, "workload")]
        await release(session, slice_, workloads)
