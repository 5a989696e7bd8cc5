"""Runs a check's Job to its end, and says which pod failed and why."""

import asyncio
import json
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from hightide.checks.view import CHECK_LABEL, ClusterView, is_ready, name_of
from hightide.cloud.cloud import Cloud, in_thread
from hightide.cloud.concealing import concealed
from hightide.cloud.errors import Blocked, CloudError, Conflict, HightideError, Transient
from hightide.resources.base import OWNER_LABEL
from hightide.resources.fields import at, merged
from hightide.resources.jobs import LONGEST_JOB_NAME
from hightide.resources.pods import CONTAINER, indexed_job
from hightide.spec.config import Config, fit
from hightide.spec.values import Json
from hightide.state.checks import Check, CheckStatus

RESULT_MARK = "HIGHTIDE_RESULT "
_TARGET_LABEL = "hightide/target"
PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName")
_LOG_ATTEMPTS = 3
# The kubelet sends this in place of the log, with status 200.
_NO_LOG = "unable to retrieve container logs"


@dataclass(frozen=True)
class Failure:
    cause: str
    message: str


@dataclass(frozen=True)
class Host:
    """One pod of the Job."""

    index: int
    node: str
    log: str
    log_error: str = ""
    """Why the log could not be read, if it could not."""

    @property
    def result(self) -> Json:
        return self.answer(RESULT_MARK)

    def answer(self, mark: str) -> Json:
        """Return the object on the last line that has this mark."""
        for line in reversed(self.log.splitlines()):
            with suppress(ValueError):
                if mark in line and isinstance(found := json.loads(line.partition(mark)[2]), dict):
                    return found
        return {}

    @property
    def tail(self) -> str:
        lines = [line[:300] for line in self.log.splitlines() if line.strip() and RESULT_MARK not in line]
        return "\n".join(lines[-8:]) or f"({self.log_error or 'no output'})"

    def __str__(self) -> str:
        return f"host {self.index} ({self.node})"


@dataclass(frozen=True)
class Ending:
    kind: str
    target: str
    hosts: list[Host] = field(default_factory=list)
    failure: Failure | None = None

    def as_check(self, *failures: Failure, **fields: Any) -> Check:
        """The Job's own failure comes before what is found wrong with its results, which a missing log explains."""
        unread = [Failure("logs", f"{host}: {host.log_error}") for host in self.hosts if host.log_error]
        if failures and unread:
            failures, fields = tuple(unread), fields | {"found": None}
        found = [self.failure] if self.failure else list(failures)
        simulated = any(host.result.get("simulated") is True for host in self.hosts)
        if found:
            more = f"; and {len(found) - 4} more" if len(found) > 4 else ""
            fields |= {"reason": "; ".join(one.message for one in found[:4]) + more, "cause": found[0].cause}
        status: CheckStatus = "failed" if found else "passed"
        return Check(kind=self.kind, target=self.target, status=status, simulated=simulated, **fields)


def skipped(kind: str, target: str, reason: str, **fields: Any) -> Check:
    return Check(kind=kind, target=target, status="skipped", reason=reason, **fields)


