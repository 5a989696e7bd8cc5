"""The examples of Cluster Toolkit's guides to node pools and RDMA VPCs, as configurations with their exact requests."""

from itertools import pairwise

import pytest
from pydantic import ValidationError

from hightide.resources.fields import merged
from hightide.resources.graph import GraphInputs, build_graph
from tests import rig
from tests.sandbox.emulator.rest import INSTANT

MARK = rig.config_of().mark
DESCRIPTION = f"Managed by hightide for test. hightide-owner={MARK}"
PLAIN = {
    "name": "p",
    "locations": ["us-central1-c"],
    "initialNodeCount": 1,
    "config": {
        "serviceAccount": "test-nodes@example-project.iam.gserviceaccount.com",
        "oauthScopes": ["https://www.googleapis.com/auth/cloud-platform"],
        "workloadMetadataConfig": {"mode": "GKE_METADATA"},
        "shieldedInstanceConfig": {"enableSecureBoot": True, "enableIntegrityMonitoring": True},
        "resourceLabels": {"hightide-owner": MARK},
        "labels": {"hightide/pool": "p"},
        "reservationAffinity": {"consumeReservationType": "NO_RESERVATION"},
    },
    "management": {"autoUpgrade": True, "autoRepair": True},
    "upgradeSettings": {"maxSurge": 1, "maxUnavailable": 0},
    "maxPodsConstraint": {"maxPodsPerNode": "110"},
}
NO_SURGE = {"upgradeSettings": {"maxSurge": 0, "maxUnavailable": 1}}
ACCELERATED = NO_SURGE | {"maxPodsConstraint": {"maxPodsPerNode": "32"}}
T4 = {"type": "nvidia-tesla-t4", "count": 2}
SUB_BLOCK = (
    "my-reservation/reservationBlocks/my-reservation-block-0001/reservationSubBlocks/my-reservation-block-0001-subblock"
)
MULTI_VPC = {"name": "gpu", "network": "multivpc-net", "count": 8, "cidr": "172.16.0.0/12", "prefix_length": 16}
RDMA = {
    "name": "rdma",
    "kind": "rdma",
    "network": "test-rdma-net",
    "subnet": "test-mrdma-sub",
    "count": 8,
    "cidr": "192.168.0.0/16",
}


def node(**fields):
    return {"config": fields}


def gpus(kind, count, driver="DEFAULT", **fields):
    driver = {"gpuDriverInstallationConfig": {"gpuDriverVersion": driver}}
    return ACCELERATED | node(
        accelerators=[{"acceleratorType": kind, "acceleratorCount": str(count)} | driver | fields]
    )


def shared(strategy, clients):
    return {"gpuSharingConfig": {"gpuSharingStrategy": strategy, "maxSharedClientsPerGpu": str(clients)}}


def ssds(count):
    return node(ephemeralStorageLocalSsdConfig={"localSsdCount": count})


def reserved(path):
    key = "compute.googleapis.com/reservation-name"
    return NO_SURGE | node(
        reservationAffinity={"consumeReservationType": "SPECIFIC_RESERVATION", "key": key, "values": [path]}
    )


def on_request(most, seconds=604800):
    scaling = {"enabled": True, "minNodeCount": 0, "maxNodeCount": most, "locationPolicy": "ANY"}
    fields = {"initialNodeCount": 0, "autoscaling": scaling, "management": {"autoRepair": False}}
    return fields | node(flexStart=True, maxRunDuration=f"{seconds}s")


def request(machine_type, *parts):
    body = merged(PLAIN, node(machineType=machine_type))
    for part in parts:
        body = merged(body, part)
    return body


