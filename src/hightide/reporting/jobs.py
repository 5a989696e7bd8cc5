"""Jobs as they are now, for `status`, `job list` and `job wait`."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import datetime

from pydantic import BaseModel, Field

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError, Denied
from hightide.planning.workloads import Unit
from hightide.session import Session
from hightide.state.jobs import JobRecord, JobState
from hightide.state.stored import now
from hightide.windows.committing import as_recorded
from hightide.windows.words import some
from hightide.workloads.commands import chosen_units
from hightide.workloads.observe import all_units, look_at
from hightide.workloads.seen import doubt_at
from hightide.workloads.supervision import decide

_WAIT_SECONDS = 10


class JobStatus(BaseModel):
    name: str
    """Of its Job or JobSet."""
    job: str
    """Its name in the configuration."""
    state: JobState
    slices: list[str] = Field(default_factory=list)
    restarts: int = 0
    step: int | None = None
    checkpoint: int | None = None
    since: datetime | None = None
    detail: str = ""
    problem: str = Field(default="", exclude=True)
    is_in_doubt: bool = Field(default=False, exclude=True)
    """It has failed, and its slices are being checked."""

    @classmethod
    def of(cls, name: str, job: JobRecord) -> "JobStatus":
        return cls(
            name=name,
            job=job.job,
            state=job.state,
            slices=list(job.slices),
            restarts=job.restarts,
            step=job.step,
            checkpoint=job.checkpoint,
            since=job.since,
            detail=job.obstacle or job.detail,
            problem=job.problem,
        )

    @property
    def is_over(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")

    @property
    def row(self) -> list[str]:
        figures = [
            f"step {self.step}" * (self.step is not None),
            f"checkpoint {self.checkpoint}" * (self.checkpoint is not None),
            f"{self.restarts} restart{'s' * (self.restarts > 1)}" * bool(self.restarts),
        ]
        return [self.name, self.state, some(self.slices), ", ".join(filter(None, figures)), self.detail]


class Jobs(BaseModel):
    jobs: list[JobStatus]

    @property
    def have_succeeded(self) -> bool:
        return all(job.state == "succeeded" for job in self.jobs)


async def job_statuses(session: Session, units: Sequence[Unit], is_up: bool) -> list[JobStatus]:
    """Say how these jobs are, and change nothing. It raises CloudError if a cluster that `is_up` cannot be read."""
    record, statuses = session.state.record, []
    sight = await look_at(session, units) if is_up and units else None
    for unit in units:
        job = stored = record.jobs.get(unit.name)
        if sight:
            # A hang is for the run that restarts it to call.
            calm = replace(unit, job=unit.job.model_copy(update={"stall_after": None}))
            job = decide(record, calm, sight.seen[unit.name], replace(sight.look, may_start=False))
        if job is None:
            detail = "`job submit` starts it" if unit.job.run == "manual" else "it has no cluster yet"
            statuses.append(JobStatus(name=unit.name, job=unit.job.name, state="waiting", detail=detail))
            continue
        statuses.append(status := JobStatus.of(unit.name, job))
        status.is_in_doubt = bool(stored and stored.recheck and stored.alert and now() < stored.alert.due)
        if not sight and job.is_on:
            status.state, status.detail = "suspended", "its cluster is gone"
        elif job.state == "suspended" and (stored is None or stored.is_on):
            status.state, status.detail = "waiting", f"it cannot go on, and is not suspended yet: {job.detail}"
    return statuses


def recorded_statuses(session: Session, reason: str) -> list[JobStatus]:
    """Return the jobs as they were last seen, for a cluster that cannot be read."""
    jobs = session.state.record.jobs
    statuses = [JobStatus.of(unit.name, jobs[unit.name]) for unit in all_units(session) if unit.name in jobs]
    return [one if one.is_over else one.model_copy(update={"detail": f"as last seen; {reason}"}) for one in statuses]


async def read_jobs(given: Session, name: str | None = None, only: Collection[str] | None = None) -> Jobs:
    """List the jobs of the cluster as it runs, or the Jobs of the named one, or `only` the Jobs of these names."""
    session = await as_recorded(given)
    units = chosen_units(session, name) if name else all_units(session)
    statuses = await job_statuses(session, units, await in_thread(session.has_cluster))
    configured = {job.name for job in session.config.jobs}
    statuses += [
        JobStatus.of(key, job).model_copy(update={"detail": "as last seen; it has left the configuration"})
        for key, job in session.state.record.jobs.items()
        if name is None and job.job not in configured and (job.is_on or key in (only or ()))
    ]
    return Jobs(jobs=[status for status in statuses if only is None or status.name in only])


async def wait_for(
    given: Session, name: str | None, timeout: float | None = None, tell: Callable[[Jobs], None] = lambda jobs: None
) -> Jobs:
    """Wait until a job is over, through repairs and windows, or until the timeout. Return it as it then is."""
    connection, began, failed_since = given.cloud.connection, time.monotonic(), None
    name = name or chosen_units(await as_recorded(given), None)[0].job.name
    found = await read_jobs(given, name)
    while True:
        tell(found)
        # A failure is taken back if a lost host turns out to be its cause.
        failed = [job.since or now() for job in found.jobs if job.state == "failed"]
        failed_since = min(failed_since or now(), max(failed)) if failed else None
        is_certain = failed_since is None or now() - failed_since > doubt_at(connection.speed)
        left = float("inf") if timeout is None else began + timeout - time.monotonic()
        if left <= 0 or (is_certain and all(job.is_over and not job.is_in_doubt for job in found.jobs)):
            return found
        await asyncio.sleep(min(connection.scaled(_WAIT_SECONDS, 1), left))
        try:
            found = await read_jobs(given, name)
        except Denied:
            raise
        except CloudError:
            # Between two windows the cluster goes, and comes back with another endpoint.
            given.cloud.forget_cluster()
