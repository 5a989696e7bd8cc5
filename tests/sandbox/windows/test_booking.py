import asyncio
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from pydantic import ValidationError

from hightide.cloud.errors import HightideError, Refused
from hightide.spec.problems import InputError
from hightide.spec.window import Window
from hightide.spec.window import occurrences as times_of
from hightide.state.stored import now
from hightide.windows.phase import WindowRun
from hightide.windows.scheduling import Occasion, draft
from hightide.windows.timetable import timetable
from tests.rig import config_of, record_of, session_of
from tests.sandbox.windows.rig import RESERVED, book, window_config

NIGHTLY = {"cron": "0 22 * * *", "duration": "8h", "timezone": "America/Los_Angeles"}


def occurrences(after, count, **keys):
    settings = Window.model_validate(NIGHTLY | keys)
    found = islice(times_of(settings.cron, settings.timezone, settings.duration, after), count)
    return [(f"{start:%m-%d %H:%M}", end - start) for start, end in found]


def test_a_recurrence_keeps_its_wall_clock_start_and_its_length_across_daylight_saving():
    found = occurrences(datetime(2027, 3, 13, 20, tzinfo=UTC), 2)
    assert found == [("03-14 06:00", timedelta(hours=8)), ("03-15 05:00", timedelta(hours=8))]


def test_a_start_in_the_skipped_hour_comes_when_the_clocks_have_jumped():
    found = occurrences(datetime(2027, 3, 14, tzinfo=UTC), 2, cron="30 2 * * *", duration="1h")
    assert [start for start, _ in found] == ["03-14 10:00", "03-15 09:30"]


def test_a_start_in_the_repeated_hour_comes_once():
    found = occurrences(datetime(2027, 11, 7, tzinfo=UTC), 2, cron="30 1 * * *", duration="1h")
    assert [start for start, _ in found] == ["11-07 08:30", "11-08 09:30"]


def test_a_time_without_an_offset_is_refused():
    with pytest.raises(ValidationError, match="offset"):
        Window.model_validate({"start": "2030-01-01T09:00:00", "end": "2030-01-02T09:00:00Z"})


def test_the_timetable_follows_the_settings_and_repeats_preflight_daily():
    config = window_config(starts_in=3 * 86400)
    window = draft(Occasion(config, config.window.start, config.window.end), now())
    minutes = {one.name: (one.time - window.start).total_seconds() / 60 for one in timetable(window, now())}
    daily = {"preflight-2": -180 - 2880, "preflight-1": -180 - 1440}
    assert minutes == daily | {"stage": -180, "open": 0, "watch": 0, "drain": 100, "close": 115, "close-again": 125}


def test_a_future_reservation_gives_the_times(google):
    start = now().replace(microsecond=0) + timedelta(days=9)
    google.play({"reservations": [{"start": start, "end": start + timedelta(days=7)}]})
    (window,) = book(config_of(pools=[RESERVED], window={"future_reservation": "block"}))
    assert (window.start, window.end) == (start, start + timedelta(days=7))
    assert window.slices == {"train-0": 8, "train-1": 8}


def test_a_missing_future_reservation_is_named(google):
    google.play({"supply": False, "projects": ["example-project"]})
    with pytest.raises(HightideError, match="no future reservation block in us-central1-c"):
        book(config_of(pools=[RESERVED], window={"future_reservation": "block"}))


def test_a_window_that_is_over_is_refused(google):
    with pytest.raises(InputError, match="over"):
        book(window_config(starts_in=-7000))


def test_booking_twice_books_once_and_other_settings_need_replace(google):
    config = window_config(starts_in=86400)
    (first,) = book(config)
    assert book(config) == [first]
    larger = config_of(pools=[RESERVED | {"count": 3}], window=config.window)
    with pytest.raises(Refused, match=f"--replace {first.id}"):
        book(larger)
    (second,) = book(larger, replacing=first.id)
    assert len(second.slices) == 3
    assert session_of(config).state.frozen(second.config) == larger
    assert asyncio.run(WindowRun.of(session_of(config), first.id, first.booking)).session.config == larger


def test_a_new_window_is_added_with_pools_of_its_own_or_takes_anothers_place(google):
    (first,), (second,) = book(window_config(starts_in=86400)), book(window_config(starts_in=2 * 86400))
    assert not first.slices.keys() & second.slices.keys()
    (third,) = book(later := window_config(starts_in=3 * 86400), replacing=second.id)
    states = {key: one.state for key, one in record_of(later).windows.items()}
    assert states == {first.id: "scheduled", second.id: "cancelled", third.id: "scheduled"}


def test_a_recurrence_books_a_few_windows_ahead(google):
    booked = book(config_of(pools=[RESERVED], window=NIGHTLY | {"ahead": 3}))
    assert len({name for one in booked for name in one.slices}) == 6
    assert all(one.end - one.start == timedelta(hours=8) for one in booked)
