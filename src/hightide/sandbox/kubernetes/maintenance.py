"""A host maintenance, as GKE's pages describe it: labels, a taint, evictions, and nodes that go down and come back."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from hightide.sandbox.kubernetes.api import Api, ClusterError, Json
from hightide.sandbox.kubernetes.faults import MaintenanceEvent
from hightide.sandbox.kubernetes.pools import MaintenanceStage, Node

if TYPE_CHECKING:
    from hightide.sandbox.kubernetes.fleet import Fleet

SETTINGS = "/api/v1/namespaces/kube-system/configmaps/gke-disruption-handling"
POLL_SECONDS = 0.25


class Maintenance:
    """One event of the scenario in one cluster. Taking it out of the scenario cancels it, or ends it."""

    def __init__(self, api: Api, fleet: "Fleet", event: MaintenanceEvent) -> None:
        self._api, self._fleet, self.event = api, fleet, event
        self.has_begun = False
        self.task = asyncio.create_task(self._run())

    def concerns(self, node: Node) -> bool:
        """Other machines migrate live, and a multi-host slice is taken whole."""
        pool = node.pool
        is_named = fnmatchcase(pool.name, self.event.pool) and (
            pool.slice_hosts > 1 or self.event.host in ("*", node.host)
        )
        return is_named and bool(pool.machine.tpu or pool.gpu)

    async def _run(self) -> None:
        event = self.event
        with suppress(ClusterError):  # The cluster may be stopping.
            await self._wait(event.at.timestamp() - time.time() if event.at else 0)
            await self._wait(None, self._has_nodes)
            await self._wait(event.delay)
            nodes, self.has_begun = self._nodes() if self._lasts else [], True
            if self._lasts and await self._is_graceful():
                await self._stop_pods(nodes)
            if self._lasts:
                await self._take(nodes)
            await self._mark(nodes, None)

    async def _stop_pods(self, nodes: list[Node]) -> None:
        async def are_gone() -> bool:
            return not await self._pods_on(nodes)

        await self._mark(nodes, "stopping")
        for pod in await self._pods_on(nodes):
            name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            with suppress(ClusterError):  # It has gone, or a disruption budget holds it until the host goes.
                await self._api.create(f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", eviction)
        await self._wait(self.event.notice, are_gone)
        await self._mark(nodes, "stopped")

    async def _take(self, nodes: list[Node]) -> None:
        await self._mark(nodes, "down")
        slices = {node.pool.name for node in nodes if node.pool.slice_hosts > 1 and self.event.recreates}
        async with self._fleet.without_nodes(slices):
            await self._wait(self.event.seconds)

    @property
    def _lasts(self) -> bool:
        return self.event in self._fleet.faults.maintenance

    def _nodes(self) -> list[Node]:
        return list(filter(self.concerns, self._fleet.nodes.values()))

    async def _has_nodes(self) -> bool:
        return bool(self._nodes())

    async def _mark(self, nodes: list[Node], stage: MaintenanceStage | None) -> None:
        for node in nodes:
            node.maintenance = stage
            node.is_stopped_gracefully = stage == "stopping" or (node.is_stopped_gracefully and stage is not None)
        await self._fleet.publish_all()

    async def _wait(self, seconds: float | None, is_done: Callable[[], Awaitable[bool]] | None = None) -> None:
        began = time.monotonic()
        while self._lasts and (seconds is None or time.monotonic() < began + seconds):
            if is_done and await is_done():
                return
            await asyncio.sleep(POLL_SECONDS)
            await self._api.get("/version")  # This raises once the cluster has stopped.

    async def _pods_on(self, nodes: list[Node]) -> list[Json]:
        names = {node.name for node in nodes}
        pods = await self._api.items("/api/v1/pods?fieldSelector=status.phase!=Succeeded,status.phase!=Failed")
        return [pod for pod in pods if pod["spec"].get("nodeName") in names and not _is_a_daemon(pod)]

    async def _is_graceful(self) -> bool:
        text = (await self._api.get(SETTINGS)).get("data", {}).get("maintenance-experience.yaml")
        if text is None:
            # Of the sandbox's versions, only those before 1.33 have it on by default.
            return int(self._fleet.cluster["currentMasterVersion"].split(".")[1]) < 33
        with suppress(YAMLError, AttributeError):
            return YAML(typ="safe").load(text).get("gracefulTermination") is True
        return False


def _is_a_daemon(pod: Json) -> bool:
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", []))
