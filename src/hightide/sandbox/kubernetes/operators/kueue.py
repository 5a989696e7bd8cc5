"""A stand-in for Kueue's admission, written from the observed behaviour of Kueue 0.19."""

import asyncio
import copy
from dataclasses import dataclass

from hightide.sandbox.kubernetes.api import Api, Json
from hightide.sandbox.kubernetes.operators.kueue_jobs import KUEUE, QUEUE_NAME, QueuedJob
from hightide.sandbox.kubernetes.operators.kueue_quota import NoRoom, assign, usage
from hightide.sandbox.kubernetes.operators.objects import (
    JOBS,
    JOBSETS,
    beside,
    each,
    is_deleted,
    owner_uid,
    path_of,
    set_condition,
    true_condition,
)

WORKLOADS, FLAVORS = f"{KUEUE}/workloads", f"{KUEUE}/resourceflavors"
CLUSTER_QUEUES, LOCAL_QUEUES = f"{KUEUE}/clusterqueues", f"{KUEUE}/localqueues"
QUEUED = f"?labelSelector={QUEUE_NAME}"


def is_queued(job: Json) -> bool:
    """Whether Kueue manages this Job or JobSet. A JobSet's own Jobs are admitted with it."""
    return QUEUE_NAME in (job["metadata"].get("labels") or {}) and not owner_uid(job, "JobSet")


@dataclass
class Queues:
    """The queues and the Workloads, as one pass reads and changes them."""

    flavors: dict[str, Json]
    cluster_queues: dict[str, Json]
    local_queues: dict[tuple[str, str], str]  # (namespace, name) → ClusterQueue
    workloads: list[Json]

    def obstacle(self, queue: Json) -> tuple[str, str] | None:
        """The reason and the message with which a ClusterQueue is inactive."""
        spec = queue.get("spec", {})
        if spec.get("stopPolicy", "None") != "None":
            return "Stopped", "Can't admit new workloads: is stopped."
        named = {flavor["name"] for group in spec.get("resourceGroups", []) for flavor in group["flavors"]}
        if missing := sorted(named - self.flavors.keys()):
            return "FlavorNotFound", f"Can't admit new workloads: references missing ResourceFlavor(s): {missing}."
        return None

    def admission(self, workload: Json) -> Json:
        """The quota that a waiting Workload gets now, or raise NoRoom."""
        local = workload["spec"]["queueName"]
        if not (name := self.local_queues.get((workload["metadata"]["namespace"], local))):
            raise NoRoom(f"LocalQueue {local} doesn't exist")
        if name not in self.cluster_queues or self.obstacle(self.cluster_queues[name]):
            raise NoRoom(f"ClusterQueue {name} is inactive")
        held = (_admission(other) for other in self.workloads if not true_condition(other, "Finished"))
        used = usage(part for found in held if found.get("clusterQueue") == name for part in found["podSetAssignments"])
        assignments = assign(workload["spec"]["podSets"], self.cluster_queues[name], self.flavors, used)
        return {"clusterQueue": name, "podSetAssignments": assignments}

    def awaits_check(self, admission: Json) -> bool:
        """Whether an admission check applies. Nothing in the sandbox ever answers one."""
        spec = self.cluster_queues[admission["clusterQueue"]]["spec"]
        given = {flavor for flavor, _ in usage(admission["podSetAssignments"])}
        checks = spec.get("admissionChecksStrategy", {}).get("admissionChecks", [])
        return any(not check.get("onFlavors") or given & set(check["onFlavors"]) for check in checks)

    def eviction(self, workload: Json) -> tuple[str, str] | None:
        """The reason and the message with which a Workload may hold no quota."""
        if not workload["spec"].get("active", True):
            return "Deactivated", "The workload is deactivated"
        queue = self.cluster_queues.get(_admission(workload).get("clusterQueue", ""), {})
        if queue.get("spec", {}).get("stopPolicy") == "HoldAndDrain":
            return "ClusterQueueStopped", "The ClusterQueue is stopped"
        return None


