"""The record's windows, and the runs that a real Prefect server has for them. No worker runs here."""

import asyncio
import json
from collections import Counter
from datetime import datetime, timedelta

import pytest

from hightide.cloud.errors import HightideError, Refused
from hightide.deployments import clusters, register, revival
from hightide.flows.close import close
from hightide.flows.drain import drain
from hightide.flows.open import open_window
from hightide.flows.preflight import preflight
from hightide.flows.schedule import book_window
from hightide.flows.unschedule import cancel_windows
from hightide.flows.watch import watch
from hightide.spec.loading import as_data
from hightide.state.stored import now
from tests.rig import config_of, eventually, kinds, names, record_of, session_of, up
from tests.sandbox.windows.rig import OUTLIVE_A_CLOSE, RESERVED, Window, window_config

ONE = [RESERVED | {"count": 1}]
ALERTED = {"alerts": {"notify": ["custom-webhook/ops"]}}


def scheduled(config, **options):
    booked = asyncio.run(book_window(session_of(config), **options))
    assert booked.status == "scheduled", booked.problems
    return record_of(config).windows[booked.windows[0].id]


def unscheduled(config, pools=None, window=None):
    return asyncio.run(cancel_windows(session_of(config), window, pools, evict=True))


def run_states(prefect, window):
    return Counter(one["state_name"] for one in prefect.runs(window).values())


def start_of(run):
    return datetime.fromisoformat(run["next_scheduled_start_time"])


def play(flow, run):
    """Runs a phase here, with the parameters and tags that its run has."""
    from prefect import tags

    with tags(*run["tags"]):
        return asyncio.run(flow(**run["parameters"], return_state=True))


def nightly(starts_in_minutes, **keys):
    start = now() + timedelta(minutes=starts_in_minutes)
    window = {"cron": f"{start.minute} {start.hour} * * *", "duration": "8h", "timezone": "UTC"}
    return config_of(pools=ONE, window=window | keys)


def with_window(config, **keys):
    return config.model_validate(as_data(config) | {"window": as_data(config)["window"] | keys})


def closes(prefect, config):
    """By its end, when the close run of each unfinished window is to start."""
    runs = {window.end: prefect.runs(window)["close"] for window in record_of(config).unfinished}
    return {end: start_of(run) for end, run in runs.items() if run["state_type"] == "SCHEDULED"}


def all_close_on_time(prefect, config, count):
    windows = record_of(config).unfinished
    return len(windows) == count and closes(prefect, config) == {one.end: one.close_time for one in windows}


def test_scheduling_twice_creates_nothing_and_scheduling_after_unschedule_works(google, prefect):
    config = window_config(starts_in=2 * 86400)
    first = scheduled(config)
    created = prefect.runs(first)
    assert set(created) == {"preflight-1", "stage", "open", "watch", "drain", "close", "close-again"}
    assert start_of(created["open"]) == config.window.start
    assert created["open"]["parameters"]["config"].startswith(f"gs://{config.state_bucket_name}/")
    assert scheduled(config) == first
    assert prefect.runs(first) == created

    assert unscheduled(config).status == "unscheduled"
    assert asyncio.run(clusters.known()) == {}
    second = scheduled(config)
    assert (run_states(prefect, first), run_states(prefect, second)) == ({"Cancelled": 7}, {"Scheduled": 7})
    assert "replaced" in play(open_window, created["open"]).message
    assert kinds(google) == {"bucket"}


def test_a_replaced_window_loses_its_runs_and_one_far_ahead_has_few(google, prefect):
    first = scheduled(window_config(starts_in=7200))
    second = scheduled(window_config(starts_in=70 * 365 * 86400), replace=first.id, skip_preflight=True)
    assert (run_states(prefect, first), run_states(prefect, second)) == ({"Cancelled": 6}, {"Scheduled": 9})


