"""A window closes itself for each reason, on the real clock."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from hightide.cloud.errors import Refused
from hightide.reporting.ledger import ledger_of
from hightide.reporting.status import read_status
from hightide.state.stored import now
from hightide.windows.phase import WindowRun
from hightide.windows.usage import read_work
from tests.rig import SLICE, config_of, eventually, kubernetes_of, session_of, start_pod
from tests.sandbox.fallback.rig import HERE, pool, stockout
from tests.sandbox.jobs import rig
from tests.sandbox.jobs.rig import JOB, VOLUME, tell
from tests.sandbox.windows.rig import NEVER, Window, book, opened, plan_of, slice_pools

ON_DEMAND = 12.00


def tonight(window, **keys):
    window = {"start": "now", "duration": "2h", "repair": NEVER} | window
    return config_of(**{"pools": [SLICE], "window": window} | keys)


def training(sandbox, window):
    sandbox.play({"run_jobs": ["learn*"]})
    return tonight(window, jobs=[JOB], storage=[VOLUME])


def test_it_closes_once_its_job_is_done_and_does_not_wait_out_the_drain(sandbox):
    window = opened(config := training(sandbox, {"close_when_done": True}))
    with ThreadPoolExecutor() as background:
        ending = background.submit(window.run_to_its_end)
        rig.trains(config)
        assert window.record.early_end is None
        tell(config, "finish")
    why = f"Window {window.id} closed early, because every workload has ended (1 succeeded)."
    assert (ending.result().status, slice_pools(sandbox)) == ("down", [])
    assert why in ending.result().notes
    assert window.alert_kinds == ["ready", "closing early"]
    assert why in asyncio.run(read_status(session_of(config))).notes
    with pytest.raises(Refused, match="closed early"):
        book(config)


def test_it_closes_once_the_last_pod_has_left_its_chips(sandbox):
    window = opened(config := tonight({"idle_timeout": "2s"}))
    pod = start_pod(config, "train")
    until = now() + timedelta(seconds=3)
    window.look_until(lambda: now() > until)
    assert (window.record.early_end, window.record.unused_since) == (None, {})
    kubernetes_of(config).delete(pod, gracePeriodSeconds=0)
    freed = now()
    assert (window.run_to_its_end().status, slice_pools(sandbox)) == ("down", [])
    assert window.record.early_end.decided >= freed + timedelta(seconds=2)
    assert "no pod has used its chips for 2s" in window.alerts[-1][1]


@pytest.mark.soak
def test_a_pod_that_waits_for_a_pool_to_scale_is_seen(sandbox):
    window = opened(config := tonight({"idle_timeout": "1h"}, pools=[SLICE | {"autoscale": {"min": 0}}]))

    async def is_pending(phase: WindowRun):
        return (await read_work(phase.session, phase.window, phase.slices, has_cluster=True)).has_pending_pods

    assert not window.run(is_pending)
    container = {"name": "main", "image": "trainer:1", "resources": {"limits": {"google.com/tpu": 4}}}
    spec = {"containers": [container], "nodeSelector": {"no": "such-node"}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "waits", "namespace": "default"}, "spec": spec}
    kubernetes_of(config).create(pod)
    assert window.run(is_pending)


def capped(sandbox, seconds_left):
    """Return an open window whose job trains, and whose `max_cost` calls for the drain in so many seconds."""
    times = {"drain_before": "40s", "close_before": "0s", "checkpoint_period": "1s"}
    window = opened(config := training(sandbox, times | {"max_cost": 10**6}))
    window.look_until(lambda: rig.recorded(config).step)
    meter, per_second = window.record.meter, window.record.slices["train"] * ON_DEMAND / 3600
    billed_from, spent = (meter.time, meter.spent) if meter else (window.record.open_time, 0)
    cap = spent + per_second * ((now() - billed_from).total_seconds() + seconds_left + 40 + 15 * 60)
    config = training(sandbox, times | {"max_cost": cap})
    assert book(config, replacing=window.id)[0].id == window.id
    return Window(config, window.id), cap


def test_it_closes_within_its_cap_and_the_job_saves_its_last_step(sandbox):
    window, cap = capped(sandbox, seconds_left=4)
    deadline = window.record.cap_end
    assert abs(window.record.drain_time - now()) < timedelta(seconds=5)
    assert plan_of(window.config) == []
    assert (window.run_to_its_end().status, slice_pools(sandbox)) == ("down", [])
    job = rig.recorded(window.config)
    assert (job.state, job.attempts[-1].ending, job.checkpoint) == ("suspended", "notice", job.step)
    assert f"saved {job.checkpoint}" in rig.log_of(window.config, tail=2)
    assert [kind for kind in window.alert_kinds if kind != "ready"] == ["closing early", "jobs cut off"]
    ledger = ledger_of(window.record, now())
    assert (ledger.early_end.reason, ledger.end < deadline) == ("max_cost", True)
    assert 0 < ledger.money.paid <= window.record.meter.spent < cap


@pytest.mark.soak
def test_the_backstop_keeps_the_cap_with_no_worker(sandbox):
    times = {"drain_before": "1s", "close_before": "0s"}
    config = tonight(times | {"max_cost": 10**6})
    window = opened(config)
    assert window.down_overdue().status == "nothing overdue"
    billed = (now() - window.record.open_time).total_seconds() + 4 + 15 * 60
    book(tonight(times | {"max_cost": window.record.slices["train"] * ON_DEMAND / 3600 * billed}), replacing=window.id)
    eventually(lambda: now() > window.record.cap_end)
    assert (window.down_overdue().status, slice_pools(sandbox)) == ("down", [])
    assert (window.record.state, window.record.early_end.reason) == ("closed", "max_cost")


@pytest.mark.soak
def test_a_slice_that_falls_back_is_metered_and_reported_at_that_price(sandbox):
    sandbox.play({"pools": [stockout("on-demand")]})
    pools = [pool({"capacity": "spot"}, wait="0s")]
    window = opened(tonight({"max_cost": 20}, pools=pools, prices={"v6e": {"spot": 1}}))
    deadline = window.record.cap_end
    window.look()
    assert window.record.meter.per_hour == {"train": 8}
    assert window.record.cap_end >= deadline
    last = ledger_of(window.record, now()).slices[0].ran_on[-1]
    assert (last.price.capacity, last.zone, last.money) == ("spot", HERE, pytest.approx(last.chip_hours))
