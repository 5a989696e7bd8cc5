"""Submits a Batch TPU job and follows it to its end."""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any
from uuid import NAMESPACE_OID, UUID, uuid5

import httpx
from prefect import Flow, flow, get_client, get_run_logger
from prefect.client.schemas.objects import FlowRun, State
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed, Scheduled

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError, NotFound
from hightide.lifecycle import batch as jobs
from hightide.spec.batch import START_WITHIN, JobName, load_job, read_value
from hightide.spec.problems import InputError
from hightide.spec.values import Json, parse_duration, parse_time
from hightide.tasks.runs import schedule_run

JOB_LABEL = "hightide.batch-job"
DIGEST_LABEL = "hightide.batch-digest"

_listener: ContextVar[Callable[[str], None]] = ContextVar("listener")


async def cancel_job(flow: Flow[..., Any], flow_run: FlowRun, state: State) -> None:
    """May run in another process, so it learns the job from the run's labels. A crash leaves the job running."""
    async with get_client() as client:
        labels = (await client.read_flow_run(flow_run.id)).labels
    if JOB_LABEL in labels:
        service = await in_thread(jobs.open_batch, bool(flow_run.parameters.get("sandbox")))
        with suppress(NotFound):
            await in_thread(service.cancel, JobName.parse(str(labels[JOB_LABEL])), str(labels[DIGEST_LABEL]))


@flow(name="batch", on_cancellation=[cancel_job], persist_result=False)
async def batch(
    job: str,
    project: str | None = None,
    location: str | None = None,
    name: str | None = None,
    sandbox: bool = False,
    start_within: str = START_WITHIN,
    not_after: str | None = None,
) -> State:
    """Submit a Batch TPU job, or find it if it was submitted before, and follow it to its end.

    Args:
        job: YAML or JSON text, a gs:// URI or a bundled name.
        project: By default the one that the job names.
        location: By default the region of the job's zone.
        name: The job's id; by default derived from its content.
        sandbox: Use the local sandbox instead of Google Cloud.
        start_within: Cancel the job if it has not started by then; 0 waits as long as Batch does.
        not_after: A time with its UTC offset. A run that starts later submits nothing.
    """
    run_id = UUID(flow_run.id)
    try:
        patience = read_value("start_within", parse_duration, start_within)
        loaded = await in_thread(load_job, job, project, location, name, jobs.fetcher(sandbox))
        for warning in loaded.warnings:
            _say(f"Warning: {warning}", logging.WARNING)
        service = await in_thread(jobs.open_batch, sandbox)
        too_late = not_after and datetime.now(UTC) > read_value("not_after", parse_time, not_after)
        if too_late and not await in_thread(service.find, loaded.path):
            raise HightideError(f"This run began after {not_after}, so {loaded.name} was not submitted.")
        async with get_client() as client:
            await client.update_flow_run_labels(run_id, {JOB_LABEL: str(loaded.path), DIGEST_LABEL: loaded.digest})
        seen = await in_thread(jobs.submit, service, loaded, _say)
        watch = jobs.Watch(service, loaded.path, seen, patience, _say)
        asked, cancelled = 0.0, False
        while not (report := await in_thread(watch.poll)):
            await asyncio.sleep(watch.pause)
            if not cancelled and time.monotonic() > asked + 1:
                asked = time.monotonic()
                if cancelled := await _is_cancelled(run_id):
                    await in_thread(service.cancel, loaded.path)
    except (HightideError, InputError) as error:
        return Failed(message=str(error), data=error)
    ending = Cancelled if cancelled else Completed if report.state == "SUCCEEDED" else Failed
    return ending(message=str(report), data=report)


def _say(text: str, level: int = logging.INFO) -> None:
    get_run_logger().log(level, text)
    if listener := _listener.get(None):
        listener(text)


async def _is_cancelled(run_id: UUID) -> bool:
    """A run that the command line started has no worker to deliver its cancellation."""
    with suppress(httpx.HTTPError):
        async with get_client() as client:
            state = (await client.read_flow_run(run_id)).state
        return bool(state and (state.is_cancelling() or state.is_cancelled()))
    return False


async def run_at(when: datetime, parameters: Json) -> UUID:
    """Asking again gives the same run."""
    key = uuid5(NAMESPACE_OID, json.dumps([when.timestamp(), parameters], sort_keys=True))
    run_id = await schedule_run("batch", when, parameters, parameters["name"], str(key))
    async with get_client() as client:
        # A key finds its run even after that was cancelled.
        if (state := (await client.read_flow_run(run_id)).state) and state.is_final():
            await client.set_flow_run_state(run_id, Scheduled(scheduled_time=when), force=True)
    return run_id


async def run_here(listener: Callable[[str], None] = lambda _: None, /, **parameters: Any) -> jobs.Report:
    """Runs the flow in this process. `listener` hears what it logs."""
    _listener.set(listener)
    state: State[Any] = await batch(**parameters, return_state=True)
    outcome = await state.aresult(raise_on_failure=False)
    if isinstance(outcome, BaseException):
        raise outcome
    assert isinstance(outcome, jobs.Report)
    return outcome
