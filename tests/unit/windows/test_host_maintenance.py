"""Tables of what a window makes of host maintenance. Times are minutes from its start."""

import pytest

from hightide.checks.maintenance import (
    ACTIVE_LABEL,
    SCHEDULED_LABEL,
    TERMINATION_TAINT,
    WINDOW_TAINT,
    is_in_maintenance,
    scheduled_starts,
)
from hightide.checks.preflight.host_maintenance import is_on_by_default
from hightide.reporting.maintenance import next_in_window, notes_on_maintenance
from hightide.state.maintenance import Announcement
from hightide.state.record import Record
from tests.unit.windows.records import FIRST, at, book, carry_out, facts, look, once, opened, told

AT_100, TAINTED, DOWN = {"maintenance_starts": (at(100),)}, {"is_in_maintenance": True}, {"missing": "no nodes"}
UNREADABLE, BEGUN = {"unreadable": "403"}, ["alert maintenance", "Withdraw tpu-0"]


def node(labels=None, taint=None, ready=True):
    status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
    return {
        "metadata": {"labels": labels or {}},
        "spec": {"taints": [{"key": taint}] if taint else []},
        "status": status,
    }


@pytest.mark.parametrize(
    ("seen", "is_taken"),
    [
        (node({SCHEDULED_LABEL: "1"}), False),
        (node(ready=False), False),
        (node({ACTIVE_LABEL: "ONGOING"}), True),
        (node({ACTIVE_LABEL: "terminating"}), True),
        (node(taint=TERMINATION_TAINT), True),
        (node({ACTIVE_LABEL: "passthrough"}, WINDOW_TAINT), False),
        (node(taint=WINDOW_TAINT, ready=False), True),
    ],
)
def test_the_signs_on_a_node(seen, is_taken):
    assert is_in_maintenance(seen) == is_taken


def test_a_label_that_is_no_time_is_ignored():
    nodes = [node({SCHEDULED_LABEL: text}) for text in ("soon", "9" * 30, str(int(at(5).timestamp())))]
    assert scheduled_starts([*nodes, node()]) == (at(5),)


def test_the_versions_that_have_graceful_termination_by_default():
    versions = [
        "1.32.13-gke.1",
        "1.33.5-gke.2468999",
        "1.33.5-gke.2469000",
        "1.34.0-gke.1",
        "1.34.1-gke.2037001",
        "1.35.0-gke.1",
    ]
    assert [is_on_by_default(version) for version in versions] == [True, True, False, True, False, False]


def watch(record, now, seen, **observed):
    """One look, with its work on the record done."""
    known = record.windows[FIRST].maintenance.get("tpu-0")
    actions = look(record, now, [facts(maintenance=known, **seen), facts("tpu-1")], **observed)
    carry_out(record, [action for action in actions if type(action).__name__ == "Withdraw"])
    return [word for word in told(actions) if not word.startswith("NoteMaintenance")]


STORIES = {
    "announced, taken, re-created and checked": [
        (10, AT_100, "usable", ["alert maintenance announced"]),
        (11, AT_100, "usable", []),
        (100, {}, "maintenance", ["alert maintenance"]),
        (101, TAINTED, "maintenance", ["Withdraw tpu-0"]),
        (110, DOWN | {"nodes": 0, "fault": "not all nodes run"}, "maintenance", []),
        (340, {"basis": "new"}, "validating", ["Check tpu-0"]),
    ],
    "the same nodes come back, and are checked again": [
        (10, TAINTED, "maintenance", BEGUN),
        (60, {}, "validating", ["Check tpu-0"]),
    ],
    "the nodes go with no sign, after it was announced": [
        (10, AT_100, "usable", ["alert maintenance announced"]),
        (200, DOWN, "maintenance", BEGUN),
    ],
    "a slice that was dead before it stays dead": [
        (99, AT_100 | DOWN, "dead", ["alert maintenance announced", "alert degraded", "Withdraw tpu-0"]),
        (101, DOWN, "dead", ["Repair tpu-0"]),
    ],
    "a look that fails forgets nothing": [
        (10, TAINTED, "maintenance", BEGUN),
        (11, UNREADABLE, "unknown", []),
        (12, DOWN, "maintenance", []),
    ],
    "it moves, and is cancelled": [
        (10, AT_100, "usable", ["alert maintenance announced"]),
        (20, {"maintenance_starts": (at(200),)}, "usable", ["alert maintenance announced"]),
        (30, {}, "usable", ["alert maintenance cancelled"]),
        (200, DOWN, "dead", ["alert degraded", "Withdraw tpu-0"]),
    ],
    "the hosts are not taken, and the label stays": [
        (99, AT_100, "usable", ["alert maintenance announced"]),
        (114, AT_100, "maintenance", ["alert maintenance"]),
        (115, AT_100, "usable", ["alert ready"]),
        (459, AT_100, "usable", []),
    ],
    "a label from long ago hides no death": [
        (10, {"maintenance_starts": (at(-600),)}, "usable", []),
        (11, DOWN | {"maintenance_starts": (at(-600),)}, "dead", ["alert degraded", "Withdraw tpu-0"]),
    ],
    "a slice that users' pods are on is in use until it is taken": [
        (99, AT_100, "usable", ["alert maintenance announced"]),
        (101, {"chips_in_use": True}, "usable", []),
    ],
    "it is after the window": [(10, {"maintenance_starts": (at(481),)}, "usable", [])],
    "it never ends": [
        (10, TAINTED, "maintenance", BEGUN),
        (369, TAINTED | DOWN, "maintenance", []),
        (370, TAINTED | DOWN, "dead", ["alert degraded"]),
        (371, TAINTED | DOWN, "dead", ["Repair tpu-0"]),
    ],
    "Spot machines are not waited for": [
        (10, TAINTED | {"is_preemptible": True}, "maintenance", BEGUN),
        (11, DOWN | {"is_preemptible": True}, "dead", ["alert degraded"]),
    ],
}


@pytest.mark.parametrize("story", STORIES.values(), ids=STORIES)
def test_what_becomes_of_a_slice(story):
    record = opened()
    for now, seen, state, words in story:
        assert (now, watch(record, now, seen), record.windows[FIRST].latest("tpu-0").state) == (now, words, state)


def test_replacing_the_window_forgets_no_maintenance():
    watch(record := opened(), 10, TAINTED)
    record = book(record, once(0, 600), now=11, replace=FIRST).record
    assert record.windows[FIRST].maintenance["tpu-0"].began == at(10)


def announced(*minutes):
    found = [Announcement(place="reservation block", start=at(one), end=at(one + 240)) for one in minutes]
    return {"announcements": {FIRST: found}}


def test_the_reservation_and_then_the_nodes_make_one_alert_between_them():
    record = book(Record(), once()).record
    assert told(look(record, -500, **announced(-241, 480))) == []
    assert told(look(record, -400, **announced(100))) == ["alert maintenance announced"]
    assert told(look(record, -300)) == told(look(record, -200, **announced(100))) == []
    window = record.windows[FIRST]
    assert next_in_window(window, at(-200)) == at(100)
    assert notes_on_maintenance(record, {}, at(-200)) == [
        "Host maintenance is announced from 2027-03-01 23:40 UTC: reservation block."
    ]
    record = opened()
    record.windows[FIRST].alerted["maintenance"] = window.alerted["maintenance"]
    assert watch(record, 10, AT_100, **announced(100)) == []
    assert watch(record, 20, {}) == []
    assert watch(record, 30, {}, **announced()) == ["alert maintenance cancelled"]
