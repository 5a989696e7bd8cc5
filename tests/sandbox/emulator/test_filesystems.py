import pytest
from google.cloud import filestore_v1, lustre_v1

from tests.sandbox.emulator.rest import GLOBAL, NETWORK, PROJECT, ZONE, Refused

PARENT = f"projects/{PROJECT}/locations/{ZONE}"
CONNECTIONS = "/servicenetworking/v1/services/servicenetworking.googleapis.com/connections"
CONNECTION = f"{CONNECTIONS}/servicenetworking-googleapis-com"
LUSTRE = {"filesystem": "scratch", "network": NETWORK, "capacityGib": "18000", "perUnitStorageThroughput": "500"}
FILESTORE = {"tier": "ZONAL", "fileShares": [{"name": "share", "capacityGb": "1024"}], "networks": [{"network": "net"}]}


def allocate(rest, name, prefix=23):
    body = {"name": name, "purpose": "VPC_PEERING", "addressType": "INTERNAL", "prefixLength": prefix}
    rest.do("POST", f"{GLOBAL}/addresses", body | {"network": NETWORK})


@pytest.fixture
def numbered(rest):
    """A network with private service access, by project number."""
    rest.vpc()
    allocate(rest, "range")
    network = f"{rest.get(f'/v3/projects/{PROJECT}')['name']}/global/networks/net"
    rest.do("POST", CONNECTIONS, {"network": network, "reservedPeeringRanges": ["range"]})
    return network


def test_googles_client_makes_lustre_behind_the_connection(rest, numbered, connect):
    client = connect(lustre_v1.LustreClient, "/lustre")
    fields = {"filesystem": "fs", "network": NETWORK, "capacity_gib": 9000, "per_unit_storage_throughput": 1000}
    operation = client.create_instance(parent=PARENT, instance_id="data", instance=fields)
    instance = operation.result()
    assert (instance.state.name, instance.mount_point) == ("ACTIVE", "10.0.16.2@tcp:/fs")
    assert [peering["state"] for peering in rest.get(f"{GLOBAL}/networks/net")["peerings"]] == ["ACTIVE"]
    with pytest.raises(Refused, match="no free /23"):
        rest.do("POST", f"/lustre/v1/{PARENT}/instances", LUSTRE, instanceId="second")
    with pytest.raises(Refused, match=r"operation.*'code': 9"):
        rest.do("POST", CONNECTION, {"consumerNetwork": numbered})
    client.delete_instance(name=instance.name).result()
    rest.do("POST", CONNECTION, {"consumerNetwork": numbered})
    rest.do("DELETE", f"{GLOBAL}/addresses/range")
    assert rest.kinds() == ["network", "subnetwork"]


def test_a_connection_may_refuse_to_go(rest, numbered):
    rest.sandbox.play({"connection_in_use": True})
    with pytest.raises(Refused, match="still using"):
        rest.do("POST", CONNECTION, {"consumerNetwork": numbered})
    with pytest.raises(Refused, match="already being used"):
        rest.do("DELETE", f"{GLOBAL}/addresses/range")


def test_a_connections_ranges_change_by_patch_and_shrink_by_force(rest, numbered):
    allocate(rest, "other")
    body = {"network": numbered, "reservedPeeringRanges": ["other"]}
    for method, path, fields, text in (
        ("POST", CONNECTIONS, {"network": NETWORK}, "PROJECT_NUMBER"),
        ("POST", CONNECTIONS, {}, "use UpdateConnection"),
        ("PATCH", CONNECTION, {}, "without force"),
    ):
        with pytest.raises(Refused, match=text):
            rest.do(method, path, body | fields)
    rest.do("PATCH", CONNECTION, body, force="true")
    assert rest.get(CONNECTIONS, network=numbered)["connections"][0]["reservedPeeringRanges"] == ["other"]


def test_googles_client_makes_filestore_which_holds_its_network(rest, connect):
    rest.network()
    client = connect(filestore_v1.CloudFilestoreManagerClient, "/file")
    fields = {
        "tier": "BASIC_HDD",
        "file_shares": [{"name": "s", "capacity_gb": 1024}],
        "networks": [{"network": "net"}],
    }
    fields["deletion_protection_enabled"] = True
    instance = client.create_instance(parent=PARENT, instance_id="home", instance=fields).result()
    assert (instance.state.name, instance.networks[0].ip_addresses) == ("READY", ["10.0.0.2"])
    for path, text in ((f"{GLOBAL}/networks/net", "already being used"), (f"/file/v1/{instance.name}", "protected")):
        with pytest.raises(Refused, match=text):
            rest.do("DELETE", path)
    mask = {"paths": ["deletion_protection_enabled"]}
    client.update_instance(instance={"name": instance.name}, update_mask=mask).result()
    client.delete_instance(name=instance.name).result()
    rest.do("DELETE", f"{GLOBAL}/networks/net")
    assert list(rest.sandbox.folder.glob("cloud-*/volumes/*")) == []


@pytest.mark.parametrize(
    ("service", "body", "text"),
    [
        ("/lustre", LUSTRE, "no private services access"),
        ("/lustre", LUSTRE | {"capacityGib": "9000"}, "multiple of 18000"),
        ("/lustre", LUSTRE | {"filesystem": "too-long-name"}, "1 to 8"),
        ("/lustre", LUSTRE | {"size": 1}, "Unknown name"),
        ("/file", FILESTORE | {"tier": "BASIC_SSD"}, "between 2560"),
        ("/file", FILESTORE | {"tier": "REGIONAL"}, "must be in a region"),
        ("/file", FILESTORE | {"fileShares": [{"name": "my-share", "capacityGb": "1024"}]}, "share name"),
        ("/file", FILESTORE | {"networks": [{"network": "other"}]}, "does not exist"),
        ("", FILESTORE, "Put /file or /lustre before it"),
    ],
)
def test_bad_instances_are_refused(rest, service, body, text):
    rest.network()
    with pytest.raises(Refused, match=text):
        rest.send("POST", f"{service}/v1/{PARENT}/instances", body, instanceId="data")
