import pytest

from hightide.state.windows import Event
from hightide.windows.health import judge
from tests.unit.windows.records import at, facts, verdict

PASSED, LOST = verdict(), {"missing": "3 of 4 nodes"}
CASES = {
    "passed on these nodes": ({}, PASSED, None, "ready", ""),
    "passed on other nodes": ({}, verdict(basis="old"), None, "unchecked", "unchecked"),
    "never checked": ({}, None, None, "unchecked", "unchecked"),
    "not paid, so never checked": ({"is_paid": False}, None, None, "ready", ""),
    "failed, and busy": ({"chips_in_use": True}, verdict("count"), None, "dead", "count"),
    "failed for a host that is back": ({}, verdict("nodes"), None, "unchecked", "unchecked"),
    "unreadable": ({"unreadable": "403"}, PASSED, None, "unknown", "unreadable"),
    "no pool": ({"pool": "absent"}, PASSED, None, "waiting", "empty"),
    "a reserved pool of no nodes": ({"pool": "empty", "has_capacity": False}, PASSED, None, "waiting", "capacity"),
    "stockout": ({"nodes": 0, "fault": "x", "is_stockout": True}, None, None, "waiting", "stockout"),
    "refused by GKE": ({"nodes": 0, "fault": "x"}, None, None, "dead", "error"),
    "in error with all its nodes": ({"fault": "x"}, PASSED, None, "ready", ""),
    "lost a host": (LOST, PASSED, None, "dead", "nodes"),
    "being created": (LOST | {"pool": "busy"}, None, None, "starting", "nodes"),
    "new nodes are booting": (LOST, None, 14, "starting", "nodes"),
    "new nodes never came": (LOST, None, 16, "dead", "nodes"),
    "drained": ({"cordon": "ours"}, PASSED, None, "draining", "drain"),
    "cordoned by someone": ({"cordon": "other"}, PASSED, None, "dead", "cordon"),
}


@pytest.mark.parametrize(("seen", "checks", "starting_for", "state", "cause"), CASES.values(), ids=CASES)
def test_judge(seen, checks, starting_for, state, cause):
    latest = starting_for and Event(time=at(-starting_for), slice="tpu-0", state="starting")
    health = judge(facts(**seen), checks, latest, at(0))
    assert (health.state, health.cause) == (state, cause)
    assert health.is_ready == (state == "ready")
