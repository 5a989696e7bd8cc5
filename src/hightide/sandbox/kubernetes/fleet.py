"""A cluster's virtual nodes, kept in step with its pools and with the host faults."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase

from hightide.sandbox.kubernetes.api import Api, ClusterError, Json
from hightide.sandbox.kubernetes.faults import Faults, HostFault, JobFault, MaintenanceEvent
from hightide.sandbox.kubernetes.maintenance import Maintenance
from hightide.sandbox.kubernetes.pools import Node, Pool, stamped


class Fleet:
    """Nodes send no heartbeats and cost nothing while they do not change."""

    def __init__(self, api: Api, cluster: Json, faults: Faults) -> None:
        self.cluster, self.faults = cluster, faults
        self.pools: dict[str, Pool] = {}
        self.members: dict[str, list[Node]] = {}
        self.nodes: dict[str, Node] = {}
        self._api = api
        self._lock = asyncio.Lock()
        self._changed = asyncio.Event()
        self._published: dict[str, Json] = {}
        # For each fault and pool, the first node of each incarnation that has had the fault.
        self._struck: defaultdict[HostFault, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._ended: defaultdict[JobFault, set[str]] = defaultdict(set)  # the attempts that each fault has ended
        self._triggered: dict[HostFault, asyncio.Task[None]] = {}  # the faults whose `after_log` has been logged
        self._maintenance: dict[MaintenanceEvent, Maintenance] = {}
        self._follow_maintenance()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition on the nodes or the faults."""
        while not condition():
            await self._changed.wait()

    async def set_pool(self, body: Json, count: int) -> None:
        async with self._lock:
            # GKE decides on the GPU taint once, when the pool is made.
            before = self.pools.get(body["name"])
            taint_gpus = before.taint_gpus if before else any(not other.gpu for other in self.pools.values())
            pool = self.pools[body["name"]] = Pool(body, self.cluster, taint_gpus)
            await self._resize(pool, count)

    @asynccontextmanager
    async def without_nodes(self, pools: Iterable[str]) -> AsyncIterator[None]:
        """Delete these pools' nodes, and afterwards give new ones to those that nobody has deleted or refilled."""
        async with self._lock:
            had = {name: (self.members[name], len(self.members[name])) for name in pools if name in self.pools}
            for name in had:
                await self._resize(self.pools[name], 0)
        yield
        async with self._lock:
            for name, (members, count) in had.items():
                if self.members.get(name) is members and not members:
                    await self._resize(self.pools[name], count)

    async def remove_pool(self, name: str) -> None:
        async with self._lock:
            self.pools.pop(name, None)
            await self._shrink(name, 0)
            del self.members[name]
            self._notify()

    async def set_faults(self, faults: Faults) -> None:
        async with self._lock:
            self.faults = faults
            for lifted in self._struck.keys() - faults.hosts:
                del self._struck[lifted]
            for ended in self._ended.keys() - faults.jobs:
                del self._ended[ended]
            self._triggered = {fault: task for fault, task in self._triggered.items() if fault in faults.hosts}
            self._follow_maintenance()
            await self._publish(self.pools)

    async def annotations(self, node: str) -> Json:
        live = await self._api.get(f"/api/v1/nodes/{node}") or {}
        return dict(live.get("metadata", {}).get("annotations", {}))

    def notice_log(self, node: Node, line: str) -> None:
        """Begin the host faults that were waiting for this line."""
        for fault in self.faults.hosts:
            here = fnmatchcase(node.pool.name, fault.pool) and fault.host in ("*", node.host)
            if here and fault.after_log and fault not in self._triggered and fault.after_log.search(line):
                self._triggered[fault] = asyncio.create_task(self.publish_all())

    def job_fault(self, names: list[str], attempt: str) -> int:
        """The exit code with which the scenario ends this attempt of a job, or 0."""
        for fault in self.faults.jobs:
            if any(fnmatchcase(name, fault.job) for name in names):
                ended = self._ended[fault]
                if fault.times is None or len(ended) < fault.times:
                    ended.add(attempt)
                if attempt in ended:
                    return fault.exit_code
        return 0

    async def publish_all(self) -> None:
        with suppress(ClusterError):  # The cluster may be stopping.
            async with self._lock:
                await self._publish(self.pools)

    def _follow_maintenance(self) -> None:
        """Begin the scenario's new events. One that is lifted ends by itself."""
        self._maintenance = {
            event: self._maintenance.get(event) or Maintenance(self._api, self, event)
            for event in self.faults.maintenance
        }

    async def _resize(self, pool: Pool, count: int) -> None:
        members = await self._shrink(pool.name, count)
        stem = f"gke-{self.cluster['name'][:20].rstrip('-')}-{pool.name[:20].rstrip('-')}-{secrets.token_hex(4)}"
        members += [Node(f"{stem}-{host}", pool, host) for host in range(len(members), count)]
        for node in members:
            node.pool = pool
            self.nodes[node.name] = node
        await self._publish([pool.name])

    async def _shrink(self, pool: str, count: int) -> list[Node]:
        members = self.members.setdefault(pool, [])
        surplus = members[count:]
        await asyncio.gather(*(self._api.delete(f"/api/v1/nodes/{node.name}") for node in surplus))
        del members[count:]
        for node in surplus:
            del self.nodes[node.name]
            self._published.pop(node.name, None)
        return members

    async def _publish(self, pools: Iterable[str]) -> None:
        nodes = []
        for pool in pools:
            faults = [fault for fault in self.faults.hosts if self._strikes(fault, pool)]
            for node in self.members[pool]:
                node.faults = {fault.fault for fault in faults if fault.host in ("*", node.host)}
                coming = (
                    one.event.at for one in self._maintenance.values() if not one.has_begun and one.concerns(node)
                )
                node.maintenance_at = min(filter(None, coming), default=None)
                nodes.append(node)
        await asyncio.gather(*map(self._publish_node, nodes))
        self._notify()

    def _strikes(self, fault: HostFault, pool: str) -> bool:
        if not (self.members[pool] and fnmatchcase(pool, fault.pool)):
            return False
        if fault.after_log and fault not in self._triggered:
            return False
        struck, incarnation = self._struck[fault][pool], self.members[pool][0].name
        if fault.times is None or len(struck) < fault.times:
            struck.add(incarnation)
        return incarnation in struck

    async def _publish_node(self, node: Node) -> None:
        new, old = node.manifest(), self._published.get(node.name)
        path = f"/api/v1/nodes/{node.name}"
        if old is None:
            await self._api.create("/api/v1/nodes", new | {"status": stamped(new["status"])})
        elif new != old and (live := await self._api.get(path)):
            # Labels and taints that users added stay.
            ours = {(taint["key"], taint["effect"]) for taint in old["spec"]["taints"] + new["spec"]["taints"]}
            theirs = [taint for taint in live["spec"].get("taints", []) if (taint["key"], taint["effect"]) not in ours]
            labels = dict.fromkeys(old["metadata"]["labels"]) | new["metadata"]["labels"]
            await self._api.patch(
                path, {"metadata": {"labels": labels}, "spec": {"taints": new["spec"]["taints"] + theirs}}
            )
            if new["status"] != old["status"]:
                await self._api.patch(f"{path}/status", {"status": stamped(new["status"])})
        self._published[node.name] = new

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
