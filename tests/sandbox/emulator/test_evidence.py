"""Holds the sandbox to what gcloud sends and to what Google answered in other people's recordings."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from hightide.sandbox.google.cloud import number_of
from hightide.sandbox.google.values import dig
from tests.sandbox.emulator.rest import NEVER, PROJECT, Refused

DATA = Path(__file__).parents[4] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the recordings are not beside this checkout")

# Not currentNodeCount: in the recordings it trails the pools by an operation or more.
KEY_FIELDS = """
    kind status state done operationType description zone location region network subnetwork error.code error.status
    autoCreateSubnetworks networkProfile routingConfig.routingMode ipCidrRange privateIpGoogleAccess purpose stackType
    resourceLabels addonsConfig.gcsFuseCsiDriverConfig addonsConfig.gcpFilestoreCsiDriverConfig
    workloadIdentityConfig.workloadPool
    networkConfig.subnetwork defaultMaxPodsConstraint ipAllocationPolicy.useIpAliases initialNodeCount
    controlPlaneEndpointsConfig.dnsEndpointConfig.allowExternalTraffic autoscaling.enabled autoscaling.maxNodeCount
    autoscaling.minNodeCount autoscaling.locationPolicy management upgradeSettings maxPodsConstraint podIpv4CidrSize
    config.machineType config.diskType config.diskSizeGb config.imageType config.metadata config.oauthScopes
    config.resourceLabels config.serviceAccount config.shieldedInstanceConfig config.taints config.linuxNodeConfig
    targetSize tier labels email displayName projectId projectNumber storageClass locationType metageneration
    iamConfiguration.uniformBucketLevelAccess.enabled softDeletePolicy.retentionDurationSeconds metadata.verb
""".split()  # noqa: SIM905

# Recording: why some of its exchanges, by position, are not replayed.
NO_RESERVING = "the sandbox supplies reservations and does not create them"
SKIPPED = {
    "compute-reservation": {NO_RESERVING: range(1, 99)},
    "compute-future-reservation": {NO_RESERVING: range(1, 99)},
    "compute-future-reservation-gcloud": {NO_RESERVING: range(99)},
    "compute-router-nat-private": {
        "Network Connectivity Center is not emulated": [*range(4, 12), *range(49, 57)],
        "deletions kept failing, seemingly because of its spoke": range(61, 99),
        "these follow from a refused request": [30, 31, 33, 34],
    },
}
# Google accepted an enum value that its own schema lacks; the sandbox refuses it.
STRICTER = {"compute-router-nat-private": [29, 32]}


@dataclass
class Exchange:
    method: str
    service: str
    path: str
    request: dict | None
    status: int
    response: dict


def exchanges(path):
    names = {"projectId": PROJECT, "projectNumber": number_of(PROJECT), "uniqueId": "abc"}
    names["networkID"] = "default" if path.stem in ("compute-router", "filestore-instance") else "net"
    for text in re.split(r"^---$", path.read_text(), flags=re.MULTILINE):
        # Several subnets share one placeholder, so each is named after the range that the exchange shows.
        if block := re.search(r'"ipCidrRange": "10\.(\d+)', text):
            names["subnetworkID"] = f"sub-{block[1]}"
        elif "subnetworks/${subnetworkID}' was not found" in text:
            names["subnetworkID"] = "sub-next"
        text = re.sub(r"\$\{(\w+)\}", lambda match: names.get(match[1], match[1].lower()), text.strip())
        request, status, response = re.split(r"^(\d{3}) [A-Z].*$", text, maxsplit=1, flags=re.MULTILINE)
        method, service, address = re.match(r"(\w+) https://(\w+)\.googleapis\.com(\S+)", request).groups()
        sent, answered = (json.loads(part.partition("\n\n")[2].strip() or "null") for part in (request, response))
        yield Exchange(method, service, address, sent, int(status), answered or {})


def essence(status, body):
    """What must agree: the status, the shape of an error, and the key fields."""
    error = body.get("error", {})
    shape = {"keys": sorted(error), "reasons": [each["reason"] for each in error.get("errors", [])]}
    return {"http": status} | shape | {key: field(body, key) for key in KEY_FIELDS}


def field(body, key):
    value = dig(body, key)
    # A protobuf `false` that one API version prints, another leaves out; instance groups have a status of their own.
    return None if value is False or (key == "status" and isinstance(value, dict)) else value


def replay(rest, path):
    """Yields the outcome of each exchange."""
    rest.sandbox.reset()
    # The recorded project's default network has no routing configuration.
    rest.sandbox.supply(PROJECT, [], existing=[{"kind": "network", "name": "default", "body": {"routingConfig": None}}])
    skipped = {index for indexes in SKIPPED.get(path.stem, {}).values() for index in indexes}
    operation, groups = {}, []
    for index, each in enumerate(exchanges(path)):
        if index in skipped:
            yield "not applicable"
            continue
        if (path.stem, index) == ("compute-router-nat-private", 58):
            rest.slow(network=NEVER)
        address = each.path.replace("operationid", operation.get("name", "").rpartition("/")[2])
        if found := re.search(r"/zones/[^/]+/instanceGroupManagers/", address):
            address = next(url for url in groups if found[0] in url).partition(".com")[2]
        if "/operations/" in address:
            rest.wait(operation, f"/{each.service}")
        prefix = "" if each.service in ("compute", "storage", "container") else f"/{each.service}"
        answer = rest.session.request(each.method, rest.sandbox.url + prefix + address, json=each.request)
        body = answer.json() if answer.content else {}
        if index in STRICTER.get(path.stem, ()):
            assert (each.status, answer.status_code) == (200, 400)
            assert "USE_SHARED_RANGES" in body["error"]["message"]
            yield "refused here"
            continue
        assert essence(answer.status_code, body) == essence(each.status, each.response), (path.name, index, body)
        operation = body if each.method != "GET" and "operation" in body.get("name", "") else operation
        groups = body.get("instanceGroupUrls", groups)
        yield "matched"


def test_recordings_of_the_real_services_replay(rest, record_property):
    paths = [path for path in sorted((DATA / "recordings" / "real").glob("*.log")) if path.stem != "batch-job"]
    outcomes = Counter(outcome for path in paths for outcome in replay(rest, path))
    for outcome, times in outcomes.items():
        record_property(f"recorded exchanges: {outcome}", times)
    assert outcomes == {"matched": 197, "refused here": 2, "not applicable": 65}


def test_gclouds_requests_are_accepted_but_for_a_flex_start_that_gke_refuses_too(rest):
    reservation = {"name": "example-reservation", "zone": "us-east5-a", "machine_type": "ct6e-standard-4t", "hosts": 4}
    rest.sandbox.supply(PROJECT, [reservation], existing=[{"kind": "network", "name": "default"}])
    paths = sorted((DATA / "gcloud-requests").glob("*.json"))
    for path in paths:
        address = re.search(r"# POST (\S+)", path.with_suffix(".txt").read_text())[1]
        body = json.loads(path.read_text())
        if path.stem == "07-pool-flex-start":
            # It was captured against a mock. GKE answers "Flex start node pools don't support reservations", by its
            # users' reports, and Cluster Toolkit demands both of the settings below.
            with pytest.raises(Refused, match=r"(?i)flex start.*reservation"):
                rest.do("POST", address, body)
            body["nodePool"]["config"]["reservationAffinity"] = {"consumeReservationType": "NO_RESERVATION"}
            body["nodePool"]["management"]["autoRepair"] = False
        rest.do("POST", address, body)
    assert len(paths) == 9
