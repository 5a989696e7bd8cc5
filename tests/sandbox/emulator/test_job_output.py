"""What a job writes and logs, read through Google's APIs once its cluster is gone."""

import pytest

from hightide.sandbox.google.cloud import number_of
from hightide.sandbox.kubernetes import runtime
from tests.sandbox.emulator.rest import CLUSTER, INSTANT, PODS, PROJECT, REGION, Rest, eventually, kubernetes

SCRIPT = """mkdir /data/7.tmp; echo yes > /data/7.tmp/done; mv /data/7.tmp /data/7
echo one; sleep 0.01; echo two; sleep 0.1; echo '{"three": 3}' >&2"""
FILTER = (
    f'resource.type="k8s_container" AND resource.labels.cluster_name="main" AND resource.labels.location="{REGION}" '
    'AND labels."k8s-pod/example_com/team"="blue"'
)


def test_files_and_logs_outlive_the_cluster(sandbox):
    if not runtime.bubblewrap():
        pytest.skip("bubblewrap cannot run here")
    sandbox.play({"durations": INSTANT, "run_jobs": ["writer"]})
    rest = Rest(sandbox)
    rest.vpc()
    rest.cluster(addonsConfig={"gcsFuseCsiDriverConfig": {"enabled": True}})
    rest.send("POST", "/storage/v1/b", {"name": "data"}, project=PROJECT)
    pool = f"projects/{number_of(PROJECT)}/locations/global/workloadIdentityPools/{PROJECT}.svc.id.goog"
    members = [f"principal://iam.googleapis.com/{pool}/subject/ns/default/sa/default"]
    rest.send("PUT", "/storage/v1/b/data/iam", {"bindings": [{"role": "roles/storage.objectUser", "members": members}]})
    labels = {"hightide/job": "writer", "example.com/team": "blue"}
    container = {"name": "main", "image": "debian", "command": ["sh", "-c", SCRIPT]}
    source = {"driver": "gcsfuse.csi.storage.gke.io", "volumeAttributes": {"bucketName": "data"}}
    pod = {
        "metadata": {"name": "writer", "labels": labels, "annotations": {"gke-gcsfuse/volumes": "true"}},
        "spec": {
            "restartPolicy": "Never",
            "containers": [container | {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
            "volumes": [{"name": "data", "csi": source}],
        },
    }
    assert kubernetes(rest, PODS, pod).ok
    eventually(lambda: kubernetes(rest, f"{PODS}/writer").json()["status"]["phase"] == "Succeeded")
    rest.do("DELETE", CLUSTER)

    assert rest.get("/storage/v1/b/data/o", delimiter="/")["prefixes"] == ["7/"]
    assert rest.session.get(f"{sandbox.url}/storage/v1/b/data/o/7%2Fdone?alt=media").text == "yes\n"

    def entries(extra="", **fields):
        body = {"resourceNames": [f"projects/{PROJECT}"], "filter": FILTER + extra, **fields}
        return rest.send("POST", "/logging/v2/entries:list", body)

    page = entries(orderBy="timestamp desc", pageSize=2)
    three, two = page["entries"]
    assert (three["jsonPayload"], three["severity"], two["textPayload"]) == ({"three": 3}, "ERROR", "two")
    [one] = entries(orderBy="timestamp desc", pageToken=page["nextPageToken"])["entries"]
    assert (one["textPayload"], one["resource"]["labels"]["pod_name"]) == ("one", "writer")
    assert entries(f' AND timestamp >= "{three["timestamp"]}"')["entries"] == [three]
    assert entries(' AND labels."k8s-pod/hightide/job"="other"') == {}
