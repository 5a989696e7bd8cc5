"""A job's Job or JobSet, and its pods, as they are in the cluster."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from hightide.checks.runner import PULL_FAILURES
from hightide.checks.view import CHECK_LABEL, name_of
from hightide.cloud.cloud import Cloud
from hightide.cloud.errors import NotFound
from hightide.resources import jobsets
from hightide.resources.base import OWNER_LABEL
from hightide.resources.fields import at
from hightide.resources.jobs import SHELL
from hightide.resources.pods import NODE_POOL_LABEL
from hightide.spec.values import Json

LAUNCH_KEY, NODES_KEY, WINDOW_KEY = "hightide/launch", "hightide/nodes", "hightide/window"
SETTINGS_KEY, SUSPENDED_KEY = "hightide/settings", "hightide/suspended"
JOBSET_LABEL = f"{jobsets.PREFIX}jobset-name"
NO_SHELL = f"its image has no {SHELL}, which passes signals on. Add one, or make the command the image's entry point"
_EARLIER_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_OBSTACLES = {
    **dict.fromkeys((*PULL_FAILURES, "ErrImageNeverPull"), "cannot pull its image"),
    **dict.fromkeys(("CreateContainerConfigError", "CreateContainerError"), "cannot create its container"),
}


@dataclass(frozen=True)
class LiveJob:
    body: Json
    pods: Sequence[Json] = ()

    def is_ours(self, cloud: Cloud) -> bool:
        return bool(at(self.body, "metadata.labels", {}).get(OWNER_LABEL) == cloud.mark)

    @property
    def is_jobset(self) -> bool:
        return bool(self.body["kind"] == "JobSet")

    @property
    def notes(self) -> dict[str, str]:
        return dict(at(self.body, "metadata.annotations", {}))

    @property
    def launch(self) -> int | None:
        """None if it was applied by hand, or has run since before launches were counted."""
        return int(text) if (text := self.notes.get(LAUNCH_KEY, "")).isdecimal() else None

    @property
    def settings(self) -> str:
        return self.notes.get(SETTINGS_KEY, "")

    @property
    def slices(self) -> dict[str, str]:
        """The slices that it was made for, each with the digest of its nodes."""
        nodes, pool = self.notes.get(NODES_KEY, ""), at(self.template, "spec.nodeSelector", {}).get(NODE_POOL_LABEL)
        return dict(json.loads(nodes)) if nodes.startswith("{") else {pool: nodes} if pool else {}

    @property
    def template(self) -> Json:
        return dict(self._job["template"])

    @property
    def hosts(self) -> int:
        """Of each of its Jobs."""
        return int(self._job.get("parallelism", 1))

    @property
    def size(self) -> int:
        return self.hosts * int(self.body["spec"]["replicatedJobs"][0].get("replicas", 1) if self.is_jobset else 1)

    @property
    def is_complete(self) -> bool:
        return self._condition("Completed" if self.is_jobset else "Complete") is not None

    @property
    def has_failed(self) -> bool:
        return self._condition("Failed", "FailureTarget") is not None

    @property
    def is_suspended(self) -> bool:
        """By hightide. Kueue also suspends a job that waits in its queue."""
        return SUSPENDED_KEY in self.notes

    @property
    def has_finished_part(self) -> bool:
        return any(one.get("succeeded") for one in at(self.body, "status.replicatedJobsStatus", []))

    @property
    def running_pods(self) -> list[Json]:
        return self._pods_in("Running")

    @property
    def has_started(self) -> bool:
        return self.is_complete or len(self._pods_in("Running", "Succeeded")) >= self.size

    @property
    def is_waiting(self) -> bool:
        """Whether it waits in the queue or for nodes, with no pod that is about to start."""
        pending = self._pods_in("Pending")
        return bool(at(self.body, "spec.suspend") or (pending and all(map(_is_held_back, pending))))

    @property
    def failures(self) -> int:
        """How often it has failed. The pods of a Job are restarted one by one, so there the worst of them counts."""
        if self.is_jobset:
            return int(at(self.body, "status.restartsCountTowardsMax", 0)) + self.has_failed
        if self.has_failed:
            return self._limit + 1
        earlier = (
            int(at(pod, "metadata.annotations", {}).get(_EARLIER_FAILURES, 0)) + (at(pod, "status.phase") == "Failed")
            for pod in self.pods
        )
        return max(earlier, default=0)

    @property
    def restarts_left(self) -> int:
        return self._limit - self.failures

    @property
    def failed_pod(self) -> Json | None:
        """The one that failed first in the latest round. The others often fail only because it did."""

        def order(pod: Json) -> tuple[int, str]:
            round_ = int(at(pod, "metadata.annotations", {}).get(_EARLIER_FAILURES, 0))
            return -round_, ending_of(pod).get("finishedAt") or "~"

        return min(self._pods_in("Failed"), key=order, default=None)

    @property
    def failure(self) -> str:
        """Why it last failed, as far as that can still be seen."""
        if (pod := self.failed_pod) is None:
            reason = (self._condition("Failed", "FailureTarget") or {}).get("reason")
            return "it has passed its deadline" if reason == "DeadlineExceeded" else "a pod was deleted or evicted"
        ending = ending_of(pod)
        if ending.get("reason") == "StartError" and SHELL in ending.get("message", ""):
            return NO_SHELL
        if not ending.get("exitCode"):
            return f"pod {name_of(pod)} ended: {at(pod, 'status.message', 'no reason is given')}"
        out_of_memory = ", out of memory" * (ending.get("reason") == "OOMKilled")
        return f"pod {name_of(pod)} exited with status {ending['exitCode']}{out_of_memory}"

    @property
    def obstacle(self) -> str:
        """Why a pod that has its node cannot start, if one cannot."""
        for pod in self._pods_in("Pending"):
            for container in _containers(pod):
                waiting = at(container, "state.waiting", {})
                if what := _OBSTACLES.get(waiting.get("reason")):
                    return f"pod {name_of(pod)} {what}: {waiting.get('message') or container['image']}"
        return ""

    @property
    def _job(self) -> Json:
        spec = self.body["spec"]
        return dict(spec["replicatedJobs"][0]["template"]["spec"] if self.is_jobset else spec)

    @property
    def _limit(self) -> int:
        return int(
            at(self.body, "spec.failurePolicy.maxRestarts" if self.is_jobset else "spec.backoffLimitPerIndex", 0)
        )

    def _condition(self, *kinds: str) -> Json | None:
        conditions = at(self.body, "status.conditions", [])
        return next((one for one in conditions if one["type"] in kinds and one["status"] == "True"), None)

    def _pods_in(self, *phases: str) -> list[Json]:
        staying = (pod for pod in self.pods if "deletionTimestamp" not in pod["metadata"])
        return [pod for pod in staying if at(pod, "status.phase") in phases]


@dataclass(frozen=True)
class Found:
    """All that has one name."""

    job: LiveJob | None = None
    pods: Sequence[Json] = ()
    """Those of an earlier Job or JobSet of the name too."""
    has_leftovers: bool = False
    """The JobSet is gone or going, and its Jobs are still there."""


def read_jobs(cloud: Cloud, namespace: str, with_jobsets: bool, name: str | None = None) -> defaultdict[str, Found]:
    """Read the namespace's Jobs and JobSets with their pods, or just the Job of this name."""
    kubernetes, pods = cloud.kubernetes, defaultdict(list)
    which = {"fieldSelector": f"metadata.name={name}"} if name else {"labelSelector": f"!{CHECK_LABEL}"}
    bodies = kubernetes.items("batch/v1", "Job", namespace, **which)
    with suppress(NotFound):
        bodies += kubernetes.items(jobsets.API, "JobSet", namespace) if with_jobsets else []
    selector = f"job-name={name}" if name else f"job-name,!{CHECK_LABEL}"
    for pod in kubernetes.items("v1", "Pod", namespace, labelSelector=selector):
        pods[owner_of(pod)].append(pod)
    parents = {at(body, "metadata.labels", {}).get(JOBSET_LABEL) for body in bodies}
    found = defaultdict(Found, {one: Found(None, pods[one], one in parents) for one in {*pods, *filter(None, parents)}})
    for body in (body for body in bodies if JOBSET_LABEL not in at(body, "metadata.labels", {})):
        namesakes = pods[name_of(body)]
        if "deletionTimestamp" in body["metadata"]:
            found[name_of(body)] = Found(None, namesakes, has_leftovers=True)
        else:
            found[name_of(body)] = Found(LiveJob(body, [pod for pod in namesakes if _is_of(pod, body)]), namesakes)
    return found


