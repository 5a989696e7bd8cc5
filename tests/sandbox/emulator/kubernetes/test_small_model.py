import re
from pathlib import Path

import pytest

from hightide.sandbox.kubernetes.cloud import FUSE
from hightide.workloads import small_model
from tests.sandbox.emulator.kubernetes.jobsets import JOBSETS, SLICES, jobset, pods_of, slice_pool, status, suspend
from tests.sandbox.emulator.kubernetes.rig import CORE, eventually, pod_spec

pytestmark = pytest.mark.usefixtures("confined")
SOURCE = Path(small_model.__file__).read_text()
VOLUMES = [{"name": "data", "csi": {"driver": FUSE, "volumeAttributes": {"bucketName": "models"}}}]
MOUNTS = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
STEPS = 30


def command(run, seconds):
    options = f"--checkpoints /data/{run} --steps {STEPS} --save-every 10 --step-seconds {seconds}"
    return ["python3", "-c", SOURCE, *options.split()]


def logged(rig, pods, pattern):
    """The first group of each line that matches, from the pods whose names begin with `pods`."""
    lines = [entry.text for entry in list(rig.google.logs) if entry.pod.startswith(pods)]
    return [found[1] for line in lines if (found := re.match(pattern, line))]


def steps(rig, pods):
    return list(map(int, logged(rig, pods, r"completed step: (\d+), seconds: [\d.]+, loss: [\d.]+$")))


def digests(rig, pods):
    return logged(rig, pods, "final parameters: ([0-9a-f]{64})$")


def test_one_host_saves_on_sigterm_and_resumes(rig):
    def start(name, seconds):
        spec = pod_spec("system", command("alone", seconds), container=MOUNTS, volumes=VOLUMES)
        metadata = {"name": name, "labels": {"hightide/job": "alone"}, "annotations": {"gke-gcsfuse/volumes": "true"}}
        rig.create(f"{CORE}/pods", {"metadata": metadata | {"finalizers": ["example.com/keep"]}, "spec": spec})

    rig.faults(run_jobs=["alone"])
    start("alone-1", 0.3)
    eventually(lambda: steps(rig, "alone-1") or rig.status("alone-1")["phase"] == "Failed")
    rig.call("DELETE", f"{CORE}/pods/alone-1")
    assert rig.ended("alone-1") == "Succeeded", rig.log("alone-1")
    assert not digests(rig, "alone-1")
    assert (rig.google.folder / f"models/alone/{steps(rig, 'alone-1')[-1]}/commit_success.txt").exists()
    start("alone-2", 0)
    assert rig.ended("alone-2") == "Succeeded", rig.log("alone-2")
    assert steps(rig, "alone-") == list(range(STEPS))
    assert digests(rig, "alone-2")


@pytest.mark.soak
def test_two_slices_end_as_an_undisturbed_run_after_sigterm_and_a_lost_host(slices):
    def start(name, seconds):
        pod = {"volumes": VOLUMES, "terminationGracePeriodSeconds": 120}
        slices.create(JOBSETS, jobset(name, command(name, seconds), MOUNTS, pod))

    def finish(name):
        state = eventually(lambda: status(slices, name).get("terminalState"), 180)
        assert state == "Completed", "\n".join(logged(slices, name, "(.*)"))
        return digests(slices, name)

    slices.faults(run_jobs=["*"], hosts=[{"pool": "left", "fault": "not-ready", "after_log": "step: 25,", "times": 1}])
    start("rough", 0.3)
    eventually(lambda: steps(slices, "rough") or status(slices, "rough").get("terminalState"), 180)
    suspend(slices, "rough")
    eventually(lambda: not pods_of(slices, "rough"))
    assert len(logged(slices, "rough", "(Training stopped)")) == 4, "\n".join(logged(slices, "rough", "(.*)"))
    suspend(slices, "rough", False)
    eventually(lambda: any(node["status"]["conditions"][0]["status"] == "False" for node in slices.nodes("left")), 180)
    assert steps(slices, "rough-slice-1-1")[:25] == list(range(25))

    suspend(slices, "rough")
    eventually(lambda: all("deletionTimestamp" in pod["metadata"] for pod in pods_of(slices, "rough")))
    for name in SLICES:
        slices.wait(slices.cluster.remove_pool(name))
        slices.pool(slice_pool(name), 2)
    suspend(slices, "rough", False)
    disturbed = finish("rough")
    assert steps(slices, "rough-slice-1-1").count(24) == 2

    slices.faults(run_jobs=["*"])
    start("calm", 0)
    assert finish("calm") == disturbed == [disturbed[0]] * 4
