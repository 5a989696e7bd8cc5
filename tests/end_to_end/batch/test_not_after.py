"""A job ends with its window, whether or not a run follows it."""

import asyncio
import json
from datetime import timedelta

import pytest

from hightide.flows.batch import batch as flow
from hightide.state.stored import now
from tests.sandbox.batch.jobs import NEVER, PROJECT, creations, follow, job, request


def policy(action, *codes):
    return {"lifecyclePolicies": [{"action": action, "actionCondition": {"exitCodes": list(codes)}}]}


def test_the_run_cancels_the_job_at_the_end_and_a_rerun_finds_it(prefect_server, batch, sandbox):
    def run(seconds):
        end = (now() + timedelta(seconds=seconds)).isoformat()
        return asyncio.run(
            flow(json.dumps(request()), PROJECT, sandbox=True, start_within="0", not_after=end, return_state=True)
        )

    sandbox.play({"batch": [{"fault": "quota"}]})
    assert "Cancelled, as it had not ended by" in run(8).message
    assert int(batch.get(job().path)["taskGroups"][0]["taskSpec"]["maxRunDuration"][:-1]) <= 8
    assert "cancelled" in run(3600).message
    assert len(creations(sandbox)) == 1


@pytest.mark.parametrize(
    "task",
    [
        {},
        {"maxRunDuration": "9000s"},
        policy("FAIL_TASK", 3),
        policy("RETRY_TASK", 3, 50005),
        policy("RETRY_TASK", 50005),
    ],
)
def test_batch_itself_ends_a_task_at_the_limit_and_does_not_retry_it(batch, sandbox, task):
    sandbox.play({"durations": {"batch_job": 0, "batch_task": NEVER}})
    limited = job(group={"taskCount": 1}, task=task | {"maxRetryCount": 2}).limited_to(timedelta(seconds=60))
    assert follow(batch, limited)[0].exit_codes == {0: 50005}
    [ended] = batch.failed_tasks(batch.get(limited.path))
    assert sum("taskExecution" in event for event in ended["status"]["statusEvents"]) == 1


def test_a_shorter_limit_of_the_jobs_own_stays():
    short = job(task={"maxRunDuration": "30s", "maxRetryCount": 2})
    assert short.limited_to(timedelta(seconds=60)) == short
