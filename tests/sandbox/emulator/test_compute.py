import uuid

import pytest
from google.cloud import compute_v1

from tests.sandbox.emulator.rest import GLOBAL, IN_REGION, IN_ZONE, NETWORK, NEVER, PROJECT, REGION, ZONE, Refused

ROCE = f"projects/{PROJECT}/global/networkProfiles/{ZONE}-vpc-roce"
FIREWALL = {"name": "rule", "network": NETWORK, "allowed": [{"IPProtocol": "tcp"}]}
SUBNET = {"name": "new", "network": NETWORK, "ipCidrRange": "10.1.0.0/20"}
HYPERDISK = {"name": "data", "type": f"zones/{ZONE}/diskTypes/hyperdisk-balanced", "sizeGb": "10"}


def test_googles_client_creates_waits_pages_and_aggregates(rest, connect):
    rest.network()
    subnets, operations = connect(compute_v1.SubnetworksClient), connect(compute_v1.RegionOperationsClient)
    where = {"project": PROJECT, "region": REGION}
    for index in range(3):
        body = {"name": f"s{index}", "network": NETWORK, "ip_cidr_range": f"10.{index}.0.0/16"}
        request = where | {"subnetwork_resource": body, "request_id": str(uuid.uuid4())}
        operation = subnets.insert_unary(request)
        assert subnets.insert_unary(request).name == operation.name
        assert operations.wait(operation=operation.name, **where).status.name == "DONE"
    assert [len(page.items) for page in subnets.list(where | {"max_results": 2}).pages] == [2, 1]
    assert [subnet.name for subnet in subnets.list(where | {"filter": 'name eq "s[12]"'})] == ["s1", "s2"]
    assert len(dict(subnets.aggregated_list(project=PROJECT))[f"regions/{REGION}"].subnetworks) == 3
    machine = connect(compute_v1.MachineTypesClient).get(project=PROJECT, zone=ZONE, machine_type="a3-ultragpu-8g")
    assert (machine.accelerators[0].guest_accelerator_count, machine.bundled_local_ssds.partition_count) == (8, 32)


@pytest.mark.parametrize(
    ("path", "body", "text"),
    [
        (f"{GLOBAL}/networks", {"name": "net", "autoCreateSubnetworks": False}, "409.*alreadyExists"),
        (f"{GLOBAL}/networks", {"name": "Net"}, "resource.name"),
        (f"{GLOBAL}/networks", {"name": "new"}, "legacy mode"),
        (f"{GLOBAL}/networks", {"name": "new", "labels": {}}, "Unknown name"),
        (f"{GLOBAL}/networks", {"name": "new", "routingConfig": {"routingMode": "LOCAL"}}, "GLOBAL, REGIONAL"),
        (f"{GLOBAL}/networks", {"name": "new", "autoCreateSubnetworks": True, "networkProfile": ROCE}, "auto mode"),
        (f"{GLOBAL}/networks?requestId=1", {"name": "new"}, "UUID"),
        (f"{IN_REGION}/subnetworks", SUBNET | {"ipCidrRange": "10.5.0.0/16"}, "conflicts with existing subnetwork"),
        (f"{IN_REGION}/subnetworks", SUBNET | {"ipCidrRange": "10.1.0.1/20"}, "CIDR"),
        (f"{IN_REGION}/subnetworks", SUBNET | {"network": "net"}, "malformed"),
        (f"{IN_REGION}/subnetworks", SUBNET | {"network": f"{NETWORK}2"}, "404"),
        (f"{IN_REGION}9/subnetworks", SUBNET, "Unknown region"),
        (f"{GLOBAL}/firewalls", FIREWALL | {"allowed": [{"IPProtocol": "icmp", "ports": ["1"]}]}, "Ports"),
        (f"{IN_REGION}/routers", {"name": "r", "network": NETWORK, "nats": [{"name": "nat"}]}, "Required field"),
        (f"{IN_REGION}/resourcePolicies", {"name": "p", "workloadPolicy": {"acceleratorTopology": "2x2x2"}}, "HIGH_"),
        (f"{IN_ZONE}/disks", HYPERDISK | {"provisionedIops": "7000"}, "between 3000 and 5000"),
    ],
)
def test_bad_resources_are_refused(rest, path, body, text):
    rest.vpc()
    with pytest.raises(Refused, match=text):
        rest.send("POST", path, body)


