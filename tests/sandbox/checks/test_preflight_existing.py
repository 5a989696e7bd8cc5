"""Preflight on clusters that were made through the raw API."""

import re
from datetime import timedelta

import pytest

from hightide.sandbox.kubernetes.rights import CALLER
from hightide.spec.slices import Naming, slices
from hightide.state.stored import now
from tests import rig as flows
from tests.sandbox.checks.test_preflight import BUCKET, CPU, LUSTRE, Rig, only
from tests.sandbox.emulator.rest import (
    CLUSTER,
    IN_REGION,
    NETWORK,
    PROJECT,
    REGION,
    ZONE,
    Refused,
    Rest,
    cluster_body,
    kubernetes,
)

EXISTING = {"name": "main", "existing": True}
RBAC = "/apis/rbac.authorization.k8s.io/v1"
FUSE = {"gcsFuseCsiDriverConfig": {"enabled": True}}
IDENTITY = {"workloadMetadataConfig": {"mode": "GKE_METADATA"}}


def guest(sandbox, pools=(CPU,), has_kubernetes=False, cluster=None, **settings):
    rig = Rig(sandbox, pools, cluster=EXISTING | (cluster or {}), **settings).play(kubernetes=has_kubernetes)
    return rig, Rest(sandbox)


def without_endpoint(found):
    """A sandbox without Kubernetes has no endpoint that answers."""
    return [one for one in found.failed if one != ("cluster", "endpoint")]


def test_a_missing_cluster_is_one_finding_and_a_zonal_one_is_found(sandbox):
    rig, rest = guest(sandbox)
    found = rig.check()
    assert (found.failed, "no such cluster (it has none)" in found.failure.reason) == (
        [("cluster", "cluster/main")],
        True,
    )
    rest.vpc()
    rest.do("POST", f"/v1/projects/{PROJECT}/locations/{ZONE}/clusters", {"cluster": cluster_body()})
    assert f"set `cluster.location: {ZONE}`" in rig.check().failure.reason
    assert "other places cannot be listed" in (
        rig.play(denied_permissions=["container.clusters.list"]).check().on("cluster", "cluster/main").reason
    )
    rig, _ = guest(sandbox, cluster={"location": ZONE})
    assert without_endpoint(rig.play(denied_permissions=[]).check()) == []


def test_all_that_a_cluster_lacks_is_named_at_once(sandbox):
    tpu = {"name": "train", "machine_type": "tpu7x-standard-4t", "topology": "2x2x2", "networks": "auto"}
    network = {"existing": True, "name": "net", "subnet": "sub"}
    rig, rest = guest(sandbox, [tpu, CPU], storage=[BUCKET, LUSTRE], network=network)
    rest.vpc(pods="10.4.0.0/22")
    rest.cluster(initialClusterVersion="1.33", networkConfig={}, workloadIdentityConfig={})
    taken = slices(rig.config, Naming())[-1].name
    rest.pool(taken, nodes=3)

    found = rig.check((now() + timedelta(days=1), now() + timedelta(days=2)))
    assert without_endpoint(found) == [
        ("cluster", "Workload Identity"),
        ("cluster", "GcsFuseCsiDriver"),
        ("cluster", "LustreCsiDriver"),
        ("cluster", "Dataplane V2"),
        ("version", "TPU 7x"),
        ("version", "networks: auto"),
        ("range", "subnetwork/sub pods"),
        ("range", "service access"),
        ("name", f"node_pool/{taken}"),
    ]
    assert found.on("maintenance", "exclusion").status == "warning"
    assert "clusters upgrade main --location=us-central1" in found.on("version", "TPU 7x").reason


def test_the_exclusion_that_it_asks_for_is_accepted_and_ends_the_warning(sandbox, monkeypatch):
    only(monkeypatch, "maintenance")
    rig, rest = guest(sandbox)
    rest.vpc()
    rest.cluster()
    window = now() + timedelta(days=1), now() + timedelta(days=2)
    assert rig.check() == []
    flags = dict(re.findall(r"exclusion-(\w+)=([^ `]+)", rig.check(window).on("maintenance", "exclusion").reason))
    options = {"scope": flags["scope"].upper()}
    exclusion = {"startTime": flags["start"], "endTime": flags["end"], "maintenanceExclusionOptions": options}
    policy = rest.get(CLUSTER)["maintenancePolicy"] | {"window": {"maintenanceExclusions": {flags["name"]: exclusion}}}
    rest.do("POST", f"{CLUSTER}:setMaintenancePolicy", {"maintenancePolicy": policy})
    assert rig.check(window).on("maintenance", "exclusion").status == "passed"