@dataclass(frozen=True)
class Runner:
    cloud: Cloud
    config: Config
    view: ClusterView

    async def run(
        self,
        kind: str,
        target: str,
        template: Json,
        pods: int = 1,
        timeout: float | None = None,
        wakes_nodes: bool = False,
        job_fields: Json | None = None,
    ) -> Ending:
        timeout = timeout or self.config.checks.timeout.total_seconds()
        stem = fit(f"{kind}-{target}".replace("/", "-"), LONGEST_JOB_NAME - 5)
        name, labels = f"{stem}-{secrets.token_hex(2)}", {CHECK_LABEL: kind, _TARGET_LABEL: stem}
        service, job = indexed_job(self.config, name, template, pods, labels)
        # Should this process die, Kubernetes frees the chips by itself.
        limits = {"activeDeadlineSeconds": int(timeout) + 60, "ttlSecondsAfterFinished": 600}
        objects = [service, merged(merged(job, {"spec": limits}), job_fields or {})]
        await in_thread(self._clear_earlier, stem)
        try:
            await self._create(objects)
            return await self.read(kind, target, f"job-name={name}", await self._wait(name, pods, timeout, wakes_nodes))
        finally:
            with suppress(HightideError):
                await asyncio.gather(*(in_thread(self.cloud.kubernetes.delete, one) for one in objects))

    async def read(self, kind: str, target: str, selector: str, stuck: Failure | None) -> Ending:
        """Read the logs of the pods with these labels. A pod's crash comes before what else kept them from ending."""
        items = self.cloud.kubernetes.items
        listed = await in_thread(items, "v1", "Pod", self.config.namespace, labelSelector=selector)
        hosts = await asyncio.gather(*(in_thread(self._host, pod) for pod in listed))
        crash = next(_crashes(listed, hosts), None)
        return Ending(kind, target, sorted(hosts, key=lambda host: host.index), crash or stuck)

    def _clear_earlier(self, stem: str) -> None:
        selector = f"{_TARGET_LABEL}={stem},{OWNER_LABEL}={self.cloud.mark}"
        for api_version, kind in ("batch/v1", "Job"), ("v1", "Service"):
            for one in self.cloud.kubernetes.items(api_version, kind, self.config.namespace, labelSelector=selector):
                self.cloud.kubernetes.delete(one)

    async def _create(self, objects: list[Json]) -> None:
        deadline = time.monotonic() + self.config.checks.timeout.total_seconds()
        for one in objects:
            while True:
                try:
                    await in_thread(self.cloud.kubernetes.create, one)
                    break
                except Conflict:
                    break
                except Blocked:
                    if time.monotonic() > deadline:
                        raise
                    await asyncio.sleep(1)

    async def _wait(self, name: str, pods: int, timeout: float, wakes_nodes: bool) -> Failure | None:
        began, stuck_since = time.monotonic(), None
        patience = self.config.checks.unschedulable_after.total_seconds()
        next_look = began + min(patience, 20) / 2
        while True:
            job = (await in_thread(self.view.check_jobs)).get(name, {})
            status, now = job.get("status", {}), time.monotonic()
            if status.get("succeeded", 0) + len(at(status, "uncountedTerminatedPods.succeeded", [])) >= pods:
                return None
            if status.get("failed") or at(status, "uncountedTerminatedPods.failed"):
                return Failure("crash", "a pod failed, and was removed before it could be read")
            if now - began > timeout:
                return await in_thread(self._obstacle, job, name) or await in_thread(self._late, name, timeout)
            if now >= next_look:
                next_look = now + min(patience, 20) / 2
                obstacle = await in_thread(self._obstacle, job, name)
                awaits_nodes = obstacle is not None and wakes_nodes and obstacle.cause == "unschedulable"
                stuck_since = (stuck_since or now) if obstacle and not awaits_nodes else None
                if obstacle and stuck_since and (obstacle.cause == "nodes" or now - stuck_since >= patience):
                    return obstacle
            await asyncio.sleep(min(0.15 + (now - began) / 160, 3))

    def _pods(self, job: str) -> list[Json]:
        return self.cloud.kubernetes.items("v1", "Pod", self.config.namespace, labelSelector=f"job-name={job}")

    def _host(self, pod: Json) -> Host:
        if pod["status"].get("phase") == "Pending":
            return _host(pod)
        for attempt in range(_LOG_ATTEMPTS):
            time.sleep(attempt * self.cloud.connection.scaled(2))
            try:
                log = self.cloud.kubernetes.log(self.config.namespace, name_of(pod), CONTAINER, 200)
            except CloudError as error:
                reason = str(error)
                if isinstance(error, Transient):  # The client has already retried.
                    break
            else:
                if not log.startswith(_NO_LOG):
                    return _host(pod, concealed(log))
                reason = log.strip()
        return replace(_host(pod), log_error=f"its log could not be read: {reason}")

    def _obstacle(self, job: Json, name: str) -> Failure | None:
        if at(job, "spec.suspend"):
            return Failure("queue", "the queue has not admitted the job")
        pods = self._pods(name)
        if not pods and (refusal := self._warning(name, "FailedCreate")):
            return Failure("admission", refusal)
        if lost := self._on_lost_nodes(pods):
            return Failure("nodes", f"{_host(lost[0])} is not Ready")
        for pod in (pod for pod in pods if pod["status"].get("phase") == "Pending"):
            for condition in pod["status"].get("conditions", []):
                if condition.get("reason") == "Unschedulable":
                    return Failure(
                        "unschedulable", f"host {_host(pod).index} cannot be scheduled: {condition['message']}"
                    )
            for container in (*at(pod, "status.initContainerStatuses", []), *at(pod, "status.containerStatuses", [])):
                if (waiting := at(container, "state.waiting", {})).get("reason") in PULL_FAILURES:
                    return Failure("image", f"{_host(pod)} cannot pull its image: {waiting.get('message')}")
                if waiting.get("reason") == "CreateContainerConfigError":
                    return Failure("job", f"{_host(pod)} cannot create its container: {waiting.get('message')}")
            message = _has_volumes(pod) and self._warning(name_of(pod), "FailedMount", "FailedAttachVolume")
            # A new IAM grant can take seven minutes to reach a mount, so a denial gets the whole timeout.
            if message and "PermissionDenied" not in message:
                return Failure("mount", f"{_host(pod)} cannot mount a volume: {message}")
        return None

    def _on_lost_nodes(self, pods: list[Json]) -> list[Json]:
        """Kubernetes fails such a pod only after five minutes, for which its peers would wait."""
        unready = [pod for pod in pods if pod["status"].get("phase") == "Running" and not is_ready(pod)]
        down = {name_of(node) for node in (self.view.nodes() if unready else ()) if not is_ready(node)}
        return [pod for pod in unready if pod["spec"]["nodeName"] in down]

    def _warning(self, name: str, *reasons: str) -> str | None:
        selector = f"involvedObject.name={name},type=Warning"
        events = self.cloud.kubernetes.items("v1", "Event", self.config.namespace, fieldSelector=selector)
        return next((str(one["message"]) for one in reversed(events) if one.get("reason") in reasons), None)

    def _late(self, name: str, timeout: float) -> Failure:
        pods = self._pods(name)
        pending = [pod for pod in pods if pod["status"].get("phase") == "Pending"]
        late = pending or [pod for pod in pods if pod["status"].get("phase") != "Succeeded"]
        hosts = ", ".join(str(_host(pod)) for pod in late[:8]) or "the job"
        reasons = "FailedMount", "FailedCreatePodSandBox", "FailedPrepareDynamicResources"
        why = late and (self._warning(name_of(late[0]), *reasons) or self._host(late[0]).tail)
        return Failure("timeout", f"{hosts} did not {'start' if pending else 'finish'} within {timeout:.0f} s: {why}")


