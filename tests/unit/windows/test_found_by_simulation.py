"""The faults that the simulation found by itself, each as the shortest sequence that shows it."""

import pytest

from hightide.cloud.errors import Refused
from hightide.state.record import Record
from hightide.windows import commands
from hightide.windows.scheduling import Occasion, Request, schedule
from hightide.windows.timetable import SILENT, wanted_runs
from tests.unit.windows.records import (
    FIRST,
    NEXT_NIGHT,
    NIGHTLY,
    at,
    book,
    carry_out,
    config,
    facts,
    labels,
    look,
    make_ready,
    once,
    opened,
    told,
)

THIRD_NIGHT = "20270303-220000"


def staged(pools):
    record = book(Record(), once(), pools).record
    carry_out(record, look(record, -180))
    return record


def replaced_while_staged():
    record = book(staged("tpu gpu"), once(), "gpu", -60, FIRST).record
    record = make_ready(record)
    record.windows[FIRST].timeline = list(record.windows[FIRST].events("gpu"))
    return record


def given_a_pool_by_up():
    record = opened()
    return commands.up(record, config(once(), "tpu gpu"), False, labels(record), at(455)).record


def extended_late_in_its_drain():
    record = opened(once(0, 460))
    carry_out(record, look(record, 440))
    look(record, 454, reserved={FIRST: (at(0), at(600))})
    return record


@pytest.mark.parametrize("make", [replaced_while_staged, given_a_pool_by_up, extended_late_in_its_drain])
def test_a_change_of_a_windows_slices_raises_no_false_alarm(make):
    record = make()
    record.windows[FIRST].watched = at(455)
    deadlines = [run.phase.time for run in wanted_runs(record, at(455)).values() if run.phase.name == SILENT]
    assert all(time >= at(462) for time in deadlines)


def test_a_close_deletes_the_pools_that_its_window_had_before_its_others_got_a_suffix():
    record = staged("tpu gpu")
    record = commands.up(record, config(None, "gpu"), True, labels(record), at(-60)).record
    record = book(record, once(480, 600), "cpu", -50).record
    record.unfinished[1].state = "staged"
    assert told(look(record, 475)) == ["Delete tpu-0 tpu-1"]


def test_the_second_window_of_a_replaced_chain_does_not_use_the_users_pool():
    def chain(pools, replace=None):
        times = {"week1": (at(-600), at(100)), "week2": (at(0), at(480))}
        asked = [Occasion(config({"future_reservation": name}, pools), *times[name], name) for name in times]
        return Request(asked, pools, replace)

    record = opened()
    record.windows[FIRST].source = "week2"
    change = schedule(record, Request(chain("tpu").occasions[:1], "token"), labels(record), at(30))
    record = commands.up(change.record, config(None, "gpu"), True, labels(record), at(40)).record
    with pytest.raises(Refused, match="another owner"):
        schedule(record, chain("tpu gpu", change.windows[0].id), labels(record), at(50))


def test_a_slice_whose_host_returns_is_called_repaired_only_once_it_is_released():
    record, well = opened(), [facts(), facts("tpu-1")]
    release = record.released["tpu-0"]
    carry_out(record, look(record, 60, [facts(missing="a node"), facts("tpu-1")]))
    assert told(look(record, 70, well)) == ["Check tpu-0"]
    record.released["tpu-0"] = release
    assert told(look(record, 71, well)) == ["alert repaired"]


def test_an_unscheduled_window_gives_notice_on_a_pool_that_it_inherits_while_it_closes():
    change = book(opened(pools="tpu cpu"), once(480, 600), "tpu cpu")
    second = change.windows[0].id
    record = make_ready(change.record, second)
    record = commands.unschedule(record, second, "delete", False, labels(record), at(490)).record
    left = {"(cluster)": FIRST, "cpu": FIRST}
    carry_out(record, look(record, 491, pools=left | dict.fromkeys(record.pools_of(second), second)))
    assert told(look(record, 492, window_id=second, pools=left, in_use=["cpu"])) == ["GiveNotice (cluster) cpu"]


@pytest.mark.parametrize(("evict", "expected"), [(False, "GiveNotice"), (True, "Delete")])
def test_an_early_close_gives_notice_to_a_pod_that_started_after_the_first_notice(evict, expected):
    record = opened()
    record.windows[FIRST].evict_at = at(100)
    record = commands.unschedule(record, FIRST, "delete", evict, labels(record), at(101)).record
    (action,) = look(record, 102, in_use=["(cluster)"], unwarned=["(cluster)"])
    assert type(action).__name__ == expected


def replace(ahead, now):
    return lambda record: book(record, NIGHTLY | {"ahead": ahead, "duration": "7h"}, "tpu", now, FIRST)


def cancel(window_id):
    return lambda record: commands.unschedule(record, window_id, None, False, {}, at(-500))


RECURRENCES = {
    "fewer ahead, then more": ([replace(1, -400), replace(3, -300)], [0, 1, 2]),
    "a cancelled night beyond those booked": ([cancel(THIRD_NIGHT), replace(2, -400), cancel(NEXT_NIGHT)], [0, 3]),
}


@pytest.mark.parametrize(("steps", "nights"), RECURRENCES.values(), ids=RECURRENCES)
def test_a_replaced_recurrence_skips_the_cancelled_nights_and_no_others(steps, nights):
    record = book(Record(), NIGHTLY).record
    for step in steps:
        record = step(record).record
    assert [(window.start - at(0)).days for window in record.unfinished] == nights
