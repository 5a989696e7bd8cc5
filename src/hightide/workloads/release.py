"""Opening a slice to users' jobs: the result of its checks, its quota in Kueue, and its workloads."""

from collections.abc import Sequence
from dataclasses import replace

from hightide.checks.nodes import digest_of
from hightide.checks.view import is_ready
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Broken, Refused
from hightide.planning.inputs import inputs_of, slices_of
from hightide.resources import queues
from hightide.resources.loop import Outcome
from hightide.session import Session
from hightide.spec.model import unknown
from hightide.spec.problems import InputError
from hightide.spec.slices import Slice
from hightide.spec.software import Job
from hightide.spec.values import Json
from hightide.state.checks import Check, Verdict
from hightide.state.record import Record
from hightide.workloads.start import start_job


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


async def release(session: Session, slice_: Slice, workloads: Sequence[Job], attended: bool = False) -> Outcome:
    """Update the queue and start the slice's workloads, if it has passed its checks."""
    verdict = (await session.save()).verdicts.get(f"slice/{slice_.name}")
    if verdict is None or verdict.failed:
        return Outcome("skipped", "it has not been validated")
    await update_queue(session)
    started, problems = [], []
    for job in workloads:
        try:
            started.append(await start_job(session, job, slice_, attended))
        except (Broken, Refused) as problem:
            problems.append(str(problem))
    if problems:
        raise Broken("; ".join(problems))
    detail = "; ".join(outcome.detail for outcome in started if outcome.detail)
    return Outcome("released", detail, left_out=[text for outcome in started for text in outcome.left_out])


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
        workloads = [job for job in session.config.jobs if job.pool == slice_.pool.name and job.run != "check"]
        await release(session, slice_, workloads)
