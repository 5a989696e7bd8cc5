"""Preflight's verdicts on an existing cluster, from what was read."""

from datetime import UTC, datetime, timedelta

import pytest

from hightide.checks.preflight.context import LivePool
from hightide.checks.preflight.existing.addresses import Estate, addresses
from hightide.checks.preflight.existing.maintenance import exclusion_for
from hightide.checks.preflight.existing.room import room_for
from hightide.checks.preflight.existing.settings import settings, state, unreachable
from hightide.cloud.errors import Denied, Transient
from hightide.resources.cluster import Cluster
from hightide.resources.existing_cluster import ExistingCluster
from hightide.resources.fields import merged
from hightide.resources.helm_release import HelmRelease
from hightide.spec.config import Config
from hightide.spec.model import STORED
from hightide.spec.slices import Naming, slices

CPU = {"name": "cpu", "machine_type": "n2-standard-8", "nodes": 2, "max_pods": 110}
TPU = {"name": "train", "machine_type": "ct6e-standard-4t", "topology": "2x2"}
UPDATE = "gcloud container clusters update corp --location=us-central1 --project=example-project"
CLUSTER = {
    "name": "corp",
    "location": "us-central1",
    "status": "RUNNING",
    "releaseChannel": {"channel": "REGULAR"},
    "networkConfig": {
        "network": "projects/host-project/global/networks/net",
        "subnetwork": "projects/host-project/regions/us-central1/subnetworks/sub",
    },
    "ipAllocationPolicy": {
        "useIpAliases": True,
        "clusterSecondaryRangeName": "pods",
        "clusterIpv4CidrBlock": "10.4.0.0/22",
    },
    "workloadIdentityConfig": {"workloadPool": "example-project.svc.id.goog"},
}


def config_of(pools=(CPU,), cluster=None, **keys):
    data = {"name": "llm", "project": "example-project", "zone": "us-central1-c", "pools": list(pools)} | keys
    return Config.model_validate(
        data | {"cluster": {"name": "corp", "existing": True} | (cluster or {})}, context=STORED
    )


@pytest.mark.parametrize(
    ("zonal", "places", "advice"),
    [
        (False, ["us-central1-a"], "set `cluster.location: us-central1-a` (in a blueprint, `region: us-central1-a`)"),
        (True, ["europe-west4", "us-central1"], "set `cluster.location: us-central1` in place of `cluster.zonal`"),
        (False, ["us-east5-a"], "Its nodes can run only in us-east5, so set `zone`"),
    ],
)
def test_a_cluster_that_is_elsewhere_names_the_keys(zonal, places, advice):
    wanted = ExistingCluster.named_by(config_of(cluster={"zonal": zonal}))
    clusters = [Cluster("lab", {}, "us-central1"), *(Cluster("corp", {}, place) for place in places)]
    assert advice in wanted.why_elsewhere(wanted.place_among(clusters))


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({}, "passed", ""),
        ({"status": "RECONCILING"}, "passed", ""),
        ({"status": "PROVISIONING"}, "warning", "it is PROVISIONING"),
        ({"status": "DEGRADED", "conditions": [{"message": "the key is off"}]}, "warning", "(the key is off)"),
        ({"status": "STOPPING"}, "failed", "it is STOPPING"),
        ({"status": "ERROR", "statusMessage": "no quota"}, "failed", "(no quota)"),
        ({"autopilot": {"enabled": True}}, "failed", "use a Standard cluster"),
    ],
)
def test_its_state(change, status, words):
    found = state(config_of(), CLUSTER | change)
    assert (found.status, words in found.reason) == (status, True)


DNS = {"controlPlaneEndpointsConfig": {"dnsEndpointConfig": {"allowExternalTraffic": True}}}


@pytest.mark.parametrize(
    ("change", "error", "is_up", "status", "words"),
    [
        ({}, Transient("timed out"), False, "failed", f"`{UPDATE} --enable-dns-access`"),
        (DNS, Transient("timed out"), False, "failed", "*.gke.goog"),
        (DNS, Transient("timed out"), True, "warning", "timed out"),
        (DNS | {"status": "RECONCILING"}, Transient("timed out"), False, "warning", "timed out"),
        (DNS, Denied("no"), True, "failed", "container.clusters.connect"),
    ],
)
def test_an_endpoint_that_keeps_this_machine_out(change, error, is_up, status, words):
    found = unreachable(config_of(), CLUSTER | change, error, is_up)
    assert (found.status, words in found.reason) == (status, True)


