"""Running a Batch TPU job."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from prefect import Flow, get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed

from hightide.cloud.batch import Batch
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError, NotFound
from hightide.cloud.google import Google
from hightide.deployments.parameters import (
    BatchJob,
    BatchLocation,
    BatchName,
    BatchProject,
    Credentials,
    NotAfter,
    Sandbox,
    StartWithin,
    given,
)
from hightide.lookup import read_object
from hightide.spec.batch import START_WITHIN, JobName, load_job, read_value, without_secrets
from hightide.spec.values import parse_duration, parse_time
from hightide.state.stored import now
from hightide.tasks.batch import follow_batch_job, is_run_cancelled, submit_batch_job
from hightide.tasks.flow_runs import final_state, name_run
from hightide.tasks.logs import log
from hightide.tasks.session import connector
from hightide.workloads.batch import JobFailed, Report

P = ParamSpec("P")
R = TypeVar("R")

JOB_LABEL = "hightide.batch-job"
DIGEST_LABEL = "hightide.batch-digest"


async def cancel_job(flow: Flow[..., Any], flow_run: FlowRun, state: State) -> None:
    """Cancel a cancelled run's job. This may run in another process, so it learns the job from the run's labels."""
    async with get_client() as client:
        labels = (await client.read_flow_run(flow_run.id)).labels
    if JOB_LABEL in labels:
        connect = await connector(bool(flow_run.parameters.get("sandbox")), flow_run.parameters.get("credentials"))
        service = Batch(Google(await in_thread(connect)))
        with suppress(NotFound):
            await in_thread(service.cancel, JobName.parse(str(labels[JOB_LABEL])), str(labels[DIGEST_LABEL]))


class _BatchFlow(Flow[P, R]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return what Prefect stores of a call from Python or the command line. The flow gets the job as it is."""
        stored = super().serialize_parameters(parameters)
        return stored | {"job": without_secrets(str(stored["job"]))} if "job" in stored else stored


def _batch_flow(function: Callable[P, R]) -> Flow[P, R]:
    return _BatchFlow(function, name="batch", on_cancellation=[cancel_job], persist_result=False)


async def _hide_stored_secrets(job: str) -> None:
    """Take literal secrets out of a deployment's run, whose parameters Prefect stored before the flow began."""
    context = FlowRunContext.get()
    assert context and context.flow_run
    stored = context.flow_run.parameters
    if stored.get("job") == job and (hidden := await in_thread(without_secrets, job)) != job:
        async with get_client() as client:
            await client.update_flow_run(flow_run.id, parameters=stored | {"job": hidden})
        log.warning("Warning: the job holds a secret, which Prefect had stored. Name a Secret Manager secret instead.")


@_batch_flow
@final_state()
async def batch(
    job: BatchJob,
    project: BatchProject = "",
    location: BatchLocation = "",
    name: BatchName = "",
    sandbox: Sandbox = False,
    start_within: StartWithin = START_WITHIN,
    not_after: NotAfter = "",
    credentials: Credentials = "",
) -> Report:
    """Submit a Batch TPU job, or find it if it was submitted before, and follow it to its end."""
    await _hide_stored_secrets(job)
    patience, connect = read_value("start_within", parse_duration, start_within), await connector(sandbox, credentials)
    loaded = await in_thread(load_job, job, given(project), given(location), given(name), partial(read_object, connect))
    for warning in loaded.warnings:
        log.warning("Warning: %s", warning)
    service = Batch(Google(await in_thread(connect)))
    await name_run(loaded.name, service.google.connection)
    end = read_value("not_after", parse_time, deadline) if (deadline := given(not_after)) else None
    if end and now() > end and not await in_thread(service.find, loaded.path):
        raise HightideError(f"This run began after {deadline}, so {loaded.name} was not submitted.")
    async with get_client() as client:
        await client.update_flow_run_labels(flow_run.id, {JOB_LABEL: str(loaded.path), DIGEST_LABEL: loaded.digest})
    # Batch enforces this limit itself, should no worker be alive to cancel the job.
    submitted = await submit_batch_job(service, loaded.limited_to(end - now()) if end else loaded)
    report = await follow_batch_job(service, loaded.path, submitted, patience, end)
    if await is_run_cancelled():
        return cast(Report, Cancelled(message=str(report), data=JobFailed(report)))
    if report.state != "SUCCEEDED":
        raise JobFailed(report)
    return cast(Report, Completed(message=str(report), data=report))