def test_a_shared_vpc_is_read_in_its_host_project_or_left_unverified(sandbox, monkeypatch):
    only(monkeypatch, "range", "egress")
    rig, rest = guest(sandbox, [CPU | {"nodes": 4}])
    host = {"project": "host-project", "region": REGION}
    subnet = {"kind": "subnetwork", "name": "sub", "network": "net", "secondary_ranges": {"pods": "10.4.0.0/14"}}
    rig.given(host | {"kind": "network", "name": "net"}, host | subnet | {"cidr": "10.0.0.0/29"})
    rest.cluster(
        network="projects/host-project/global/networks/net",
        subnetwork=f"projects/host-project/regions/{REGION}/subnetworks/sub",
        networkConfig={"defaultEnablePrivateNodes": True},
    )
    failure = rig.check().failure
    assert (failure.target, failure.expected, failure.found) == ("subnetwork/sub nodes", 4, 3)
    assert all("/host-project/" in one["path"] for one in rig.calls if one["path"].endswith(("/sub", "/routers")))

    found = rig.play(denied_permissions=["compute.subnetworks.*", "compute.routers.*"]).check()
    assert {one.status for one in found} == {"unverified"}
    assert "roles/compute.networkViewer on host-project" in found.on("range", "subnetwork/sub nodes").reason


def test_whether_nodes_can_pull_images_follows_the_cluster_and_its_network(sandbox, monkeypatch):
    only(monkeypatch, "egress", "org-policy")
    rig, rest = guest(sandbox, jobs=[{"name": "learn", "run": "workload", "pool": "cpu", "image": "ubuntu"}])
    rest.vpc()
    rest.cluster()
    found = rig.play(org_policies={"compute.vmExternalIpAccess": {"allowed": []}}).check()
    assert (found.on("egress", "nodes").found, found.failure.target) == (
        "public addresses",
        "compute.vmExternalIpAccess",
    )

    rest.do("PUT", CLUSTER, {"update": {"desiredDefaultEnablePrivateNodes": True}})
    found = rig.check()
    assert (found.with_status("warning"), found.failed) == (
        [("egress", "images"), ("egress", "Google's registries")],
        [],
    )
    nat = {"name": "nat", "natIpAllocateOption": "AUTO_ONLY"}
    nat["sourceSubnetworkIpRangesToNat"] = "ALL_SUBNETWORKS_ALL_IP_RANGES"
    rest.do("POST", f"{IN_REGION}/routers", {"name": "router", "network": NETWORK, "nats": [nat]})
    assert {one.status for one in rig.check()} == {"passed"}


def test_its_own_pools_need_no_more_room_and_what_it_does_not_create_is_not_checked(sandbox):
    rig, rest = guest(sandbox, [CPU | {"nodes": 3, "max_pods": 110}])
    rest.vpc(pods="10.4.0.0/22")
    rest.cluster(networkConfig={"defaultEnablePrivateNodes": True})
    rig.play(
        quotas=dict.fromkeys(["NETWORKS", "SUBNETWORKS", "FIREWALLS", "ROUTERS", "CPUS"], 0),
        org_policies={"compute.restrictCloudNATUsage": {"allowed": []}},
    )
    assert without_endpoint(rig.check()) == []
    found = rig.up("service_account", "node_pool").check()
    assert (found.failed, found.on("range", "subnetwork/sub pods").expected) == ([], 0)


def test_a_cluster_that_hightide_made_for_this_configuration_cannot_be_existing(sandbox, monkeypatch):
    only(monkeypatch, "cluster")
    Rig(sandbox, [], cluster={"name": "main"}).up()
    assert "cannot be `existing`" in guest(sandbox)[0].check().failure.reason


def test_cloud_only_needs_neither_a_way_into_kubernetes_nor_rights_there(sandbox, monkeypatch):
    only(monkeypatch, "cluster", "permission")
    rig, rest = guest(sandbox)
    rest.vpc()
    rest.cluster()
    rig.play(denied_permissions=["container.jobs.*"])
    assert {"endpoint", "kubernetes"} <= {one.target for one in rig.check() if one.status != "passed"}
    assert {one.status for one in rig.check(cloud_only=True)} == {"passed"}
    denied = rig.play(denied_permissions=["container.clusters.update"]).check(cloud_only=True)
    assert denied.failure.expected == "container.clusters.update"


