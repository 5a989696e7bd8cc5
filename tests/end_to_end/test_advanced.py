import pytest

from hightide.cloud.errors import CloudError
from hightide.resources.addons import operators
from hightide.resources.fields import merged
from tests import inside, rig

VOLUMES = ["ckpt", "data", "disk", "home", "lustre"]
DATA = {"bucket", "disk", "filestore", "lustre"}


def assert_proven(summary):
    assert summary.status == "ready", summary.problems
    assert {name: check.status for name, check in rig.checks_of(summary, "fio").items()} == dict.fromkeys(
        VOLUMES, "passed"
    )
    assert rig.checks_of(summary, "shared-write")["home"].status == "passed"
    assert [check.found for check in rig.checks_of(summary, "device-count").values()] == [16, 16]
    assert rig.checks_of(summary, "queue")["user-queue"].status == "passed"


@pytest.mark.soak
def test_files_outlive_the_cluster(sandbox):
    config = rig.bundled("tpu7x-advanced")
    assert_proven(rig.up(config))
    inside.shell(config, VOLUMES, 'mkdir run; echo "weights on $volume" >run/step-1')
    assert_proven(rig.validate(config))

    assert rig.down(config).status == "down"
    assert rig.kinds(sandbox) == DATA | {"network", "address", "peering"}

    again = rig.up(config)
    assert_proven(again)
    assert {line.state for line in again.resources if line.kind in DATA} == {"unchanged"}
    # The listing also shows that no check left a file behind.
    found = inside.shell(config, VOLUMES, "ls -A; cat run/step-1")
    assert found.splitlines() == [line for name in VOLUMES for line in ("run", f"weights on {name}")]

    assert rig.down(config, delete_data=True).status == "down"
    assert sandbox.inventory() == []


@pytest.mark.soak
def test_the_real_crds_accept_every_custom_resource(sandbox):
    sandbox.play({"crds": str(rig.shared("crds"))})
    tainted = rig.CPU | {"taints": [{"key": "team", "value": "a", "effect": "NoSchedule"}]}
    config = rig.bundled(
        "ray-cluster",
        pools=[tainted, {"name": "tpu", "networks": ["second"]}],
        extra_networks=[{"name": "second", "cidr": "192.168.0.0/20"}],
        addons={"kueue": True, "jobset": True},
        ray_cluster={"pools": ["tpu", "gpu", "cpu"]},
    )
    rig.must_be_up(config)
    objects = {one["kind"]: one for one in rig.bodies(config, "kubernetes_object").values()}
    custom = {"RayCluster", "ClusterQueue", "LocalQueue", "ResourceFlavor", "Network", "GKENetworkParamSet"}
    assert {kind for kind, one in objects.items() if one["apiVersion"] != "v1"} == custom | {"PriorityClass"}
    assert rig.plan(config).changes == []

    # Stand-in CRDs accept anything, so this shows that the real ones were in force.
    for body in [
        *(objects[kind] for kind in custom),
        *(one.probe for one in operators(config, []) if one.name == "jobset"),
    ]:
        with pytest.raises(CloudError, match="misspelt"):
            rig.kubernetes_of(config).apply(merged(body, {"spec": {"misspelt": 1}}), dry_run=True)
