"""Windows that were booked while `repair.grace` was 20 minutes by default."""

from datetime import timedelta

import pytest

from hightide.cloud.errors import Refused
from hightide.spec.loading import as_data, name_of_data
from hightide.spec.values import parse_duration
from hightide.spec.window import Repair
from hightide.windows import commands
from tests.unit.windows.records import FIRST, NIGHTLY, at, book, config, labels, once, opened

TODAYS = f"{Repair().grace.seconds}s"


def with_grace(times, grace):
    return times | ({"repair": {"grace": grace}} if grace else {})


def booked_earlier(times, grace):
    """That release left 20 minutes out of the frozen configuration, and kept any other grace."""
    record, data = opened(times), as_data(config(times))
    if grace not in (None, "20m"):
        data["window"]["repair"] = {"grace": f"{parse_duration(grace).seconds // 60}m"}
    for window in [*record.windows.values(), *(one.template for one in record.recurrences.values())]:
        window.terms.grace, window.digest = parse_duration(grace or "20m"), name_of_data(data)
    return record


def up(record, window):
    return commands.up(record, config(window), False, labels(record), at(60))


def schedule(record, window):
    return book(record, window, now=60)


each_command = pytest.mark.parametrize("command", [up, schedule])
each_schedule = pytest.mark.parametrize("times", [once(), NIGHTLY], ids=["once", "nightly"])


@each_command
@each_schedule
@pytest.mark.parametrize("grace", [None, "20m", TODAYS, "7m"])
def test_the_unchanged_file_is_accepted_and_the_window_keeps_its_grace(command, times, grace):
    record = booked_earlier(times, grace)
    for _ in range(2):
        record = command(record, with_grace(times, grace)).record
    assert record.windows[FIRST].terms.grace == parse_duration(grace or "20m")


@each_command
@each_schedule
@pytest.mark.parametrize(("was", "now"), [(None, TODAYS), (None, "7m"), ("7m", None), (TODAYS, "20m")])
def test_another_grace_is_refused(command, times, was, now):
    with pytest.raises(Refused, match="other settings"):
        command(booked_earlier(times, was), with_grace(times, now))


def test_a_replacement_gets_todays_default():
    record = book(booked_earlier(once(), None), once(), now=60, replace=FIRST).record
    assert record.windows[FIRST].terms.grace == Repair().grace < timedelta(minutes=20)
