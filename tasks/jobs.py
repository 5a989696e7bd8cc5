"""The `hightide job` commands as tasks. They need no lock. With one job in the configuration, its name is optional."""

from prefect import task

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError
from hightide.reporting.jobs import Jobs, read_jobs, wait_for
from hightide.session import Session
from hightide.tasks.options import IDEMPOTENT
from hightide.windows.committing import as_recorded
from hightide.workloads import commands
from hightide.workloads.logs import JobLog, LogLine


class JobDidNotSucceed(HightideError):
    def __init__(self, found: Jobs) -> None:
        super().__init__(found)
        self.jobs = found.jobs

    def __str__(self) -> str:
        return "\n".join(": ".join(filter(None, [job.name, job.state, job.detail])) for job in self.jobs)


@task(task_run_name="jobs", **IDEMPOTENT)
async def list_jobs(session: Session, job: str | None = None) -> Jobs:
    """Return each job's state, slices, step, checkpoint and restarts."""
    return await read_jobs(session, job)


@task(task_run_name="submit job", **IDEMPOTENT)
async def submit_job(session: Session, job: str | None = None) -> Jobs:
    """Start a manual job, or one that has ended. One that is under way goes on. It fails if the job cannot run."""
    return await read_jobs(session, only=await commands.submit(session, job))


@task(task_run_name="restart job", **IDEMPOTENT)
async def restart_job(session: Session, job: str | None = None) -> Jobs:
    """Send a job SIGTERM, wait while it saves, and start it again with all its restarts."""
    return await read_jobs(session, only=await commands.submit(session, job, restart=True))


@task(task_run_name="cancel job", **IDEMPOTENT)
async def cancel_job(session: Session, job: str | None = None) -> Jobs:
    """Send a job SIGTERM, and start it no more until it is submitted."""
    return await read_jobs(session, only=await commands.cancel(session, job))


@task(task_run_name="wait for job", **IDEMPOTENT)
async def wait_for_job(session: Session, job: str | None = None, timeout: float | None = None) -> Jobs:
    """Wait until a job has succeeded. It fails if the job fails or is cancelled, or after `timeout` seconds."""
    found = await wait_for(session, job, timeout)
    if not found.have_succeeded:
        raise JobDidNotSucceed(found)
    return found


@task(task_run_name="job logs", **IDEMPOTENT)
async def read_job_logs(
    session: Session, job: str | None = None, host: int = 0, previous: int = 0, tail: int | None = None
) -> list[LogLine]:
    """Return what one host of a job wrote, in the latest attempt or in the one that is `previous` attempts back."""
    recorded = await as_recorded(session)
    unit = commands.chosen_units(recorded, job)[0]
    return await in_thread(lambda: JobLog(recorded, unit, host).lines(previous, tail))
