"""A pod starts only if its node has the networks that it names and the devices that it claims."""

import json

import pytest

from tests.sandbox.emulator.kubernetes.rig import CLUSTER, CORE, eventually, pod_spec, pool, started

NETWORKING, TEMPLATES = (
    "/apis/networking.gke.io/v1",
    "/apis/resource.k8s.io/v1/namespaces/default/resourceclaimtemplates",
)
DRANET = {"labels": {"cloud.google.com/gke-networking-dra-driver": "true"}}


def nics(*names):
    return {"additionalNodeNetworkConfigs": [{"network": name, "subnetwork": f"{name}-sub"} for name in names]}


@pytest.fixture(scope="module")
def rig(tmp_path_factory, installed_programs):
    with started(tmp_path_factory.mktemp("interfaces")) as rig:
        settings = {"enableMultiNetworking": True, "datapathProvider": "ADVANCED_DATAPATH"}
        rig.wait(rig.cluster.update(CLUSTER | {"networkConfig": settings}))
        rig.pool(pool("named", "ct6e-standard-4t", networkConfig=nics("one")), 1)
        rig.pool(pool("claimed", "ct6e-standard-4t", config=DRANET, networkConfig=nics("one", "two")), 1)
        for name in "one", "two":
            head = {"apiVersion": "networking.gke.io/v1", "metadata": {"name": name}}
            device = {"vpc": name, "vpcSubnet": f"{name}-sub", "deviceMode": "NetDevice"}
            rig.create(f"{NETWORKING}/gkenetworkparamsets", head | {"kind": "GKENetworkParamSet", "spec": device})
            spec = {"type": "Device", "parametersRef": {"name": name}}
            rig.create(f"{NETWORKING}/networks", head | {"kind": "Network", "spec": spec})
        for name in "netdev", "mrdma", "unknown":
            request = {"name": "all", "exactly": {"deviceClassName": f"{name}.google.com", "allocationMode": "All"}}
            rig.create(TEMPLATES, {"metadata": {"name": name}, "spec": {"spec": {"devices": {"requests": [request]}}}})
        yield rig


def naming(*networks, default="eth0"):
    listed = [{"interfaceName": f"eth{n}", "network": name} for n, name in enumerate(("default", *networks))]
    return {"networking.gke.io/interfaces": json.dumps(listed), "networking.gke.io/default-interface": default}


def start(rig, name, on, annotations=None, claim=None, **spec):
    claims = [{"name": "nics", "resourceClaimTemplateName": claim}] * bool(claim)
    rig.pod(
        name, pod_spec(on, tolerations=[{"operator": "Exists"}], resourceClaims=claims, **spec), annotations=annotations
    )


def runs(rig, name):
    return eventually(lambda: rig.status(name)["phase"] == "Running")


def unschedulable(rig, name):
    return eventually(lambda: [one["message"] for one in rig.status(name).get("conditions", []) if "message" in one])[0]


def test_a_pod_that_names_what_its_node_lacks_stays_pending(rig):
    cases = {
        "two-sub": ("named", naming("one", "two"), {}),
        "does not exist": ("named", naming("three"), {}),
        "twice": ("named", naming("one", "one"), {}),
        "default-interface": ("named", naming("one", default="eth7"), {}),
        "JSON": ("named", {"networking.gke.io/interfaces": "[1]"}, {}),
        "hostNetwork": ("named", naming("one"), {"hostNetwork": True}),
        "through DRA": ("claimed", naming("one"), {}),
    }
    for index, (cause, (on, annotations, spec)) in enumerate(cases.items()):
        start(rig, f"refused-{index}", on, annotations, **spec)
        assert cause in rig.event(f"refused-{index}", "FailedCreatePodSandBox")
        assert rig.status(f"refused-{index}")["phase"] == "Pending"


@pytest.mark.parametrize(
    ("on", "claim", "cause"),
    [
        ("named", "netdev", "cannot allocate"),
        ("claimed", "mrdma", "cannot allocate"),
        ("claimed", "unknown", "does not exist"),
    ],
)
def test_a_pod_that_claims_what_its_node_lacks_is_not_scheduled(rig, on, claim, cause):
    start(rig, f"{on}-{claim}", on, claim=claim)
    eventually(lambda: cause in unschedulable(rig, f"{on}-{claim}"))


@pytest.mark.parametrize(("on", "how"), [("named", {"annotations": naming("one")}), ("claimed", {"claim": "netdev"})])
def test_a_nic_serves_one_pod_at_a_time(rig, on, how):
    first, second = f"{on}-first", f"{on}-second"
    start(rig, first, on, **how)
    runs(rig, first)
    start(rig, second, on, **how)
    assert first in rig.event(second, "FailedCreatePodSandBox") if on == "named" else unschedulable(rig, second)
    rig.call("DELETE", f"{CORE}/pods/{first}")
    runs(rig, second)