def volume(kind):
    return {"storage": [{"name": "data", "kind": kind} | ({"size_gib": 100} if kind == "hyperdisk" else {})]}


def addon(field):
    return {"addonsConfig": {field: {"enabled": True}}}


V2 = {"networkConfig": {"datapathProvider": "ADVANCED_DATAPATH"}}
OWN_VPC = {"networkConfig": {"network": "projects/example-project/global/networks/net"}}
NICS = {"extra_networks": [{"name": "fast", "cidr": "10.9.0.0/24"}]}
MULTI = merged(V2, {"networkConfig": {"enableMultiNetworking": True}})
AUTO = {"pools": [TPU | {"networks": "auto"}]}
NETWORK = {"existing": True, "name": "net", "subnet": "sub"}
NEVER = "cannot be changed once a cluster is created"
ADDONS = [
    (volume("bucket"), "gcsFuseCsiDriverConfig", "GcsFuseCsiDriver"),
    (volume("filestore"), "gcpFilestoreCsiDriverConfig", "GcpFilestoreCsiDriver"),
    (volume("lustre"), "lustreCsiDriverConfig", "LustreCsiDriver"),
    (volume("hyperdisk"), "gcePersistentDiskCsiDriverConfig", "GcePersistentDiskCsiDriver"),
    ({"addons": {"ray": "managed"}}, "rayOperatorConfig", "RayOperator"),
]
# The configuration's keys, a cluster that fails, one that passes, the finding's target and its advice.
LACKS = [
    *((keys, {}, addon(field), name, f"`{UPDATE} --update-addons={name}=ENABLED`") for keys, field, name in ADDONS),
    (
        {},
        {"workloadIdentityConfig": {"workloadPool": ""}},
        {},
        "Workload Identity",
        f"`{UPDATE} --workload-pool=example-project.svc.id.goog`",
    ),
    ({}, {"ipAllocationPolicy": {"useIpAliases": False}}, {}, "VPC-native", NEVER),
    (NICS, {}, MULTI, "Dataplane V2", NEVER),
    (NICS, V2, MULTI, "multi-networking", f"`{UPDATE} --enable-multi-networking`"),
    (AUTO, OWN_VPC, merged(V2, OWN_VPC), "Dataplane V2", NEVER),
    (AUTO, V2, merged(V2, OWN_VPC), "networks: auto", "Shared VPC"),
    ({"network": NETWORK}, {}, OWN_VPC, "network", "name: net, subnet: sub, project: host-project}"),
]


@pytest.mark.parametrize(("keys", "lacking", "having", "target", "advice"), LACKS, ids=[one[3] for one in LACKS])
def test_each_lack_fails_alone_with_its_remedy(keys, lacking, having, target, advice):
    def failed(change):
        return [one for one in settings(config_of(**keys), merged(CLUSTER, change)) if one.status != "passed"]

    (failure,) = failed(lacking)
    assert (failure.target, failure.status, advice in failure.reason) == (target, "failed", True), failure.reason
    assert failed(having) == []


START = datetime(2030, 1, 10, tzinfo=UTC)
NODES = "NO_MINOR_OR_NODE_UPGRADES"


def day(number):
    return START + timedelta(days=number)


def excluding(*spans):
    exclusions = {
        str(index): {"startTime": day(first).isoformat()}
        | ({} if last is None else {"endTime": day(last).isoformat()})
        | ({"maintenanceExclusionOptions": {"scope": scope}} if scope else {})
        for index, (first, last, scope) in enumerate(spans)
    }
    return CLUSTER | {"maintenancePolicy": {"window": {"maintenanceExclusions": exclusions}}}


