"""What `status` says will happen to a slice that is not ready."""

from datetime import timedelta

import pytest

from hightide.reporting.slices import next_step
from hightide.state.stored import now
from hightide.state.windows import Event, WindowRecord
from hightide.windows.health import Facts, Health

LONG_AGO = now() - timedelta(minutes=30)


@pytest.mark.parametrize(
    ("starts_in", "latest", "fields", "health", "alike", "words"),
    [
        (1, None, {}, "waiting empty", False, "filled when the window opens"),
        (-23.8, "dead", {"state": "draining"}, "dead nodes", False, "deleted when the window closes"),
        (-25, "dead", {}, "dead nodes", False, "`down --overdue` needs no worker"),
        (-1, "dead", {"watched": LONG_AGO}, "dead nodes", False, "Nothing, until a worker runs"),
        (-1, "repairing", {}, "starting nodes", False, "being re-created"),
        (-1, "dead", {"repairs_paused": True}, "dead nodes", False, "repairs are paused"),
        (-1, "waiting", {}, "waiting capacity", False, "once there is capacity"),
        (-1, "dead", {}, "dead devices", True, "not re-created"),
        (-1, "dead", {}, "dead image", False, "not re-created"),
        (-1, "dead", {}, "dead cordon", False, "kubectl uncordon"),
        (-1, "dead", {"repairs": {"train": 3}}, "dead nodes", False, "its repair budget of 3 is spent"),
        (-1, "dead", {"repairs": {"train": 1}}, "dead nodes", False, "(repair 2 of 3)"),
    ],
)
def test_in_a_window(starts_in, latest, fields, health, alike, words):
    start = now() + timedelta(hours=starts_in)
    times = {"start": start, "end": start + timedelta(days=1), "watched": now()}
    window = WindowRecord(id="w", booking="b", **times | {"state": "open"} | fields)
    window.timeline = [Event(slice="train", state=latest)] if latest else []
    assert words in next_step(Health(Facts("train", pool="there"), *health.split()), window, alike, now())
