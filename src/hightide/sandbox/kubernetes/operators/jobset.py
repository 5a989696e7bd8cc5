"""A stand-in for the JobSet controller, written from the observed behaviour of JobSet 0.12."""

import asyncio
import copy

from hightide.sandbox.kubernetes.api import Api, ClusterError, Json
from hightide.sandbox.kubernetes.operators import jobset_children as children
from hightide.sandbox.kubernetes.operators.jobset_rules import MUTABLE_IN_PODS, with_defaults
from hightide.sandbox.kubernetes.operators.jobset_status import update_status
from hightide.sandbox.kubernetes.operators.objects import (
    JOBS,
    JOBSETS,
    beside,
    each,
    is_deleted,
    owner_uid,
    path_of,
    true_condition,
)

SERVICES = "/api/v1/services"
OURS = f"?labelSelector={children.NAME}"


class JobSetController:
    deployments: tuple[str, ...] = ("jobset-controller", "jobset-controller-manager")
    watches: tuple[str, ...] = (JOBSETS, JOBS + OURS, SERVICES + OURS)

    def __init__(self, api: Api) -> None:
        self._api = api

    async def reconcile(self) -> None:
        # Children are read first, so one whose JobSet is not listed has really lost it.
        jobs, services = await asyncio.gather(self._api.items(JOBS + OURS), self._api.items(SERVICES + OURS))
        jobsets = {jobset["metadata"]["uid"]: jobset for jobset in await self._api.items(JOBSETS)}
        # The garbage collector would do this too, but learns of a new CRD only after up to 30 seconds.
        for collection, items in ((JOBS, jobs), (SERVICES, services)):
            for item in items:
                if owner_uid(item, "JobSet") not in (None, *jobsets) and not is_deleted(item):
                    await self._api.remove(path_of(collection, item), item)
        served = {owner_uid(service, "JobSet") for service in services}
        await each(
            self._step(jobset, [job for job in jobs if owner_uid(job, "JobSet") == uid], uid in served)
            for uid, jobset in jobsets.items()
            if not is_deleted(jobset)
        )

    async def _step(self, stored: Json, jobs: list[Json], has_service: bool) -> None:
        jobset = copy.deepcopy(stored) | {"spec": with_defaults(stored.get("spec", {}))}
        status = jobset.setdefault("status", {})
        if status.get("terminalState"):
            await self._delete([job for job in jobs if not true_condition(job, "Complete", "Failed")])
            return
        attempt = status.get("restarts", 0)
        earlier = [job for job in jobs if int(job["metadata"]["labels"][children.ATTEMPT]) < attempt]
        update_status(jobset, [job for job in jobs if job not in earlier])
        if status != stored.get("status"):
            written = await self._api.replace(f"{path_of(JOBSETS, stored)}/status", stored | {"status": status})
            if not written or status.get("terminalState") or status["restarts"] != attempt:
                return
        await self._delete(earlier)
        if jobset["spec"]["network"]["enableDNSHostnames"] and not has_service:
            await self._api.create(beside(SERVICES, jobset), children.service(jobset))
        if earlier and jobset["spec"]["failurePolicy"]["restartStrategy"] == "BlockingRecreate":
            return
        present = {job["metadata"]["name"]: job for job in jobs}
        for wanted in children.jobs(jobset):
            job = present.get(wanted["metadata"]["name"])
            if job is None:
                await self._create(jobset, wanted)
            elif job not in earlier and not true_condition(job, "Complete", "Failed"):
                await self._follow_suspension(job, wanted)

    async def _delete(self, jobs: list[Json]) -> None:
        for job in jobs:
            if not is_deleted(job):
                await self._api.remove(path_of(JOBS, job), job, "Foreground")

    async def _create(self, jobset: Json, job: Json) -> None:
        try:
            await self._api.create(beside(JOBS, jobset), job)
        except ClusterError as error:
            await self._api.warn("JobSet", jobset, "JobCreationFailed", str(error)[:1000])
            raise

    async def _follow_suspension(self, job: Json, wanted: Json) -> None:
        suspend, path = wanted["spec"]["suspend"], path_of(JOBS, job)
        if job["spec"]["suspend"] == suspend:
            return
        if not suspend:
            # Kubernetes lets a Job's pod template change only while the Job has no start time.
            if job["status"].pop("startTime", None) and not (job := await self._api.replace(f"{path}/status", job)):
                return
            pod, wanted_pod = job["spec"]["template"], wanted["spec"]["template"]
            for section, key in MUTABLE_IN_PODS:
                value = wanted_pod[section].get(key)
                pod[section][key] = pod[section].get(key, {}) | value if section == "metadata" else value
        job["spec"]["suspend"] = suspend
        await self._api.replace(path, job)
