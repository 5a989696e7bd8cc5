import pytest

from hightide.cloud.errors import Refused
from hightide.state.record import CLUSTER, USER, Record
from hightide.windows import commands, turns
from hightide.windows.timetable import wanted_runs
from tests.unit.windows.records import FIRST, NEXT_NIGHT, NIGHTLY, at, book, config, labels, once, opened


def up(record, window, pools="tpu", no_window=False, now=60):
    return commands.up(record, config(window, pools), no_window, labels(record), at(now))


def unschedule(record, window_id=None, choice=None, now=60):
    return commands.unschedule(record, window_id, choice, False, labels(record), at(now))


def closes(record, now=60):
    """List, in minutes, when each close is to run."""
    runs = wanted_runs(record, at(now)).values()
    return [(run.phase.time - at(0)).total_seconds() / 60 for run in runs if run.phase.name == "close"]


REFUSALS = {
    "up for a window that is not booked": (lambda record: up(record, once(9000, 9480)), "is not booked"),
    "up with a later end": (lambda record: up(record, once(0, 600)), "other settings"),
    "up in the drain": (lambda record: up(record, once(), now=465), "is draining"),
    "up for the user on the window's pools": (lambda record: up(record, None, no_window=True), "belongs to window"),
    "schedule with other settings": (lambda record: book(record, once(), "gpu", 60), "other settings"),
    "replace an open window by a later one": (lambda record: book(record, once(90, 600), "tpu", 60, FIRST), "is open"),
    "unschedule an open window": (unschedule, "nothing would take it down"),
}


@pytest.mark.parametrize(("command", "why"), REFUSALS.values(), ids=REFUSALS)
def test_a_refused_command_changes_nothing(command, why):
    record = opened()
    with pytest.raises(Refused, match=why):
        command(record)
    assert record.model_dump(exclude={"verdicts"}) == opened().model_dump(exclude={"verdicts"})


WEEKLY = NIGHTLY | {"cron": "0 8 * * sat", "ahead": 1}
EDITS = {
    "nothing": (lambda record: book(record, NIGHTLY, now=60), [475, 1915, 3355]),
    "a longer duration": (
        lambda record: book(record, NIGHTLY | {"duration": "9h"}, "tpu", 60, FIRST),
        [535, 1975, 3415],
    ),
    "a later occurrence replaced": (
        lambda record: book(record, NIGHTLY | {"duration": "9h"}, "tpu", 60, NEXT_NIGHT),
        [475, 1975, 3415],
    ),
    "the last booked night skipped": (lambda record: unschedule(record, "20270303-220000"), [475, 1915, 4795]),
    "a weekly beside it": (lambda record: book(record, WEEKLY, "gpu", 60), [475, 1915, 3355, 6835]),
    "all unscheduled": (lambda record: unschedule(record, None, "keep"), []),
}


@pytest.mark.parametrize(("command", "expected"), EDITS.values(), ids=EDITS)
def test_every_window_of_an_edited_recurrence_has_a_close(command, expected):
    record = command(opened(NIGHTLY)).record
    assert closes(record) == expected
    assert record.owner_of("tpu-0") == (FIRST if expected else USER)
    assert (f"{NIGHTLY['cron']} UTC" in record.recurrences) == bool(expected)


def test_a_down_that_fails_leaves_the_window_to_be_closed():
    record = opened()
    record = commands.down(record, False, labels(record), at(60)).record
    assert (closes(record), turns.overdue(record, at(480))) == ([60], [FIRST])
    assert commands.after_down(record, [FIRST], at(70)).record.windows[FIRST].state == "closed"


def test_a_pool_that_up_renames_stays_the_windows_until_it_is_gone():
    assert up(opened(), once(), "gpu").record.pools_of(FIRST) == [CLUSTER, "tpu-0", "tpu-1", "gpu"]


@pytest.mark.parametrize(("pools", "owner", "note"), [("tpu", FIRST, "takes over"), ("gpu", USER, "stay yours")])
def test_a_schedule_says_what_becomes_of_the_users_pools(pools, owner, note):
    first = up(Record(), None, now=-700)
    change = book(first.record, once(), pools)
    assert "nothing deletes the machines" in first.notes[0]
    assert change.record.owner_of("tpu-0") == change.record.owner_of(CLUSTER) == owner
    assert note in change.notes[0]
