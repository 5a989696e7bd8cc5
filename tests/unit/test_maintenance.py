"""Which exclusions windows get. Times are days from now, and an exclusion is (scope, start, end)."""

from datetime import UTC, datetime, timedelta

import pytest

from hightide.planning.inputs import graph_inputs
from hightide.resources.maintenance import exclusion_request, shortfalls, with_windows
from hightide.spec.cluster import MaintenanceExclusion
from hightide.state.record import Record
from hightide.state.windows import WindowRecord
from tests.rig import config_of

NOW = datetime.now(UTC).replace(microsecond=0)
ALL, NODES = "no-upgrades", "no-minor-or-node-upgrades"
DAILY = {"dailyMaintenanceWindow": {"startTime": "09:00"}}
THREE = {f"theirs-{day}": (ALL, day, day + 1) for day in (200, 210, 220)}


def day(number):
    return NOW + timedelta(days=number)


def exclusion(name, scope, start, end):
    return MaintenanceExclusion.model_construct(name=name, scope=scope, start=day(start), end=day(end))


def requests(exclusions):
    return {name: exclusion_request(exclusion(name, *one)) for name, one in exclusions.items()}


CASES = {
    "two months": ({"a": (0, 60)}, {}, {}, {"hightide-a": (ALL, 0, 60)}),
    "the longest": ({"a": (0, 90)}, {}, {}, {"hightide-a": (ALL, 0, 90)}),
    "longer": ({"a": (0, 120)}, {}, {}, {"hightide-a": (ALL, 0, 90), "hightide-a-nodes": (NODES, 0, 120)}),
    "past the end of support": (
        {"a": (0, 120)},
        {},
        {"supported": 101},
        {"hightide-a": (ALL, 0, 90), "hightide-a-nodes": (NODES, 0, 100)},
    ),
    "no channel": ({"a": (0, 120)}, {}, {"on_channel": False}, {"hightide-a": (ALL, 0, 90)}),
    "four hours of maintenance a day": (
        {"a": (0, 90)},
        {},
        {"policy": DAILY},
        {"hightide-a": (ALL, 0, 79), "hightide-a-nodes": (NODES, 0, 90)},
    ),
    "a chain": (
        {"a": (-59, 1), "b": (0, 60)},
        {"hightide-a": (ALL, -59, 1)},
        {},
        {"hightide-a": (ALL, -59, 1), "hightide-b": (ALL, 0, 31), "hightide-b-nodes": (NODES, 0, 60)},
    ),
    "earlier and cancelled nights make way": (
        {"d": (0, 1)},
        {"hightide-a": (ALL, -2, -1), "hightide-b": (ALL, 2, 3), "hightide-c": (ALL, 4, 5)},
        {},
        {"hightide-d": (ALL, 0, 1)},
    ),
    "the user has all three": ({"a": (0, 1)}, THREE, {}, THREE | {"hightide-a-nodes": (NODES, 0, 1)}),
    "a milder one that covers it stays": (
        {"a": (0, 60)},
        {"hightide-a": (NODES, 0, 60)},
        {},
        {"hightide-a": (NODES, 0, 60)},
    ),
    "it is extended": ({"a": (0, 9)}, {"hightide-a": (ALL, 0, 2)}, {}, {"hightide-a": (ALL, 0, 9)}),
}


@pytest.mark.parametrize(("windows", "found", "facts", "expected"), CASES.values(), ids=CASES)
def test_windows_get_the_strongest_exclusion_that_gke_allows(windows, found, facts, expected):
    wanted = [exclusion(f"hightide-{name}", ALL, *span) for name, span in windows.items()]

    def decide(exclusions):
        policy = facts.get("policy", {}) | {"maintenanceExclusions": exclusions}
        return with_windows(
            policy, wanted, facts.get("on_channel", True), lambda: day(facts.get("supported", 999)), NOW
        )

    assert decide(requests(found)) == decide(requests(expected)) == requests(expected)


def test_time_that_is_left_unprotected_is_named():
    wanted = requests({"a": (ALL, 0, 120), "b": (ALL, 0, 120)})
    found = requests({"a": (ALL, 0, 90), "b": (ALL, 0, 90), "b-nodes": (NODES, 0, 120)})
    (remark,) = shortfalls(found, wanted, NOW)
    assert f"exclusion a short, so it may upgrade nodes from {day(90):%Y-%m-%d}" in remark


def test_an_open_window_keeps_its_exclusion_while_the_next_is_staged():
    first = WindowRecord(id="a", booking="1", start=day(-1), end=day(1), state="open")
    second = WindowRecord(id="b", booking="1", start=day(1), end=day(91))
    record = Record.model_construct(windows={"a": first, "b": second})
    found = [(one.name, one.start) for one in graph_inputs(record, config_of(), second).exclusions]
    assert found == [("hightide-a", first.stage_time), ("hightide-b", second.start)]
