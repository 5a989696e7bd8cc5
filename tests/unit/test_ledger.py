from itertools import pairwise
from typing import get_args

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from hightide.reporting.ledger_text import headline, notes, share
from hightide.reporting.markdown import of_report
from hightide.reporting.page import as_html
from hightide.state.windows import SliceState, WindowState
from tests.ledgers import HOSTILE, START, at, in_artifact, in_terminal, ledger, parsed, report, troubled

SECOND = 1 / 3600
WELL = [(0, "usable")]


def hours_lost(found):
    return {cause: chip_hours / 8 for cause, chip_hours in found.lost_chip_hours.items()}


def incidents(found):
    """Each incident's cause, slices, first and last hour, and cost in hours of one slice."""

    def hour(time):
        return time and (time - START).total_seconds() / 3600

    return [
        (one.cause, "".join(one.slices), hour(one.start), hour(one.end), one.chip_hours / 8) for one in found.incidents
    ]


def test_every_paid_chip_hour_is_usable_or_has_a_cause():
    events = {
        "a": [(1, "starting"), (2, "unchecked"), (3, "usable"), (9, "draining"), (9.5, "gone")],
        "b": [(-1, "starting"), (1, "usable"), (4, "dead"), (6, "repairing"), (7, "usable"), (11, "gone")],
    }
    found = ledger(events, slices={"a": 8, "b": 64}, price_per_chip_hour=2)
    assert (found.paid_chip_hours, found.usable_chip_hours, found.unchecked_chip_hours) == (720, 7 * 8 + 6 * 64, 8)
    assert found.lost_chip_hours == {"late": 8, "starting": 72, "dead": 128, "repairing": 64, "draining": 4, "gone": 4}
    assert (found.money.paid, found.money.total_lost, found.money.lost["dead"]) == (1440, 560, 256)
    assert [(one.repairs, one.total_lost_chip_hours, one.lost_money) for one in found.slices] == [
        (0, 24, 48),
        (1, 256, 512),
    ]
    assert [(one.chip_hours, one.money) for one in found.incidents] == [(16, 32), (192, 384)]


def test_a_repair_counts_once_however_often_it_is_written():
    first = [(1, "repairing", "deleting"), (2, "repairing", "creating"), (3, "unknown"), (4, "repairing")]
    assert ledger({"a": [*first, (5, "dead"), (6, "repairing")]}).slices[0].repairs == 2


@pytest.mark.parametrize(
    ("events", "paid"),
    [
        ([], 0),
        ([(1, "waiting"), (2, "starting"), (3, "usable"), (9, "gone")], 7),
        ([(1, "absent"), (4, "starting")], 6),
        ([(0, "waiting"), (1, "unknown"), (2, "absent"), (4, "starting")], 6),
        ([(0, "usable"), (1, "unknown"), (2, "absent"), (4, "gone"), (5, "absent")], 4),
        ([(-2, "usable"), (-1, "absent")], 10),
    ],
)
def test_machines_without_a_reservation_cost_only_while_they_exist(events, paid):
    assert ledger({"a": events}, unreserved=["a"]).paid_chip_hours == paid * 8
    assert ledger({"a": events}).paid_chip_hours == 80


@pytest.mark.parametrize(
    ("state", "events", "now", "reserved", "unreserved", "uncounted"),
    [
        ("scheduled", [], -1, 0, 0, 0),
        ("staged", [], 3, 3, 0, 0),
        ("open", WELL, 3, 3, 3, 0),
        ("open", WELL, 50, 10, 10, 0),
        ("closed", [(-2, "gone")], -1, 10, 0, 0),
        ("closed", [*WELL, (4, "gone")], 5, 10, 4, 0),
        ("cancelled", [], 50, 0, 0, 10),
        ("cancelled", [(-2, "gone")], 50, 0, 0, 10),
        ("cancelled", [*WELL, (4, "gone")], 50, 4, 4, 6),
    ],
)
def test_what_a_window_has_paid(state, events, now, reserved, unreserved, uncounted):
    found = ledger({"a": events}, now, state=state)
    assert (found.paid_chip_hours, found.uncounted_chip_hours) == (reserved * 8, uncounted * 8)
    assert any("does not cancel its reservation" in note for note in notes(found)) == bool(uncounted)
    found = ledger({"a": events}, now, state=state, unreserved=["a"])
    assert (found.paid_chip_hours, found.uncounted_chip_hours) == (unreserved * 8, 0)