class Kueue:
    deployments: tuple[str, ...] = ("kueue-controller-manager",)
    watches: tuple[str, ...] = (WORKLOADS, FLAVORS, CLUSTER_QUEUES, LOCAL_QUEUES, JOBS + QUEUED, JOBSETS + QUEUED)

    def __init__(self, api: Api) -> None:
        self._api = api

    async def reconcile(self) -> None:
        # Workloads are read first, so one whose job is not listed has really lost it.
        queues = await self._read()
        jobs = {
            body["metadata"]["uid"]: QueuedJob(collection, body)
            for collection in (JOBS, JOBSETS)
            for body in await self._api.items(collection + QUEUED)
            if is_queued(body)
        }
        by_job = {uid: found for found in queues.workloads if (uid := owner_uid(found, "Job", "JobSet"))}
        for uid in by_job.keys() - jobs.keys():
            await self._api.remove(path_of(WORKLOADS, by_job[uid]), by_job[uid])
        oldest_first = sorted(jobs, key=lambda uid: jobs[uid].body["metadata"]["creationTimestamp"])
        await each(self._step(jobs[uid], by_job.get(uid), queues) for uid in oldest_first)
        await each(self._report(queue, queues) for queue in queues.cluster_queues.values())

    async def _read(self) -> Queues:
        paths = (FLAVORS, CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS)
        flavors, cluster_queues, local_queues, workloads = await asyncio.gather(*map(self._api.items, paths))
        return Queues(
            {flavor["metadata"]["name"]: flavor for flavor in flavors},
            {queue["metadata"]["name"]: queue for queue in cluster_queues},
            {
                (queue["metadata"]["namespace"], queue["metadata"]["name"]): queue.get("spec", {}).get(
                    "clusterQueue", ""
                )
                for queue in local_queues
            },
            workloads,
        )

    async def _report(self, queue: Json, queues: Queues) -> None:
        before, obstacle = copy.deepcopy(queue), queues.obstacle(queue)
        set_condition(queue, "Active", not obstacle, *(obstacle or ("Ready", "Can admit new workloads")))
        if queue != before:
            await self._api.replace(f"{CLUSTER_QUEUES}/{queue['metadata']['name']}/status", queue)

    async def _step(self, job: QueuedJob, workload: Json | None, queues: Queues) -> None:
        if workload is None:
            if not (job.ending or is_deleted(job.body)):
                await self._api.create(beside(WORKLOADS, job.body), job.workload())
            return
        before = copy.deepcopy(workload)
        _update_status(workload, job, queues)
        if workload != before and not await self._api.replace(f"{path_of(WORKLOADS, workload)}/status", workload):
            return
        if job.ending or is_deleted(job.body):
            return
        may_run = true_condition(workload, "Admitted") and not true_condition(workload, "Evicted")
        if may_run and job.is_suspended:
            await job.start(self._api, workload, queues.flavors)
        elif not may_run and not job.is_suspended:
            await job.suspend(self._api)


def _admission(workload: Json) -> Json:
    return dict(workload.get("status", {}).get("admission", {}))


def _update_status(workload: Json, job: QueuedJob, queues: Queues) -> None:
    if job.ending:
        reason = "Failed" if job.ending["type"] == "Failed" else "Succeeded"
        set_condition(workload, "Finished", True, reason, job.ending.get("message", ""))
    elif _admission(workload):
        if eviction := queues.eviction(workload):
            set_condition(workload, "Evicted", True, *eviction)
        # An eviction runs to its end even if its cause goes. Pods that are terminating hold no quota.
        if (evicted := true_condition(workload, "Evicted")) and job.is_suspended and not job.is_active:
            del workload["status"]["admission"]
            set_condition(workload, "QuotaReserved", False, "Pending", evicted["message"])
            set_condition(workload, "Admitted", False, "NoReservation", "The workload has no reservation")
    elif not queues.eviction(workload):
        _admit(workload, queues)


def _admit(workload: Json, queues: Queues) -> None:
    try:
        admission = queues.admission(workload)
    except NoRoom as reason:
        set_condition(workload, "QuotaReserved", False, "Pending", str(reason))
        return
    reserved = f"Quota reserved in ClusterQueue {admission['clusterQueue']}"
    set_condition(workload, "QuotaReserved", True, "QuotaReserved", reserved)
    workload["status"]["admission"] = admission
    if true_condition(workload, "Evicted"):
        set_condition(workload, "Evicted", False, "QuotaReserved", reserved)
    if not queues.awaits_check(admission):
        set_condition(workload, "Admitted", True, "Admitted", "The workload is admitted")
