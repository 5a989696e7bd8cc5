"""Batch's REST methods."""

import re
import uuid
from collections.abc import Awaitable, Callable

from hightide.sandbox.google import batch_jobs, batch_rules, constraints, longrunning, places
from hightide.sandbox.google.api import Call, Service
from hightide.sandbox.google.batch_jobs import Job
from hightide.sandbox.google.cloud import number_of
from hightide.sandbox.google.errors import ApiError, precondition, require, unsupported
from hightide.sandbox.google.values import Json, dig, is_name, merged, timestamp

api = Service("batch", "batch.v1", "google.cloud.batch_v1")
LOCATION = "/v1/projects/{project}/locations/{location}"
JOB = LOCATION + "/jobs/{name}"
_MOST_AT_ONCE = 5000
_UUID = r"(?!0{8}(-0{4}){3}-0{12})[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class _Requests(dict[str, Job]):
    """By request id."""


@api.route("POST", LOCATION + "/jobs", "batch.jobs.create", "Job")
def create(call: Call) -> Json:
    cloud, request = call.cloud, call.query.get("requestId", "")
    require(not request or re.fullmatch(_UUID, request.lower()), "request_id must be a UUID other than zero.")
    if earlier := cloud.state(_Requests).get(request):
        return earlier.view()
    name = call.query.get("jobId") or f"job-{uuid.uuid4()}"
    require(is_name(name), f"job_id field is invalid. '{name}' must match ^[a-z]([a-z0-9-]{{0,61}}[a-z0-9])?$.")
    path = f"{_parent(call)}/jobs/{name}"
    if cloud.find("batch_job", path):
        raise ApiError(409, f"Resource '{path}' already exists")
    batch_rules.check(call.body, call["location"])
    constraints.enforce_location(cloud, call["location"])
    job = cloud.add(Job("batch_job", name, path, call.project, _filled(call, name, path)))
    job.life = cloud.spawn(batch_jobs.live(cloud, job))
    if request:
        cloud.state(_Requests)[request] = job
    return job.view()


@api.route("GET", JOB, "batch.jobs.get")
def get(call: Call) -> Json:
    return _find(call).view()


@api.route("GET", LOCATION + "/jobs", "batch.jobs.list")
def list_jobs(call: Call) -> Json:
    if call.query.get("filter"):
        raise unsupported("filters on Batch jobs")
    return call.page("jobs", (job.view() for job in call.cloud.all("batch_job", f"{_parent(call)}/")))


@api.route("GET", JOB + "/taskGroups/group0/tasks", "batch.tasks.list")
def list_tasks(call: Call) -> Json:
    wanted = re.fullmatch(r"(?:State=([A-Z]+))?", call.query.get("filter", ""))
    if wanted is None:
        raise ApiError(400, "filter field is invalid. Its form is State=RUNNING.")
    return call.page("tasks", (task for task in _find(call).tasks if wanted[1] in (None, task["status"]["state"])))


@api.route("POST", JOB + ":cancel", "batch.jobs.cancel", "CancelJobRequest")
def cancel(call: Call) -> Json:
    job = _find(call)
    if job.state not in ("QUEUED", "SCHEDULED", "RUNNING"):
        raise precondition(f"Job {job.path} cannot be cancelled in state {job.state}.")
    job.halt()
    job.move("CANCELLATION_IN_PROGRESS")

    async def work() -> Json:
        await call.cloud.work("batch_job", "update")
        job.held = 0
        job.move("CANCELLED")
        return longrunning.typed("google.cloud.batch.v1.CancelJobResponse", {})

    return _operate(call, job, "cancel", work)


@api.route("DELETE", JOB, "batch.jobs.delete")
def delete(call: Call) -> Json:
    job = _find(call)
    job.halt()
    job.move("DELETION_IN_PROGRESS")

    async def work() -> Json:
        await call.cloud.work("batch_job", "delete")
        call.cloud.remove(job)
        return longrunning.EMPTY

    return _operate(call, job, "delete", work)


@api.route("GET", LOCATION + "/operations/{name}", "batch.operations.get")
def get_operation(call: Call) -> Json:
    return longrunning.get(call, api.name, f"{_parent(call)}/operations/{call['name']}")


def _filled(call: Call, name: str, path: str) -> Json:
    """The job with what the server fills in."""
    number, region, given = number_of(call.project), call["location"], call.body["taskGroups"][0]
    count = len(given.get("taskEnvironments", [])) or int(given.get("taskCount", 1))
    usual = {
        "parallelism": "1" if given.get("schedulingPolicy") == "IN_ORDER" else str(min(count, _MOST_AT_ONCE)),
        "taskSpec": {"computeResource": {"cpuMilli": "2000", "memoryMib": "2000"}},
    }
    group_name = f"projects/{number}/locations/{region}/jobs/{name}/taskGroups/group0"
    zones = [one for one in dig(call.body, "allocationPolicy.location.allowedLocations", []) if "zones/" in one]
    zones = zones or [f"zones/{zone}" for zone in places.zones(region)]
    account = {"allocationPolicy": {"serviceAccount": {"email": f"{number}-compute@developer.gserviceaccount.com"}}}
    allocation = {"labels": {"batch-job-id": name}, "location": {"allowedLocations": [f"regions/{region}", *zones]}}
    return merged(merged(account, call.body), {"allocationPolicy": allocation}) | {
        "name": path,
        "uid": f"{name[:18]}-{uuid.uuid4()}"[:42],
        "taskGroups": [merged(usual, given) | {"name": group_name, "taskCount": str(count)}],
        "status": {"state": "QUEUED", "runDuration": "0s"},
        "createTime": timestamp(),
        "updateTime": timestamp(),
    }


def _operate(call: Call, job: Job, verb: str, work: Callable[[], Awaitable[Json]]) -> Json:
    metadata = {"target": job.path, "verb": verb, "apiVersion": "v1", "requestedCancellation": False}
    typed = longrunning.typed("google.cloud.batch.v1.OperationMetadata", metadata)
    return longrunning.begin(call.cloud, api.name, _parent(call), work, typed)


def _find(call: Call) -> Job:
    path = f"{_parent(call)}/jobs/{call['name']}"
    job = call.cloud.find("batch_job", path)
    if not isinstance(job, Job):
        raise ApiError(404, f"Resource '{path}' was not found")
    return job


def _parent(call: Call) -> str:
    require(call["location"] in places.REGIONS, f"Location '{call['location']}' is not a region of Batch.")
    return f"projects/{call.project}/locations/{call['location']}"
