"""Jobs that several tests start from."""

import json
import time
from datetime import timedelta

from hightide.spec.batch import load_job
from hightide.workloads import batch as jobs

PROJECT = "example-project"
JOBS = f"/batch/v1/projects/{PROJECT}/locations/us-central1/jobs"
RESERVATION = f"projects/{PROJECT}/zones/us-central1-a/reservations/spring"
NEVER = 10**9


def request(locations=("zones/us-central1-a",), group=None, task=None, **policy):
    """A job in the JSON that gcloud takes."""
    spec = {"runnables": [{"script": {"text": "echo task ${BATCH_TASK_INDEX}"}}]} | (task or {})
    return {
        "taskGroups": [{"taskSpec": spec, "taskCount": 3, "parallelism": 1} | (group or {})],
        "allocationPolicy": {
            "instances": [{"policy": {"provisioningModel": "STANDARD", "machineType": "ct5p-hightpu-4t"} | policy}],
            "location": {"allowedLocations": list(locations)},
        },
        "logsPolicy": {"destination": "CLOUD_LOGGING"},
    }


RESTRICTED = {
    "another TPU": (request(machineType="ct5lp-hightpu-4t"), "only on single-host tpu7x-standard-4t"),
    "flex-start": (request(provisioningModel="FLEX_START"), "does not support flex-start"),
    "no zone": (request([]), "exactly one zone"),
    "a region": (request(["regions/us-central1"]), "exactly one zone"),
    "two zones": (request(["zones/us-central1-a", "zones/us-central1-b"]), "exactly one zone"),
    "Spot with a reservation": (request(provisioningModel="SPOT", reservation="spring"), "Spot VMs cannot"),
    "bound without one": (request(provisioningModel="RESERVATION_BOUND"), "must name its reservation"),
    "bound to none": (request(provisioningModel="RESERVATION_BOUND", reservation="NO_RESERVATION"), "must name"),
    "another zone's": (request(["zones/us-central1-b"], reservation=RESERVATION), "its reservation's zone"),
    "a path without a zone": (request(reservation="projects/p/reservations/r"), "must be NAME or"),
    "too many retries": (request(task={"maxRetryCount": 11}), "from 0 to 10"),
    "nothing to run": (request(task={"runnables": []}), "at least one script or container"),
    "in order, at once": (request(group={"schedulingPolicy": "IN_ORDER", "parallelism": 2}), "must be 1"),
}


def job(name=None, **changes):
    return load_job(json.dumps(request(**changes)), PROJECT, name=name)


def follow(batch, job, start_within=timedelta(0)):
    """Submits the job and returns its final report, with all that was said on the way."""
    said = []
    watch = jobs.Watch(batch, job.path, jobs.submit(batch, job, said.append), start_within, said.append)
    deadline = time.monotonic() + 60
    while not (report := watch.poll()):
        assert time.monotonic() < deadline, said
        time.sleep(0.01)
    return report, said


def creations(sandbox):
    return [call for call in sandbox.requests() if (call["method"], call["path"]) == ("POST", JOBS)]
