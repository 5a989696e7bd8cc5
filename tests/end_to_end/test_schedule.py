import asyncio
from collections import Counter
from datetime import datetime, timedelta

import pytest

from hightide.cloud.errors import HightideError, Refused
from hightide.deployments import runs
from hightide.flows.close import close
from hightide.flows.open import open_window
from hightide.flows.schedule import book_window
from hightide.flows.unschedule import cancel_windows
from hightide.state.record import now
from tests.rig import config_of, kinds, record_of, session_of, up
from tests.sandbox.windows.rig import OUTLIVE_A_CLOSE, RESERVED, window_config


def scheduled(config, **options):
    booked = asyncio.run(book_window(session_of(config), **options))
    assert booked.status == "scheduled", booked.problems
    return record_of(config).windows[booked.windows[0].id]


def unscheduled(config, pools=None):
    return asyncio.run(cancel_windows(session_of(config), None, pools, evict=True))


def run_states(prefect, window):
    return Counter(one["state_name"] for one in prefect.runs(window).values())


def test_scheduling_twice_creates_nothing_and_scheduling_after_unschedule_works(google, prefect):
    config = window_config(starts_in=2 * 86400)
    first = scheduled(config)
    created = prefect.runs(first)
    assert set(created) == {"preflight-1", "stage", "open", "watch", "drain", "close", "close-again"}
    assert datetime.fromisoformat(created["open"]["next_scheduled_start_time"]) == config.window.start
    assert created["open"]["parameters"]["config"].startswith(f"gs://{config.state_bucket_name}/")
    assert scheduled(config) == first
    assert prefect.runs(first) == created

    assert unscheduled(config).status == "unscheduled"
    second = scheduled(config)
    assert (run_states(prefect, first), run_states(prefect, second)) == ({"Cancelled": 7}, {"Scheduled": 7})
    stale = asyncio.run(open_window(**created["open"]["parameters"], return_state=True))
    assert "replaced" in stale.message
    assert kinds(google) == {"bucket"}


def test_a_replaced_window_loses_its_runs(google, prefect):
    first = scheduled(window_config(starts_in=7200))
    second = scheduled(window_config(starts_in=9000), replace=first.id)
    assert (run_states(prefect, first), run_states(prefect, second)) == ({"Cancelled": 6}, {"Scheduled": 6})


@pytest.mark.soak
def test_unscheduling_a_live_window_makes_the_user_choose(google, prefect):
    window = scheduled(config := window_config())
    up(config, cloud_only=True)
    with pytest.raises(Refused, match="--pools delete"):
        unscheduled(config)
    assert "Cancelled" not in run_states(prefect, window)
    unscheduled(config, "keep")
    assert "node_pool" in kinds(google)
    scheduled(config)
    up(config, cloud_only=True)
    unscheduled(config, "delete")
    assert kinds(google) == OUTLIVE_A_CLOSE


def test_nothing_is_scheduled_if_preflight_fails_or_the_block_is_missing(google, prefect):
    with pytest.raises(HightideError, match="no usable block slack-webhook/absent"):
        scheduled(window_config(starts_in=7200, window={"alerts": {"notify": ["slack-webhook/absent"]}}))
    google.play({"disabled_apis": ["container.googleapis.com"]})
    assert asyncio.run(book_window(session_of(window_config(starts_in=7200)))).status == "failed"
    assert not kinds(google)


@pytest.mark.soak
def test_each_close_of_a_recurrence_books_the_next_window(google, prefect, monkeypatch):
    hourly = {"cron": f"{(now().minute + 30) % 60} * * * *", "duration": "25m", "timezone": "UTC", "ahead": 2}
    first = scheduled(config := config_of(pools=[RESERVED], window=hourly))
    monkeypatch.setattr("hightide.windows.booking.now", lambda: first.end)
    assert asyncio.run(close(**prefect.runs(first)["close"]["parameters"], return_state=True)).is_completed()
    _, _, third = windows = sorted(record_of(config).windows.values(), key=lambda one: one.start)
    assert [one.state for one in windows] == ["closed", "scheduled", "scheduled"]
    assert third.start == first.start + timedelta(hours=2)
    assert run_states(prefect, third) == {"Scheduled": 6}


def test_zombie_stuck_and_crashed_runs_are_restarted_a_bounded_number_of_times(google, prefect, monkeypatch):
    window = scheduled(window_config(starts_in=-60))
    created = prefect.runs(window)
    prefect.force(created["open"], "RUNNING")
    prefect.force(created["watch"], "PENDING")
    assert asyncio.run(runs.revive_runs()) == []
    monkeypatch.setattr(runs, "SILENCE", timedelta(0))
    assert sorted(name.split()[-1] for name in asyncio.run(runs.revive_runs())) == ["open", "watch"]

    restarts = []
    for _ in range(3):
        prefect.force(created["open"], "CRASHED")
        restarts += asyncio.run(runs.revive_runs())
    assert len(restarts) == 2
    assert prefect.runs(window)["open"]["state"]["message"] == "Gave up after 3 restarts."


def test_a_phase_that_cannot_reach_google_is_left_to_be_restarted(google, prefect):
    parameters = prefect.runs(scheduled(window_config()))["close"]["parameters"]
    google.play({"faults": {"rate": 1, "kinds": ["5xx"]}})
    assert asyncio.run(close(**parameters, return_state=True)).is_crashed()
