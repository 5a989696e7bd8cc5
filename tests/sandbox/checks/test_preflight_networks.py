import http.server
import socket
import threading

import pytest

from hightide.checks.preflight import egress
from hightide.local.programs import ProgramError
from tests.sandbox.checks.test_preflight import BUCKET, CPU, LUSTRE, Rig, only
from tests.sandbox.emulator.rest import IN_REGION, PROJECT, REGION, Rest

THEIRS = {"existing": True, "name": "corp", "subnet": "ml"}
VPC = {"kind": "network", "name": "corp"}
RANGES = {"pods": "10.4.0.0/14", "services": "10.0.32.0/20"}
SUBNET = {
    "kind": "subnetwork",
    "name": "ml",
    "network": "corp",
    "region": REGION,
    "cidr": "10.0.0.0/24",
    "secondary_ranges": RANGES,
}
NO_NAT = {"nat": False}
MIRROR = f"us-docker.pkg.dev/{PROJECT}/mirror"


@pytest.fixture(autouse=True)
def helm_on_path(tmp_path, monkeypatch):
    """Preflight only looks for the program; without one it would download it."""
    (tmp_path / "helm").touch(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))


def test_an_existing_vpc_that_fits(sandbox):
    found = Rig(sandbox, network=THEIRS).given(VPC, SUBNET).check()
    assert [one.status for one in found if one.kind == "range"] == ["passed"] * 4
    assert found.failed == []


@pytest.mark.parametrize(
    ("change", "target", "expected", "found"),
    [
        ({"cidr": "10.0.0.0/29"}, "nodes", 5, 4),
        ({"secondary_ranges": RANGES | {"pods": "10.4.0.0/22"}}, "pods", 1280, 1024),
        ({"secondary_ranges": {"pods": "10.4.0.0/14"}}, "services_range", "services", "pods"),
        ({"secondary_ranges": {"services": "10.4.0.0/14"}}, "pods_range", "pods", "services"),
        ({"network": "lab"}, "network", "corp", "lab"),
    ],
)
def test_an_existing_subnet_that_does_not_fit(sandbox, monkeypatch, change, target, expected, found):
    only(monkeypatch, "range")
    rig = Rig(sandbox, [CPU | {"nodes": 4}], network=THEIRS).given(VPC, VPC | {"name": "lab"}, SUBNET | change)
    failure = rig.check().failure
    assert (failure.target, failure.expected, failure.found) == (f"subnetwork/ml {target}", expected, found)


@pytest.mark.parametrize(
    ("cidr", "failed"), [("10.5.0.0/24", [("range", "subnetwork/llm-fast-subnet")]), ("10.9.0.0/24", [])]
)
def test_an_extra_nic_may_not_overlap_the_existing_subnet(sandbox, monkeypatch, cidr, failed):
    only(monkeypatch, "range")
    rig = Rig(sandbox, [CPU | {"networks": ["fast"]}], network=THEIRS, extra_networks=[{"name": "fast", "cidr": cidr}])
    assert rig.given(VPC, SUBNET).check().failed == failed


def test_the_service_range_may_overlap_no_subnet_of_the_vpc(sandbox, monkeypatch):
    only(monkeypatch, "range")
    far = SUBNET | {"name": "far", "region": "europe-west4", "cidr": "10.1.2.0/24", "secondary_ranges": {}}
    failure = Rig(sandbox, network=THEIRS, storage=[LUSTRE]).given(VPC, SUBNET, far).check().failure
    assert (failure.expected, failure.found) == ("10.1.0.0/20", "10.1.2.0/24 of far")
    moved = THEIRS | {"service_access": {"cidr": "10.2.0.0/20"}}
    assert Rig(sandbox, network=moved, storage=[LUSTRE]).check().failed == []


def test_service_access_that_is_said_to_exist(sandbox, monkeypatch):
    only(monkeypatch, "range")
    rig = Rig(sandbox, network=THEIRS | {"service_access": {"existing": True}}, storage=[LUSTRE]).given(VPC, SUBNET)
    assert rig.check().failed == [("range", "service access")]
    Rig(sandbox, network=THEIRS, storage=[LUSTRE]).up("address", "peering")
    assert rig.check().failed == []