def test_what_only_kubernetes_can_tell(sandbox, monkeypatch):
    only(monkeypatch, "cluster", "permission")
    rig, rest = guest(sandbox, [], has_kubernetes=True, addons={"kueue": True})
    rest.vpc()
    taint = {"key": "system", "value": "yes", "effect": "NO_SCHEDULE"}
    rest.cluster(nodePools=[{"name": "system", "initialNodeCount": 1, "config": {"taints": [taint]}}])
    assert (rig.check().failure.target, rig.check().failure.found) == ("operators", "no such node")
    rest.pool("operators", "e2-standard-16")
    assert rig.check().failed == []

    failure = rig.play(denied_permissions=["container.jobs.*", "container.nodes.list"]).check().failure
    assert (failure.target, "container.jobs.create" in failure.expected) == ("kubernetes", True)
    rules = [{"apiGroups": ["", "batch"], "resources": ["jobs", "nodes"], "verbs": ["*"]}]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "ml"}
    binding = {"metadata": {"name": "ml"}, "roleRef": role, "subjects": [{"kind": "User", "name": CALLER}]}
    kubernetes(rest, f"{RBAC}/clusterroles", {"metadata": {"name": "ml"}, "rules": rules}).raise_for_status()
    for namespace in "default", "kueue-system":
        kubernetes(rest, "/api/v1/namespaces", {"metadata": {"name": namespace}})
        kubernetes(rest, f"{RBAC}/namespaces/{namespace}/rolebindings", binding).raise_for_status()
    flows.eventually(lambda: rig.check().failure.expected == "container.nodes.list", 20)
    kubernetes(rest, f"{RBAC}/clusterrolebindings", binding).raise_for_status()
    flows.eventually(lambda: rig.check().failed == [], 20)

    # An operator that the owner runs needs neither room nor the rights to install it.
    assert rig.play(denied_permissions=["container.clusterRoles.*"]).check().failed == [("permission", "kubernetes")]
    pod = {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "a", "image": "corp/kueue:1"}]}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "a"}}, "template": pod}
    kubernetes(rest, "/apis/apps/v1/namespaces/default/deployments", {"metadata": {"name": "a"}, "spec": spec})
    assert [one for one in rig.check() if one.status != "passed" or one.target == "operators"] == []

    assert (
        rig.play(denied_permissions=["container.clusters.connect"]).check().on("cluster", "endpoint").found == "refused"
    )
    rig.play(denied_permissions=[], api_unreachable=True)
    assert rig.check().on("cluster", "endpoint").found == "no answer"


def documented_permissions():
    text = (flows.REPOSITORY / "docs" / "first-run.md").read_text().partition("### In an existing cluster")[2]
    rows = re.findall(r"(?m)^\| `([\w.]+)` \| ([\w, ]+) \|", text.partition("\n## ")[0])
    return {f"{prefix}.{verb}" for prefix, verbs in rows for verb in verbs.split(", ")}


def all_but(granted):
    """Return globs that match every name apart from these."""
    starts = {name[:end] for name in granted for end in range(len(name) + 1)}
    following = {
        start: "".join(name[len(start) :][:1] for name in granted if name.startswith(start)) for start in starts
    }
    return [*(starts - granted), *(f"{start}[!{next_ or ' '}]*" for start, next_ in following.items())]


def test_the_documented_permissions_are_enough_from_preflight_to_down(sandbox):
    granted = documented_permissions()
    assert not {"container.clusters.create", "container.clusters.delete", "compute.networks.create"} & granted
    rig, rest = guest(sandbox, [flows.SLICE], has_kubernetes=True, storage=[flows.BUCKET], namespace="ml")
    rest.vpc()
    rest.cluster(addonsConfig=FUSE, nodePools=[{"name": "system", "initialNodeCount": 1, "config": IDENTITY}])
    before = sandbox.inventory()

    rig.play(denied_permissions=all_but(granted))
    found = rig.check()
    assert found.failed == []
    assert {one.kind for one in found if one.status != "passed"} == {
        "api",
        "permission",
        "place",
        "quota",
        "range",
        "org-policy",
        "host-maintenance",
    }
    assert {one.status for one in found if one.kind == "permission"} == {"warning"}
    flows.must_be_up(rig.config)
    summary = flows.down(rig.config, delete_data=True)
    assert summary.status == "down", summary.problems
    assert sandbox.inventory() == before
    with pytest.raises(Refused, match=r"container\.clusters\.delete"):
        rest.send("DELETE", CLUSTER)


@pytest.mark.soak
def test_what_preflight_names_is_enough_for_operators_and_a_job(sandbox):
    job = {"name": "learn", "run": "workload", "pool": "train", "slices": 1, "image": "trainer"}
    rig, rest = guest(sandbox, [flows.SLICE], has_kubernetes=True, addons={"kueue": True}, jobs=[job])
    rest.vpc()
    nodes = IDENTITY | {"machineType": "e2-standard-16"}
    rest.cluster(nodePools=[{"name": "system", "initialNodeCount": 1, "config": nodes}])

    granted = documented_permissions()
    lacking = [one for one in rig.play(denied_permissions=all_but(granted)).check() if one.status == "failed"]
    assert {one.kind for one in lacking} == {"permission"}
    granted |= {name for one in lacking for name in one.expected.split(", ")}
    assert rig.play(denied_permissions=all_but(granted)).check().failed == []
    flows.must_be_up(rig.config)
    summary = flows.down(rig.config, evict=True)
    assert summary.status == "down", summary.problems
