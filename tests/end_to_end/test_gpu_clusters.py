import json

import pytest

from hightide.cloud.errors import Invalid
from hightide.resources.fields import merged
from hightide.resources.kubernetes_object import manifest
from tests import rig

API = "networking.gke.io/v1"


def specs(config, kind):
    return {one["metadata"]["name"]: one["spec"] for one in rig.kubernetes_of(config).items(API, kind)}


def live_pool(sandbox, config, name):
    return sandbox.snapshot()[f"{config.cluster_path}/nodePools/{name}"]["body"]


def test_a3_ultra_with_nine_extra_nics(sandbox, cli):
    config = rig.bundled("a3-ultra")
    (check,) = rig.checks_of(rig.must_be_up(config), "device-count").values()
    assert (check.status, check.expected, check.found, check.simulated) == ("passed", 16, 16, True)

    nics = {"gvnic-1": ("a3-ultra-gvnic", "a3-ultra-gvnic-subnet", "NetDevice")}
    nics |= {f"rdma-{n}": ("a3-ultra-rdma", f"a3-ultra-rdma-subnet-{n}", "RDMA") for n in range(8)}
    assert live_pool(sandbox, config, "h200")["networkConfig"]["additionalNodeNetworkConfigs"] == [
        {"network": vpc, "subnetwork": subnet} for vpc, subnet, _ in nics.values()
    ]
    assert specs(config, "GKENetworkParamSet") == {
        name: {"vpc": vpc, "vpcSubnet": subnet, "deviceMode": mode} for name, (vpc, subnet, mode) in nics.items()
    }
    reference = {"group": "networking.gke.io", "kind": "GKENetworkParamSet"}
    assert specs(config, "Network") == {
        name: {"type": "Device", "parametersRef": reference | {"name": name}} for name in nics
    }

    shown = cli("status", "a3-ultra", "--sandbox", "--json", "--all")
    assert json.loads(shown.stdout)["status"] == "ready", shown.stderr
    rest = {"nic_type": "MRDMA", "network_ip": None, "stack_type": None, "queue_count": None}
    rest |= {"access_config": [], "ipv6_access_config": [], "alias_ip_range": []}
    subnets = [f"a3-ultra-rdma-subnet-{n}" for n in range(8)]
    links = "https://www.googleapis.com/compute/v1/projects/example-project/regions/europe-west1/subnetworks"
    outputs = {
        "subnetwork_interfaces": [
            {"network": None, "subnetwork": f"{links}/{name}", "subnetwork_project": None} | rest for name in subnets
        ],
        "subnetwork_interfaces_gke": [
            {"network": "a3-ultra-rdma", "subnetwork": name, "subnetwork_project": "example-project"} | rest
            for name in subnets
        ],
    }
    assert json.loads(shown.stdout)["rdma"] == {"a3-ultra-rdma": outputs}
    rows = dict(line.split(maxsplit=1) for line in shown.stderr.splitlines() if "subnetwork_interfaces" in line)
    assert {name: json.loads(text) for name, text in rows.items()} == outputs

    assert rig.plan(config).changes == []
    assert rig.validate(config).status == "ready"
    assert rig.down(config, delete_data=True).status == "down"
    assert sandbox.inventory() == []


@pytest.mark.soak
def test_pod_networks_fit_gkes_own_crds(sandbox, tmp_path):
    for crd in rig.shared("crds").glob("networking.gke.io_*.yaml"):
        (tmp_path / crd.name).symlink_to(crd)
    sandbox.play({"crds": str(tmp_path)})
    config = rig.bundled("a3-ultra").model_copy(update={"pools": [], "install": []})
    rig.must_be_up(config)
    for kind in "Network", "GKENetworkParamSet":
        sent = [body for body in rig.bodies(config, "kubernetes_object").values() if body["kind"] == kind]
        assert len(sent) == 9
        assert specs(config, kind) == {body["metadata"]["name"]: body["spec"] for body in sent}
    assert rig.plan(config).changes == []

    wrong = merged(specs(config, "GKENetworkParamSet")["rdma-0"], {"deviceMode": "RoCE"})
    with pytest.raises(Invalid, match="deviceMode"):
        rig.kubernetes_of(config).create(manifest(API, "GKENetworkParamSet", "wrong", spec=wrong))


@pytest.mark.soak
def test_a4x_on_three_sub_blocks(sandbox):
    config = rig.bundled("a4x")
    checks = rig.checks_of(rig.must_be_up(config), "device-count")
    assert {name: (check.status, check.found) for name, check in checks.items()} == {
        f"gpu-sb-01-000{n}": ("passed", 72) for n in (1, 2, 3)
    }
    block = "projects/example-project/reservations/my-reservation/reservationBlocks/my-reservation-block-0001"
    for n in 1, 2, 3:
        pool = live_pool(sandbox, config, f"gpu-sb-01-000{n}")
        sub_block = f"{block}/reservationSubBlocks/my-reservation-block-0001-subblock-000{n}"
        assert pool["config"]["reservationAffinity"]["values"] == [sub_block]
        assert len(pool["networkConfig"]["additionalNodeNetworkConfigs"]) == 5

    status = rig.status(config)
    assert [(one.ready_nodes, one.state) for one in status.slices] == [(18, "released")] * 3
    assert rig.plan(config).changes == []
    assert rig.down(config, delete_data=True).status == "down"
    assert sandbox.inventory() == []