def _host(pod: Json, log: str = "") -> Host:
    index = at(pod, "metadata.annotations", {}).get("batch.kubernetes.io/job-completion-index", 0)
    return Host(int(index), pod["spec"].get("nodeName", "no node"), log)


def _has_volumes(pod: Json) -> bool:
    """Other than the token that every pod gets."""
    return any(not volume["name"].startswith("kube-api-access-") for volume in pod["spec"].get("volumes", []))


def _crashes(pods: list[Json], hosts: list[Host]) -> Iterator[Failure]:
    """The first to end comes first: the others often fail only because it did."""
    failed = [(pod, host) for pod, host in zip(pods, hosts, strict=True) if pod["status"].get("phase") == "Failed"]

    def ending(pod: Json) -> Json:
        statuses = [one for one in pod["status"].get("containerStatuses", []) if one["name"] == CONTAINER]
        return dict(at(statuses[0], "state.terminated", {})) if statuses else {}

    def order(pair: tuple[Json, Host]) -> tuple[bool, str]:
        return "deletionTimestamp" in pair[0]["metadata"], ending(pair[0]).get("finishedAt") or ""

    for pod, host in sorted(failed, key=order):
        how = f"exited with status {ending(pod)['exitCode']}" if ending(pod) else pod["status"].get("message", "failed")
        yield Failure("crash", f"{host} {how}: {host.tail}")
