"""One virtual kubelet for all of a cluster's nodes. It executes hightide's checks and the jobs in `run_jobs`."""

import asyncio
import logging
import shutil
from collections.abc import Callable, Coroutine
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hightide.sandbox.kubernetes.api import Api, ClusterError, Json, Mirror
from hightide.sandbox.kubernetes.cloud import Cloud, LogEntry
from hightide.sandbox.kubernetes.configuration import Missing, read_variables
from hightide.sandbox.kubernetes.containers import Containers
from hightide.sandbox.kubernetes.devices import DeviceCounter, sharing_violation
from hightide.sandbox.kubernetes.fleet import Fleet
from hightide.sandbox.kubernetes.interfaces import Interfaces
from hightide.sandbox.kubernetes.logs import Line
from hightide.sandbox.kubernetes.mounts import Mounted, Mounter, VolumeError
from hightide.sandbox.kubernetes.nccl import AllGather
from hightide.sandbox.kubernetes.pods import Pod, StartError
from hightide.sandbox.kubernetes.pools import GPU, TPU, Node
from hightide.sandbox.kubernetes.runtime import run_command
from hightide.sandbox.kubernetes.waiting import first

EXECUTED_CHECKS = ("fio", "shared-write", "image-pull")
USERS_CHECK = "job"
START_ERROR, KILLED, TERMINATED = 128, 137, 143

logger = logging.getLogger(__name__)


