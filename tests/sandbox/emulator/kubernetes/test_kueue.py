import time

import pytest

from tests.sandbox.emulator.kubernetes.jobsets import (
    CHARTS,
    JOBSETS,
    SLICES,
    conditions,
    jobset,
    pods_of,
    running,
    slice_pool,
    suspend,
)
from tests.sandbox.emulator.kubernetes.rig import JOBS, REAL_CRDS, eventually, pod_spec, started

KUEUE = "/apis/kueue.x-k8s.io/v1beta2"
WORKLOADS, QUEUE = f"{KUEUE}/namespaces/default/workloads", f"{KUEUE}/clusterqueues/all"
QUEUED = {"kueue.x-k8s.io/queue-name": "mine"}
FLAVORS = {"cpu": {"cloud.google.com/gke-nodepool": "system"}, "tpu": {"cloud.google.com/gke-tpu-topology": "2x4"}}


def set_queue(rig, chips, stop="None"):
    flavors = [
        {
            "name": name,
            "resources": [{"name": "cpu", "nominalQuota": cpus}, {"name": "google.com/tpu", "nominalQuota": tpus}],
        }
        for name, cpus, tpus in (("cpu", 1, 0), ("tpu", 0, chips))
    ]
    groups = [{"coveredResources": ["cpu", "google.com/tpu"], "flavors": flavors}]
    assert rig.patch(QUEUE, {"spec": {"stopPolicy": stop, "resourceGroups": groups}}).ok


def with_queues(rig):
    def create(path, kind, name, **spec):
        body = {"apiVersion": KUEUE.removeprefix("/apis/"), "kind": kind, "metadata": {"name": name}, "spec": spec}
        rig.call("POST", f"{KUEUE}/{path}", body)

    for name, labels in FLAVORS.items():
        create("resourceflavors", "ResourceFlavor", name, nodeLabels=labels)
    create("clusterqueues", "ClusterQueue", "all")
    create("namespaces/default/localqueues", "LocalQueue", "mine", clusterQueue="all")
    set_queue(rig, 16)
    eventually(lambda: not rig.get(WORKLOADS)["items"], seconds=10)
    return rig


@pytest.fixture
def kueue(slices):
    return with_queues(slices)


def submit(rig, name, **spec):
    body = jobset(name, **spec)
    body["metadata"]["labels"] = QUEUED
    assert rig.call("POST", JOBSETS, body).json()["spec"]["suspend"] is True


def workload(rig, path):
    selector = f"kueue.x-k8s.io/job-uid={rig.get(path)['metadata']['uid']}"
    return eventually(lambda: [w for w in rig.get(WORKLOADS, labelSelector=selector)["items"] if "status" in w])[0]


def test_a_jobset_waits_until_all_its_pods_fit(kueue):
    set_queue(kueue, 8)
    submit(kueue, "large")
    [waiting] = workload(kueue, f"{JOBSETS}/large")["status"]["conditions"]
    assert "insufficient unused quota for google.com/tpu in flavor tpu" in waiting["message"]
    assert not pods_of(kueue, "large")
    set_queue(kueue, 16)
    assert running(kueue, "large")[0]["spec"]["nodeSelector"] == FLAVORS["tpu"]


def test_only_deactivating_the_workload_stops_an_admitted_job(kueue):
    submit(kueue, "first")
    running(kueue, "first")
    submit(kueue, "second")
    suspend(kueue, "first")
    eventually(lambda: kueue.get(f"{JOBSETS}/first")["spec"]["suspend"] is False)
    assert conditions(workload(kueue, f"{JOBSETS}/second")["status"]) == {"QuotaReserved": "False/Pending"}

    path = f"{WORKLOADS}/{workload(kueue, f'{JOBSETS}/first')['metadata']['name']}"
    kueue.patch(path, {"spec": {"active": False}})
    running(kueue, "second")
    assert conditions(kueue.get(path)["status"])["Evicted"] == "True/Deactivated"
    kueue.patch(path, {"spec": {"active": True}})
    kueue.call("DELETE", f"{JOBSETS}/second")
    running(kueue, "first")


def test_a_held_queue_admits_nothing_and_a_finished_job_frees_its_quota(kueue):
    set_queue(kueue, 16, "Hold")
    eventually(lambda: conditions(kueue.get(QUEUE).get("status", {})) == {"Active": "False/Stopped"})
    for name in ("one", "two"):
        template = {"spec": pod_spec("system", limits={"cpu": "1"})}
        labels = QUEUED | {"hightide/check": "queue"}
        kueue.create(JOBS, {"metadata": {"name": name, "labels": labels}, "spec": {"template": template}})
    time.sleep(1)
    assert not kueue.pods("one")
    set_queue(kueue, 16)
    for name in ("one", "two"):
        kueue.results(name, 1)
    eventually(lambda: conditions(workload(kueue, f"{JOBS}/two")["status"]).get("Finished") == "True/Succeeded")
    assert conditions(kueue.get(QUEUE)["status"]) == {"Active": "True/Ready"}


@pytest.mark.soak
@pytest.mark.skipif(not REAL_CRDS.exists(), reason="the real CRDs are not here")
def test_the_real_crds_accept_what_the_stand_ins_write(tmp_path, installed_programs):
    with started(tmp_path, crds=REAL_CRDS) as rig:
        for chart, name in zip(("jobset", "kueue"), SLICES, strict=True):
            rig.helm("install", chart, CHARTS / chart)
            rig.pool(slice_pool(name), 2)
        rig.faults(jobs=[{"times": 1}])
        submit(with_queues(rig), "strict", failurePolicy={"maxRestarts": 1})
        running(rig, "strict", attempt=1)
        path = f"{WORKLOADS}/{workload(rig, f'{JOBSETS}/strict')['metadata']['name']}"
        rig.patch(path, {"spec": {"active": False}})
        eventually(lambda: conditions(rig.get(path)["status"])["Admitted"] == "False/NoReservation")
        rig.patch(path, {"spec": {"active": True}})
        running(rig, "strict", attempt=1)