@pytest.mark.parametrize(
    ("state", "watched", "now", "lost"),
    [
        ("open", None, 6, {}),
        ("open", 5.95, 6, {}),
        ("open", 4, 6, {"absent": 2}),
        ("open", 1, 6, {"absent": 4}),
        ("open", 4, 50, {"absent": 6}),
        ("closed", 4, 50, {}),
    ],
)
def test_time_since_a_watch_fell_silent_is_not_usable(state, watched, now, lost):
    found = ledger({"a": [(0, "unchecked"), (2, "usable")]}, now, state=state, watched=watched and at(watched))
    assert hours_lost(found) == lost


INCIDENTS = {
    "start-up and drain": ({"a": [(5 * SECOND, "starting"), (1, "validating"), (2, "usable"), (9, "draining")]}, []),
    "a repair": (
        {"a": [*WELL, (2, "dead"), (3, "repairing"), (4, "starting"), (5, "validating"), (6, "usable")]},
        [("dead", "a", 2, 6, 4)],
    ),
    "a repair at once": ({"a": [*WELL, (2, "dead"), (2, "repairing"), (3, "unchecked")]}, [("dead", "a", 2, 3, 1)]),
    "a repeated check": (
        {"a": [(0, "validating"), (1, "dead"), (2, "validating"), (3, "dead"), (4, "validating"), (5, "usable")]},
        [("dead", "a", 1, 5, 4)],
    ),
    "two deaths": (
        {"a": [*WELL, (1, "dead"), (2, "usable"), (5, "dead"), (9, "draining")]},
        [("dead", "a", 1, 2, 1), ("dead", "a", 5, 9, 4)],
    ),
    "trouble before the start": ({"a": [(-3, "dead"), (-2, "usable")], "b": [(-2, "waiting"), (-1, "starting")]}, []),
    "a late start": (
        {"a": [(1, "starting"), (2, "usable")], "b": [(1.5, "starting"), (3, "usable")]},
        [("late", "ab", 0, 3, 5)],
    ),
    "a stockout that is seen on one slice after another": (
        {
            "a": [(0, "waiting", "no room for a"), (4, "usable")],
            "b": [(0, "starting"), (1, "waiting", "no room for b"), (5, "usable")],
        },
        [("waiting", "ab", 0, 5, 8)],
    ),
    "blind twice": (
        {name: [*WELL, (1, "unknown"), (2, "usable"), (3, "unknown"), (4, "usable")] for name in "ab"},
        [("unknown", "ab", 1, 2, 2), ("unknown", "ab", 3, 4, 2)],
    ),
    "blind while one is dead": (
        {"a": [*WELL, (1, "dead"), (2, "unknown"), (3, "usable")], "b": [*WELL, (2, "unknown"), (3, "usable")]},
        [("dead", "a", 1, 3, 2), ("unknown", "b", 2, 3, 1)],
    ),
    "hosts that die together": (
        {name: [*WELL, (1, "dead", f"node gke-{name}-1 is not Ready"), (2, "usable")] for name in "ab"},
        [("dead", "ab", 1, 2, 2)],
    ),
    "hosts that die apart": (
        {"a": [*WELL, (1, "dead"), (4, "usable")], "b": [*WELL, (2, "dead"), (4, "usable")]},
        [("dead", "a", 1, 4, 3), ("dead", "b", 2, 4, 2)],
    ),
    "two faults at once": (
        {"a": [(0, "dead", "not Ready"), (1, "usable")], "b": [(0, "dead", "too few chips"), (1, "usable")]},
        [("dead", "a", 0, 1, 1), ("dead", "b", 0, 1, 1)],
    ),
}


@pytest.mark.parametrize(("events", "expected"), INCIDENTS.values(), ids=INCIDENTS)
def test_each_incident_is_listed_once(events, expected):
    assert incidents(ledger(events)) == expected


def test_an_incident_says_how_its_cause_changed_and_where():
    failing = [
        (2, "dead", "found 7 chips"),
        (3, "validating"),
        (4, "dead", "found 6 chips"),
        (5, "waiting", "stockout"),
    ]
    found = ledger({"a": [(1, "usable")], "b": [(1, "validating"), *failing]})
    (incident,) = found.incidents
    assert [(one.cause, one.detail) for one in incident.later] == [("dead", "found 7 chips"), ("waiting", "stockout")]
    assert "Then, on b, dead (found 7 chips)" in in_terminal(report(found))


