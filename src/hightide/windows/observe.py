"""Looking at the cloud, for `judge` and `decide`. What cannot be read is reported as unknown, never as absent."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from hightide.checks.nodes import cordon_of, digest_of, shortfall
from hightide.checks.view import has_notice, is_ready, name_of, pool_of, uses_accelerators
from hightide.cloud import reservations
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError, Transient, is_stockout
from hightide.planning.inputs import inputs_of
from hightide.planning.sub_blocks import with_sub_blocks
from hightide.resources.cluster import Cluster
from hightide.resources.node_pool import NodePool, gke_fault, window_label, zone_sizes
from hightide.session import Session
from hightide.spec.slices import Slice
from hightide.spec.values import Json
from hightide.state.record import CLUSTER, WindowRecord, now
from hightide.windows.capacity import Capacity
from hightide.windows.health import Facts, Health, judge

T = TypeVar("T")
NodesByPool = defaultdict[str, list[Json]]
PATIENCE_SECONDS = 60


async def in_time(reading: Awaitable[T], seconds: float = PATIENCE_SECONDS) -> T:
    """Give a read a deadline, so that a server that hangs cannot hold up an alert or a close."""
    try:
        async with asyncio.timeout(seconds):
            return await reading
    except TimeoutError:
        raise Transient(f"there was no answer within {seconds:.0f} s") from None


async def read_pools(session: Session) -> dict[str, Json]:
    """Return our node pools as GKE has them. The cluster is there as CLUSTER, in place of its system pool."""
    cloud, config = session.cloud, session.config
    cluster = Cluster(config.cluster_name, location=config.location)
    seen = await in_thread(cluster.observe, cloud)
    if seen is None or not cluster.is_ours(cloud, seen):
        return {}
    pools = {pool.name: pool.body for pool in cluster.pools(cloud, seen) if pool.is_ours(cloud, pool.body)}
    pools.pop(config.cluster.system_pool.name, None)
    return {CLUSTER: seen} | pools


def labels_of(pools: dict[str, Json]) -> dict[str, str]:
    return {name: window_label(pool) for name, pool in pools.items()}


async def pool_labels(session: Session) -> dict[str, str] | None:
    """Return each pool's window label, or None if GKE cannot be read. A window can be booked before its API is on."""
    with suppress(HightideError):
        return labels_of(await read_pools(session))
    return None


async def other_clusters(session: Session) -> dict[str, str]:
    """Return our clusters under another name or in another place, which a teardown would delete too."""
    cloud = session.cloud
    found = (one for one in await in_thread(Cluster.discover, cloud) if one.is_ours(cloud, one.body))
    return {f"(cluster {one.name})": "" for one in found if one.path(cloud) != session.config.cluster_path}


async def pools_in_use(session: Session) -> tuple[set[str] | None, set[str]]:
    """Return the pools on which users' pods run, or None if that cannot be read, and those where one has no notice."""

    def read() -> tuple[set[str], set[str]]:
        pods, system = session.view.users_pods(), session.config.cluster.system_pool.name
        pools = {name_of(node): CLUSTER if pool_of(node) == system else pool_of(node) for node in session.view.nodes()}
        placed = [(pools[pod["spec"]["nodeName"]], pod) for pod in pods if pod["spec"]["nodeName"] in pools]
        return {pool for pool, _ in placed}, {pool for pool, pod in placed if not has_notice(pod)}

    with suppress(HightideError):
        return await in_time(in_thread(read), 20)
    return None, set()


async def reserved_times(session: Session, window: WindowRecord) -> dict[str, tuple[datetime, datetime]]:
    """Return the times that the window's future reservation has now, if it has one that can be read."""
    with suppress(HightideError):
        if window.reservation:
            reading = in_thread(reservations.future_of, session.cloud.google, session.config, window.source)
            return {window.id: reservations.times_of(await in_time(reading, 10))}
    return {}


async def read_nodes(session: Session, node_pool: str | None = None) -> NodesByPool:
    nodes: NodesByPool = defaultdict(list)
    for node in await in_thread(session.view.nodes, node_pool):
        nodes[pool_of(node)].append(node)
    return nodes


