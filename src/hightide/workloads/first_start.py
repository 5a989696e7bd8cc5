"""Holding a job's first start until a collective across its slices has passed. These functions read nothing."""

from datetime import timedelta

from hightide.planning.workloads import Unit
from hightide.state.jobs import Collective, JobAlert, JobRecord
from hightide.workloads.seen import Look

AGAIN_AFTER = timedelta(minutes=5)


def holds(job: JobRecord, unit: Unit, slices: dict[str, str], look: Look) -> bool:
    """Return whether the job has to wait for a collective on these slices, and ask for one if it is due."""
    pool, last = unit.slices[0].pool if unit.slices else None, job.collective
    is_needed = pool and pool.is_multi_host and len(slices) > 1 and unit.needs_checked_nodes and not job.launch
    if not (is_needed and unit.config.checks.performance.enabled):
        drop(job)
        return False
    if last and (last.state == "waived" or (last.state == "passed" and last.slices == slices)):
        job.alert = None
        return False
    is_time = last and last.state == "failed" and (look.attended or look.now >= last.time + AGAIN_AFTER / look.speed)
    if last is None or last.slices != slices or is_time:
        job.collective = last = Collective(slices=slices, time=look.now)
    job.slices, job.detail = slices, "its slices are being checked together"
    if last.state == "failed":
        why = f"a collective across its slices failed: {last.reason}"
        if not job.obstacle:
            # A lost host would explain it, and takes a moment to show.
            text = f"{why}\nIt is repeated. `hightide job submit` starts the job without it."
            job.alert = JobAlert(kind="job failed", text=text, due=look.now + look.doubt, tail="")
        job.detail = job.obstacle = why
    return True


def is_checking(job: JobRecord) -> bool:
    return job.collective is not None and job.collective.state == "running"


def has_failed(job: JobRecord) -> bool:
    """Return whether its last collective failed, even if the next has begun."""
    return bool(job.collective and job.collective.state in ("running", "failed") and job.obstacle)


def drop(job: JobRecord) -> None:
    """Forget a collective that has not passed, as the job no longer waits for it."""
    if job.collective and job.collective.state in ("running", "failed"):
        job.collective, job.obstacle, job.alert, job.slices = None, "", None, {}