@pytest.mark.parametrize(
    ("spans", "today", "found"),
    [
        ([], -5, "none"),
        ([(0, 4, None)], -5, "covered"),
        ([(-9, None, NODES)], -5, "covered"),
        ([(2, 9, NODES), (-1, 2, None), (0, 1, None)], -5, "covered"),
        ([(-1, 9, "NO_MINOR_UPGRADES")], -5, "none"),
        ([(1, 9, NODES)], -5, "none"),
        ([(1, 9, NODES)], 2, "covered"),
        ([(0, 3, NODES)], -5, "until 2030-01-13T00:00:00Z"),
        ([(0, 1, NODES), (2, 9, NODES)], -5, "until 2030-01-11T00:00:00Z"),
    ],
)
def test_exclusions_must_stop_node_upgrades_for_the_whole_window(spans, today, found):
    verdict = exclusion_for(config_of(), excluding(*spans), (day(0), day(4)), day(today))
    assert (verdict.found, verdict.status) == (found, "passed" if found == "covered" else "warning")


@pytest.mark.parametrize(("channel", "scope"), [({"channel": "STABLE"}, NODES.lower()), ({}, "no_upgrades")])
def test_the_command_that_adds_an_exclusion(channel, scope):
    reason = exclusion_for(config_of(), CLUSTER | {"releaseChannel": channel}, (day(0), day(4)), day(-1)).reason
    assert reason.split("`")[1] == (
        f"{UPDATE} --add-maintenance-exclusion-name=window-llm-20300110-0000 "
        "--add-maintenance-exclusion-start=2030-01-10T00:00:00Z --add-maintenance-exclusion-end=2030-01-14T00:00:00Z "
        f"--add-maintenance-exclusion-scope={scope}"
    )


def live(name, nodes, pod_range="pods", most=None):
    body = {"name": name, "locations": ["a"], "podIpv4CidrSize": 24, "networkConfig": {"podRange": pod_range}}
    return {name: LivePool(body | {"autoscaling": {"enabled": bool(most), "maxNodeCount": most or 0}}, nodes)}


SUBNET = {"ipCidrRange": "10.0.0.0/24", "secondaryIpRanges": [{"rangeName": "more", "ipCidrRange": "10.8.0.0/23"}]}
MORE = {"ipAllocationPolicy": {"additionalPodRangesConfig": {"podRangeNames": ["more"]}}}
SUBNETS = {"ipAllocationPolicy": {"additionalIpRangesConfigs": [{"subnetwork": "other"}]}}
TINY = SUBNET | {"ipCidrRange": "10.0.0.0/29"}
PLANNED = slices(config_of(), Naming())[0].name


def reporting(**used):
    return SUBNET | {"utilizationDetails": {"ipv4Utilizations": [used]}}


def in_range(name):
    return CPU | {"extra": {"networkConfig": {"podRange": name}}}


def room_in(pool=CPU, pools=None, ours=(), cluster=None, subnet=SUBNET):
    """The default pod range holds four nodes, and `more` holds two."""
    config, estate = config_of([pool]), Estate(merged(CLUSTER, cluster or {}), pools or {}, ours, subnet)
    return addresses(config, slices(config, Naming()), estate, "denied")


@pytest.mark.parametrize(
    ("given", "for_nodes", "for_pods"),
    [
        ({"pools": live("theirs", 2)}, "passed", "passed"),
        ({"pools": live("theirs", 3)}, "passed", "failed"),
        ({"pools": live("theirs", 3), "pool": CPU | {"max_pods": 32}}, "passed", "passed"),
        ({"pools": live("theirs", 2) | live("apart", 2, "more")}, "passed", "passed"),
        ({"pools": live("theirs", 2, most=3)}, "passed", "warning"),
        ({"pool": CPU | {"autoscale": {"max": 5}}}, "passed", "warning"),
        ({"pools": live("theirs", 2) | live(PLANNED, 2), "ours": [PLANNED]}, "passed", "passed"),
        ({"pools": live("last-week", 4), "ours": ["last-week"]}, "passed", "warning"),
        ({"pools": live("theirs", 4), "cluster": MORE}, "passed", "passed"),
        ({"pools": live("theirs", 3) | live("apart", 1, "more"), "cluster": MORE}, "passed", "failed"),
        ({"pools": live("theirs", 4), "pool": in_range("more")}, "passed", "passed"),
        ({"pool": in_range("absent")}, "passed", "failed"),
        ({"pools": live("theirs", 4), "cluster": SUBNETS}, "passed", "unverified"),
        ({"pools": live("theirs", 2), "subnet": TINY}, "passed", "passed"),
        ({"pools": live("theirs", 2) | live("apart", 1, "more"), "subnet": TINY}, "failed", "passed"),
        ({"subnet": reporting(totalFreeIp="1")}, "warning", "passed"),
        ({"subnet": reporting(rangeName="pods", totalFreeIp="256")}, "passed", "warning"),
        ({"subnet": None}, "unverified", "unverified"),
        ({"subnet": None, "pools": live("theirs", 3)}, "unverified", "failed"),
        ({"subnet": None, "pools": live("theirs", 3), "cluster": MORE}, "unverified", "unverified"),
    ],
)
def test_room_for_nodes_and_pods(given, for_nodes, for_pods):
    assert [one.status for one in room_in(**given)] == [for_nodes, for_pods]


