"""Opening the cluster to users' jobs."""

from prefect import task

from hightide.planning.job_changes import AttendedRelease, AttendedWorkload
from hightide.planning.steps import SliceStep, Workload
from hightide.resources.loop import Outcome
from hightide.session import Session
from hightide.tasks.options import IDEMPOTENT
from hightide.workloads.release import release
from hightide.workloads.start import start_job


@task(task_run_name="{step.key}", **IDEMPOTENT)
async def release_slice(session: Session, step: SliceStep) -> Outcome:
    """Give a validated slice its quota in Kueue, and start its workloads. It fails if one cannot run."""
    return await release(session, step.slice, step.jobs, attended=isinstance(step, AttendedRelease))


@task(task_run_name="{step.key}", **IDEMPOTENT)
async def start_workload(session: Session, step: Workload) -> Outcome:
    """Start a workload that spans slices, or that names no pool. It fails if the workload cannot run."""
    return await start_job(session, step.job, attended=isinstance(step, AttendedWorkload))
