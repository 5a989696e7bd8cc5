"""Batch TPU jobs."""

import asyncio
import time
from contextlib import suppress
from datetime import datetime, timedelta

import httpx
from prefect import get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from hightide.cloud.batch import Batch
from hightide.cloud.cloud import in_thread
from hightide.spec.batch import Job, JobName
from hightide.spec.values import Json
from hightide.tasks.logs import log
from hightide.workloads import batch as jobs


@task(task_run_name="submit {job.name}", cache_policy=NO_CACHE, persist_result=False)
async def submit_batch_job(service: Batch, job: Job) -> Json:
    """Submit a job, or find it if it was submitted before."""
    return await in_thread(jobs.submit, service, job, log.info)


@task(task_run_name="follow {name.name}", cache_policy=NO_CACHE, persist_result=False)
async def follow_batch_job(
    service: Batch, name: JobName, submitted: Json, start_within: timedelta, not_after: datetime | None = None
) -> jobs.Report:
    """Log a job's events and output until it ends. Cancel it if it starts or ends too late, or the run is cancelled."""
    watch, asked, cancelled = jobs.Watch(service, name, submitted, start_within, log.info, not_after), 0.0, False
    while not (report := await in_thread(watch.poll)):
        await asyncio.sleep(watch.pause)
        if not cancelled and time.monotonic() > asked + 1:
            asked = time.monotonic()
            if cancelled := await is_run_cancelled():
                await in_thread(service.cancel, name)
    return report


async def is_run_cancelled() -> bool:
    """Ask the server, since a run that the command line started has no worker to deliver its cancellation."""
    with suppress(httpx.HTTPError):
        async with get_client() as client:
            state = (await client.read_flow_run(flow_run.id)).state
        return bool(state and (state.is_cancelling() or state.is_cancelled()))
    return False
