"""Paid chips that do no work are told of, with their true cause, and are never called ready."""

import asyncio

import pytest

from hightide.cloud.errors import HightideError
from hightide.flows.closing import give_notice_or_evict
from hightide.flows.up import provision
from hightide.planning.bring_up import plan_staging
from hightide.reporting.ledger import read_report
from tests.rig import (
    SLICE,
    checks_of,
    config_of,
    eventually,
    kubernetes_of,
    must_be_up,
    record_of,
    session_of,
    start_pod,
    status,
    up,
    validate,
)
from tests.sandbox.windows.rig import (
    AT_ONCE,
    NEVER,
    ONE,
    QUICKLY,
    Window,
    accelerator_nodes,
    book,
    deleted_pools,
    ending_later,
    is_running,
    notice_of,
    opened,
    pause_repairs,
    window_config,
)


def ledger_of(window):
    return asyncio.run(read_report(session_of(window.config), window.id)).windows[0]


def all_usable(window):
    return set(window.states.values()) == {"usable"}


@pytest.mark.soak
def test_a_failed_workload_a_blind_watch_and_a_dead_slice_each_alert_once_and_show_with_any_file(sandbox):
    job = {"name": "learn", "run": "workload", "pool": "train", "image": "trainer"}
    window = opened(config := window_config(pools=ONE, jobs=[job], window={"repair": NEVER}))
    sandbox.play({"jobs": [{"job": "learn-*"}]})
    window.look_until(lambda: "job failed" in window.alert_kinds)
    window.look()
    assert window.alert_kinds == ["ready", "job failed"]
    seen = status(config)
    assert (seen.status, seen.problems[0][:2]) == ("degraded", ("failed", "workload/learn-train-0"))

    sandbox.play({"api_unreachable": True, "hosts": [{"fault": "not-ready"}]})
    window.look()
    window.age(2 * 3600)
    window.look()
    ledger = ledger_of(window)
    assert (ledger.lost_chip_hours["unknown"] >= 2 * 8, ledger.usable_chip_hours < 1) == (True, True)
    sandbox.play({"api_unreachable": False})
    window.look_until(lambda: window.states == {"train-0": "dead"})
    assert window.alert_kinds[2:] == ["cannot be read", "can be read again", "failed"]

    seen = status(config_of(pools=[SLICE | {"name": "other"}]))
    assert (seen.status, [(one.name, one.health) for one in seen.slices]) == ("degraded", [("train-0", "dead")])
    assert "differs" in seen.notes[0]


@pytest.mark.soak
def test_slices_that_all_fail_alike_are_re_created_only_when_repairs_are_resumed(sandbox):
    sandbox.play({"hosts": [{"fault": "wrong-sum"}]})
    window = Window(config := window_config(window={"repair": AT_ONCE}))
    assert window.open().status == "failed"
    window.look_until(lambda: "repairs stopped" in window.alert_kinds)
    assert not deleted_pools(sandbox)
    sandbox.play({"hosts": [{"pool": f"train-{index}", "fault": "wrong-sum", "times": 1} for index in range(2)]})
    pause_repairs(config, False)
    window.look_until(lambda: all_usable(window))
    assert sorted(deleted_pools(sandbox)) == ["train-0", "train-1"]
    assert window.alert_kinds == ["failed", "repairs stopped", "repaired"]


@pytest.mark.soak
def test_two_slices_that_both_lose_a_host_are_both_repaired(sandbox):
    window = opened(config := window_config(window={"repair": AT_ONCE}))
    sandbox.play({"hosts": [{"pool": f"train-{index}", "fault": "not-ready", "times": 1} for index in range(2)]})
    eventually(lambda: [one.health for one in status(config).slices] == ["dead", "dead"])
    window.look_until(lambda: all_usable(window))
    assert sorted(deleted_pools(sandbox)) == ["train-0", "train-1"]
    assert window.alert_kinds == ["ready", "failed", "repaired"]


