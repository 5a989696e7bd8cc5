"""What users do to jobs: submit, restart and cancel them. None of it needs the lock, so it works during a repair."""

from collections.abc import Sequence
from functools import partial

from hightide.checks.workloads import read_jobs
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Broken, Refused
from hightide.planning.workloads import Unit
from hightide.session import Session
from hightide.spec.model import unknown
from hightide.spec.problems import InputError
from hightide.state.record import Record
from hightide.state.stored import now
from hightide.windows.committing import as_recorded
from hightide.windows.words import in_utc
from hightide.workloads import supervision
from hightide.workloads.observe import all_units
from hightide.workloads.start import first_problem, patience_for
from hightide.workloads.supervisor import supervise


def chosen_units(session: Session, name: str | None) -> list[Unit]:
    """Return the Jobs or the JobSet of a job, or the one Job of that name. With one job, the name can be left out."""
    units, jobs = all_units(session), {job.name: job for job in session.config.jobs}
    names = list(dict.fromkeys(unit.job.name for unit in units))
    if name is None:
        if len(names) != 1:
            raise InputError(f"Name a job: {', '.join(names)}." if names else f"{session.config.name} has no job.")
        return units
    if name in jobs and jobs[name].run == "check":
        raise InputError(f"{name} is a check, which `up` and `validate` run.")
    chosen = [unit for unit in units if unit.job.name == name] or [unit for unit in units if unit.name == name]
    if not chosen:
        raise InputError(unknown("job", name, names))
    return chosen


async def submit(given: Session, name: str | None, restart: bool = False) -> list[str]:
    """Start a job now, or as soon as it has its slices, and return the names of its Jobs or JobSet.

    One that is under way goes on, unless this is a `restart`. It raises Broken if the job cannot run.
    """
    session = await as_recorded(given.without_lock())
    window = session.window
    if not (await in_thread(session.has_cluster) or (window and now() < window.drain_time)):
        raise Refused(f"{session.config.name} is not up, and no window of it is staged or open.")
    if window and window.is_ending(now()):
        raise Refused(f"Window {window.id} closes at {in_utc(window.close_time)}, and starts no more jobs.")
    _refuse_unapplied(given, session, name)
    units = chosen_units(session, name)
    # A job that has just ended is not under way.
    await supervise(session, units, may_start=False)

    def edit(record: Record) -> None:
        for unit in units:
            supervision.submit(record, unit, now(), restart)

    await session.update(edit)
    await supervise(session, units, patience_for(units), may_start=not window or supervision.may_start_jobs(window))
    for unit in units:
        if problem := await first_problem(session, unit, True, patience_for(units)):
            raise Broken(f"{unit.title}: {problem}")
    return [unit.name for unit in units]


def _refuse_unapplied(given: Session, session: Session, name: str | None) -> None:
    """The window's runs go by the configuration that was applied, and only `up` creates what an edit may need."""
    applied = {unit.job.name: unit.settings for unit in all_units(session)}
    for unit in all_units(session.for_window(session.window, given.config)):
        if name in (None, unit.name, unit.job.name) and applied.get(unit.job.name) != unit.settings:
            raise Refused(f"The cluster does not have {unit.job.name} as this file has it. `up` applies the edit.")


async def cancel(given: Session, name: str | None) -> list[str]:
    """Send SIGTERM to a job, and start it no more until it is submitted. Return the names of its Jobs or JobSet."""
    session = await as_recorded(given.without_lock())
    jobs, configured = session.state.record.jobs, [unit.name for unit in all_units(session)]
    removed = [key for key, job in jobs.items() if name in (key, job.job) and key not in configured and job.is_on]
    units = [] if removed and name not in [job.name for job in session.config.jobs] else chosen_units(session, name)
    if not await in_thread(session.has_state_bucket):
        raise Refused(f"{session.config.name} is not up, and no window of it is scheduled.")
    is_up = await in_thread(session.has_cluster)
    if is_up and units:
        await supervise(session, units, may_start=False)
    names = {unit.name: unit.job.name for unit in units} or {key: jobs[key].job for key in removed}
    await session.update(partial(_cancel, names=names, window_id=session.window.id if session.window else ""))
    if is_up:
        await supervise(session, units, may_start=False) if units else await in_thread(_delete, session, removed)
    return list(names)


def _cancel(record: Record, names: dict[str, str], window_id: str) -> None:
    for name, job_name in names.items():
        supervision.cancel(record, name, job_name, window_id, now())


def _delete(session: Session, names: Sequence[str]) -> None:
    """Delete the Jobs and JobSets of a job that has left the configuration."""
    found = read_jobs(session.cloud, session.config.namespace, with_jobsets=True)
    for name in names:
        if (live := found[name].job) and live.is_ours(session.cloud):
            session.cloud.kubernetes.delete(live.body)
