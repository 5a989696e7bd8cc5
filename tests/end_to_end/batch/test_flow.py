"""The flow, against a real Prefect server."""

import asyncio
import json
import sys

import pytest

from hightide.cloud.batch import state_of
from hightide.cloud.errors import HightideError
from hightide.flows.batch import batch as flow
from tests.sandbox.batch.jobs import NEVER, PROJECT, creations, job, request

pytestmark = pytest.mark.usefixtures("prefect_server")
PARAMETERS = {"job": json.dumps(request()), "project": PROJECT, "sandbox": True}


async def until(condition):
    async with asyncio.timeout(120):
        while not (result := await condition()):
            await asyncio.sleep(0.1)
    return result


async def cancel_once_running(batch, name):
    """Cancels the job's run as the UI does, and returns the run's id."""
    from prefect import get_client
    from prefect.states import Cancelling

    async def is_running():
        return state_of(batch.find(job(name).path) or {}) == "RUNNING"

    await until(is_running)
    async with get_client() as client:
        [run] = [run for run in await client.read_flow_runs() if run.parameters.get("name") == name]
        await client.set_flow_run_state(run.id, Cancelling())
    return run.id


async def state_of_run(run_id):
    from prefect import get_client

    async with get_client() as client:
        return (await client.read_flow_run(run_id)).state


def test_a_failed_job_fails_the_run_with_its_reason(batch, sandbox):
    sandbox.play({"batch": [{"fault": "no-tasks"}]})
    state = asyncio.run(flow(**PARAMETERS, return_state=True))
    assert state.is_failed()
    assert "CODE_GCE_BAD_REQUEST" in state.message


def test_a_run_after_its_window_submits_nothing(batch, sandbox):
    with pytest.raises(HightideError, match="was not submitted"):
        asyncio.run(flow(**PARAMETERS, not_after="2020-01-01T00:00:00Z"))
    assert not creations(sandbox)


def test_cancelling_a_run_without_a_worker_cancels_the_job(batch, sandbox):
    async def main():
        run = flow(**PARAMETERS, name="here", return_state=True)
        ended, run_id = await asyncio.gather(run, cancel_once_running(batch, "here"))
        return (await ended.aresult(raise_on_failure=False)).summary, await state_of_run(run_id)

    sandbox.play({"durations": {"batch_job": 0, "batch_task": NEVER}})
    report, state = asyncio.run(main())
    assert (report.status, state.name) == ("cancelled", "Cancelled")


def test_the_hook_cancels_the_job_of_a_run_whose_process_is_gone(batch, sandbox):
    from prefect import get_client

    from hightide.flows import batch as module

    async def main():
        labels = {module.JOB_LABEL: str(job().path), module.DIGEST_LABEL: job().digest}
        async with get_client() as client:
            run = await client.create_flow_run(module.batch, parameters=PARAMETERS)
            await client.update_flow_run_labels(run.id, labels)
        for hook in module.batch.on_cancellation_hooks:
            await hook(module.batch, run, run.state)

    sandbox.play({"durations": {"batch_job": 0, "batch_task": NEVER}})
    batch.submit(job())
    asyncio.run(main())
    assert state_of(batch.get(job().path)).startswith("CANCEL")


SERVE = """
from prefect.types.entrypoint import EntrypointType
from hightide.flows.batch import batch
batch.serve("served", entrypoint_type=EntrypointType.MODULE_PATH)
"""


@pytest.mark.soak
def test_cancelling_a_served_run_cancels_the_job(batch, sandbox):
    from prefect import get_client

    async def main():
        runner = await asyncio.create_subprocess_exec(sys.executable, "-P", "-c", SERVE)
        try:
            async with get_client() as client:

                async def deployment():
                    return next((one for one in await client.read_deployments() if one.name == "served"), None)

                parameters = PARAMETERS | {"name": "served"}
                await client.create_flow_run_from_deployment((await until(deployment)).id, parameters=parameters)
            run_id = await cancel_once_running(batch, "served")

            async def both_are_cancelled():
                return (await state_of_run(run_id)).is_cancelled() and state_of(
                    batch.get(job("served").path)
                ) == "CANCELLED"

            assert await until(both_are_cancelled)
        finally:
            runner.terminate()
            await runner.wait()

    sandbox.play({"durations": {"batch_job": 0, "batch_task": NEVER}})
    asyncio.run(main())
