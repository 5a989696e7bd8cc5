"""What `status` says will happen to a slice that is not ready."""

from datetime import timedelta

import pytest

from hightide.reporting.slices import SliceStatus, next_in_a_window
from hightide.spec.slices import Naming, slices
from hightide.state.record import Event, now
from hightide.windows.booking import draft
from tests.rig import config_of


@pytest.mark.parametrize(
    ("starts_in", "latest", "fields", "failure", "alike", "words"),
    [
        (1, None, {}, "nodes", False, "filled when the window opens"),
        (-1, "dead", {"state": "draining"}, "nodes", False, "deleted when the window closes"),
        (-1, "repairing", {}, "nodes", False, "being re-created"),
        (-1, "dead", {"repairs_paused": True}, "nodes", False, "repairs are paused"),
        (-1, "waiting", {}, "nodes", False, "once there is capacity"),
        (-1, "dead", {}, "nodes", True, "not re-created"),
        (-1, "dead", {}, "image", False, "not re-created"),
        (-1, "dead", {"repairs": {"train": 3}}, "nodes", False, "its 3 repairs are spent"),
        (-1, "dead", {"repairs": {"train": 1}}, "nodes", False, "(repair 2 of 3)"),
    ],
)
def test_in_a_window(starts_in, latest, fields, failure, alike, words):
    start = now() + timedelta(hours=starts_in)
    config = config_of(window={"start": start, "end": start + timedelta(days=1)})
    window = draft(config, start, config.window.end).model_copy(update={"state": "open"} | fields)
    window.timeline = [Event(slice="train", state=latest)] if latest else []
    status = SliceStatus(name="train", ready_nodes=1, nodes=2, state="1 of 2 nodes are Ready", failure=failure)
    (slice_,) = slices(config, Naming())
    assert words in next_in_a_window(status, slice_, window, config.window, timedelta(minutes=20), alike)