def test_with_no_worker_the_window_is_booked_and_the_status_is_3(google, prefect, cli):
    config = window_config(starts_in=7200)
    done = cli("schedule", json.dumps(as_data(config)), "--sandbox", "--json", "--skip-preflight")
    assert (done.returncode, json.loads(done.stdout)["status"]) == (3, "scheduled")
    assert json.loads(done.stdout)["windows"][0]["phases"][0].keys() == {"name", "flow", "time"}
    assert "nothing will run it. No worker" in done.stderr
    assert all_close_on_time(prefect, config, 1)


def test_a_recurrence_has_its_close_runs_whatever_is_done_to_it(google, prefect):
    config = nightly(-60)
    first = scheduled(config, skip_preflight=True)
    up(config, cloud_only=True)
    longer = with_window(config, duration="10h")
    with pytest.raises(Refused, match=f"--replace {first.id}"):
        scheduled(longer)
    assert scheduled(longer, replace=first.id, skip_preflight=True).end == first.start + timedelta(hours=10)
    assert all_close_on_time(prefect, config, 3)

    _, second, third = record_of(config).unfinished
    scheduled(with_window(config, duration="6h"), replace=second.id, skip_preflight=True)
    assert [(one.end - one.start).seconds / 3600 for one in record_of(config).unfinished] == [10, 6, 6]
    assert all_close_on_time(prefect, config, 3)

    unscheduled(config, window=third.id)
    assert record_of(config).unfinished[-1].start == third.start + timedelta(days=1)
    assert all_close_on_time(prefect, config, 3)
    assert "train-0" in names(google, "node_pool")


def test_each_close_of_a_recurrence_books_the_next_window_beside_another_recurrence(google, prefect):
    first = scheduled(config := nightly(-60, ahead=2), skip_preflight=True)
    scheduled(with_window(config, cron="0 0 1 1 *", ahead=1), skip_preflight=True)
    Window(config, first.id).move(end=-1)
    assert play(close, prefect.runs(first)["close"]).is_completed()
    nights = [one for one in record_of(config).unfinished if one.source == first.source]
    assert [one.start for one in nights] == [first.start + timedelta(days=days) for days in (1, 2)]
    assert all_close_on_time(prefect, config, 3)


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


def test_whatever_schedule_accepts_a_phase_can_read(google, prefect):
    def config_map(name, text):
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"text": text}}

    texts = {"one": "x" * 600_000, "two": "y" * 600_000, "quote": "it\u0092s"}
    install = [{"name": name, "objects": [config_map(name, text)]} for name, text in texts.items()]
    window = scheduled(window_config(starts_in=2 * 86400, install=install), skip_preflight=True)
    assert play(preflight, prefect.runs(window)["preflight-1"]).message == "Passed."


def test_dead_failed_cancelled_and_deleted_runs_come_back_however_often(google, prefect, alerts, monkeypatch):
    window = scheduled(window_config(starts_in=-60, window=ALERTED))
    created = prefect.runs(window)
    prefect.force(created["open"], "RUNNING")
    prefect.force(created["watch"], "PENDING")
    assert asyncio.run(revival.revive_runs()) == []
    monkeypatch.setattr(revival, "SILENCE", timedelta(0))
    assert sorted(name.split()[-1] for name in asyncio.run(revival.revive_runs())) == ["open", "watch"]

    for _ in range(5):
        prefect.force(created["watch"], "CRASHED")
        assert len(asyncio.run(revival.revive_runs())) == 1
    assert timedelta(minutes=4) < start_of(prefect.runs(window)["watch"]) - now() <= timedelta(minutes=5)
    assert sorted(subject.split()[-2:] for subject in alerts) == [["open:", "restarted"], ["watch:", "restarted"]]

    prefect.force(created["watch"], "FAILED")
    prefect.force(created["drain"], "CANCELLED")
    prefect.http.delete(f"/flow_runs/{created['close']['id']}")
    asyncio.run(revival.sync_clusters())
    runs = prefect.runs(window)
    assert {runs[phase]["state_type"] for phase in ("watch", "drain", "close")} == {"SCHEDULED"}
    assert (start_of(runs["drain"]), start_of(runs["close"])) == (window.drain_time, window.close_time)


