"""Jobs start with their pools' extra NICs, and what they need for that comes and goes with the pools."""

import json

import pytest

from hightide.resources.kubernetes_object import manifest
from hightide.spec.loading import as_data
from tests import inside, rig
from tests.end_to_end.test_upgrade import run_release
from tests.sandbox.checks.test_preflight import Rig, only
from tests.sandbox.guests.rig import EXISTING, Owner, lose_record
from tests.unit.test_fast_network import claims, cluster, daemon_set, interfaces, numbered, rdma

JOB = "hightide/job=learn"
CHECK = {"name": "mine", "pool": "train", "image": "a"}
MULTI_NETWORK = {"networkConfig": {"datapathProvider": "ADVANCED_DATAPATH", "enableMultiNetworking": True}}


def installers(config):
    return [one["metadata"]["name"] for one in rig.kubernetes_of(config).items("apps/v1", "DaemonSet", "kube-system")]


def test_an_a4x_job_runs_with_rdma_and_nvlink_and_its_pool_takes_the_software_with_it(sandbox):
    config = cluster("a4x", job={"slices": "all"})
    config = rig.config_of(**as_data(config) | {"jobs": [*as_data(config)["jobs"], CHECK]})
    rig.must_be_up(config)
    for pod in inside.running(config, JOB, 2):
        assert (interfaces(pod), claims(pod)) == (numbered("rdma-", 2, 0, 4), ["hightide-nvlink-train"])
    inside.running(config, "app.kubernetes.io/name=hightide-nccl-train", 2, "kube-system")
    assert rig.plan(config).changes == []

    # Deleting the ComputeDomain would cut the running job's NVLink. Our own installers' pods are no loss.
    stops = {one.name: one.stops for one in rig.plan(config.model_copy(update={"fast_network": False})).changes}
    assert {name: len(pods) for name, pods in stops.items() if pods} == {
        "ComputeDomain/default/hightide-nvlink-train": 2
    }

    rig.must_be_up(without := config.model_copy(update={"pools": [], "jobs": []}), evict=True)
    assert installers(without) == []
    assert rig.down(without, delete_data=True).status == "down"
    assert sandbox.inventory() == []


@pytest.mark.soak
@pytest.mark.parametrize(
    ("machine", "auto"), [("high", False), ("mega", True), ("ultra", False), ("a4x", True), ("v6e", False)]
)
def test_each_familys_job_starts_after_a_check_has_had_the_nics(sandbox, machine, auto):
    data = as_data(cluster(machine, auto, {"slices": "all"}, addons={"kueue": True}))
    rig.must_be_up(config := rig.config_of(**data | {"jobs": [*data["jobs"], CHECK]}))
    assert all(interfaces(pod) or claims(pod) for pod in inside.running(config, JOB, 8 if machine == "v6e" else 2))
    assert rig.plan(config).changes == []
    assert rig.down(config, delete_data=True, evict=True).status == "down"


@pytest.mark.soak
def test_a_job_from_before_an_upgrade_runs_on_and_gets_the_nics_when_it_starts_after_the_next_up(
    sandbox, prefect, tmp_path
):
    config = cluster("v6e", auto=True, pool={"count": 1, "topology": "2x4"})
    run_release("cca6e45", tmp_path, "up", json.dumps(as_data(config)), "--yes", "--skip-preflight")
    on_slice = "job-name=learn-train-0"
    before = {pod["metadata"]["uid"] for pod in inside.running(config, on_slice, 2)}
    rig.must_be_up(config)
    assert {pod["metadata"]["uid"] for pod in inside.running(config, on_slice, 2)} == before
    assert rig.plan(config).changes == []

    rig.kubernetes_of(config).delete(manifest("batch/v1", "Job", "learn-train-0", "default"))
    rig.eventually(lambda: not inside.pods(config, on_slice))
    rig.must_be_up(config)
    assert [claims(pod) for pod in inside.running(config, on_slice, 2)] == [["hightide-netdev"]] * 2


