import pytest

from hightide.sandbox.kubernetes.cluster import ClusterError
from tests.sandbox.emulator.kubernetes.rig import CORE, ZONE, eventually, pod_spec, pool

TPUS = {"google.com/tpu": "4"}


def ready(nodes):
    return [node["status"]["conditions"][0]["status"] == "True" for node in nodes]


def uids(nodes):
    return {node["metadata"]["uid"] for node in nodes}


def test_nodes_carry_gkes_labels_taints_and_capacity(rig):
    config = {"spot": True, "labels": {"team": "a"}, "taints": [{"key": "own", "value": "x", "effect": "NO_EXECUTE"}]}
    node = rig.pool(pool("labelled", "ct6e-standard-4t", "4x4", config), 4)[0]
    assert node["metadata"]["labels"].items() >= {
        ("cloud.google.com/gke-tpu-accelerator", "tpu-v6e-slice"),
        ("cloud.google.com/gke-tpu-topology", "4x4"),
        ("cloud.google.com/gke-spot", "true"),
        ("node.kubernetes.io/instance-type", "ct6e-standard-4t"),
        ("topology.kubernetes.io/zone", ZONE),
        ("team", "a"),
    }
    assert node["spec"]["taints"] == [
        {"key": "own", "value": "x", "effect": "NoExecute"},
        {"key": "google.com/tpu", "value": "present", "effect": "NoSchedule"},
    ]
    assert node["status"]["allocatable"]["google.com/tpu"] == "4"


def test_an_impossible_slice_is_refused(rig):
    with pytest.raises(ClusterError, match="no topology 3x3"):
        rig.pool(pool("odd", "ct6e-standard-4t", "3x3"), 2)


def test_nodes_survive_an_update_but_not_a_recreation(rig):
    first = rig.pool(pool("changing", "n2-standard-4", config={"labels": {"old": "1"}}), 2)
    updated = rig.pool(pool("changing", "n2-standard-4", config={"labels": {"new": "1"}}), 3)
    assert uids(first) < uids(updated)
    assert all(node["metadata"]["labels"].keys() & {"old", "new"} == {"new"} for node in updated)
    rig.pod("resident", pod_spec("changing"))
    eventually(lambda: rig.status("resident")["phase"] == "Running")
    rig.wait(rig.cluster.remove_pool("changing"))
    eventually(lambda: rig.get(f"{CORE}/pods/resident").get("code") == 404)
    assert not uids(rig.pool(pool("changing", "n2-standard-4"), 2)) & uids(updated)


def test_a_fault_lasts_its_incarnations_or_until_it_is_lifted(rig):
    body = pool("flapping", "ct6e-standard-4t", "2x4")
    rig.pool(body, 2)
    rig.faults(hosts=[{"pool": "flap*", "host": 1, "fault": "not-ready", "times": 2}])
    seen = [ready(rig.nodes("flapping"))]
    for _ in range(2):
        rig.wait(rig.cluster.remove_pool("flapping"))
        seen.append(ready(rig.pool(body, 2)))
    assert seen == [[True, False], [True, False], [True, True]]
    rig.faults(hosts=[{"pool": "flapping", "host": "*", "fault": "not-ready"}])
    assert ready(rig.nodes("flapping")) == [False, False]
    rig.faults()
    assert ready(rig.nodes("flapping")) == [True, True]
    assert [len(node["spec"]["taints"]) for node in rig.nodes("flapping")] == [1, 1]


def test_the_scheduler_refuses_a_node_with_a_missing_device(rig):
    rig.faults(hosts=[{"pool": "short", "fault": "missing-device"}])
    rig.pool(pool("short", "ct6e-standard-4t"), 1)
    rig.pod("refused", pod_spec("short", limits=TPUS))
    assert "Insufficient google.com/tpu" in rig.event("refused", "FailedScheduling")


def test_pending_pods_grow_the_pools_that_they_fit(rig):
    scaling = {"autoscaling": {"enabled": True, "maxNodeCount": 4}}
    for body in (
        pool("flex", "ct6e-standard-4t", "4x4", {"flexStart": True}, **scaling),
        pool("queued", "ct6e-standard-4t", "4x4", {"flexStart": True}, queuedProvisioning={"enabled": True}, **scaling),
        pool("elastic", "n2-standard-4", **scaling),
        pool("small", "n2-standard-4", **scaling),
    ):
        rig.pool(body, 0)
    rig.pod("for-queued", pod_spec("queued", limits=TPUS, tolerations=[{"operator": "Exists"}]))
    rig.pod("too-big", pod_spec("small", limits={"cpu": "4"}))
    rig.pod("for-flex", pod_spec("flex", limits=TPUS))
    rig.job("for-elastic", pod_spec("elastic", limits={"cpu": "1500m"}), pods=3)
    eventually(lambda: rig.google.wanted == {"flex": 4, "elastic": 2})


@pytest.mark.soak
def test_a_thousand_nodes_are_counted(rig):
    from tests.sandbox.emulator.kubernetes.test_devices import count

    names = [f"wide-{number}" for number in range(64)]
    for name in names:
        count(rig, name, 16, "4x4x4")
    for name in names:
        assert {result["devices"] for result in rig.results(name, 16)} == {128}
        rig.wait(rig.cluster.remove_pool(name))