async def read_health(
    session: Session, slices: Sequence[Slice], pools: dict[str, Json] | None = None, nodes: NodesByPool | None = None
) -> list[Health]:
    """Judge slices as they are now, by the record as the session last read it. What is not given is read."""
    try:
        facts = await in_time(_read_facts(session, slices, pools, nodes))
    except HightideError as error:
        facts = unreadable(slices, str(error))
    return [judge_now(session, one) for one in facts]


def judge_now(session: Session, facts: Facts) -> Health:
    verdict = session.state.record.verdicts.get(f"slice/{facts.name}")
    return judge(facts, verdict, session.latest(facts.name), now(), session.cloud.connection.speed)


def unreadable(slices: Sequence[Slice], reason: str) -> list[Facts]:
    return [replace(_known_of(slice_), unreadable=reason) for slice_ in slices]


def _known_of(slice_: Slice) -> Facts:
    pool = slice_.pool
    return Facts(slice_.name, is_paid=pool.is_paid_capacity, scales=pool.scales, is_multi_host=pool.is_multi_host)


async def _read_facts(
    session: Session, slices: Sequence[Slice], pools: dict[str, Json] | None, nodes: NodesByPool | None
) -> list[Facts]:
    pools = await read_pools(session) if pools is None else pools
    if nodes is None:
        nodes = await read_nodes(session) if any(slice_.name in pools for slice_ in slices) else defaultdict(list)
    found = await asyncio.gather(
        *(in_thread(_facts_of, session, slice_, pools.get(slice_.name), nodes[slice_.name]) for slice_ in slices)
    )
    # Pods matter only on a slice that is not ready, and listing them all is the dearest read.
    troubled = [facts for facts in found if facts.nodes and judge_now(session, facts).state != "ready"]
    pods = await in_thread(session.view.users_pods) if troubled else []
    capacity, all_facts = Capacity(session), []
    for slice_, facts in zip(slices, found, strict=True):
        if facts.pool in ("absent", "empty") and not slice_.pool.scales:
            facts = replace(facts, has_capacity=await _take_capacity(session, capacity, slice_))
        all_facts.append(_with_pods(facts, nodes[slice_.name], pods))
    return all_facts


def _facts_of(session: Session, slice_: Slice, pool: Json | None, nodes: list[Json]) -> Facts:
    if pool is None:
        return _known_of(slice_)
    missing, fault = shortfall(slice_, nodes) or "", gke_fault(pool) or ""
    is_busy = NodePool(slice_.name).is_busy(pool)
    # A pool of a fixed size of 0 has all its nodes, and still nothing can run on it.
    wants_nodes = bool(missing) or (slice_.pool.is_paid_capacity and not slice_.pool.scales)
    is_empty = wants_nodes and not (nodes or fault or is_busy or any(zone_sizes(session.cloud, pool)))
    return replace(
        _known_of(slice_),
        pool="busy" if is_busy else "empty" if is_empty else "there",
        fault=fault,
        is_stockout=bool(fault) and is_stockout(pool),
        nodes=len(nodes),
        missing=missing,
        basis=digest_of(nodes),
        cordon=cordon_of(nodes, session.latest(slice_.name)),
    )


def _with_pods(facts: Facts, nodes: list[Json], pods: list[Json]) -> Facts:
    is_up = {name_of(node): is_ready(node) for node in nodes}
    here = [pod for pod in pods if pod["spec"]["nodeName"] in is_up]
    return replace(
        facts,
        chips_in_use=any(map(uses_accelerators, here)),
        has_live_pods=any(is_up[pod["spec"]["nodeName"]] for pod in here),
    )


async def _take_capacity(session: Session, capacity: Capacity, slice_: Slice) -> bool:
    """Return whether the reservation has hosts for the slice, besides those counted for the slices before it."""
    if not slice_.is_placed:
        naming = inputs_of(session).naming
        return await in_thread(with_sub_blocks, session.cloud, session.config, naming, False) != naming
    if is_there := await capacity.is_there(slice_):
        await capacity.claim(slice_)
    return is_there
