"""A pod as its kubelet sees it: what it asks for, its log and the status to report."""

import asyncio
import json
import math
import re
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from hightide.sandbox.kubernetes.api import Json, now
from hightide.sandbox.kubernetes.logs import Line, Log
from hightide.sandbox.kubernetes.operators import jobset_children

CHECK, JOB = "hightide/check", "hightide/job"
SHORTEST_GRACE_SECONDS = 2  # A kubelet gives this much even to a pod that is deleted by force.
SUFFIXES = {"n": 1e-9, "u": 1e-6, "m": 1e-3}
for power, letter in enumerate("KMGTPE", 1):
    SUFFIXES |= {f"{letter}i": 1024**power, letter.replace("K", "k"): 1000**power}


def quantity(text: str) -> float:
    """A Kubernetes quantity, such as 250m or 4Gi, as a number."""
    number = text.rstrip("numkKMGTPEi")
    return float(number) * SUFFIXES.get(text[len(number) :], 1)


def requests(spec: Json) -> Counter[str]:
    """What a pod asks of its node, in thousandths of each resource."""
    total = Counter({"pods": 1000})
    for container in spec["containers"]:
        asked = container.get("resources", {}).get("requests", {})
        total.update({name: round(quantity(amount) * 1000) for name, amount in asked.items()})
    return total


class StartError(Exception):
    """Why a container's command could not be started."""