def owner_of(pod: Json) -> str:
    """Return the name of a pod's JobSet, or else of its Job, or else nothing."""
    labels = at(pod, "metadata.labels", {})
    return str(labels.get(JOBSET_LABEL) or labels.get("job-name", ""))


def host_of(pod: Json) -> tuple[int, int]:
    """Return the index of a pod's Job within its JobSet, and its own within the Job."""
    job = at(pod, "metadata.labels", {}).get(f"{jobsets.PREFIX}job-index", 0)
    return int(job), int(at(pod, "metadata.annotations", {}).get(jobsets.HOST_INDEX, 0))


def ending_of(pod: Json) -> Json:
    """Return the end of the pod's container that failed, or else of its first."""
    endings = [at(container, "state.terminated", {}) for container in _containers(pod)]
    return dict(next((one for one in endings if one.get("exitCode")), next(iter(endings), {})))


def _is_of(pod: Json, body: Json) -> bool:
    if body["kind"] == "JobSet":
        return bool(pod["metadata"]["labels"].get(LAUNCH_KEY) == at(body, "metadata.annotations", {}).get(LAUNCH_KEY))
    return any(owner["uid"] == body["metadata"]["uid"] for owner in at(pod, "metadata.ownerReferences", []))


def _containers(pod: Json) -> list[Json]:
    return [*at(pod, "status.containerStatuses", []), *at(pod, "status.initContainerStatuses", [])]


def _is_held_back(pod: Json) -> bool:
    reasons = {condition.get("reason") for condition in at(pod, "status.conditions", [])}
    return bool(reasons & {"Unschedulable", "SchedulingGated"})