@pytest.mark.soak
def test_a_check_that_could_not_pull_its_image_is_repeated_on_the_same_nodes(sandbox):
    sandbox.play({"images": ["*jax*"]})
    window = Window(window_config(pools=ONE, window={"repair": AT_ONCE}, checks={"unschedulable_after": "1s"}))
    assert window.open().status == "failed"
    window.look()
    assert "jax" in window.alerts[0][1]
    sandbox.play({"images": []})
    window.look_until(lambda: all_usable(window))
    assert not deleted_pools(sandbox)
    assert window.alert_kinds == ["failed", "repaired"]
    assert status(window.config).status == "ready"


def test_a_job_on_a_slice_that_failed_its_check_does_not_make_it_ready(sandbox):
    sandbox.play({"hosts": [{"fault": "wrong-sum"}]})
    config = config_of()
    assert up(config, skip_preflight=True).status == "failed"
    job = start_pod(config, "train")
    for summary in validate(config), up(config, skip_preflight=True):
        assert (summary.status, "all-reduce" in checks_of(summary, "device-count")["train"].reason) == ("failed", True)
    assert (status(config).status, record_of(config).released, is_running(config, job)) == ("degraded", {}, True)


@pytest.mark.soak
def test_a_slice_that_pods_took_before_its_check_alerts_once_and_is_checked_when_it_is_free(sandbox):
    window = Window(config := window_config(pools=ONE))
    must_be_up(config, **QUICKLY)
    job = start_pod(config, "train-0")
    assert window.open().status == "degraded"
    assert up(config, skip_preflight=True).status == "degraded"
    window.look()
    window.look()
    assert (window.states, window.alert_kinds) == ({"train-0": "unchecked"}, ["unchecked"])
    assert (status(config).status, is_running(config, job)) == ("degraded", True)

    kubernetes_of(config).delete(job)
    window.look_until(lambda: all_usable(window))
    assert [check.status for check in status(config).checks if check.kind == "device-count"] == ["passed"]
    assert window.alert_kinds == ["unchecked", "ready"]


@pytest.mark.soak
def test_extending_a_draining_window_takes_the_drain_back(sandbox):
    window = opened(config := window_config(pools=ONE))
    job = start_pod(config, "train-0")
    window.end_in(window.record.terms.drain_before)
    window.run(lambda phase: phase.work("drain", lambda begun: give_notice_or_evict(phase, begun)))
    assert notice_of(config, job)
    assert all(node["spec"]["unschedulable"] for node in accelerator_nodes(config))

    book(config := ending_later(config), replacing=window.id)
    assert status(config).status != "ready"
    assert (window.open().status, window.states) == ("ready", {"train-0": "usable"})
    assert not any(node["spec"].get("unschedulable") for node in accelerator_nodes(config))
    assert (is_running(config, job), notice_of(config, job)) == (True, None)
    assert (status(config).status, list(record_of(config).released)) == ("ready", ["train-0"])
    assert not deleted_pools(sandbox)


@pytest.mark.soak
def test_a_staged_cluster_is_on_its_way_and_an_opening_that_never_gets_capacity_fails_and_alerts(sandbox):
    window = Window(config := window_config(starts_in=3600, pools=ONE))
    assert window.stage().status == "staged"
    seen = status(config)
    assert (seen.status, seen.problems) == ("staged", [])

    async def stage_again(phase):
        async with phase.session.locked("stage"):
            await provision(phase.session, await plan_staging(phase.session))

    # The cluster's maintenance exclusion has to follow the start, which only a test moves in this way.
    window.move(start=-1)
    window.run(stage_again)
    seen = status(config)
    assert (seen.status, seen.problems) == ("starting", [])
    assert "drifted" not in {line.state for line in seen.resources}

    sandbox.play({"reservations": [{"available": 0}]})
    window.move(start=-600, end=window.record.terms.drain_before.total_seconds() + 5)
    with pytest.raises(HightideError, match="capacity never came"):
        window.open()
    assert window.states == {"train-0": "waiting"}
    assert window.alert_kinds == ["staging", "failed"]
    assert "too few free hosts" in window.alerts[-1][1]
    assert not accelerator_nodes(config)


def test_the_time_before_a_late_worker_starts_is_not_blamed_on_capacity(sandbox):
    window = Window(window_config(pools=ONE))
    window.move(start=-90)
    assert window.open().status == "ready"
    lost = ledger_of(window).lost_chip_hours
    assert (lost["late"] >= 8 * 90 / 3600, "waiting" in lost) == (True, False)