def test_the_commands_that_make_room_name_the_host_project():
    nodes, pods = room_in(pools=live("theirs", 3), subnet=TINY)
    place, new = "sub --region=us-central1 --project=host-project", f"pods-{config_of().mark[:8]}"
    assert (nodes.expected, nodes.found, pods.expected, pods.found) == (2, 1, 512, 256)
    assert nodes.reason.split("`")[1] == f"gcloud compute networks subnets expand-ip-range {place} --prefix-length=28"
    assert pods.reason.split("`")[3::2] == [
        f"gcloud compute networks subnets update {place} --add-secondary-ranges={new}=ADDRESS/23",
        f"{UPDATE} --additional-pod-ipv4-ranges={new}",
    ]


def node(name="a", cpu="940m", memory="4Gi", **spec):
    metadata = {"name": name, "labels": {"cloud.google.com/gke-nodepool": "system"}}
    return {"metadata": metadata, "spec": spec, "status": {"allocatable": {"cpu": cpu, "memory": memory}}}


def pod(**requests):
    return {"spec": {"nodeName": "a", "containers": [{"resources": {"requests": requests}}, {}]}}


def scaling(most, **config):
    pool = {"name": "system", "locations": ["a"], "autoscaling": {"enabled": True, "maxNodeCount": most}}
    return {"nodePools": [pool | {"config": config}]}


TAINT = {"key": "system", "value": "yes", "effect": "NoSchedule"}


@pytest.mark.parametrize(
    ("given", "status"),
    [
        ({"nodes": [node(cpu="1")]}, "passed"),
        ({"nodes": [node()]}, "failed"),
        ({"nodes": [node(), node("b")]}, "passed"),
        ({"nodes": [node(name, cpu="400m") for name in "abc"]}, "failed"),
        ({"nodes": [node(cpu="4")], "pods": [pod(cpu="3100m")]}, "failed"),
        ({"nodes": [node(cpu="4", memory="4194304Ki")], "pods": [pod(memory="2500Mi")]}, "failed"),
        ({"nodes": [node(cpu="4", unschedulable=True)]}, "failed"),
        ({"nodes": [node(cpu="4", taints=[TAINT])]}, "failed"),
        ({"nodes": [node(cpu="4", taints=[TAINT | {"effect": "PreferNoSchedule"}])]}, "passed"),
        ({"nodes": [node(cpu="4", taints=[TAINT])], "tolerations": [{"key": "system", "value": "yes"}]}, "passed"),
        ({"nodes": [node(cpu="4", taints=[TAINT])], "tolerations": [{"key": "gpu", "operator": "Exists"}]}, "failed"),
        ({"nodes": [node()], "cluster": scaling(2)}, "warning"),
        ({"nodes": [node()], "cluster": scaling(1)}, "failed"),
        ({"nodes": [node()], "cluster": scaling(2, taints=[TAINT])}, "failed"),
        ({"nodes": [node()], "pools": [CPU]}, "warning"),
    ],
)
def test_room_for_two_operators_of_half_a_cpu_and_a_gibibyte(given, status):
    manager = {"resources": {"requests": {"cpu": "500m", "memory": "1Gi"}}, "tolerations": given.get("tolerations")}
    operators = [HelmRelease(name, {"values": {"controller": manager}}) for name in ("jobset", "kueue")]
    config, cluster = config_of(given.get("pools", [TPU])), CLUSTER | given.get("cluster", {})
    assert room_for(config, operators, cluster, given["nodes"], given.get("pods", [])).status == status
