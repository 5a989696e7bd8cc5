"""Judges the slices of a window, and decides which of them to repair."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from hightide.checks.nodes import digest_of, shortfall
from hightide.checks.view import is_ready, pool_of
from hightide.cloud import reservations
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError, NoCapacity, classify
from hightide.planning.inputs import graph_inputs, inputs_of
from hightide.planning.sub_blocks import spare_sub_blocks, with_sub_blocks
from hightide.resources.node_pool import NodePool, gke_fault, zone_sizes
from hightide.spec.slices import Slice, slices
from hightide.spec.values import Json
from hightide.state.record import Record, now
from hightide.windows.capacity import Capacity
from hightide.windows.phase import WindowRun

# New nodes would fail these just the same.
NOT_THE_NODES = ("image", "job", "mount", "queue", "admission", "unschedulable")


@dataclass(frozen=True)
class Health:
    slice: Slice
    state: Literal["good", "changing", "empty", "unchecked", "dead"]
    cause: str = ""
    reason: str = ""
    may_recreate: bool = True


async def diagnose(phase: WindowRun) -> list[Health]:
    session = phase.session
    cluster = await phase.cluster()
    if cluster is None:
        await phase.alert("cluster", "failed", "The cluster is gone. `up` brings it back.", "gone")
        raise HightideError("the cluster is gone")
    pools = {pool["name"]: pool for pool in cluster.get("nodePools", [])}
    nodes: defaultdict[str, list[Json]] = defaultdict(list)
    for node in await in_thread(session.view.nodes):
        nodes[pool_of(node)].append(node)
    return list(
        await asyncio.gather(
            *(in_thread(_health, phase, slice_, pools.get(slice_.name), nodes[slice_.name]) for slice_ in phase.slices)
        )
    )


def _health(phase: WindowRun, slice_: Slice, pool: Json | None, nodes: list[Json]) -> Health:
    session = phase.session
    if pool is None:
        return Health(slice_, "empty")
    missing, fault = shortfall(slice_, nodes), gke_fault(pool)
    if NodePool(slice_.name).is_busy(pool) and missing:
        return Health(slice_, "changing")
    if not nodes and fault:
        return Health(slice_, "dead", "stockout" if isinstance(classify(0, fault), NoCapacity) else "error", fault)
    if not nodes and missing and not any(zone_sizes(session.cloud, pool)):
        return Health(slice_, "empty")
    if missing:
        # One lost host ends a slice. Elsewhere the other nodes' jobs are alive, and a repair must not stop them.
        survivors = [] if slice_.pool.is_multi_host else session.view.users_pods(list(filter(is_ready, nodes)))
        return Health(slice_, "dead", "nodes", missing, may_recreate=not survivors)
    verdict = session.state.record.verdicts.get(f"slice/{slice_.name}")
    latest = phase.window.latest(slice_.name)
    is_busy = (
        bool(nodes)
        and (verdict is None or verdict.failed or verdict.basis != digest_of(nodes))
        and bool(session.view.users_pods(nodes))
    )
    if verdict and verdict.basis == digest_of(nodes):
        failed = next((check for check in verdict.checks if check.status == "failed"), None)
        if failed and failed.cause != "nodes":
            return Health(
                slice_, "dead", failed.cause, failed.reason, not is_busy and failed.cause not in NOT_THE_NODES
            )
        if not failed and latest and latest.state == "usable" and slice_.name in session.state.record.released:
            return Health(slice_, "good")
    if is_busy:
        # Users' pods took it before a check could run, as happens whenever a pool scales up.
        session.mark(slice_.name, "usable", "busy with users' pods, so not validated")
        return Health(slice_, "good")
    return Health(slice_, "unchecked")


async def due_for_action(phase: WindowRun, found: list[Health]) -> list[Health]:
    """List the slices to check, to take out of the queue, to fill or to re-create now."""
    window, capacity = phase.window, Capacity(phase.session)
    due = [health for health in found if health.state == "unchecked"]
    due += [
        health
        for health in found
        if health.state == "dead" and health.slice.name in phase.session.state.record.released
    ]
    if window.repairs_paused:
        return due
    for health in (health for health in found if health.state == "empty"):
        latest = window.latest(health.slice.name)
        refused = latest is not None and (latest.state == "dead" or (latest.state == "waiting" and latest.detail))
        if (not refused or _may_retry(phase, health)) and await _can_fill(phase, capacity, health.slice):
            due.append(health)
    return due + [health for health in await to_recreate(phase, found) if health not in due]


async def _can_fill(phase: WindowRun, capacity: Capacity, slice_: Slice) -> bool:
    if slice_.is_placed:
        return await capacity.is_there(slice_)
    session = phase.session
    naming = inputs_of(session).naming
    return await in_thread(with_sub_blocks, session.cloud, session.config, naming, False) != naming


def _may_retry(phase: WindowRun, health: Health) -> bool:
    window, name = phase.window, health.slice.name
    latest = window.latest(name)
    if latest is None or latest.state == "waiting":
        # Capacity may return at any time, so a stockout spends no budget. A reservation says when it has.
        told = health.state == "empty" and health.slice.reservation is not None
        return latest is None or _has_passed(
            phase, latest.time, timedelta(minutes=1) if told else phase.settings.repair.grace
        )
    within_budget = window.repairs.get(name, 0) < phase.settings.repair.budget
    return within_budget and _has_passed(phase, latest.time, phase.settings.repair.grace)


def _has_passed(phase: WindowRun, since: datetime, wait: timedelta) -> bool:
    return (now() - since).total_seconds() >= phase.session.cloud.connection.scaled(wait.total_seconds())


def all_fail_alike(causes: list[str], slice_count: int) -> bool:
    """Return whether several slices are all dead of one cause, which new nodes would not cure."""
    return len(causes) == slice_count > 1 and len(set(causes)) == 1 and "stockout" not in causes


async def to_recreate(phase: WindowRun, found: list[Health]) -> list[Health]:
    dead = [health for health in found if health.state == "dead"]
    if phase.window.repairs_paused:
        return []
    if all_fail_alike([health.cause for health in dead], len(found)):
        text = f"Every slice fails the same way, so new nodes would not help: {dead[0].reason}"
        await phase.alert("repairs", "repairs stopped", text, dead[0].cause)
        return []
    budget = phase.settings.repair.budget
    if spent := [
        health.slice.name
        for health in dead
        if phase.window.repairs.get(health.slice.name, 0) >= budget and health.cause != "stockout"
    ]:
        await phase.alert(
            "repairs",
            "repairs stopped",
            f"The budget of {budget} repairs is spent for {', '.join(spent)}.",
            " ".join(spent),
        )
    return [health for health in dead if health.may_recreate and _may_retry(phase, health)]


def move_to_spare(phase: WindowRun, slice_: Slice) -> Callable[[Record], None] | None:
    """Return the edit that moves a slice off a degraded sub-block, where it would only die again."""
    session = phase.session
    assert slice_.reservation is not None
    listed = reservations.sub_blocks(session.cloud.google, slice_.reservation, slice_.zones[0])
    if any(block.key == slice_.sub_block_key and block.healthy for block in listed):
        return None
    taken = {path for chosen in session.state.record.sub_blocks.values() for path in chosen.values()}
    spares = spare_sub_blocks(session.cloud, session.config, slice_.pool, taken, len(listed), healthy_only=True)

    def move(record: Record) -> None:
        naming = graph_inputs(record, session.config, phase.window).naming
        chosen = record.sub_blocks.get(naming.choice_key(slice_.pool), {})
        spare = next((key for key in spares if key not in chosen), None)
        if spare and chosen.pop(slice_.sub_block_key or "", None):
            chosen[spare] = spares[spare]
            successor = next(
                other
                for other in slices(session.config, naming)
                if (other.pool, other.sub_block_key) == (slice_.pool, spare)
            )
            record.windows[phase.window.id].rename(slice_.name, successor.name)

    return move