def test_a_close_that_cannot_work_alerts_without_the_bucket_and_is_retried_until_all_is_gone(google, prefect, alerts):
    window = scheduled(config := window_config(window=ALERTED, pools=ONE))
    up(config, cloud_only=True)
    Window(config, window.id).move(end=60)
    run = prefect.runs(window)["close"]
    for denied, kind in ("storage.objects.get", "failed"), ("container.clusters.update", "teardown incomplete"):
        google.play({"denied_permissions": [denied, "container.clusters.delete"]})
        assert play(close, run).is_failed()
        assert alerts[-1].endswith(f": {kind}")
        prefect.force(run, "FAILED")
    google.play({"denied_permissions": []})
    asyncio.run(revival.sync_clusters())
    assert prefect.runs(window)["close"]["state_name"] == "Restarting"
    assert play(close, run).is_completed()
    assert kinds(google) == OUTLIVE_A_CLOSE
    assert alerts[-1].endswith("teardown complete")
    assert "SCHEDULED" not in {one["state_type"] for one in prefect.runs(window).values()}


@pytest.mark.parametrize("flow", [watch, drain])
def test_any_late_run_closes_a_window_that_has_ended(google, prefect, flow):
    window = scheduled(config := window_config(pools=ONE), skip_preflight=True)
    up(config, cloud_only=True)
    Window(config, window.id).move(end=-1)
    assert play(flow, prefect.runs(window)[flow.name]).is_completed()
    assert kinds(google) == OUTLIVE_A_CLOSE


def test_the_server_alerts_when_the_watch_has_gone_silent(google, prefect, alerts):
    window = scheduled(config := window_config(window=ALERTED, pools=ONE), skip_preflight=True)
    looked = {"booked": now() - timedelta(hours=1), "watched": now() - timedelta(minutes=7), "was_ready": True}
    moved = window.model_copy(update=looked | {"start": looked["booked"], "state": "open"})
    session_of(config).state.update(lambda record: record.windows.update({window.id: moved}))
    asyncio.run(revival.sync_clusters())
    eventually(lambda: alerts)
    assert [subject.rpartition(": ")[2] for subject in alerts] == ["the watch is silent"]


def test_booked_runs_follow_their_deployments_to_another_pool(google, prefect, cli):
    window = scheduled(window_config(starts_in=7200), skip_preflight=True)
    before = prefect.runs(window)
    prefect.post("/work_pools/", {"name": "elsewhere", "type": "process"})
    try:
        assert "Moved 6 booked runs" in cli("deploy", "--work-pool", "elsewhere").stdout
        moved = prefect.runs(window)
        assert {run["work_pool_name"] for run in moved.values()} == {"elsewhere"}
        assert start_of(moved["close"]) == start_of(before["close"])
    finally:
        asyncio.run(register.deploy(register.LOCAL_POOL))
    asyncio.run(revival.sync_clusters())
    assert {run["work_pool_name"] for run in prefect.runs(window).values()} == {register.LOCAL_POOL}


def test_the_runs_follow_a_reservation_that_moves_before_its_start(google, prefect):
    start = now().replace(microsecond=0) + timedelta(hours=9)
    google.play({"reservations": [{"start": start, "end": start + timedelta(days=7)}]})
    window = scheduled(config_of(pools=ONE, window={"future_reservation": "block"}), skip_preflight=True)
    google.play({"reservations": [{"start": start - timedelta(hours=4), "end": start + timedelta(days=6)}]})
    asyncio.run(revival.sync_clusters())
    runs = prefect.runs(window)
    assert start_of(runs["open"]) == start - timedelta(hours=4)
    assert start_of(runs["close"]) == window.close_time - timedelta(days=1)
