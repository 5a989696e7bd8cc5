"""A Job or a JobSet as the stand-in Kueue sees it: its pod sets, its Workload and its suspension."""

import copy
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from hightide.sandbox.kubernetes.api import Api, Json
from hightide.sandbox.kubernetes.operators.objects import JOBS, JOBSETS, owned_by, path_of, true_condition

KUEUE = "/apis/kueue.x-k8s.io/v1beta2"
QUEUE_NAME, JOB_UID = "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/job-uid"
KINDS = {JOBS: ("batch/v1", "Job"), JOBSETS: ("jobset.x-k8s.io/v1alpha2", "JobSet")}


@dataclass
class QueuedJob:
    collection: str  # JOBS or JOBSETS
    body: Json

    @property
    def is_suspended(self) -> bool:
        return bool(self.body["spec"].get("suspend"))

    @property
    def is_active(self) -> bool:
        """Whether it has pods, not counting those that are terminating."""
        status = self.body.get("status", {})
        return any(counts.get("active") for counts in (status, *status.get("replicatedJobsStatus", [])))

    @property
    def ending(self) -> Json:
        return true_condition(self.body, "Complete", "Completed", "Failed")

    def pod_sets(self) -> list[Json]:
        """Each pod template, not copied, with its name and its number of pods."""
        parts: list[Json] = [{"name": "main", "template": self.body}]
        if self.collection == JOBSETS:
            parts = self.body["spec"].get("replicatedJobs", [])
        sets = []
        for part in parts:
            job = part["template"]["spec"]
            pods = min(job.get("parallelism", 1), job.get("completions", job.get("parallelism", 1)))
            sets.append({"name": part["name"], "count": part.get("replicas", 1) * pods, "template": job["template"]})
        return sets

    def workload(self) -> Json:
        metadata, (api_version, kind) = self.body["metadata"], KINDS[self.collection]
        suffix = hashlib.sha256(metadata["uid"].encode()).hexdigest()[:5]
        return {
            "apiVersion": KUEUE.removeprefix("/apis/"),
            "kind": "Workload",
            "metadata": {
                "name": f"{kind.lower()}-{metadata['name']}-{suffix}",
                "labels": {JOB_UID: metadata["uid"]},
                "ownerReferences": owned_by(self.body, api_version, kind),
            },
            "spec": {"active": True, "queueName": metadata["labels"][QUEUE_NAME], "podSets": self.pod_sets()},
        }

    async def suspend(self, api: Api) -> None:
        self.body["spec"]["suspend"] = True
        await api.replace(path_of(self.collection, self.body), self.body)

    async def start(self, api: Api, workload: Json, flavors: Mapping[str, Json]) -> None:
        """Resume it, with the node labels and tolerations of the flavors that it was given."""
        path = path_of(self.collection, self.body)
        # Kubernetes lets a Job's pod template change only while the Job has no start time.
        if self.body.get("status", {}).pop("startTime", None):
            await api.replace(f"{path}/status", self.body)
            return
        assignments = workload["status"]["admission"]["podSetAssignments"]
        for pod_set, original, assignment in zip(
            self.pod_sets(), workload["spec"]["podSets"], assignments, strict=True
        ):
            asked = copy.deepcopy(original["template"]["spec"])
            selector, tolerations = asked.get("nodeSelector", {}), asked.get("tolerations", [])
            for name in dict.fromkeys(assignment.get("flavors", {}).values()):
                flavor = flavors.get(name, {}).get("spec", {})
                selector |= flavor.get("nodeLabels", {})
                tolerations += [entry for entry in flavor.get("tolerations", []) if entry not in tolerations]
            pod_set["template"]["spec"] |= {"nodeSelector": selector, "tolerations": tolerations}
        self.body["spec"]["suspend"] = False
        await api.replace(path, self.body)
