"""The device count on GPUs, whole and divided, and on pools that have no nodes yet."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import rig

A100 = {"machine_type": "a2-highgpu-2g", "nodes": 2}
MIG = {"partition": "1g.5gb"}
# Each pool's settings, and the devices that its two nodes offer together.
POOLS = {
    "whole": (A100 | {"taints": [{"key": "team", "value": "vision", "effect": "NoExecute"}]}, 4),
    "mig": (A100 | {"gpu": MIG}, 28),
    "mig-shared": (A100 | {"gpu": MIG | {"sharing": "time-sharing", "clients": 3}}, 84),
    "mps": ({"machine_type": "g2-standard-24", "nodes": 2, "gpu": {"sharing": "mps", "clients": 4}}, 16),
    "attached": ({"machine_type": "n1-standard-16", "nodes": 2, "gpu": {"type": "nvidia-tesla-t4", "count": 2}}, 4),
}


def counts(summary):
    return {name: (one.status, one.found, one.expected) for name, one in rig.checks_of(summary, "device-count").items()}


def node_names(config, pool):
    return sorted(node["metadata"]["name"] for node in rig.session_of(config).view.nodes(pool))


def offered(config, pool):
    return {node["status"]["allocatable"]["nvidia.com/gpu"] for node in rig.session_of(config).view.nodes(pool)}


@pytest.mark.soak
def test_gpus_are_counted_on_every_node(sandbox):
    config = rig.config_of(pools=[settings | {"name": name} for name, (settings, _) in POOLS.items()])
    assert counts(rig.must_be_up(config)) == {name: ("passed", total, total) for name, (_, total) in POOLS.items()}

    # `missing-device` shows in what the node offers; `missing-chip` and `crash` only to a pod that runs there.
    faults = {"whole": "missing-chip", "mig": "missing-device", "mig-shared": "missing-chip", "mps": "crash"}
    sandbox.play({"hosts": [{"pool": pool, "host": 1, "fault": fault} for pool, fault in faults.items()]})
    rig.eventually(lambda: offered(config, "mig") == {"7", "14"})
    summary = rig.validate(config)
    found, checks = counts(summary), rig.checks_of(summary, "device-count")
    assert summary.status == "degraded"
    assert (found["whole"], found["mig"], found["attached"]) == (("failed", 3, 4), ("failed", 21, 28), ("passed", 4, 4))
    for pool in faults:
        assert checks[pool].status == "failed"
        assert sum(name in checks[pool].reason for name in node_names(config, pool)) == 1, checks[pool].reason
    assert list(rig.record_of(config).released) == ["attached"]


@pytest.mark.soak
def test_empty_pools_are_skipped_unless_a_check_may_wake_them(sandbox):
    gpu = {"machine_type": "g2-standard-24", "autoscale": {"max": 3}}
    pools = [
        gpu | {"name": "elastic"},
        gpu | {"name": "flex", "capacity": "flex-start"},
        gpu | {"name": "queued", "capacity": "queued"},
        rig.SLICE | {"capacity": "flex-start"},
    ]
    config = rig.config_of(pools=pools)
    checks = rig.checks_of(rig.must_be_up(config), "device-count")
    assert [(one.status, one.reason) for one in checks.values()] == [
        ("skipped", "it has no nodes until a pod asks for them")
    ] * 4
    assert not any(node_names(config, pool["name"]) for pool in pools)
    assert rig.status(config).status == "ready"

    woken = rig.validate(rig.config_of(pools=pools, checks={"empty_pools": "wake"}))
    assert counts(woken) == {
        "elastic": ("passed", 2, 2),
        "flex": ("passed", 2, 2),
        "queued": ("skipped", None, 2),
        "train": ("passed", 16, 16),
    }
    assert [len(node_names(config, pool["name"])) for pool in pools] == [1, 1, 0, 2]
    assert rig.plan(config).changes == []


def test_a_count_ends_as_soon_as_a_host_is_lost_and_blames_no_chip(sandbox):
    sandbox.play({"check_seconds": 600})
    config = rig.config_of(checks={"unschedulable_after": "4s"})

    def is_counting():
        pods = rig.kubernetes_of(config).items("v1", "Pod", "default")
        return [pod["status"]["phase"] for pod in pods] == ["Running"] * 2

    rig.must_be_up(config, cloud_only=True)
    with ThreadPoolExecutor() as threads:
        run = threads.submit(rig.up, config)
        rig.eventually(is_counting)
        sandbox.play({"hosts": [{"pool": "train", "host": 1, "fault": "not-ready"}]})
        check = rig.checks_of(run.result(), "device-count")["train"]
    assert (check.status, check.cause) == ("failed", "nodes")
    assert check.reason.endswith(f"({node_names(config, 'train')[1]}) is not Ready")
