"""Format 1 as the release cca6e45 stored it. Never edit or remove the samples."""

import json
from datetime import timedelta

import pytest

from hightide.reporting.ledger import ledger_of
from hightide.resources.fields import differences
from hightide.spec.config import Config
from hightide.state.migrations import migrate
from hightide.state.record import CLUSTER, FORMAT, USER, Record
from hightide.windows.actions import Delete, Stage
from hightide.windows.booking import settle
from hightide.windows.decide import Observed, decide
from hightide.windows.scheduling import Occasion, Request, schedule
from hightide.windows.timetable import wanted_runs
from tests.rig import REPOSITORY

KINDS = ["booked", "staged", "open", "recurring", "chained"]
DAY = timedelta(days=1)


def objects(kind):
    return json.loads((REPOSITORY / "tests/sandbox/reliability/records" / f"format-1-{kind}.json").read_text())


def migrated(kind, edit=lambda stored: None):
    stored = objects(kind)
    edit(stored)
    record = Record.model_validate(stored["record.json"])

    def frozen(name):
        return (data := stored.get(f"windows/{name}.json")) and Config.model_validate(data)

    return migrate(record, frozen, min(window.start for window in record.windows.values()) - DAY)


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_lost_and_the_result_is_stable(kind):
    record, written = migrated(kind), objects(kind)["record.json"]
    dumped = record.model_dump(mode="json")
    assert (written.pop("format"), record.format) == (1, FORMAT)
    for key, window in written["windows"].items():
        events = window.pop("timeline")
        assert [event for event in dumped["windows"][key]["timeline"] if event in events] == events
    assert list(differences(written, dumped)) == []
    assert migrate(Record.model_validate(dumped), lambda name: None, None) == record


@pytest.mark.parametrize("kind", KINDS)
def test_every_booked_run_keeps_its_key_and_its_time(kind):
    record, stored = migrated(kind), objects(kind)
    for window in record.windows.values():
        settings = Config.model_validate(stored[f"windows/{window.id}.json"]).window
        runs = wanted_runs(record, window.start - timedelta(hours=4))
        assert runs[f"{window.booking}-drain"].phase.time == window.end - settings.drain_before
        assert runs[f"{window.booking}-close"].phase.time == window.end - settings.close_before
        assert (f"{window.booking}-hightide-overdue" in runs) == bool(settings.alerts.notify)


@pytest.mark.parametrize(
    ("kind", "pools"),
    [
        ("booked", []),
        ("staged", [CLUSTER, "cpu", "train-0", "train-1"]),
        ("open", [CLUSTER, "train-0", "train-1"]),
        ("recurring", [CLUSTER, "train-0"]),
        ("chained", [CLUSTER, "train-0"]),
    ],
)
def test_the_first_window_owns_what_exists(kind, pools):
    record = migrated(kind)
    assert record.owners == dict.fromkeys(pools, record.unfinished[0].id)


def test_an_open_window_is_torn_down_at_its_end_even_without_its_frozen_configuration():
    record = migrated("open", lambda stored: [stored.pop(name) for name in list(stored) if name.startswith("windows")])
    (window,) = record.unfinished
    (action,) = decide(record, Observed(dict.fromkeys(record.owners, "")), window.end)
    assert isinstance(action, Delete)
    assert set(action.pools) == {CLUSTER, "train-0", "train-1"}


def test_a_pool_that_no_window_names_is_the_users_and_keeps_the_cluster():
    extra = {"node_pool/mine": {"kind": "node_pool", "name": "mine"}}
    record = migrated("open", lambda stored: stored["record.json"]["created"].update(extra))
    (action,) = decide(record, Observed(dict.fromkeys(record.owners, "")), record.unfinished[0].end)
    assert (record.owner_of("mine"), set(action.pools)) == (USER, {"train-0", "train-1"})


def test_a_recurrence_goes_on_after_the_windows_that_were_booked():
    record = migrated("recurring")
    last = record.unfinished[-1]
    settle(record, None, later := last.start + 9 * DAY - timedelta(hours=1))
    upcoming = [window for window in record.unfinished if window.start > later]
    assert [window.start for window in upcoming] == [last.start + days * DAY for days in (9, 10, 11)]
    assert {window.config for window in upcoming} == {last.id}
    assert len({name for window in record.unfinished for name in window.slices}) == 6
    assert any(isinstance(action, Stage) for action in decide(record, Observed({}), later))


def test_scheduling_the_same_file_again_books_nothing():
    record = migrated("booked")
    (window,) = record.unfinished
    config = Config.model_validate(objects("booked")[f"windows/{window.id}.json"])
    change = schedule(record, Request([Occasion(config, window.start, window.end)], "token"), {}, window.start - DAY)
    assert change.record == record


def test_an_old_ledger_reads_as_it_did():
    (window,) = migrated("open").unfinished
    lost = ledger_of(window, window.end).lost_chip_hours
    assert "waiting" in lost
    assert "late" not in lost
