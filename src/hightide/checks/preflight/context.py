"""What is planned, and the reads of the cloud that several topics share."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

from hightide.cloud.apis import Api, compute
from hightide.cloud.cloud import Cloud, in_thread
from hightide.cloud.errors import HightideError
from hightide.resources.base import OWNER_LABEL, Resource
from hightide.resources.fields import at, last_part
from hightide.resources.graph import Graph
from hightide.spec.config import Config
from hightide.spec.slices import Slice
from hightide.spec.system_pool import system_pool
from hightide.spec.values import Json

T = TypeVar("T")


@dataclass(frozen=True)
class LivePool:
    body: Json
    nodes: int


@dataclass
class PreflightContext:
    cloud: Cloud
    config: Config
    graph: Graph
    slices: list[Slice]
    times: tuple[datetime, datetime] | None
    cloud_only: bool = False
    """The run will do nothing in Kubernetes, so it needs no way in, and no rights or room there."""
    has_system_pool: bool = False
    _reads: dict[Hashable, asyncio.Future[Any]] = field(default_factory=dict)

    @property
    def system_slice(self) -> Slice:
        # One that exists may keep a smaller size than a new one would get, so only what is written is certain.
        pool = self.config.cluster.system_pool.as_pool() if self.has_system_pool else system_pool(self.config)
        return Slice(pool.name, pool, tuple(self.config.zones_of(pool)), None)

    @property
    def all_slices(self) -> list[Slice]:
        return self.slices if self.config.cluster.existing else [self.system_slice, *self.slices]

    @property
    def cluster(self) -> Resource:
        return self.graph[f"cluster/{self.config.cluster_name}"]

    @property
    def named(self) -> list[Resource]:
        """What has a name of its own in Google Cloud. Node pools are read with their cluster, all in one call."""
        return [one for one in self.graph.values() if not one.in_cluster and one.kind not in ("node_pool", "iam_grant")]

    def of_kind(self, *kinds: str) -> list[Resource]:
        return [one for one in self.graph.values() if one.kind in kinds]

    async def once(self, call: Callable[..., T], *arguments: Hashable, **keywords: Hashable) -> T:
        """Runs a blocking read in a thread. All who ask the same get the one answer, or the one error."""
        key = (call, arguments, tuple(keywords.items()))
        if key not in self._reads:
            self._reads[key] = asyncio.ensure_future(in_thread(call, *arguments, **keywords))
        answer: T = await self._reads[key]
        return answer

    async def find(self, api: Api, method: str, **request: Hashable) -> Json | None:
        return await self.once(self.cloud.google.find, api, method, **request)

    async def items(self, collection: str, **request: Hashable) -> list[Json]:
        return await self.once(self.cloud.google.items, compute(collection), "list", **request)

    async def everywhere(self, collection: str, project: str | None) -> list[Json]:
        """A Compute collection across all regions or zones."""
        pages = await self.once(self.cloud.google.pages, compute(collection), "aggregated_list", project=project)
        field = collection[0].lower() + collection[1:]
        return [one for page in pages for place in page.get("items", {}).values() for one in place.get(field, [])]

    async def project_number(self) -> str:
        return str(await self.once(getattr, self.cloud, "project_number"))

    async def observe(self, resource: Resource) -> Json | None:
        return await self.once(resource.observe, self.cloud)

    async def exists(self, resource: Resource) -> bool:
        """False also where it cannot be read, so that what its creation takes is still checked."""
        with suppress(HightideError):
            return await self.observe(resource) is not None
        return False

    async def can_read(self, *resources: Resource) -> bool:
        answers = await asyncio.gather(*map(self.observe, resources), return_exceptions=True)
        return not any(isinstance(answer, Exception) for answer in answers)

    async def to_create(self, *kinds: str) -> list[Resource]:
        wanted = [one for one in self.named if one.kind in kinds and not one.attached]
        there = await asyncio.gather(*map(self.exists, wanted))
        return [one for one, exists in zip(wanted, there, strict=True) if not exists]

    async def live_cluster(self) -> Json | None:
        """Return the cluster that the pools go into, if it exists and can be read. A namesake is none."""
        with suppress(HightideError):
            seen = await self.observe(self.cluster)
            return seen if seen and (self.config.cluster.existing or self.cluster.is_ours(self.cloud, seen)) else None
        return None

    async def is_up(self) -> bool:
        """Return whether this configuration has been brought up, at least in part."""
        return bool(await self.our_pools if self.config.cluster.existing else await self.live_cluster())

    async def has_private_nodes(self, request: Json) -> bool:
        """Return whether a node pool made by this request has no public addresses."""
        usual = self.config.cluster.private_nodes
        if self.config.cluster.existing and (cluster := await self.live_cluster()):
            older = at(cluster, "privateClusterConfig.enablePrivateNodes", False)
            usual = at(cluster, "networkConfig.defaultEnablePrivateNodes", older)
        return bool(at(request, "networkConfig.enablePrivateNodes", usual))

    @cached_property
    def our_pools(self) -> Awaitable[dict[str, LivePool]]:
        """Also those of other windows, and those that have left the configuration."""
        return asyncio.ensure_future(self._read_pools())

    async def _read_pools(self) -> dict[str, LivePool]:
        listed = (await self.live_cluster() or {}).get("nodePools", [])
        ours = [one for one in listed if at(one, "config.resourceLabels", {}).get(OWNER_LABEL) == self.cloud.mark]
        return await self.with_sizes(ours)

    async def with_sizes(self, pools: list[Json]) -> dict[str, LivePool]:
        """Where the instance groups cannot be read, a pool is taken to have the size that it was created with."""
        zones = {url.split("/")[-3] for one in pools for url in one.get("instanceGroupUrls", [])}
        lists = (self.items("InstanceGroupManagers", project=self.cloud.project, zone=zone) for zone in zones)
        try:
            sizes = {one["name"]: one.get("targetSize", 0) for some in await asyncio.gather(*lists) for one in some}
        except HightideError:
            return {one["name"]: LivePool(one, one.get("initialNodeCount", 0) * len(one["locations"])) for one in pools}
        return {
            one["name"]: LivePool(one, sum(sizes.get(last_part(url), 0) for url in one.get("instanceGroupUrls", [])))
            for one in pools
        }
