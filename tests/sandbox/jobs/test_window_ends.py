"""At a window's end a job saves, is not taken to have finished, and goes on in the next."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from hightide.state.stored import now
from tests.rig import CPU, down, eventually, kubernetes_of, start_pod, up
from tests.sandbox.jobs import rig
from tests.sandbox.jobs.rig import COMMAND, JOB, becomes, jobset_of, tell, training
from tests.sandbox.windows.rig import ONE, Window, opened, window_config

BEHIND_A_SHELL = ["sh", "-c", '"$@" | tee /tmp/log; echo the shell went on', "sh", *COMMAND]


def test_it_saves_on_the_signal_resumes_in_the_next_window_and_once_finished_is_not_run_again(sandbox):
    def next_window(starts_in):
        return training(sandbox, job, {"checkpoint_period": "1s"}, pools=ONE, starts_in=starts_in)

    job = JOB | {"command": BEHIND_A_SHELL}
    first = opened(config := next_window(-3))
    first.look_until(lambda: rig.recorded(config).step)
    assert first.drain().notes == ["Cut off: JobSet default/learn"]
    stopped = rig.recorded(config)
    assert first.close().status == "down"
    assert (stopped.state, stopped.restarts, stopped.attempts[-1].ending) == ("suspended", 0, "notice")
    steps = [line for line in rig.log_of(config) if "completed step" in line]
    assert f"step: {stopped.checkpoint}," in steps[-1]
    assert f"saved {stopped.checkpoint}" in rig.log_of(config, tail=2)

    second = opened(config := next_window(-2))
    second.look_until(lambda: rig.recorded(config).attempts[-1].steps and len(rig.recorded(config).attempts) == 2)
    assert rig.recorded(config).attempts[-1].steps[0][1] == stopped.checkpoint + 1
    assert rig.log_of(config, previous=1, tail=2) != rig.log_of(config, tail=2)
    tell(config, "finish")
    eventually(lambda: jobset_of(config)["status"].get("terminalState") == "Completed")
    # No run sees it finish before the close.
    assert second.close().status == "down"

    third = opened(config := next_window(-1))
    third.look()
    assert (rig.recorded(config).state, jobset_of(config)) == ("succeeded", None)


@pytest.mark.soak
def test_a_program_that_exits_on_the_notice_file_has_not_finished(sandbox):
    config = training(sandbox, pools=ONE, window={"checkpoint_period": "20s"})
    window = opened(config)
    tell(config, "watch-the-notice")
    with ThreadPoolExecutor() as background:
        drained = background.submit(window.drain)
        becomes(config, "suspended")
        assert now() < window.record.evict_at
        assert jobset_of(config)["status"]["terminalState"] == "Completed"
    assert drained.result().notes == []


def test_every_pod_with_a_notice_gets_the_time_until_the_close(sandbox):
    window = opened(config := window_config(pools=[*ONE, CPU], window={"checkpoint_period": "0s"}))
    kubernetes = kubernetes_of(config)
    pods = [start_pod(config, "train-0"), start_pod(config, "cpu", "loader", chips=0)]
    sandbox.play({"hosts": [{"pool": "*", "host": "*", "fault": "not-ready"}]})
    window.drain()
    for pod in pods:
        killed_at = datetime.fromisoformat(kubernetes.get(pod)["metadata"]["deletionTimestamp"])
        assert abs((killed_at - window.record.close_time).total_seconds()) < 5


def test_staging_names_a_job_whose_image_cannot_be_pulled(sandbox):
    sandbox.play({"images": ["trainer:1"]})
    window = Window(training(sandbox, pools=ONE, starts_in=600, checks={"unschedulable_after": "1s"}))
    assert "image-pull of trainer:1" in window.stage().problems[0]
    assert "cannot pull its image" in window.alerts[-1][1]
    sandbox.play({"images": []})
    assert [check.status for check in window.stage().checks if check.target == "trainer:1"] == ["passed"]


def test_paid_chips_that_stay_idle_raise_one_alert(sandbox):
    window = opened(config := window_config(window={"alerts": {"idle_after": "2s"}}))
    start_pod(config, "train-0")
    window.look_until(lambda: "idle" in window.alert_kinds)
    window.look()
    assert window.alert_kinds == ["ready", "idle"]
    assert (window.alerts[-1][1].partition(":")[0], list(window.record.idle)) == ("train-1", ["train-1"])


@pytest.mark.soak
def test_down_and_up_again_resumes_a_job_and_remembers_one_that_finished(sandbox):
    config = training(sandbox, pools=ONE).model_copy(update={"window": None})
    assert up(config).status == "ready"
    assert down(config, evict=True).status == "down"
    assert [job.state for job in rig.jobs_of(config)] == ["suspended"]
    tell(config, "finish")
    assert up(config).status == "ready"
    eventually(lambda: jobset_of(config)["status"].get("terminalState") == "Completed")
    assert down(config).status == "down"
    again = up(config)
    assert (again.status, jobset_of(config)) == ("ready", None)
    assert any("its state is succeeded" in note for note in again.notes)