class Kubelet:
    def __init__(self, api: Api, cloud: Cloud, fleet: Fleet, folder: Path) -> None:
        self.pods = Mirror(api, "/api/v1/pods", self._observe)
        self._api, self._cloud, self._fleet, self._folder = api, cloud, fleet, folder
        self._mounter, self._devices = Mounter(api, cloud, fleet), DeviceCounter(api, fleet)
        self._containers, self._interfaces = Containers(api), Interfaces(api)
        self._all_gather = AllGather(api, fleet)
        self._by_name: dict[tuple[str, str], Pod] = {}
        self._by_uid: dict[str, Pod] = {}
        self._tenders: dict[str, asyncio.Task[None]] = {}
        folder.mkdir()

    def find(self, namespace: str, name: str) -> Pod | None:
        return self._by_name.get((namespace, name))

    def answers_for(self, pod: Pod) -> bool:
        """Whether the pod's node exists and is up."""
        node = self._fleet.nodes.get(pod.spec["nodeName"])
        return node is not None and node.ready

    async def run(self) -> None:
        try:
            await self.pods.run()
        finally:
            for tender in self._tenders.values():
                tender.cancel()
            await asyncio.gather(*self._tenders.values(), return_exceptions=True)

    def _observe(self, body: Json, gone: bool) -> None:
        uid = body["metadata"]["uid"]
        if uid not in self._by_uid and body["spec"].get("nodeName") and not gone:
            new = Pod(body, self._folder, self._pass_on)
            self._by_uid[uid] = self._by_name[new.namespace, new.name] = new
            self._tenders[uid] = asyncio.create_task(self._tend(new))
            self._tenders[uid].add_done_callback(lambda _: self._tenders.pop(uid))
        if pod := self._by_uid.get(uid):
            pod.observe(body, gone)
            if gone:
                del self._by_uid[uid]
                self._by_name.pop((pod.namespace, pod.name), None)

    def _pass_on(self, pod: Pod, line: Line) -> None:
        text, node = line.text.decode(errors="replace").removesuffix("\n"), pod.spec["nodeName"]
        source = pod.namespace, pod.name, pod.container["name"], node, pod.labels
        self._cloud.ship(LogEntry(*source, line.stream, line.timestamp, text))
        if node in self._fleet.nodes:
            self._fleet.notice_log(self._fleet.nodes[node], text)

    async def _tend(self, pod: Pod) -> None:
        """See a pod through, until it or its node is deleted."""

        def lost() -> bool:
            return pod.spec["nodeName"] not in self._fleet.nodes

        if node := self._fleet.nodes.get(pod.spec["nodeName"]):
            await first(self._fleet.until(lost), self._live_until_deleted(pod, node))
            # A node that is down confirms nothing, so its pods stay Terminating.
            await self._fleet.until(lambda: node.ready or lost())
        if lost():
            await asyncio.sleep(self._fleet.faults.pod_gc_seconds)
        with suppress(ClusterError):
            if lost() and pod.body["status"]["phase"] in ("Pending", "Running"):
                await self._report(pod, pod.orphaned())
            elif not lost() and not pod.finished:
                ending = (
                    pod.terminated(TERMINATED)
                    if pod.started_at
                    else pod.terminated(KILLED, reason="ContainerStatusUnknown")
                )
                await self._report(pod, ending)
        await self._api.delete(pod.path, pod.uid)
        pod.finished = True
        shutil.rmtree(pod.folder, ignore_errors=True)

    async def _live_until_deleted(self, pod: Pod, node: Node) -> None:
        life = asyncio.create_task(self._live(pod, node))
        try:
            await pod.deleted.wait()
            # A user's command gets its grace period. Anything else ends at once.
            if pod.finished or (pod.is_executed and pod.started_at):
                await asyncio.wait([life])
        finally:
            life.cancel()
            await asyncio.wait([life])

    async def _live(self, pod: Pod, node: Node) -> None:
        try:
            await self._fleet.until(lambda: node.ready)
            if violation := sharing_violation(pod, node):
                await self._reject(pod, f"Allocate failed due to rpc error: code = Unknown desc = {violation}")
                return
            pod.job = await self._job(pod)
            pod.is_executed = self._is_named_to_run(pod)
            await self._until_clear(pod, lambda: "hang" in node.faults and (pod.asks_for(TPU) or pod.asks_for(GPU)))
            volumes = await self._mount(pod, node)
            await self._connect(pod, node)
            await self._pull(pod)
            await self._read_variables(pod)
            await self._fleet.until(lambda: node.ready)
            ending = pod.terminated(await self._execute(pod, node, volumes))
        except StartError as error:
            await self._api.warn("Pod", pod.body, "Failed", f"Error: {error}")
            ending = pod.terminated(START_ERROR, reason="StartError", message=str(error))
        except Exception as error:
            logger.exception("Pod %s/%s could not be run", pod.namespace, pod.name)
            pod.say(f"The sandbox could not run this pod: {error}")
            ending = pod.terminated(START_ERROR, reason="StartError", message=str(error))
        finally:
            self._mounter.release(pod)
            self._interfaces.release(pod)
        await self._report(pod, ending)

    def _is_named_to_run(self, pod: Pod) -> bool:
        named = any(fnmatchcase(name, glob) for name in pod.job_names for glob in self._fleet.faults.run_jobs)
        return named and pod.check in (None, USERS_CHECK) and not pod.is_helm_hook

    async def _execute(self, pod: Pod, node: Node, volumes: dict[str, Mounted]) -> int:
        async def started() -> None:
            await self._report(pod, pod.running())

        if pod.is_executed and not self._job_fault(pod):
            return await self._supervise(pod, node, self._containers.run(pod, node, volumes, started))
        await started()
        if code := self._job_fault(pod):
            return self._fail(pod, code)
        if pod.check in ("device-count", "collective"):
            return await self._supervise(pod, node, self._devices.count(pod, node))
        if pod.check == "performance" and pod.asks_for(GPU):
            return await self._supervise(pod, node, self._all_gather.run(pod, node))
        if pod.check in EXECUTED_CHECKS:
            return await self._supervise(pod, node, run_command(pod, volumes))
        if (pod.check or pod.is_helm_hook) and pod.spec["restartPolicy"] != "Always":
            return pod.answer()
        while True:
            await self._fleet.until(lambda: self._job_fault(pod) or not node.ready)
            if node.ready:
                return self._fail(pod, self._job_fault(pod))
            await self._outage(pod, node)
            await started()

    async def _supervise(self, pod: Pod, node: Node, command: Coroutine[Any, Any, int]) -> int:
        """Wait for a command's exit code. A job fault ends the command, and so does the loss of its host."""
        code: int | None = await first(command, self._fleet.until(lambda: self._job_fault(pod) or not node.ready))
        if not node.ready:
            await self._outage(pod, node)
        elif code is None and (fault := self._job_fault(pod)):
            return self._fail(pod, fault)
        return KILLED if code is None else code

    async def _outage(self, pod: Pod, node: Node) -> None:
        """Until its host is back, a pod stays Running and is not Ready."""
        await self._report(pod, pod.running(ready=False))
        await self._fleet.until(lambda: node.ready)

    async def _job(self, pod: Pod) -> Json:
        for owner in pod.body["metadata"].get("ownerReferences", []):
            if owner["kind"] == "Job":
                return await self._api.get(f"/apis/batch/v1/namespaces/{pod.namespace}/jobs/{owner['name']}")
        return {}

    def _job_fault(self, pod: Pod) -> int:
        return self._fleet.job_fault(pod.job_names, pod.attempt)

    def _fail(self, pod: Pod, code: int) -> int:
        pod.say(f"The sandbox's scenario ends this job with exit code {code} (simulated)")
        return code

    async def _mount(self, pod: Pod, node: Node) -> dict[str, Mounted]:
        reported = None
        while True:
            try:
                return await self._mounter.mount(pod, node)
            except VolumeError as error:
                if str(error) != reported:
                    reported = str(error)
                    await self._api.warn("Pod", pod.body, error.reason, reported)
                    await self._report(pod, pod.waiting("ContainerCreating"))
            await asyncio.sleep(0.5)

    async def _connect(self, pod: Pod, node: Node) -> None:
        """A pod does not start while it names a network that its node cannot give it."""
        reported = None
        while problem := await self._interfaces.attach(pod, node):
            if problem != reported:
                reported = problem
                await self._api.warn("Pod", pod.body, "FailedCreatePodSandBox", problem)
                await self._report(pod, pod.waiting("ContainerCreating", problem))
            await asyncio.sleep(0.5)

    async def _pull(self, pod: Pod) -> None:
        images = [container["image"] for container in (*pod.spec.get("initContainers", []), *pod.spec["containers"])]

        def missing() -> list[str]:
            return [image for image in images if any(fnmatchcase(image, glob) for glob in self._fleet.faults.images)]

        for image in missing()[:1]:
            await self._api.warn("Pod", pod.body, "Failed", f'Failed to pull image "{image}": not found')
            await self._until_clear(pod, missing, "ImagePullBackOff", f'Back-off pulling image "{image}"')

    async def _read_variables(self, pod: Pod) -> None:
        """A container is not created until the Secrets and ConfigMaps that its variables name have their keys."""
        while True:
            try:
                return await read_variables(self._api, pod)
            except Missing as error:
                if pod.waiting_for != "CreateContainerConfigError":
                    await self._report(pod, pod.waiting("CreateContainerConfigError", str(error)))
            await asyncio.sleep(0.5)

    async def _until_clear(
        self, pod: Pod, obstacle: Callable[[], object], reason: str = "ContainerCreating", message: str = ""
    ) -> None:
        if obstacle():
            await self._report(pod, pod.waiting(reason, message))
            await self._fleet.until(lambda: not obstacle())

    async def _reject(self, pod: Pod, message: str) -> None:
        pod.waiting_for = reason = "UnexpectedAdmissionError"
        pod.finished = True
        await self._api.warn("Pod", pod.body, reason, message)
        await self._report(
            pod, {"status": {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {message}"}}
        )

    async def _report(self, pod: Pod, status: Json) -> None:
        await self._api.patch(f"{pod.path}/status", status)
