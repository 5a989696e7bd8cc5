import asyncio

import pytest

from hightide.flows.watch import look
from hightide.workloads.release import release_by_hand
from tests.rig import kubernetes_of, record_of, session_of, start_pod
from tests.sandbox.windows.rig import NEVER, RESERVED, Window, deleted_pools, opened, pause_repairs, window_config

AT_ONCE = {"grace": "0s"}


def lose_host(sandbox, pool, **keys):
    sandbox.play({"hosts": [{"pool": pool, "host": 1, "fault": "not-ready"} | keys]})


def test_a_dead_slice_is_repaired_when_repairs_resume_and_the_job_next_door_runs_on(sandbox):
    window = opened(config := window_config(window={"repair": AT_ONCE}))
    job = start_pod(config, "train-0")
    before = len(sandbox.requests())
    window.look()
    assert not [one for one in sandbox.requests()[before:] if "lock.json" in one["path"]]

    pause_repairs(config, True)
    lose_host(sandbox, "train-1", times=1)
    window.look_until(lambda: window.states["train-1"] == "dead")
    window.look()
    assert list(record_of(config).released) == ["train-0"]
    assert not deleted_pools(sandbox)

    pause_repairs(config, False)
    window.look_until(lambda: window.states["train-1"] == "usable")
    assert deleted_pools(sandbox) == ["train-1"]
    timeline = [event.state for event in window.record.timeline if event.slice == "train-1"]
    assert timeline[-4:] == ["dead", "repairing", "validating", "usable"]
    assert window.alert_kinds == ["ready", "degraded", "repaired"]
    assert kubernetes_of(config).get(job)["status"]["phase"] == "Running"


@pytest.mark.soak
def test_gke_gets_its_grace_period_and_an_unreadable_cluster_is_not_dead(sandbox):
    window = opened(window_config(window={"repair": NEVER}))
    sandbox.play({"api_unreachable": True})
    window.look()
    assert set(window.states.values()) == {"unknown"}

    sandbox.play({"api_unreachable": False})
    lose_host(sandbox, "train-1")
    window.look_until(lambda: window.states["train-1"] == "dead")
    sandbox.play({"hosts": []})
    window.look_until(lambda: window.states["train-1"] == "usable")
    assert not deleted_pools(sandbox)
    assert "train-1" in record_of(window.config).released


@pytest.mark.soak
def test_repairs_end_with_the_budget_and_a_slice_can_be_released_by_hand(sandbox):
    sandbox.play({"hosts": [{"pool": "train-1", "fault": "wrong-sum"}]})
    window = Window(config := window_config(window={"repair": AT_ONCE | {"budget": 2}}))
    assert window.open().status == "degraded"
    window.look_until(lambda: "repairs stopped" in window.alert_kinds)
    window.look()
    assert deleted_pools(sandbox) == ["train-1", "train-1"]
    assert window.alert_kinds == ["degraded", "repairs stopped"]

    asyncio.run(release_by_hand(session_of(config), "train-1"))
    window.look()
    assert window.states["train-1"] == "usable"
    assert "train-1" in record_of(config).released


@pytest.mark.soak
def test_the_same_failure_on_every_slice_stops_repairs(sandbox):
    sandbox.play({"hosts": [{"fault": "cpu-fallback"}]})
    window = Window(window_config(window={"repair": AT_ONCE}))
    assert window.open().status == "failed"
    window.look()
    window.look()
    assert not deleted_pools(sandbox)
    assert window.alert_kinds == ["failed", "repairs stopped"]


@pytest.mark.soak
def test_one_dead_node_does_not_end_the_jobs_on_the_rest_of_a_single_host_pool(sandbox):
    pool = {"name": "train", "machine_type": "ct6e-standard-4t", "nodes": 3, "reservation": "block"}
    window = opened(config := window_config(window={"repair": AT_ONCE}, zone="us-east5-a", pools=[pool]))
    jobs = [start_pod(config, "train", f"job-{index}") for index in range(2)]
    lose_host(sandbox, "train")
    window.look_until(lambda: window.states["train"] == "dead")
    window.look()
    assert not deleted_pools(sandbox)
    assert any(kubernetes_of(config).get(job) for job in jobs)


def test_the_watch_leaves_the_opening_to_an_open_run_that_is_a_minute_late(google):
    window = Window(window_config(starts_in=-60))
    window.move(start=-60)
    assert not window.run(look)


@pytest.mark.soak
def test_the_watch_opens_a_window_whose_open_run_never_came(sandbox):
    window = Window(window_config(starts_in=-600, pools=[RESERVED | {"count": 1}]))
    window.move(start=-600)
    window.look()
    assert window.states == {"train-0": "usable"}
    # By then the slice has been unusable for ten minutes.
    assert window.alert_kinds == ["not ready", "ready"]