@pytest.mark.parametrize(
    ("path", "body", "text"),
    [
        (f"{GLOBAL}/firewalls", FIREWALL, "firewall rules"),
        (f"{IN_REGION}/routers", {"name": "r", "network": NETWORK}, "Cloud Routers"),
        (f"{IN_REGION}/subnetworks", SUBNET | {"privateIpGoogleAccess": True}, "Private Google Access"),
        (f"/compute/v1/projects/{PROJECT}/regions/us-east1/subnetworks", SUBNET, "profile is for zone"),
    ],
)
def test_an_rdma_network_takes_little(rest, path, body, text):
    rest.network(networkProfile=ROCE, mtu=8896)
    with pytest.raises(Refused, match=text):
        rest.send("POST", path, body)


def test_a_network_is_not_ready_until_its_operation_ends(rest):
    rest.slow(network=NEVER)
    operation = rest.send("POST", f"{GLOBAL}/networks", {"name": "net", "autoCreateSubnetworks": False})
    assert rest.send("POST", f"{GLOBAL}/operations/{operation['name']}/wait")["status"] == "RUNNING"
    with pytest.raises(Refused, match="resourceNotReady"):
        rest.subnet()


def test_a_network_in_use_stays(rest):
    rest.vpc()
    rest.do("POST", f"{GLOBAL}/firewalls", FIREWALL)
    with pytest.raises(Refused, match=r"400.*resourceInUseByAnotherResource"):
        rest.do("DELETE", f"{GLOBAL}/networks/net")
    rest.do("DELETE", f"{IN_REGION}/subnetworks/sub")
    with pytest.raises(Refused, match=r"operation.*RESOURCE_IN_USE_BY_ANOTHER_RESOURCE.*firewalls/rule"):
        rest.do("DELETE", f"{GLOBAL}/networks/net")
    rest.do("DELETE", f"{GLOBAL}/firewalls/rule")
    rest.do("DELETE", f"{GLOBAL}/networks/net")
    assert rest.sandbox.snapshot() == {}


def test_a_subnet_changes_only_in_the_allowed_ways(gke):
    path = f"{IN_REGION}/subnetworks/sub"
    before = gke.get(path)
    current = {"fingerprint": before["fingerprint"]}
    for patch, text in (
        ({"secondaryIpRanges": []}, "fingerprint' not specified"),
        (current | {"secondaryIpRanges": []}, "already being used"),
        (current | {"description": "new"}, "cannot be modified"),
    ):
        with pytest.raises(Refused, match=text):
            gke.do("PATCH", path, patch)
    ranges = [*before["secondaryIpRanges"], {"rangeName": "more", "ipCidrRange": "10.8.0.0/16"}]
    gke.do("PATCH", path, current | {"secondaryIpRanges": ranges})
    with pytest.raises(Refused, match=r"412.*conditionNotMet"):
        gke.do("PATCH", path, current | {"secondaryIpRanges": ranges})
    for block, text in (("10.0.0.0/24", "superset"), ("10.0.0.0/8", "conflicts")):
        with pytest.raises(Refused, match=text):
            gke.do("POST", f"{path}/expandIpCidrRange", {"ipCidrRange": block})
    gke.do("POST", f"{path}/expandIpCidrRange", {"ipCidrRange": "10.0.0.0/16"})
    assert (gke.get(path)["ipCidrRange"], gke.get(path)["secondaryIpRanges"]) == ("10.0.0.0/16", ranges)


def test_an_unknown_field_passes_only_if_it_is_empty(rest):
    rest.network(initialNatIps=[])
    assert "initialNatIps" not in rest.get(f"{GLOBAL}/networks/net")
    with pytest.raises(Refused, match="Unknown name"):
        rest.network("other", initialNatIps=["a"])


def test_a_disk_only_grows(rest):
    rest.do("POST", f"{IN_ZONE}/disks", HYPERDISK)
    with pytest.raises(Refused, match="must be larger"):
        rest.do("POST", f"{IN_ZONE}/disks/data/resize", {"sizeGb": "5"})
    rest.do("POST", f"{IN_ZONE}/disks/data/resize", {"sizeGb": "20"})
    assert rest.get(f"{IN_ZONE}/disks/data").items() >= {"sizeGb": "20", "status": "READY"}.items()


def test_a_quota_is_reported_and_enforced(rest):
    rest.sandbox.play({"quotas": {"NETWORKS": 1}})
    rest.network()
    assert {"metric": "NETWORKS", "limit": 1, "usage": 1} in rest.get(f"/compute/v1/projects/{PROJECT}")["quotas"]
    with pytest.raises(Refused, match=r"403.*quotaExceeded"):
        rest.network("second")
    assert len(rest.sandbox.inventory()) == 1


def test_what_is_not_emulated_says_so(rest):
    with pytest.raises(Refused, match=r"501.*does not emulate"):
        rest.get(f"{IN_ZONE}/instances")
