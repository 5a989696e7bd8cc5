"""Counts, not times: they are the same on any machine."""

from collections import Counter

import pytest

from benchmarks.bench import configuration, is_gke
from hightide.spec.config import Config
from tests import rig


def calls_of(sandbox, action):
    """Without polls and the lock and the record, whose number goes by the clock."""
    before = len(sandbox.requests())
    action()
    calls = sandbox.requests()[before:]
    return [one for one in calls if "/operations" not in one["path"] and "/storage/" not in one["path"]]


def life_of(sandbox, slices):
    sandbox.reset()
    sandbox.play({"kubernetes": False})
    config = Config.model_validate(configuration(slices, hosts=2))
    return {
        "up": calls_of(sandbox, lambda: rig.must_be_up(config, cloud_only=True)),
        "plan": calls_of(sandbox, lambda: rig.plan(config, cloud_only=True)),
        "down": calls_of(sandbox, lambda: rig.down(config, evict=True)),
    }


def test_each_slice_costs_a_fixed_number_of_calls(sandbox):
    few, many = life_of(sandbox, 2), life_of(sandbox, 18)
    for command, each in {"up": 4, "plan": 2, "down": 3}.items():
        added = (len(many[command]) - len(few[command])) / 16
        assert added == pytest.approx(each, abs=0.9), command


def test_waiting_pools_share_their_polls(google):
    google.play({"durations": {"node_pool": 1800}})
    rig.must_be_up(Config.model_validate(configuration(8, hosts=2)), cloud_only=True)
    by_name = Counter(one["path"] for one in filter(is_gke, google.requests()) if "/operations/" in one["path"])
    # A pool asks by name only while the shared list is older than its operation: at most 0.4 s, at 0.03 s a poll.
    assert max(by_name.values(), default=0) <= 15