@pytest.mark.soak
def test_checks_and_restarts_claim_nothing_before_an_up_has_made_the_template(sandbox):
    config = cluster("v6e", auto=True, pool={"count": 1, "topology": "2x4"}, checks={"unschedulable_after": "5s"})
    rig.must_be_up(config.model_copy(update={"fast_network": False, "jobs": []}))
    assert rig.validate(config).status == "ready"
    assert [claims(pod) for pod in inside.running(config, JOB, 2)] == [[], []]


def test_a_plug_in_that_an_existing_cluster_lacks_is_named_before_any_pool_is_made(sandbox, monkeypatch):
    only(monkeypatch, "network")
    owner = Owner(sandbox, **MULTI_NETWORK)

    def findings(machine="ultra", auto=False, **keys):
        data = as_data(cluster(machine, auto, cluster=EXISTING, **keys))
        found = Rig(sandbox, **data).play(kubernetes=True).check()
        return {one.target: one.status for one in found}

    assert findings() == {"train/gib": "failed"}
    assert findings("mega") == {"train/tcpxo": "failed", "train/injector": "failed"}
    assert findings("a4x") == {"train/gib": "failed", "train/nvlink": "failed"}
    assert findings(addons={"nccl_plugin": True}) == {"train/gib": "passed"}
    assert findings(addons={"nccl_plugin": False}) == {"train/gib": "warning"}
    assert findings(fast_network=False) == {}

    labels = {"app": "theirs"}
    (theirs,) = daemon_set("theirs", "example.com/nccl-plugin-gib:v1", "nvidia-h200-141gb")["objects"]
    theirs["spec"]["selector"] = {"matchLabels": labels}
    theirs["spec"]["template"]["metadata"] = {"labels": labels}
    theirs["spec"]["template"]["spec"]["containers"] = [{"name": "pause", "image": "pause"}]
    owner.apply(theirs)
    assert findings() == {"train/gib": "passed"}
    assert findings("a4") == {"train/gib": "failed"}
    assert findings(addons={"nccl_plugin": True}) == {"train/gib": "warning"}

    owner.install("kueue", "kueue", "kueue-system")
    assert findings("v6e", auto=True, addons={"kueue": True}) == {"kueue": "warning"}


@pytest.mark.parametrize(
    ("config", "target", "status", "words"),
    [
        (cluster("ultra", pool={"networks": ["gvnic"]}), "train", "warning", "only the primary NIC"),
        (
            cluster("ultra", extra_networks=[one | {"pod_networks": False} for one in rdma(8)]),
            "train",
            "warning",
            "DRA",
        ),
        (
            cluster("ultra", job={"env": {"LD_LIBRARY_PATH": "/mine"}}),
            "job/learn",
            "warning",
            "/usr/local/nvidia/lib64",
        ),
        (cluster("mega", mirror="example.com/m"), "mirror", "unverified", "example.com/m/gke.gcr.io/pause"),
        (cluster("max", auto=True), "train/gib", "unverified", "asapd-lite"),
    ],
)
def test_preflight_says_what_would_leave_a_job_without_the_network(sandbox, monkeypatch, config, target, status, words):
    only(monkeypatch, "network")
    found = Rig(sandbox, **as_data(config)).check().on("network", target)
    assert (found.status, words in found.reason) == (status, True)


@pytest.mark.soak
def test_a_guest_without_its_record_takes_its_installers_away(sandbox):
    owner = Owner(sandbox, **MULTI_NETWORK)
    config = cluster("a4x", auto=True, cluster=EXISTING, addons={"nccl_plugin": True})
    rig.must_be_up(config)
    assert claims(inside.running(config, JOB, 2)[0]) == ["test-hightide-mrdma", "test-hightide-nvlink-train"]
    lose_record(config)
    assert rig.down(config, delete_data=True, evict=True).status == "down"
    # Kubernetes collects the ComputeDomain's own claim template a little later.
    rig.eventually(lambda: not owner.names("daemonsets,deployments,resourceclaimtemplates,resourcequotas"))
