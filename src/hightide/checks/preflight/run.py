"""Every topic at once. Nothing here writes."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from datetime import datetime

from hightide.checks.preflight import (
    agents,
    apis,
    egress,
    fast_network,
    host_maintenance,
    names,
    permissions,
    places,
    policies,
    quotas,
    ranges,
    reservations,
    secrets,
    versions,
)
from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.existing import cluster, maintenance
from hightide.checks.preflight.fallbacks import as_asked, with_fallbacks
from hightide.checks.preflight.findings import each
from hightide.cloud.cloud import Cloud
from hightide.resources.graph import Graph
from hightide.spec.config import Config
from hightide.spec.slices import Slice
from hightide.state.checks import Check

TOPICS: dict[str, Callable[[PreflightContext], Awaitable[list[Check]]]] = {
    "api": apis.check,
    "permission": permissions.check,
    "service-agent": agents.check,
    "cluster": cluster.check,
    "maintenance": maintenance.check,
    "host-maintenance": host_maintenance.check,
    "place": places.check,
    "version": versions.check,
    "reservation": reservations.check,
    "quota": quotas.check,
    "range": ranges.check,
    "name": names.check,
    "org-policy": policies.check,
    "egress": egress.check,
    "network": fast_network.check,
    "secret": secrets.check,
}


async def preflight(
    cloud: Cloud,
    config: Config,
    graph: Graph,
    slices: list[Slice],
    times: tuple[datetime, datetime] | None = None,
    cloud_only: bool = False,
) -> list[Check]:
    """Only a `failed` finding should stop a run. With `times`, capacity is judged for that window, not for now."""
    context = PreflightContext(cloud, config, graph, as_asked(slices), times, cloud_only)
    context.has_system_pool = config.cluster.system_pool.name in await context.our_pools
    return await with_fallbacks(context, slices, await _run_topics(context, TOPICS), _run_topics)


async def _run_topics(context: PreflightContext, kinds: Collection[str]) -> list[Check]:
    answers = await asyncio.gather(*(each({context.config.project: TOPICS[kind](context)}) for kind in kinds))
    return [one.model_copy(update={"kind": kind}) for kind, found in zip(kinds, answers, strict=True) for one in found]
