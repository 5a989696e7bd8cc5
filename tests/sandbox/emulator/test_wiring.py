"""The Google side and a real control plane together."""

import json

import pytest

from hightide.sandbox import client
from hightide.sandbox.google.cloud import number_of
from tests.sandbox.emulator.rest import INSTANT, PODS, POOLS, PROJECT, Rest, eventually, kubernetes

pytestmark = pytest.mark.soak


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    home = tmp_path_factory.mktemp("wiring")
    sandbox = client.start(home, scenario=client.named_scenarios()["dead-host"])
    try:
        sandbox.play({"durations": INSTANT})
        rest = Rest(sandbox)
        rest.vpc()
        rest.cluster(addonsConfig={"gcsFuseCsiDriverConfig": {"enabled": True}})
        yield rest
    finally:
        sandbox.stop()


def readiness(rest, pool):
    nodes = kubernetes(rest, f"/api/v1/nodes?labelSelector=cloud.google.com/gke-nodepool={pool}").json()["items"]
    return sorted(c["status"] == "True" for n in nodes for c in n["status"]["conditions"] if c["type"] == "Ready")


def start_pod(rest, name, annotations=None, container=None, **spec):
    containers = [{"name": "main", "image": "busybox"} | (container or {})]
    pod = {"metadata": {"name": name, "annotations": annotations}, "spec": {"containers": containers} | spec}
    eventually(lambda: kubernetes(rest, PODS, pod).ok)


def test_a_dead_host_strikes_only_the_first_slice_and_only_once(live):
    slice_ = {"machine": "ct6e-standard-4t", "nodes": 2, "placementPolicy": {"tpuTopology": "2x4"}}
    live.pool("a", **slice_)
    live.pool("b", **slice_)
    assert [readiness(live, pool) for pool in ("system", "a", "b")] == [[True], [False, True], [True, True]]
    live.do("DELETE", f"{POOLS}/a")
    assert readiness(live, "a") == []
    live.pool("a", **slice_)
    assert readiness(live, "a") == [True, True]


def test_the_control_plane_refuses_an_expired_token(live):
    def status(lifetime):
        live.sandbox.play({"token_lifetime": lifetime})
        form = {"grant_type": "refresh_token", "refresh_token": live.sandbox.token}
        token = live.session.post(f"{live.sandbox.url}/token", form).json()["access_token"]
        return kubernetes(live, PODS, token=token).status_code

    assert (status(3600), status(1e-6)) == (200, 401)


def test_a_pod_mounts_a_bucket_only_once_it_is_granted(live):
    live.send("POST", "/storage/v1/b", {"name": "data"}, project=PROJECT)
    volume = {
        "name": "data",
        "csi": {"driver": "gcsfuse.csi.storage.gke.io", "volumeAttributes": {"bucketName": "data"}},
    }
    mount = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    start_pod(live, "reader", {"gke-gcsfuse/volumes": "true"}, mount, volumes=[volume])
    eventually(lambda: "PermissionDenied" in json.dumps(kubernetes(live, "/api/v1/events").json()))
    pool = f"projects/{number_of(PROJECT)}/locations/global/workloadIdentityPools/{PROJECT}.svc.id.goog"
    member = f"principal://iam.googleapis.com/{pool}/subject/ns/default/sa/default"
    live.send(
        "PUT", "/storage/v1/b/data/iam", {"bindings": [{"role": "roles/storage.objectUser", "members": [member]}]}
    )
    eventually(lambda: kubernetes(live, f"{PODS}/reader").json()["status"]["phase"] != "Pending")


def test_a_pending_pod_grows_an_autoscaled_pool(live):
    live.pool("lazy", nodes=0, autoscaling={"enabled": True, "maxNodeCount": 3})
    start_pod(live, "waiting", nodeSelector={"cloud.google.com/gke-nodepool": "lazy"})
    assert eventually(lambda: readiness(live, "lazy")) == [True]
