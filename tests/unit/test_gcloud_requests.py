"""Our requests mean what gcloud's do, by recordings of the commands in KubeRay's guide to TPUs on GKE."""

import json

import pytest

from hightide.resources.fields import differences, without
from tests import rig

SLICE = {"machine_type": "ct6e-standard-4t", "topology": "4x4", "autoscale": {"min": 0, "max": 4}}
# Our nodes are limited by their account's roles, not by scopes; and a slice has no room for a surge node.
BY_DESIGN = ("config.oauthScopes", "upgradeSettings")


def recorded(name):
    return json.loads(rig.shared("gcloud-requests", f"{name}.json").read_text())


def unlike(theirs, ours):
    return {one.path: (one.wanted, one.found) for one in differences(theirs, ours)}


@pytest.mark.parametrize(
    ("name", "added", "departures"),
    [
        ("02-pool-v6e-singlehost", None, {}),
        ("03-pool-v6e-multihost", None, {}),
        ("05-pool-tpu7x-multihost", None, {}),
        ("06-pool-spot", {"capacity": "spot"}, {}),
        # GKE's own guide to flex-start turns repair off.
        ("07-pool-flex-start", {"capacity": "flex-start"}, {"management.autoRepair": (True, False)}),
        ("08-pool-reservation", {"reservation": "example-reservation"}, {}),
    ],
)
def test_a_pool(name, added, departures):
    request = recorded(name)
    theirs = request["nodePool"]
    config = rig.bundled("ray-tpu", **({"pools": [SLICE | added | {"name": theirs["name"]}]} if added else {}))
    ours = rig.bodies(config, "node_pool")[theirs["name"]]
    assert config.cluster_path == request["parent"]
    assert unlike(without(theirs, *BY_DESIGN), ours) == departures
    # Nor may ours ask for a kind of machine or placement that gcloud's does not.
    for key in "spot", "flexStart":
        assert ours["config"].get(key) == theirs["config"].get(key)
    assert without(ours.get("placementPolicy", {}), "type") == theirs.get("placementPolicy", {})


def test_the_workload_policy():
    theirs, config = recorded("04-workload-policy"), rig.bundled("ray-tpu")
    (ours,) = rig.bodies(config, "resource_policy").values()
    assert without(ours, "description") | {"region": config.region} == theirs


@pytest.mark.parametrize(
    ("name", "cluster"),
    [("01-cluster-ray-operator", {"dataplane_v2": False}), ("09-cluster-dataplane-v2", {"name": "ray-tpu-dpv2"})],
)
def test_the_cluster(name, cluster):
    request, config = recorded(name), rig.bundled("ray-tpu", cluster=cluster)
    theirs, (ours,) = request["cluster"], rig.bodies(config, "cluster").values()
    assert config.cluster_path == f"{request['parent']}/clusters/{theirs['name']}"
    # `--addons` turns off every add-on that it does not name, as a side effect.
    wanted = {key: value for key, value in theirs["addonsConfig"].items() if "disabled" not in value}
    assert unlike(without(theirs, "nodePools") | {"addonsConfig": wanted}, ours) == {}
    assert unlike(without(theirs["nodePools"][0], "name", "config.oauthScopes"), ours["nodePools"][0]) == {}
    datapath = theirs.get("networkConfig", {}).get("datapathProvider", "LEGACY_DATAPATH")
    assert ours["networkConfig"]["datapathProvider"] == datapath