class Pod:
    """Only the first container has a command and a log; the others share its fate."""

    def __init__(self, body: Json, folder: Path, logged: Callable[["Pod", Line], None]) -> None:
        self.body = body
        self.spec: Json = body["spec"]
        self.container: Json = self.spec["containers"][0]
        self.name: str = body["metadata"]["name"]
        self.namespace: str = body["metadata"]["namespace"]
        self.uid: str = body["metadata"]["uid"]
        self.hostname: str = self.spec.get("hostname", self.name)
        self.path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"
        self.folder = folder / self.uid
        self.log = Log(lambda line: logged(self, line))
        self.job: Json = {}
        self.injected: dict[str, str] = {}  # variables that GKE adds
        self.imported: dict[str, str] = {}  # variables from `envFrom`
        self.referenced: dict[str, str] = {}  # values in `env` that come from Secrets and ConfigMaps
        self.deleted = asyncio.Event()
        self.kill_at = math.inf  # when the grace period ends, on the monotonic clock
        self.is_executed = False  # whether it is a user's pod whose command runs on this machine
        self.bound_at = now()
        self.waiting_for = "ContainerCreating"
        self.started_at: str | None = None
        self.finished = False

    def observe(self, body: Json, gone: bool) -> None:
        """Take in a new version of the pod."""
        self.body = body
        if gone or "deletionTimestamp" in body["metadata"]:
            grace = 0 if gone else body["metadata"].get("deletionGracePeriodSeconds", 0)
            self.kill_at = min(self.kill_at, time.monotonic() + max(grace, SHORTEST_GRACE_SECONDS))
            self.deleted.set()

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.body["metadata"].get("labels", {}))

    @property
    def annotations(self) -> dict[str, str]:
        return dict(self.body["metadata"].get("annotations", {}))

    @property
    def jobset(self) -> str | None:
        return self.labels.get(jobset_children.NAME)

    @property
    def job_names(self) -> list[str]:
        """The names by which a scenario can mean this pod's job."""
        job = self.job.get("metadata", {})
        names = (job.get("name"), self.jobset, self.labels.get(JOB), job.get("labels", {}).get(JOB))
        return [name for name in names if name]

    @property
    def attempt(self) -> str:
        """The same for all pods of one attempt of a JobSet, or else of one Job."""
        if uid := self.labels.get(jobset_children.UID):
            return f"{uid}/{self.labels.get(jobset_children.ATTEMPT)}"
        return str(self.job.get("metadata", {}).get("uid", self.uid))

    @property
    def check(self) -> str | None:
        return self.labels.get(CHECK) or self.job.get("metadata", {}).get("labels", {}).get(CHECK)

    @property
    def is_helm_hook(self) -> bool:
        return "helm.sh/hook" in {**self.annotations, **self.job.get("metadata", {}).get("annotations", {})}

    @property
    def index(self) -> int:
        return int(self.annotations.get("batch.kubernetes.io/job-completion-index", 0))

    def asks_for(self, resource: str) -> int:
        return requests(self.spec)[resource] // 1000

    def say(self, *lines: str) -> None:
        for line in lines:
            self.log.write(f"{line}\n".encode())

    def answer(self, **result: object) -> int:
        """Log the result of a command that was not run, and return its exit code."""
        self.say(f"HIGHTIDE_RESULT {json.dumps({**result, 'simulated': True})}")
        return 0

    def environment(self) -> dict[str, str]:
        """The variables that the pod's spec gives. Each can refer to those before it."""
        variables = dict(self.imported)
        for variable in self.container.get("env", []):
            name, source = variable["name"], variable.get("valueFrom")
            if not source:
                variables[name] = _expand(variable.get("value", ""), variables)
            elif source.keys() & {"fieldRef", "resourceFieldRef"}:
                variables[name] = self.downward(source)
            elif name in self.referenced:
                variables[name] = self.referenced[name]
        return self.injected | variables

    def expand(self, text: str) -> str:
        return _expand(text, self.environment())

    def command(self) -> list[str]:
        return [self.expand(word) for word in self.container.get("command", []) + self.container.get("args", [])]

    def downward(self, source: Json) -> str:
        """The value of a `fieldRef` or a `resourceFieldRef`."""
        if reference := source.get("resourceFieldRef"):
            section, _, resource = reference["resource"].partition(".")
            amount = self.container.get("resources", {}).get(section, {}).get(resource, "0")
            return str(math.ceil(quantity(amount) / (quantity(reference.get("divisor", "1")) or 1)))
        path = source["fieldRef"]["fieldPath"]
        if entry := re.fullmatch(r"metadata\.(labels|annotations)(?:\['(.+)'\])?", path):
            entries = self.labels if entry[1] == "labels" else self.annotations
            if entry[2]:
                return entries.get(entry[2], "")
            return "\n".join(f"{key}={json.dumps(entries[key], ensure_ascii=False)}" for key in sorted(entries))
        section, _, key = path.partition(".")
        return "127.0.0.1" if section == "status" else str(self.body[section].get(key, ""))

    def waiting(self, reason: str, message: str = "") -> Json:
        self.waiting_for = reason
        return self._status("Pending", {"waiting": {"reason": reason, "message": message}}, ready=False)

    def running(self, ready: bool = True) -> Json:
        self.started_at = self.started_at or now()
        return self._status("Running", {"running": {"startedAt": self.started_at}}, ready)

    def terminated(self, exit_code: int, **details: str) -> Json:
        """`details` are the container's `reason` and `message`, where they are not the usual ones."""
        self.finished = True
        return self._status("Failed" if exit_code else "Succeeded", self._exited(exit_code, **details), ready=False)

    def orphaned(self) -> Json:
        """What Kubernetes records of a pod whose node was deleted. Nobody reports how its containers ended."""
        cause = {"reason": "DeletionByPodGC", "message": "PodGC: node no longer exists"}
        condition = {"type": "DisruptionTarget", "status": "True", "lastTransitionTime": now(), **cause}
        return {"metadata": {"uid": self.uid}, "status": {"phase": "Failed", "conditions": [condition]}}

    def _exited(self, code: int, **details: str) -> Json:
        times = {"startedAt": self.started_at, "finishedAt": now()}
        return {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed", **times, **details}}

    def _status(self, phase: str, state: Json, ready: bool) -> Json:
        def statuses(containers: list[Json], state: Json) -> list[Json]:
            common = {"state": state, "ready": ready, "started": "running" in state, "restartCount": 0, "imageID": ""}
            return [{"name": container["name"], "image": container["image"], **common} for container in containers]

        conditions = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
        status = {
            "phase": phase,
            "conditions": [
                {"type": kind, "status": str(holds), "lastTransitionTime": now()} for kind, holds in conditions.items()
            ],
            "startTime": self.bound_at,
            "hostIP": "127.0.0.1",
            "podIP": "127.0.0.1",
            "containerStatuses": statuses(self.spec["containers"], state),
            "initContainerStatuses": statuses(
                self.spec.get("initContainers", []), self._exited(0) if self.started_at else state
            ),
        }
        # The UID keeps a late report away from a new pod of the same name.
        return {"metadata": {"uid": self.uid}, "status": status}


def _expand(text: str, variables: dict[str, str]) -> str:
    """Kubernetes' own expansion: `$(NAME)` is a variable if there is one, and `$$` is one dollar sign."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda found: "$" if found[1] is None else variables.get(found[1], found[0]), text
    )
