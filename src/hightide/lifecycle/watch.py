"""Keeping a window's slices alive: compare reserved, Ready and validated, and lock only to mend."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Literal

from hightide.checks.view import is_ready, pool_of
from hightide.cloud import reservations
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError, Locked, LockLost, NoCapacity, classify
from hightide.lifecycle.bring_up import Intent, converge
from hightide.lifecycle.capacity import Capacity
from hightide.lifecycle.opening import fill, has_capacity
from hightide.lifecycle.phase import NothingToDo, WindowRun
from hightide.lifecycle.release import Releases, basis_of
from hightide.lifecycle.situation import situation_of, spare_sub_blocks, with_sub_blocks
from hightide.lifecycle.summary import Summary
from hightide.lifecycle.validation import shortfall
from hightide.resources.node_pool import NodePool, gke_fault, zone_sizes
from hightide.spec.slices import Slice, slices
from hightide.spec.values import Json
from hightide.state.record import Record, WindowRecord, now

log = logging.getLogger("hightide")

INTERVAL_SECONDS = 20
# New nodes would fail these just the same.
_NOT_THE_NODES = ("image", "job", "mount", "queue", "admission", "unschedulable")
_OPENING = "(opening)"


@dataclass(frozen=True)
class Health:
    slice: Slice
    state: Literal["good", "changing", "empty", "unproven", "dead"]
    cause: str = ""
    reason: str = ""
    may_recreate: bool = True


async def watch(phase: WindowRun) -> Summary:
    while now() < phase.drain_time:
        try:
            await look_once(await phase.refresh())
        except (Locked, LockLost):
            pass
        except HightideError as error:
            # Unreadable is not dead.
            log.warning("Could not look after the slices this time: %s", error)
        pause = phase.run.cloud.connection.scaled(INTERVAL_SECONDS, at_least=1)
        await asyncio.sleep(min(pause, (phase.drain_time - now()).total_seconds()))
    repairs = [
        f"{name} was re-created {times} time(s)." for name, times in phase.window.repairs.items() if name != _OPENING
    ]
    return Summary(status="watched", notes=repairs)


async def look_once(phase: WindowRun) -> None:
    run, window = phase.run, phase.window
    if window.state in ("draining", "closing"):
        raise NothingToDo(f"The window is {window.state}.")
    if not window.opened:
        await _open_in_its_stead(phase)
        if not (phase.window.opened or phase.window.repairs.get(_OPENING, 0) > phase.settings.repair.budget):
            return
    found = await diagnose(phase)
    for health in found:
        latest = window.latest(health.slice.name)
        if health.state == "dead" and not (
            latest and latest.state in ("dead", "waiting") and health.cause == "stockout"
        ):
            run.mark(window, health.slice.name, "dead", health.reason)
    await phase.edit(lambda stored: None)
    if any(health.state == "dead" for health in found):
        await phase.announce_health()
    if await _due(phase, found):
        await _locked(phase, lambda: _mend(phase))
    if not any(health.state == "changing" for health in found):
        await phase.announce_health()


async def _locked(phase: WindowRun, work: Callable[[], Awaitable[object]]) -> None:
    async def checked() -> None:
        await phase.refresh()
        async with asyncio.timeout((phase.drain_time - now()).total_seconds()):
            await work()

    try:
        await phase.run.locked(f"watch {phase.window.id}", checked)
    except TimeoutError:
        log.info("The drain is due, so the repair is given up.")


async def _open_in_its_stead(phase: WindowRun) -> None:
    """The open run has died, or failed. While it lives it holds the lock, or waits for capacity as we do."""
    head_start = timedelta(seconds=phase.run.cloud.connection.scaled(300, at_least=20))
    attempts = phase.window.repairs.get(_OPENING, 0)
    if now() < phase.window.start + head_start * (attempts + 1) or attempts > phase.settings.repair.budget:
        return

    async def work() -> None:
        if not phase.window.opened:
            await phase.edit(lambda stored: stored.repairs.update({_OPENING: attempts + 1}))
            await fill(phase)

    if not await phase.cluster() or await has_capacity(phase, Capacity(phase.run)):
        await _locked(phase, work)


async def diagnose(phase: WindowRun) -> list[Health]:
    run = phase.run
    cluster = await phase.cluster()
    if cluster is None:
        await phase.alert("cluster", "failed", "The cluster is gone. `hightide up` brings it back.", "gone")
        raise HightideError("the cluster is gone")
    pools = {one["name"]: one for one in cluster.get("nodePools", [])}
    nodes: defaultdict[str, list[Json]] = defaultdict(list)
    for node in await in_thread(run.view.nodes):
        nodes[pool_of(node)].append(node)
    return list(
        await asyncio.gather(
            *(in_thread(_health, phase, one, pools.get(one.name), nodes[one.name]) for one in phase.slices)
        )
    )


def _health(phase: WindowRun, one: Slice, pool: Json | None, nodes: list[Json]) -> Health:
    run = phase.run
    if pool is None:
        return Health(one, "empty")
    missing, fault = shortfall(one, nodes), gke_fault(pool)
    if NodePool(one.name).is_busy(pool) and missing:
        return Health(one, "changing")
    if not nodes and fault:
        return Health(one, "dead", "stockout" if isinstance(classify(0, fault), NoCapacity) else "error", fault)
    if not nodes and missing and not any(zone_sizes(run.cloud, pool)):
        return Health(one, "empty")
    if missing:
        # One lost host ends a slice. Elsewhere the other nodes' jobs are alive, and a repair must not stop them.
        survivors = [] if one.pool.is_multi_host else run.view.users_pods(list(filter(is_ready, nodes)))
        return Health(one, "dead", "nodes", missing, may_recreate=not survivors)
    verdict = run.state.record.verdicts.get(f"slice/{one.name}")
    latest = phase.window.latest(one.name)
    is_busy = (
        bool(nodes)
        and (verdict is None or verdict.failed or verdict.basis != basis_of(nodes))
        and bool(run.view.users_pods(nodes))
    )
    if verdict and verdict.basis == basis_of(nodes):
        failed = next((check for check in verdict.checks if check.status == "failed"), None)
        if failed and failed.cause != "nodes":
            return Health(one, "dead", failed.cause, failed.reason, not is_busy and failed.cause not in _NOT_THE_NODES)
        if not failed and latest and latest.state == "usable" and one.name in run.state.record.released:
            return Health(one, "good")
    if is_busy:
        # Work has found it before a check could, as it does whenever a pool scales up.
        run.mark(phase.window, one.name, "usable", "busy with users' pods, so not validated")
        return Health(one, "good")
    return Health(one, "unproven")


async def _due(phase: WindowRun, found: list[Health]) -> list[Health]:
    """Slices that need a write now."""
    window, capacity = phase.window, Capacity(phase.run)
    due = [health for health in found if health.state == "unproven"]
    due += [
        health for health in found if health.state == "dead" and health.slice.name in phase.run.state.record.released
    ]
    if window.repairs_paused:
        return due
    for health in (health for health in found if health.state == "empty"):
        latest = window.latest(health.slice.name)
        refused = latest is not None and (latest.state == "dead" or (latest.state == "waiting" and latest.detail))
        if (not refused or _may_retry(phase, health)) and await _can_fill(phase, capacity, health.slice):
            due.append(health)
    return due + [health for health in await _to_recreate(phase, found) if health not in due]


async def _can_fill(phase: WindowRun, capacity: Capacity, one: Slice) -> bool:
    if one.is_placed:
        return await capacity.is_there(one)
    run = phase.run
    naming = situation_of(run.state.record, run.config, phase.window).naming
    return await in_thread(with_sub_blocks, run.cloud, run.config, naming, False) != naming


def _may_retry(phase: WindowRun, health: Health) -> bool:
    window, name = phase.window, health.slice.name
    latest = window.latest(name)
    if latest is None or latest.state == "waiting":
        # Capacity may return at any time, so a stockout spends no budget. Where a reservation tells, it is asked.
        told = health.state == "empty" and health.slice.reservation is not None
        return latest is None or _has_passed(
            phase, latest.time, timedelta(minutes=1) if told else phase.settings.repair.grace
        )
    within_budget = window.repairs.get(name, 0) < phase.settings.repair.budget
    return within_budget and _has_passed(phase, latest.time, phase.settings.repair.grace)


def _has_passed(phase: WindowRun, since: datetime, wait: timedelta) -> bool:
    return (now() - since).total_seconds() >= phase.run.cloud.connection.scaled(wait.total_seconds())


async def _to_recreate(phase: WindowRun, found: list[Health]) -> list[Health]:
    dead = [health for health in found if health.state == "dead"]
    causes = {health.cause for health in dead}
    if phase.window.repairs_paused:
        return []
    if len(dead) == len(found) > 1 and len(causes) == 1 and causes != {"stockout"}:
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
            "repairs", "repairs stopped", f"The budget of {budget} is spent for {', '.join(spent)}.", " ".join(spent)
        )
    return [health for health in dead if health.may_recreate and _may_retry(phase, health)]


async def _mend(phase: WindowRun) -> None:
    """Under the lock, and by a fresh look: much may have changed while it was taken."""
    run, found = phase.run, await diagnose(phase)
    due, doomed = await _due(phase, found), await _to_recreate(phase, found)
    releases = Releases(run, phase.window)
    if dead := [health for health in due if health.state == "dead" and health.slice.name in run.state.record.released]:
        for health in dead:
            releases.withdraw(health.slice, health.reason)
        await releases.sync_queue()
    for health in doomed + [health for health in due if health.state == "empty"]:
        name, latest = health.slice.name, phase.window.latest(health.slice.name)
        if latest and latest.state == "dead":
            run.edit_window(phase.window, partial(_count_repair, name, phase.window.repairs.get(name, 0) + 1))
        run.mark(phase.window, name, "repairing" if latest and latest.state == "dead" else "starting", health.reason)
    await run.save()
    await asyncio.gather(*(_remove(phase, health.slice) for health in doomed))
    untouched = {
        health.slice.name for health in found if health not in doomed and (health not in due or health.state == "dead")
    }
    if len(untouched) < len(found):
        await phase.refresh()
        await converge(run, Intent(phase.window, unattended=True, slices_but=untouched))


def _count_repair(name: str, times: int, window: WindowRecord) -> None:
    window.repairs[name] = times


async def _remove(phase: WindowRun, one: Slice) -> None:
    run = phase.run
    await run.reconciler(evict=True).remove(NodePool.of(run.config, one))
    run.state.note(lambda record: record.forget_slice(one.name))
    if one.pool.sub_blocks == "auto" and (move := await in_thread(_move_to_spare, phase, one)):
        await run.update(move)


def _move_to_spare(phase: WindowRun, one: Slice) -> Callable[[Record], None] | None:
    """A pool on a degraded sub-block would only die again."""
    run = phase.run
    assert one.reservation is not None
    listed = reservations.sub_blocks(run.cloud.google, one.reservation, one.zones[0])
    if any(block.key == one.sub_block_key and block.healthy for block in listed):
        return None
    taken = {path for chosen in run.state.record.sub_blocks.values() for path in chosen.values()}
    spares = spare_sub_blocks(run.cloud, run.config, one.pool, taken, len(listed), healthy_only=True)

    def move(record: Record) -> None:
        naming = situation_of(record, run.config, phase.window).naming
        chosen = record.sub_blocks.get(naming.choice_key(one.pool), {})
        spare = next((key for key in spares if key not in chosen), None)
        if spare and chosen.pop(one.sub_block_key or "", None):
            chosen[spare] = spares[spare]
            successor = next(
                other for other in slices(run.config, naming) if (other.pool, other.sub_block_key) == (one.pool, spare)
            )
            record.windows[phase.window.id].rename(one.name, successor.name)

    return move
