"""Starting workloads in a run that has brought their slices up, and seeing whether their pods can start."""

import asyncio
import time
from collections.abc import Sequence

from hightide.checks.workloads import LiveJob
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Broken, Refused
from hightide.planning.job_changes import job_change
from hightide.planning.workloads import Unit
from hightide.resources.loop import Outcome
from hightide.session import Session
from hightide.spec.slices import Slice
from hightide.spec.software import Job
from hightide.workloads.collective import as_checks
from hightide.workloads.observe import all_units, read_unit
from hightide.workloads.supervisor import supervise

# A registry refuses a wrong name within seconds, so a pull that lasts longer is taken to be under way.
PULL_SECONDS = 20
# The kubelet tries a failed pull again after ten seconds.
RETRY_SECONDS = 15
ADMISSION_SECONDS = 5


async def start_job(session: Session, job: Job, on: Slice | None = None, attended: bool = False) -> Outcome:
    """Start or resume a job if it is due. `on` is the slice of one that runs on each.

    If `attended`, also replace one that was edited or has failed. It raises Broken if the job cannot run.
    """
    unit = next((one for one in all_units(session) if one.job == job and (on is None or on in one.slices)), None)
    if unit is None:
        return Outcome("skipped", "its pool has no slice")
    before = (await session.save()).jobs.get(unit.name)
    if job.run == "manual" and (before is None or before.is_over):
        return Outcome("skipped")
    change = job_change(session, unit, await _read(session, unit), attended)
    if change.action == "refuse":
        raise Refused(f"{unit.title}: {change.detail}")
    # In a window the watch goes on with it, so the lock is not held while old pods save.
    patience = patience_for([unit]) if attended or session.window is None else 0
    await supervise(session, [unit], patience, attended=attended, evict=session.evict)
    after = session.state.record.jobs[unit.name]
    is_new = after.is_on and not (before and before.is_on and before.launch == after.launch)
    if problem := await first_problem(session, unit, is_new, patience):
        raise Broken(f"{unit.title}: {problem}")
    if is_new:
        checks = [] if before and before.launch else as_checks(unit.name, after)
        return Outcome("started", f"{unit.title} is replaced" if change.action == "replace" else "", checks)
    if change.edits and not attended:
        return Outcome("unchanged", left_out=[f"{unit.title}: {change.detail}"])
    if attended and not after.is_on and (unit.is_jobset or after.state == "cancelled"):
        why = f"its state is {after.state}; `job submit` runs it again" if after.is_over else after.detail
        return Outcome("unchanged", left_out=[f"{unit.title}: {why}"])
    return Outcome("unchanged")


def patience_for(units: Sequence[Unit]) -> float:
    """Return how many seconds the pods of an earlier launch may take to end."""
    return max((unit.grace.total_seconds() for unit in units), default=0) + 30


async def _read(session: Session, unit: Unit) -> LiveJob | None:
    return (await in_thread(read_unit, session, unit)).job


async def first_problem(session: Session, unit: Unit, is_new: bool, patience: float) -> str:
    """Follow a job until its pods run, or it is plain that they cannot or that they have to wait."""
    scaled, stuck_since, since = session.cloud.connection.scaled, None, time.monotonic()
    while (job := session.state.record.jobs[unit.name]).is_on:
        live, now = await _read(session, unit), time.monotonic()
        if live is None or live.failures > job.counted or live.has_started:
            await supervise(session, [unit], patience)
            if session.state.record.jobs[unit.name].launch == job.launch:
                break
        stuck_since = (stuck_since or now) if live and live.obstacle else None
        if live and stuck_since:
            if now - stuck_since >= scaled(RETRY_SECONDS, 1):
                return live.obstacle
        elif live and live.is_waiting:
            if not is_new or now - since >= scaled(ADMISSION_SECONDS, 2):
                return ""
        elif now - since >= scaled(PULL_SECONDS, 10):
            return ""
        await asyncio.sleep(scaled(1, 0.1))
    return session.state.record.jobs[unit.name].problem
