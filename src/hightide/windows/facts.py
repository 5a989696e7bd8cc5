"""Reading the facts of slices, for `judge`. What cannot be read is reported as unknown, never as absent."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from hightide.checks.maintenance import is_in_maintenance, scheduled_starts
from hightide.checks.nodes import cordon_of, digest_of, shortfall
from hightide.checks.view import is_ready, name_of, pool_of, uses_accelerators
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError, is_stockout
from hightide.planning.inputs import inputs_of
from hightide.planning.sub_blocks import with_sub_blocks
from hightide.resources.node_pool import NodePool, gke_fault, is_preemptible, zone_sizes
from hightide.session import Session
from hightide.spec.slices import Slice, alternatives
from hightide.spec.values import Json
from hightide.state.stored import now
from hightide.windows.capacity import Capacity
from hightide.windows.health import Facts, Health, judge, with_choice
from hightide.windows.observe import in_time, read_pools

NodesByPool = defaultdict[str, list[Json]]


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
        facts = _with_choice(facts, slice_, session)
        if facts.pool in ("absent", "empty") and not (slice_.pool.scales or slice_.pool.fallback):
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
        _with_maintenance(_known_of(slice_), session, nodes),
        pool="busy" if is_busy else "empty" if is_empty else "there",
        fault=fault,
        is_stockout=bool(fault) and is_stockout(pool),
        is_preemptible=is_preemptible(pool),
        nodes=len(nodes),
        missing=missing,
        basis=digest_of(nodes),
        cordon=cordon_of(nodes, session.latest(slice_.name)),
    )


def _with_maintenance(facts: Facts, session: Session, nodes: list[Json]) -> Facts:
    window = session.window and session.state.record.windows.get(session.window.id)
    return replace(
        facts,
        maintenance_starts=scheduled_starts(nodes),
        is_in_maintenance=any(map(is_in_maintenance, nodes)),
        maintenance=window.maintenance.get(facts.name) if window else None,
    )


def maintenance_of(session: Session, slice_: Slice, nodes: list[Json]) -> str:
    """Say so if these nodes, or the lack of them, show that a slice is in maintenance. This reads nothing more."""
    seen = replace(_known_of(slice_), pool="there", nodes=len(nodes), missing=shortfall(slice_, nodes) or "")
    health = judge_now(session, _with_maintenance(seen, session, nodes))
    return health.reason if health.is_in_maintenance else ""


def _with_choice(facts: Facts, slice_: Slice, session: Session) -> Facts:
    choice = session.state.record.choices.get(slice_.name) if slice_.pool.fallback else None
    return with_choice(facts, choice, alternatives(session.config, slice_)[0].source)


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