HYPERDISK = node(diskType="hyperdisk-balanced")
COMPACT = {"placementPolicy": {"type": "COMPACT"}}
DOMAIN = {"placementPolicy": {"policyName": "test-1x72"}}
# The machine type, the pool's other settings, and what they add to the plain request.
EXAMPLES = {
    "plain": ("c2-standard-60", {}),
    "taint and label": (
        "n2-standard-8",
        {"taints": [{"key": "user-workload", "value": "true"}], "labels": {"team": "ml"}},
        node(taints=[{"key": "user-workload", "value": "true", "effect": "NO_SCHEDULE"}], labels={"team": "ml"}),
    ),
    "ephemeral SSD": ("n2d-standard-2", {"local_ssd": {"count": 1}}, ssds(1)),
    "raw SSDs and any reservation": (
        "n2-standard-8",
        {"local_ssd": {"mode": "block", "count": 2}, "capacity": "any-reservation"},
        node(localNvmeSsdBlockConfig={"localSsdCount": 2}),
        NO_SURGE | node(reservationAffinity={"consumeReservationType": "ANY_RESERVATION"}),
    ),
    "boot disk": (
        "n2-standard-8",
        {"disk": {"type": "pd-ssd", "size_gb": 200}},
        node(diskType="pd-ssd", diskSizeGb=200),
    ),
    "autoscaling": (
        "n2-standard-8",
        {"autoscale": {"min": 1, "max": 5}},
        {"autoscaling": {"enabled": True, "minNodeCount": 1, "maxNodeCount": 5}},
    ),
    "compact": ("c2-standard-60", {"placement": "compact"}, COMPACT),
    "A2": ("a2-highgpu-1g", {}, gpus("nvidia-tesla-a100", 1)),
    "A2 Ultra": ("a2-ultragpu-2g", {}, gpus("nvidia-a100-80gb", 2), ssds(2)),
    "A3 High": ("a3-highgpu-8g", {}, gpus("nvidia-h100-80gb", 8), ssds(16)),
    "A3 Ultra with raw SSDs": (
        "a3-ultragpu-8g",
        {"local_ssd": {"mode": "block"}},
        gpus("nvidia-h200-141gb", 8),
        HYPERDISK,
        node(localNvmeSsdBlockConfig={"localSsdCount": 32}),
    ),
    "A4": ("a4-highgpu-8g", {}, gpus("nvidia-b200", 8), ssds(32), HYPERDISK),
    "A4X": ("a4x-highgpu-4g", {}, gpus("nvidia-gb200", 4), ssds(4), HYPERDISK, DOMAIN),
    "A4X Max": ("a4x-maxgpu-4g-metal", {}, gpus("nvidia-gb300", 4), ssds(4), HYPERDISK, DOMAIN),
    "G2": ("g2-standard-48", {}, gpus("nvidia-l4", 4)),
    "G4": ("g4-standard-96", {}, gpus("nvidia-rtx-pro-6000", 2), HYPERDISK),
    "partitioned": (
        "a2-highgpu-1g",
        {"gpu": {"partition": "1g.5gb"}},
        gpus("nvidia-tesla-a100", 1, gpuPartitionSize="1g.5gb"),
    ),
    "partitioned and time-shared": (
        "a2-highgpu-1g",
        {"gpu": {"partition": "1g.5gb", "sharing": "time-sharing", "clients": 3}},
        gpus("nvidia-tesla-a100", 1, gpuPartitionSize="1g.5gb", **shared("TIME_SHARING", 3)),
    ),
    "MPS": ("g2-standard-8", {"gpu": {"sharing": "mps", "clients": 4}}, gpus("nvidia-l4", 1, **shared("MPS", 4))),
    "attached": ("n1-standard-16", {"gpu": T4}, gpus("nvidia-tesla-t4", 2)),
    "attached and time-shared": (
        "n1-standard-1",
        {"gpu": T4 | {"driver": "latest", "sharing": "time-sharing", "clients": 2}},
        gpus("nvidia-tesla-t4", 2, "LATEST", **shared("TIME_SHARING", 2)),
    ),
    "manual driver": (
        "g2-standard-8",
        {"gpu": {"driver": "manual"}},
        gpus("nvidia-l4", 1, "INSTALLATION_DISABLED"),
        node(shieldedInstanceConfig={"enableSecureBoot": False}),
    ),
    "spot": ("n2-standard-8", {"capacity": "spot"}, node(spot=True)),
    "compact flex-start": (
        "h4d-standard-192",
        {"capacity": "flex-start", "placement": "compact", "autoscale": {"max": 2}, "max_run": "15m"},
        on_request(2, 900),
        COMPACT,
        HYPERDISK,
    ),
    "queued": (
        "g2-standard-8",
        {"capacity": "queued", "autoscale": {"max": 3}},
        gpus("nvidia-l4", 1),
        on_request(3),
        {"queuedProvisioning": {"enabled": True}},
    ),
    "specific reservation": (
        "n2-standard-8",
        {"reservation": "specific-reservation-1"},
        reserved("projects/example-project/reservations/specific-reservation-1"),
    ),
    "shared reservation": (
        "n2-standard-8",
        {"reservation": "projects/owner-project/reservations/specific-reservation-shared"},
        reserved("projects/owner-project/reservations/specific-reservation-shared"),
    ),
    "block": (
        "n2-standard-8",
        {"reservation": "projects/owner-project/zones/us-central1-c/reservations/dense/reservationBlocks/b-1"},
        reserved("projects/owner-project/reservations/dense/reservationBlocks/b-1"),
    ),
    "automatic networks": (
        "ct6e-standard-4t",
        {"topology": "4x4", "networks": "auto"},
        ACCELERATED | {"initialNodeCount": 4, "placementPolicy": {"type": "COMPACT", "tpuTopology": "4x4"}},
        {"networkConfig": {"acceleratorNetworkProfile": "auto"}},
        node(labels={"cloud.google.com/gke-networking-dra-driver": "true"}, gvnic={"enabled": True}),
        HYPERDISK,
    ),
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_pool(example):
    machine_type, settings, *parts = EXAMPLES[example]
    config = rig.config_of(pools=[{"name": "p", "machine_type": machine_type} | settings])
    assert rig.bodies(config, "node_pool") == {"p": request(machine_type, *parts)}


def test_google_takes_every_example_and_fills_in_nothing_that_counts_as_drift(google):
    google.play({"durations": INSTANT})
    pools = [{"name": f"p{n}", "machine_type": one[0]} | one[1] for n, one in enumerate(EXAMPLES.values())]
    config = rig.config_of(pools=pools)
    rig.must_be_up(config, cloud_only=True)
    assert len(rig.names(google, "node_pool")) == len(EXAMPLES)
    assert rig.plan(config, cloud_only=True).changes == []


def test_sub_blocks_of_ones_own_choice():
    chosen = {"01-0001": f"{SUB_BLOCK}-0001", "01-0002": f"{SUB_BLOCK}-0002"}
    pool = {"name": "gpu-sb", "machine_type": "a4x-highgpu-4g", "nodes": 18, "reservation": "my-reservation"}
    config = rig.config_of(pools=[pool | {"sub_blocks": chosen}])
    common = gpus("nvidia-gb200", 4), ssds(4), HYPERDISK, DOMAIN, node(labels={"hightide/pool": "gpu-sb"})
    assert rig.bodies(config, "node_pool") == {
        f"gpu-sb-{key}": request(
            "a4x-highgpu-4g",
            *common,
            {"name": f"gpu-sb-{key}", "initialNodeCount": 18},
            reserved(f"projects/example-project/reservations/{path}"),
        )
        for key, path in chosen.items()
    }
    policy = rig.bodies(config, "resource_policy")["test-1x72"]
    assert policy["workloadPolicy"] == {"type": "HIGH_THROUGHPUT", "acceleratorTopology": "1x72"}


def vpc(name, **fields):
    common = {"autoCreateSubnetworks": False, "mtu": 8896, "routingConfig": {"routingMode": "REGIONAL"}}
    return {"name": name, "description": DESCRIPTION} | common | fields


def subnet(name, network, cidr, **fields):
    path = f"projects/example-project/global/networks/{network}"
    return {"name": name, "description": DESCRIPTION, "network": path, "ipCidrRange": cidr} | fields


def test_a3_mega_on_eight_vpcs():
    pool = {"name": "p", "machine_type": "a3-megagpu-8g", "networks": ["gpu"]}
    config = rig.config_of(pools=[pool], network={"subnet": "gke-subnet"}, extra_networks=[MULTI_VPC])
    names = [f"multivpc-net-{n}" for n in range(8)]
    ranges = [
        {"rangeName": "pods", "ipCidrRange": "10.4.0.0/14"},
        {"rangeName": "services", "ipCidrRange": "10.0.32.0/20"},
    ]
    assert rig.bodies(config, "network") == {name: vpc(name) for name in ["test-net", *names]}
    assert rig.bodies(config, "subnetwork") == {
        "gke-subnet": subnet(
            "gke-subnet", "test-net", "10.0.0.0/19", privateIpGoogleAccess=True, secondaryIpRanges=ranges
        ),
        **{
            f"{name}-subnet": subnet(f"{name}-subnet", name, f"172.{16 + n}.0.0/16", privateIpGoogleAccess=True)
            for n, name in enumerate(names)
        },
    }
    nics = [{"network": name, "subnetwork": f"{name}-subnet"} for name in names]
    assert rig.bodies(config, "node_pool")["p"] == request(
        "a3-megagpu-8g",
        gpus("nvidia-h100-mega-80gb", 8),
        ssds(16),
        node(gvnic={"enabled": True}) | {"networkConfig": {"additionalNodeNetworkConfigs": nics}},
    )
    assert rig.bodies(config, "cluster")["test"]["networkConfig"] == {
        "datapathProvider": "ADVANCED_DATAPATH",
        "enableMultiNetworking": True,
        "defaultEnablePrivateNodes": True,
    }


def test_the_rdma_vpc():
    config = rig.config_of(extra_networks=[RDMA])
    profile = "projects/example-project/global/networkProfiles/us-central1-c-vpc-roce"
    assert rig.bodies(config, "network")["test-rdma-net"] == vpc("test-rdma-net", networkProfile=profile)
    assert [body for name, body in sorted(rig.bodies(config, "subnetwork").items()) if name != "test-subnet"] == [
        subnet(f"test-mrdma-sub-{n}", "test-rdma-net", f"192.168.{32 * n}.0/19", privateIpGoogleAccess=False)
        for n in range(8)
    ]
    assert list(rig.bodies(config, "firewall")) == ["test-net-internal"]
    assert list(rig.bodies(config, "router")) == ["test-net-router"]


@pytest.mark.parametrize(
    ("cidr", "refusal"),
    [("192.168.0.0/27", "too small for 8 subnets"), ("192.168.0.0/26", "too small for 5 nodes")],
)
def test_a_range_that_is_too_small(cidr, refusal):
    pool = {"name": "p", "machine_type": "a3-ultragpu-8g", "nodes": 5, "networks": ["rdma"]}
    with pytest.raises(ValidationError, match=refusal):
        rig.config_of(pools=[pool], extra_networks=[RDMA | {"cidr": cidr}])
    rig.config_of(pools=[pool], extra_networks=[RDMA | {"cidr": "192.168.0.0/25"}])


@pytest.mark.parametrize(
    ("machine_type", "settings", "refusal"),
    [
        ("e2-standard-4", {"placement": "compact"}, "no compact placement"),
        ("c2-standard-4", {"placement": "compact", "zones": ["us-central1-a", "us-central1-b"]}, "one zone"),
        ("g2-standard-4", {"placement": "compact", "capacity": "flex-start"}, "A3 Ultra, A4 and H4D"),
        ("ct6e-standard-4t", {"local_ssd": {"count": 1}}, "no local SSDs"),
        ("a4x-highgpu-4g", {"local_ssd": {"count": 1}}, "always has 4"),
        ("ct5p-hightpu-4t", {"networks": "auto"}, "TPU v6e"),
    ],
)
def test_what_google_would_refuse_is_refused_offline(machine_type, settings, refusal):
    with pytest.raises(ValidationError, match=refusal):
        rig.config_of(pools=[{"name": "p", "machine_type": machine_type} | settings])


@pytest.mark.parametrize(
    ("machine_type", "networks", "nics"),
    [
        ("a3-highgpu-8g", [MULTI_VPC | {"count": 4}], 4),
        ("a4x-maxgpu-4g-metal", [{"name": "rdma", "kind": "rdma", "profile": "roce-metal"}], 8),
        ("a3-highgpu-8g", [{"name": "theirs", "existing": True, "count": 4}], 4),
    ],
)
def test_other_sets_of_nics_come_and_go(google, machine_type, networks, nics):
    google.play({"durations": INSTANT})
    pool = {"name": "p", "machine_type": machine_type, "networks": [one["name"] for one in networks]}
    config = rig.config_of(pools=[pool], extra_networks=networks)
    rig.must_be_up(config, cloud_only=True)
    live = google.snapshot()[f"{config.cluster_path}/nodePools/p"]["body"]
    assert len(live["networkConfig"]["additionalNodeNetworkConfigs"]) == nics
    assert rig.plan(config, cloud_only=True).changes == []
    assert rig.down(config, evict=True, delete_data=True).status == "down"
    assert google.inventory() == []


def test_a_locked_down_cluster_makes_no_network_or_account_and_pulls_from_the_mirror():
    config = rig.bundled("locked-down")
    (cluster,), (pool,) = (rig.bodies(config, kind).values() for kind in ("cluster", "node_pool"))
    assert cluster["subnetwork"] == "projects/host-project/regions/us-central1/subnetworks/ml-us-central1"
    assert cluster["databaseEncryption"] == {"state": "ENCRYPTED", "keyName": config.encryption_key}
    for settings in pool["config"], cluster["nodePools"][0]["config"]:
        assert settings["bootDiskKmsKey"] == config.encryption_key
        assert settings["serviceAccount"] == "gke-nodes@example-project.iam.gserviceaccount.com"
    assert rig.bodies(config, "router") == rig.bodies(config, "firewall") == {}
    jobset = rig.bodies(config, "helm_release")["jobset"]
    assert jobset["chart"] == f"oci://{config.mirror}/registry.k8s.io/jobset/charts/jobset"
    assert jobset["values"]["image"]["repository"] == f"{config.mirror}/registry.k8s.io/jobset/jobset"


def test_own_manifests_and_charts_follow_the_add_ons_one_after_another():
    graph = build_graph(rig.bundled("own-software", addons={"jobset": True}), GraphInputs())
    order = [
        "helm_release/jobset",
        "manifest/driver",
        "kubernetes_object/Namespace/monitoring",
        "kubernetes_object/ConfigMap/monitoring/site",
        "helm_release/metrics",
    ]
    assert [key for key, one in graph.items() if one.is_installed] == order
    assert all(earlier in graph[later].needs for earlier, later in pairwise(order))
