"""A workload's Job and its pods as they are in the cluster."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hightide.checks.runner import PULL_FAILURES
from hightide.checks.view import CHECK_LABEL, name_of
from hightide.cloud.cloud import Cloud
from hightide.resources.base import OWNER_LABEL
from hightide.resources.fields import at
from hightide.spec.values import Json

_OBSTACLES = {
    **dict.fromkeys((*PULL_FAILURES, "ErrImageNeverPull"), "cannot pull its image"),
    **dict.fromkeys(("CreateContainerConfigError", "CreateContainerError"), "cannot create its container"),
}


@dataclass(frozen=True)
class LiveJob:
    body: Json
    pods: Sequence[Json] = ()
    has_earlier_pods: bool = False
    """Pods of an earlier Job of this name are still there, and may hold its nodes."""

    def is_ours(self, cloud: Cloud) -> bool:
        return bool(at(self.body, "metadata.labels", {}).get(OWNER_LABEL) == cloud.mark)

    @property
    def is_complete(self) -> bool:
        return "completionTime" in self.body.get("status", {})

    @property
    def running_pods(self) -> list[Json]:
        """The pods that do work. Kubernetes stops those of a Job that has failed."""
        return [] if self.failure else self._pods_in("Running")

    @property
    def has_started(self) -> bool:
        started = self._pods_in("Running", "Succeeded")
        return self.is_complete or len(started) >= self.body["spec"]["parallelism"]

    @property
    def is_waiting(self) -> bool:
        """Whether it waits in the queue or for nodes, with no pod that is about to start."""
        pending = self._pods_in("Pending")
        return bool(at(self.body, "spec.suspend") or (pending and all(map(_is_held_back, pending))))

    @property
    def failure(self) -> str | None:
        """Why the Job has failed, if it has. It has no retries, so one failed pod is enough."""
        for pod in self._pods_in("Failed"):
            codes = (at(status, "state.terminated.exitCode") for status in _containers(pod))
            code = next(filter(None, codes), None)
            how = f"exited with status {code}" if code else f"ended: {at(pod, 'status.message', 'no reason is given')}"
            return f"it has failed: pod {name_of(pod)} {how}"
        for condition in at(self.body, "status.conditions", []):
            if condition["type"] in ("Failed", "FailureTarget") and condition["status"] == "True":
                is_lost = condition.get("reason") == "BackoffLimitExceeded"
                return f"it has failed: {'a pod was lost or evicted' if is_lost else condition.get('message')}"
        return None

    @property
    def obstacle(self) -> str | None:
        """Why a pod that has its node cannot start, if one cannot."""
        for pod in self._pods_in("Pending"):
            for container in _containers(pod):
                waiting = at(container, "state.waiting", {})
                if what := _OBSTACLES.get(waiting.get("reason")):
                    return f"pod {name_of(pod)} {what}: {waiting.get('message') or container['image']}"
        return None

    @property
    def problem(self) -> str | None:
        return self.failure or self.obstacle

    def _pods_in(self, *phases: str) -> list[Json]:
        staying = (pod for pod in self.pods if "deletionTimestamp" not in pod["metadata"])
        return [pod for pod in staying if at(pod, "status.phase") in phases]


def read_jobs(cloud: Cloud, namespace: str, name: str | None = None) -> dict[str, LiveJob]:
    """Read the namespace's Jobs, or just the named one, in two lists."""
    which = {"fieldSelector": f"metadata.name={name}"} if name else {"labelSelector": f"!{CHECK_LABEL}"}
    jobs, pods = cloud.kubernetes.items("batch/v1", "Job", namespace, **which), defaultdict(list)
    selector = f"job-name={name}" if name else f"job-name,!{CHECK_LABEL}"
    for pod in cloud.kubernetes.items("v1", "Pod", namespace, labelSelector=selector) if jobs else []:
        pods[pod["metadata"]["labels"]["job-name"]].append(pod)

    def with_pods(job: Json) -> LiveJob:
        namesakes = pods[name_of(job)]
        own = [pod for pod in namesakes if job["metadata"]["uid"] in _owners(pod)]
        return LiveJob(job, own, len(own) < len(namesakes))

    return {name_of(job): with_pods(job) for job in jobs}


def _owners(pod: Json) -> list[str]:
    return [owner["uid"] for owner in at(pod, "metadata.ownerReferences", [])]


def _containers(pod: Json) -> list[Json]:
    return [*at(pod, "status.containerStatuses", []), *at(pod, "status.initContainerStatuses", [])]


def _is_held_back(pod: Json) -> bool:
    reasons = {condition.get("reason") for condition in at(pod, "status.conditions", [])}
    return bool(reasons & {"Unschedulable", "SchedulingGated"})
