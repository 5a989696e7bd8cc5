"""Plain REST calls to a sandbox, and the resources that several tests start from."""

import time

import requests

from hightide.sandbox.scenario import DURATIONS

PROJECT, REGION, ZONE = "example-project", "us-central1", "us-central1-c"
GLOBAL = f"/compute/v1/projects/{PROJECT}/global"
IN_REGION = f"/compute/v1/projects/{PROJECT}/regions/{REGION}"
IN_ZONE = f"/compute/v1/projects/{PROJECT}/zones/{ZONE}"
NETWORK = f"projects/{PROJECT}/global/networks/net"
CLUSTERS = f"/v1/projects/{PROJECT}/locations/{REGION}/clusters"
CLUSTER = f"{CLUSTERS}/main"
POOLS = f"{CLUSTER}/nodePools"
PODS = "/api/v1/namespaces/default/pods"
INSTANT = dict.fromkeys(DURATIONS, 0)
NEVER = 10**9


class Refused(Exception):
    def __init__(self, code, error):
        super().__init__(f"{code} {error}")
        self.code, self.error = code, error


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


class Rest:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.headers["Authorization"] = f"Bearer {sandbox.token}"

    def send(self, method, path, body=None, **query):
        response = self.session.request(method, self.sandbox.url + path, json=body, params=query)
        if not response.ok:
            raise Refused(response.status_code, response.json()["error"])
        return response.json() if response.content else None

    def get(self, path, **query):
        return self.send("GET", path, **query)

    def do(self, method, path, body=None, **query):
        """Make a call and see its operation through. A failed one raises, with the code "operation"."""
        operation = self.wait(self.send(method, path, body, **query), path)
        if "error" in operation:
            raise Refused("operation", operation["error"])
        return operation

    def wait(self, operation, path=""):
        if "selfLink" in operation:
            address = operation["selfLink"].partition(".googleapis.com")[2]
        else:
            address = f"/{path.split('/')[1]}/v1/{operation['name']}"
        return eventually(
            lambda: (now := self.get(address)) and (now.get("done") or now.get("status") == "DONE") and now
        )

    def slow(self, **kinds):
        self.sandbox.play({"durations": INSTANT | kinds})

    def kinds(self):
        return sorted({entry["kind"] for entry in self.sandbox.inventory()})

    def network(self, name="net", **fields):
        self.do("POST", f"{GLOBAL}/networks", {"name": name, "autoCreateSubnetworks": False} | fields)

    def subnet(self, name="sub", network="net", block="10.0.0.0/20", **fields):
        body = {"name": name, "network": f"global/networks/{network}", "ipCidrRange": block}
        self.do("POST", f"{IN_REGION}/subnetworks", body | fields)

    def vpc(self, pods="10.4.0.0/14"):
        self.network()
        self.subnet(secondaryIpRanges=[{"rangeName": "pods", "ipCidrRange": pods}])

    def cluster(self, **fields):
        self.do("POST", CLUSTERS, {"cluster": cluster_body(**fields)})

    def pool(self, name="work", machine="n2-standard-8", nodes=1, config=None, **fields):
        self.do("POST", POOLS, pool_request(name, machine, nodes, config, **fields))
        return self.get(f"{POOLS}/{name}")

    def nodes(self):
        """The cluster's running nodes, without the one of its system pool."""
        return self.get(CLUSTER)["currentNodeCount"] - 1


def kubernetes(rest, path, body=None, token=None):
    endpoint = rest.get(CLUSTER)["controlPlaneEndpointsConfig"]["dnsEndpointConfig"]["endpoint"]
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    method, url = "POST" if body else "GET", f"https://{endpoint}{path}"
    return rest.session.request(method, url, json=body, headers=headers, verify=str(rest.sandbox.ca_file))


def cluster_body(**fields):
    return {
        "name": "main",
        "network": "net",
        "subnetwork": "sub",
        "locations": [ZONE],
        "ipAllocationPolicy": {"useIpAliases": True, "clusterSecondaryRangeName": "pods"},
        "networkConfig": {"datapathProvider": "ADVANCED_DATAPATH", "enableMultiNetworking": True},
        "workloadIdentityConfig": {"workloadPool": f"{PROJECT}.svc.id.goog"},
        "controlPlaneEndpointsConfig": {"dnsEndpointConfig": {"allowExternalTraffic": True}},
        "nodePools": [{"name": "system", "initialNodeCount": 1}],
    } | fields


def pool_request(name="work", machine="n2-standard-8", nodes=1, config=None, **fields):
    body = {"name": name, "initialNodeCount": nodes, "config": {"machineType": machine} | (config or {})}
    return {"nodePool": body | fields}


def reserved(value):
    key = "compute.googleapis.com/reservation-name"
    return {"reservationAffinity": {"consumeReservationType": "SPECIFIC_RESERVATION", "key": key, "values": [value]}}
