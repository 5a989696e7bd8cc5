"""Windows whose times and pools follow future reservations."""

import asyncio
import json
from datetime import datetime, timedelta

import pytest

from hightide.cloud.errors import NotFound
from hightide.flows.preflight import repeat_preflight
from hightide.spec.loading import Source, as_data, load
from hightide.state.stored import now
from hightide.tasks.preflight import preflight_summary
from hightide.windows.committing import for_next_window
from tests.rig import config_of, must_be_up, session_of, status
from tests.sandbox.windows.rig import ONE, QUICKLY, Window, book, plan_of

WEEK = timedelta(days=7)


def first_file(future_reservation="week1"):
    return config_of(pools=[ONE[0] | {"reservation": "week1"}], window={"future_reservation": future_reservation})


def flagged(config, name):
    return load(Source(json.dumps(as_data(config), indent=1), window={"future_reservation": name})).config


def play_weeks(sandbox, start, lasting=WEEK, weeks=(1, 2)):
    shape = {"zone": "us-central1-c", "machine_type": ONE[0]["machine_type"], "hosts": 2, "future": True}
    times = {n: {"start": start + (n - 1) * lasting, "end": start + n * lasting} for n in weeks}
    sandbox.play({"reservations": [shape | {"name": f"week{n}"} | one for n, one in times.items()]})


def in_hours(hours):
    return now().replace(microsecond=0) + timedelta(hours=hours)


def reservations_of(sandbox):
    pools = (one["body"] for one in sandbox.snapshot().values() if one["kind"] == "node_pool")
    affinities = {pool["name"]: pool["config"].get("reservationAffinity", {}) for pool in pools}
    return {name: one["values"][0].rpartition("/")[2] for name, one in affinities.items() if "values" in one}


def test_one_file_books_a_chain_and_each_window_has_its_pools_on_its_own_reservation(google):
    play_weeks(google, start := in_hours(-1))
    config = first_file(["week1", "week2"])
    first, second = (Window(config, one.id) for one in book(config))
    assert (first.record.start, first.record.end, second.record.start) == (start, start + WEEK, start + WEEK)
    assert second.run(repeat_preflight).status == "passed"
    must_be_up(config, **QUICKLY)
    assert reservations_of(google) == {"train-0": "week1"}

    # A week passes: both windows follow their reservations into the past.
    play_weeks(google, start - WEEK)
    for window in second, first:
        window.run(lambda phase: phase.look("preflight"))
    assert first.down_overdue().notes[0] == f"The cluster stays for window {second.id}."
    must_be_up(config, **QUICKLY)
    assert reservations_of(google) == dict.fromkeys(second.record.slices, "week2")
    assert not plan_of(config)


def test_the_first_weeks_file_serves_the_second_week_with_a_flag_and_advises_no_move_without_it(google):
    play_weeks(google, in_hours(-1) - WEEK)
    second = flagged(first_file(), "week2")
    preflight = asyncio.run(preflight_summary(*for_next_window(session_of(second))))
    assert preflight.status == "passed", preflight.problems
    book(second)
    must_be_up(second, cloud_only=True)
    assert reservations_of(google) == {"train-0": "week2"}
    assert not plan_of(first_file())


def test_a_chain_can_grow_after_a_reservation_that_is_over_was_deleted(google):
    google.play({"supply": False, "projects": ["example-project"]})
    play_weeks(google, start := in_hours(-1))
    first, second = (Window(first_file(["week1", "week2"]), one.id) for one in book(first_file(["week1", "week2"])))
    longer = first_file(["week1", "week2", "week3"])
    play_weeks(google, start, weeks=(2, 3))
    with pytest.raises(NotFound, match="no future reservation week1"):
        book(longer)

    play_weeks(google, start - WEEK)
    for window in second, first:
        window.run(lambda phase: phase.look("preflight"))
    first.down_overdue()
    play_weeks(google, start - WEEK, weeks=(2, 3))
    again, third = book(longer)
    assert (again.id, third.reservation, third.start) == (second.id, "week3", start + WEEK)
    preflight = asyncio.run(preflight_summary(*for_next_window(session_of(longer))))
    assert preflight.status == "passed", preflight.problems
    with pytest.raises(NotFound, match="no future reservation weak3"):
        book(first_file(["week1", "week2", "weak3"]))


def test_a_window_moves_with_its_future_reservation_and_says_so_once(google):
    play_weeks(google, start := in_hours(72))
    window = Window(first_file())
    play_weeks(google, later := start + timedelta(days=1))
    assert [window.run(repeat_preflight).status for _ in range(2)] == ["passed", "passed"]
    assert (window.record.start, window.record.end) == (later, later + WEEK)
    assert window.alert_kinds == ["moved"]
    assert f"{later:%Y-%m-%d %H:%M}" in window.alerts[0][1]
    assert [again.id for again in book(window.config)] == [window.id]


def no_upgrades_until(sandbox):
    (cluster,) = (one["body"] for one in sandbox.snapshot().values() if one["kind"] == "cluster")
    (exclusion,) = cluster["maintenancePolicy"]["window"]["maintenanceExclusions"].values()
    return datetime.fromisoformat(exclusion["endTime"])


@pytest.mark.soak
def test_upgrades_are_held_off_for_as_long_as_a_reservation_that_moves_or_grows_lasts(sandbox):
    play_weeks(sandbox, in_hours(2))
    window = Window(config := first_file())
    assert window.stage().status == "staged"
    play_weeks(sandbox, start := in_hours(1))
    window.run(lambda phase: phase.look("preflight"))
    assert window.stage().status == "staged"
    assert (no_upgrades_until(sandbox), status(config).problems) == (start + WEEK, [])

    play_weeks(sandbox, start := in_hours(-1))
    window.run(lambda phase: phase.look("preflight"))
    assert window.open().status == "ready"
    play_weeks(sandbox, start, lasting=2 * WEEK)
    window.run(lambda phase: phase.look("watch"))
    assert window.open().status == "ready"
    assert no_upgrades_until(sandbox) == start + 2 * WEEK
    assert window.alert_kinds == ["staging", "moved", "moved", "ready", "moved"]