def test_a_shared_vpc_needs_only_to_be_readable(sandbox):
    host = {"project": "host-project"}
    rig = Rig(sandbox, network=THEIRS | host).given(VPC | host, SUBNET | host)
    found = rig.play(denied_permissions=["compute.networks.create", "compute.subnetworks.create"]).check()
    assert found.failed == []
    assert found.on("service-agent", "project/host-project").status == "unverified"
    failure = rig.play(denied_permissions=["compute.subnetworks.get"]).check().failure
    assert (failure.target, "roles/compute.networkUser" in failure.reason) == ("subnetwork/ml", True)


def test_without_nat_public_images_and_apt_are_out_of_reach(sandbox, monkeypatch):
    only(monkeypatch, "egress")
    found = Rig(sandbox, network=NO_NAT, storage=[BUCKET], addons={"kueue": True}).check()
    assert found.failed == [("egress", "images"), ("egress", "fio")]
    assert found.on("egress", "images").found == "docker.io, registry.k8s.io"


def test_a_mirror_serves_the_defaults_but_not_apt_or_the_users_images(sandbox, monkeypatch):
    only(monkeypatch, "egress")
    settings = {"network": NO_NAT, "storage": [BUCKET], "addons": {"kueue": True}, "mirror": MIRROR}
    assert Rig(sandbox, **settings).check().failed == [("egress", "fio")]
    settings["checks"] = {"fio_image": f"{MIRROR}/fio:3"}
    assert Rig(sandbox, **settings).check().failed == []
    assert Rig(sandbox, **settings, jobs=[{"name": "j", "image": "ghcr.io/a/b"}]).check().failure.found == "ghcr.io"


def test_public_nodes_need_no_nat(sandbox, monkeypatch):
    only(monkeypatch, "egress")
    assert Rig(sandbox, network=NO_NAT, storage=[BUCKET], cluster={"private_nodes": False}).check().failed == []


def test_an_existing_vpc_without_nat_warns(sandbox, monkeypatch):
    only(monkeypatch, "egress")
    rig = Rig(sandbox, network=THEIRS, storage=[BUCKET]).given(VPC, SUBNET)
    assert rig.check().with_status("warning") == [("egress", "images"), ("egress", "fio")]
    nat = {
        "name": "n",
        "natIpAllocateOption": "AUTO_ONLY",
        "sourceSubnetworkIpRangesToNat": "ALL_SUBNETWORKS_ALL_IP_RANGES",
    }
    Rest(sandbox).do("POST", f"{IN_REGION}/routers", {"name": "r", "network": "global/networks/corp", "nats": [nat]})
    assert rig.check().on("egress", "nodes").found == "NAT"


def test_the_sandbox_asks_no_chart_host(sandbox, monkeypatch):
    monkeypatch.setattr(egress, "_probe", lambda origin, _: pytest.fail(f"{origin} was asked"))
    finding = Rig(sandbox, addons={"kueue": True}).check().on("egress", "https://registry.k8s.io")
    assert (finding.status, finding.simulated) == ("unverified", True)


def test_a_chart_host_must_answer(sandbox, monkeypatch):
    only(monkeypatch, "egress")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        install = [{"name": "a", "chart": "a", "repo": f"{closed}/charts"}]
        assert Rig(sandbox, install=install).check().failed == [("egress", closed)]
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        origin = f"http://127.0.0.1:{server.server_port}"
        found = Rig(sandbox, install=[{"name": "a", "url": f"{origin}/a.yaml"}]).check()
        assert found.on("egress", origin).status == "passed"


def test_a_local_chart_must_be_here(sandbox, monkeypatch, tmp_path):
    only(monkeypatch, "egress")
    rig = Rig(sandbox, install=[{"name": "a", "chart": str(tmp_path / "chart")}])
    assert rig.check().failure.found == "missing"
    (tmp_path / "chart").mkdir()
    assert rig.check().failed == []


def test_helm_must_be_had(sandbox, tmp_path, monkeypatch):
    def offline(name):
        raise ProgramError("There is no way out.")

    (tmp_path / "helm").unlink()
    monkeypatch.setattr(egress, "program", offline)
    assert Rig(sandbox, addons={"jobset": True}).check().failed == [("egress", "helm")]
    assert Rig(sandbox).check().failed == []
