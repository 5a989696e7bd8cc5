"""`job` commands and edits, given twice, out of order and with the job running."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from hightide import tasks
from hightide.cloud.errors import Broken, Refused
from hightide.spec.problems import InputError
from hightide.tasks.jobs import JobDidNotSucceed
from hightide.windows.committing import as_recorded
from hightide.workloads.commands import chosen_units
from hightide.workloads.logs import JobLog
from tests.rig import eventually, kubernetes_of, plan, session_of, status, up
from tests.sandbox.jobs import rig
from tests.sandbox.jobs.rig import JOB, PER_SLICE, command, jobs_of, jobset_of, pods_of, tell, training
from tests.sandbox.windows.rig import ONE, opened


def without_window(sandbox, job=JOB, **keys):
    return training(sandbox, job, **keys).model_copy(update={"window": None})


def states(found):
    return [job.state for job in found.jobs]


def test_a_manual_job_is_submitted_restarted_cancelled_and_waited_for(sandbox):
    config = without_window(sandbox, JOB | {"run": "manual"})
    with pytest.raises(Refused, match="is not up"):
        command(tasks.submit_job, config)
    assert up(config).status == "ready"
    assert (jobset_of(config), jobs_of(config)[0].detail) == (None, "`job submit` starts it")
    with pytest.raises(InputError, match="did you mean `learn`"):
        command(tasks.submit_job, config, "lern")

    assert states(command(tasks.submit_job, config)) == ["running"]
    first = jobset_of(config)["metadata"]["uid"]
    assert states(command(tasks.submit_job, config, "learn")) == ["running"]
    assert jobset_of(config)["metadata"]["uid"] == first
    eventually(lambda: jobs_of(config)[0].step)
    assert rig.log_of(config, host=3)[0] == "slices: 2 resumes after: -1"
    with pytest.raises(InputError, match="hosts 0 to 3"):
        rig.log_of(config, host=4)

    restarted = command(tasks.restart_job, config).jobs[0]
    assert (restarted.state, restarted.restarts) == ("running", 0)
    assert rig.log_of(config, previous=1)[-1] == f"saved {restarted.checkpoint}"
    assert eventually(lambda: rig.log_of(config))[0] == f"slices: 2 resumes after: {restarted.checkpoint}"
    with pytest.raises(JobDidNotSucceed, match="learn: running"):
        command(tasks.wait_for_job, config, timeout=0.1)

    assert states(command(tasks.cancel_job, config)) == states(command(tasks.cancel_job, config)) == ["cancelled"]
    assert up(config).status == "ready"
    assert jobset_of(config) is None
    with pytest.raises(JobDidNotSucceed, match="cancelled"):
        command(tasks.wait_for_job, config)

    tell(config, "crash")
    with suppress(Broken):
        command(tasks.submit_job, config)
    eventually(lambda: jobs_of(config)[0].state == "failed")
    assert status(config).status == "ready"

    tell(config, "finish")
    command(tasks.submit_job, config)
    assert states(command(tasks.wait_for_job, config)) == ["succeeded"]


def test_an_edit_shows_in_the_plan_and_needs_evict_and_a_watch_leaves_it_alone(sandbox):
    window = opened(config := training(sandbox, pools=ONE))

    def edited(**keys):
        return config.model_copy(update={"jobs": [config.jobs[0].model_copy(update=keys)]})

    first, newer = jobset_of(config)["metadata"]["uid"], edited(image="trainer:2", labels={"team": "a"})
    assert plan(config).changes == plan(edited(restarts=9, checkpoints="/ckpt/other")).changes == []
    (change,) = plan(newer).changes
    assert (change.name, change.action, len(change.stops)) == ("learn", "replace", 2)
    assert [field.path for field in change.fields] == ["image", "labels.team"]
    with pytest.raises(Refused, match="`up` applies the edit"):
        command(tasks.restart_job, newer)
    with rig.watching(window):
        assert "--evict" in up(newer, skip_preflight=True).problems[0]
        assert jobset_of(config)["metadata"]["uid"] == first
        assert up(newer, skip_preflight=True, evict=True).status == "ready"
        job = rig.trains(config, attempts=2)
    assert {(pod["spec"]["containers"][0]["image"], pod["metadata"]["labels"]["team"]) for pod in pods_of(config)} == {
        ("trainer:2", "a")
    }
    assert (job.launch, job.restarts, plan(newer).changes) == (2, 0, [])


@pytest.mark.soak
def test_giving_a_running_job_slices_needs_evict_and_leaves_one_job(sandbox):
    before, after = without_window(sandbox, PER_SLICE), without_window(sandbox)
    assert up(before).status == "ready"
    assert {one.name for one in plan(after).changes if one.action == "delete" and one.stops} == {
        "Job/default/learn-train-0",
        "Job/default/learn-train-1",
    }
    with pytest.raises(Refused, match="--evict"):
        up(after)
    assert up(after, evict=True).status == "ready"
    eventually(lambda: [(job.name, job.state) for job in status(after).jobs] == [("learn", "running")])
    assert len(kubernetes_of(after).items("batch/v1", "Job", "default")) == 2


@pytest.mark.soak
def test_a_job_that_has_left_the_configuration_is_listed_and_can_be_cancelled(sandbox):
    before, after = without_window(sandbox), without_window(sandbox, JOB | {"name": "learn-more"})
    assert up(before).status == "ready"
    assert "where other pods hold chips" in " ".join(up(after).notes)
    assert [(job.name, job.state) for job in jobs_of(after)] == [("learn-more", "waiting"), ("learn", "running")]
    assert states(command(tasks.cancel_job, after, "learn")) == ["cancelled"]
    eventually(lambda: not pods_of(after))
    assert states(command(tasks.submit_job, after)) == ["running"]


@pytest.mark.soak
def test_following_the_log_gives_each_line_once_through_a_restart(sandbox):
    config = without_window(sandbox, pools=ONE)
    assert up(config).status == "ready"
    session, is_over = asyncio.run(as_recorded(session_of(config))), []
    log = JobLog(session, chosen_units(session, None)[0])
    with ThreadPoolExecutor() as background:
        followed = background.submit(lambda: [line.text for line in log.follow(lambda: bool(is_over))])
        try:
            eventually(lambda: jobs_of(config)[0].step)
            saved = command(tasks.restart_job, config).jobs[0].checkpoint
            eventually(lambda: jobs_of(config)[0].step > saved + 20)
        finally:
            is_over.append(True)
    steps = [int(line.split("step: ")[1].partition(",")[0]) for line in followed.result() if "step: " in line]
    assert (steps, len(steps) > saved + 20) == (list(range(len(steps))), True)
