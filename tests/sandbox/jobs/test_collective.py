"""A job's slices are checked together before it first starts."""

import pytest

from hightide import tasks
from hightide.resources.jobsets import API
from tests import rig
from tests.sandbox.jobs.rig import becomes, command, lose_host, recorded, watching
from tests.sandbox.windows.rig import AT_ONCE, Window, window_config

JOB = {"name": "learn", "run": "workload", "pool": "train", "slices": "all", "image": "trainer:1"}
TWO = [rig.SLICE | {"count": 2}]
BROKEN = {"jobs": [{"job": "check-*", "exit_code": 7}]}


def jobsets(config):
    return [one["metadata"]["name"] for one in rig.kubernetes_of(config).items(API, "JobSet", "default")]


def test_real_jax_adds_up_across_the_slices_once(sandbox):
    sandbox.play({"real_pods": 4})
    config = rig.config_of(pools=TWO, jobs=[JOB], addons={"kueue": True})
    check = rig.checks_of(rig.must_be_up(config), "collective")["learn"]
    assert (check.status, check.simulated, jobsets(config)) == ("passed", False, ["learn"])

    sandbox.play(BROKEN)
    command(tasks.restart_job, config, "learn")
    assert (recorded(config).launch, recorded(config).is_on) == (2, True)


def test_a_failed_collective_holds_the_job_until_it_passes_or_the_user_insists(sandbox):
    sandbox.play(BROKEN)
    config = rig.config_of(pools=TWO, jobs=[JOB, JOB | {"name": "other", "run": "manual"}])
    for _ in range(2):
        summary = rig.up(config)
        assert summary.status == "failed"
        assert "a collective across its slices failed: host" in summary.problems[0]
        assert "exited with status 7" in summary.problems[0]
        assert "learn" not in jobsets(config)
    assert rig.status(config).status == "degraded"
    command(tasks.submit_job, config, "learn")
    assert (recorded(config).is_on, recorded(config).restarts, jobsets(config)) == (True, 0, ["learn"])

    command(tasks.cancel_job, config, "learn")
    sandbox.play({"jobs": []})
    command(tasks.submit_job, config, "other")
    assert (recorded(config, "other").collective.state, recorded(config, "other").is_on) == ("passed", True)


@pytest.mark.soak
def test_in_a_window_it_alerts_once_and_is_repeated_also_on_new_nodes(sandbox):
    sandbox.play(BROKEN)
    window = Window(window_config(jobs=[JOB], window={"repair": AT_ONCE}))
    window.open()
    with watching(window):
        rig.eventually(lambda: "job failed" in window.alert_kinds)
        first = recorded(window.config).collective
        rig.eventually(lambda: recorded(window.config).collective.time > first.time)
        assert window.alert_kinds.count("job failed") == 1
        lose_host(sandbox, min(window.record.slices))
        becomes(window.config, "waiting", when=lambda job: job.collective and job.collective.slices != first.slices)
        sandbox.play({"jobs": []})
        job = becomes(window.config, "running")
    assert (job.collective.state, job.restarts, jobsets(window.config)) == ("passed", 0, ["learn"])