def test_an_incident_is_ongoing_only_while_its_window_is():
    events = {"a": [*WELL, (2, "dead")]}
    assert incidents(ledger(events, 5, state="open")) == [("dead", "a", 2, None, 3)]
    assert incidents(ledger(events, 50, state="open")) == [("dead", "a", 2, 10, 8)]
    assert headline(ledger(events, 5, state="open")) == "40.0% of 40.00 paid chip-hours were usable so far."


def test_rounding_hides_no_loss():
    assert [share(part, 1e6) for part in (0, 1, 1e6 - 1, 1e6)] == ["0.0%", "<0.1%", ">99.9%", "100.0%"]


@pytest.mark.parametrize(
    "form",
    [in_terminal, lambda found: in_artifact(found)[1], lambda found: parsed(as_html(found))[1]],
    ids=["terminal", "artifact", "page"],
)
def test_every_form_shows_the_total_the_causes_the_slices_and_the_incidents(form):
    text = form(report(troubled(64, state="open", now=50)))
    total, absent, of_a_slice, blind = "50,636.80", "no run was watching", "3,020.80", "24,576.00 chip-hours"
    for expected in total, absent, of_a_slice, blind, "206,438.40 USD", "in use, not checked", "so far", "ongoing":
        assert expected.lower() in text.lower()
    assert text.count("all 64 slices") == 2


def test_text_stays_text():
    events = {HOSTILE: [(0, "dead", HOSTILE), (1, "waiting", HOSTILE)]}
    found = report(ledger(events, cut_off=[HOSTILE], price_per_chip_hour=1, currency="<img>"))
    tags, text = parsed(as_html(found))
    assert not tags & {"script", "img", "link", "a"}
    assert HOSTILE in text
    tags, text = in_artifact(found)
    assert tags == {"h1", "h2", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert " ".join(HOSTILE.split()) in text


HOURS = st.integers(-8, 48).map(lambda quarters: quarters / 4)
EVENTS = st.lists(st.tuples(HOURS, st.sampled_from(get_args(SliceState)), st.sampled_from(["", "why"])), max_size=12)


@seed(1)
@settings(max_examples=300, deadline=None, database=None)
@given(
    # The clocks of two workers may differ, so a timeline need not be in order.
    events=st.fixed_dictionaries(dict.fromkeys("abc", EVENTS.map(sorted) | EVENTS)),
    now=HOURS,
    state=st.sampled_from(get_args(WindowState)),
    watched=st.none() | HOURS.map(at),
    unreserved=st.lists(st.sampled_from("abc"), unique=True),
)
def test_the_ledger_adds_up(events, now, state, watched, unreserved):
    chips = {"a": 4, "b": 8, "c": 64}
    found = ledger(
        events, now, state=state, watched=watched, unreserved=unreserved, slices=chips, price_per_chip_hour=2
    )
    # Quarters of an hour add up exactly.
    assert found.paid_chip_hours == found.usable_chip_hours + found.total_lost_chip_hours
    assert found.money.paid == found.money.usable + found.money.total_lost == 2 * found.paid_chip_hours
    assert found.total_lost_chip_hours == sum(found.lost_chip_hours.values())
    assert found.total_lost_chip_hours == sum(one.total_lost_chip_hours for one in found.slices)
    counted = (found.counted_until - START).total_seconds() / 3600
    for one in found.slices:
        assert all(span.end == following.start for span, following in pairwise(one.spans))
        assert sum(span.hours for span in one.spans) == counted
        assert one.name in unreserved or one.paid_chip_hours == counted * one.chips

    def lost_to(*causes):
        return sum(found.lost_chip_hours.get(cause, 0) for cause in causes)

    trouble = lost_to("late", "waiting", "dead", "repairing", "maintenance", "unknown", "absent")
    assert trouble <= sum(one.chip_hours for one in found.incidents) <= trouble + lost_to("starting", "validating")
    assert of_report(report(found))


def test_a_slice_that_was_added_in_mid_window_is_counted_from_then():
    found = ledger({"added": [(6, "starting"), (7, "usable")]}, wanted_since={"added": at(6)})
    assert (found.paid_chip_hours, found.lost_chip_hours, found.incidents) == (4 * 8, {"starting": 8}, [])
