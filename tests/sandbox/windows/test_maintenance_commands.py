"""What `preflight`, `status`, `up` and `validate` say before and during host maintenance."""

import asyncio

import pytest

from hightide.planning.preflight import preflight_findings
from hightide.resources.graceful_termination import CONFIG_MAP
from tests.rig import eventually, kubernetes_of, must_be_up, session_of, status, up, validate
from tests.sandbox.checks.test_preflight import only
from tests.sandbox.guests.rig import Owner, guest
from tests.sandbox.windows.rig import AT_ONCE, accelerator_nodes, deleted_pools, opened, window_config
from tests.sandbox.windows.test_maintenance import announce


def findings(config, **options):
    return {one.target: one.status for one in asyncio.run(preflight_findings(session_of(config), **options))}


def test_they_say_so_and_break_nothing(sandbox, monkeypatch):
    only(monkeypatch, "host-maintenance")
    window = opened(config := window_config(window={"repair": AT_ONCE}))
    assert findings(config) == {"reservation/block": "passed", "graceful termination": "passed", "nodes": "passed"}
    start = announce(sandbox, 3600, pool="train-1")
    assert findings(config) == {"reservation/block": "warning", "graceful termination": "passed", "nodes": "warning"}
    assert findings(config, cloud_only=True) == {"reservation/block": "warning"}
    found = status(config)
    assert (found.status, [one.maintenance_at for one in found.slices]) == ("ready", [None, start])
    assert found.notes == [f"Host maintenance is announced from {start:%Y-%m-%d %H:%M} UTC: train-1."]

    window.look()
    sandbox.play({"maintenance": [{"pool": "train-1", "recreates": False}]})
    window.look_until(lambda: window.states["train-1"] == "maintenance")
    eventually(lambda: status(config).slices[1].ready_nodes == 0)
    for summary in validate(config), up(config, skip_preflight=True):
        assert (summary.status, summary.problems) == (
            "degraded",
            ["slice/train-1: Google has taken its hosts for maintenance"],
        )
    taken = status(config).slices[1]
    assert (taken.health, "no repair" in taken.next) == ("maintenance", True)
    sandbox.play({"maintenance": []})
    window.look_until(lambda: window.states["train-1"] == "usable")
    assert (status(config).status, len(accelerator_nodes(config)), deleted_pools(sandbox)) == ("ready", 4, [])
    assert "dead" not in {event.state for event in window.record.timeline}


@pytest.mark.soak
def test_an_existing_cluster_is_only_warned_that_graceful_termination_is_off(sandbox, monkeypatch):
    only(monkeypatch, "host-maintenance")
    owner, config = Owner(sandbox), guest()
    must_be_up(config, skip_preflight=True)
    assert (kubernetes_of(config).get(CONFIG_MAP), findings(config)["graceful termination"]) == (None, "warning")
    owner.apply(CONFIG_MAP)
    assert findings(config)["graceful termination"] == "passed"
