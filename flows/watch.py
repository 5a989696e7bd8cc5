"""Keeping a window's slices alive. It takes the lock only to repair."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial

from prefect import flow

from hightide import tasks
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError, Locked, LockLost, Transient
from hightide.deployments.parameters import Booking, Credentials, FrozenConfig, Sandbox, WindowId
from hightide.deployments.phases import phase_session, window_phase
from hightide.flows.open import fill
from hightide.flows.up import provision
from hightide.planning.bring_up import plan_repair
from hightide.planning.steps import Removal
from hightide.reporting.summary import Summary
from hightide.resources.node_pool import NodePool
from hightide.spec.slices import Slice
from hightide.state.record import WindowRecord, now
from hightide.tasks.artifacts import publish_summary, refresh_status
from hightide.tasks.flow_runs import final_state
from hightide.tasks.graph import run_task
from hightide.tasks.logs import log
from hightide.windows.capacity import Capacity, has_capacity
from hightide.windows.health import diagnose, due_for_action, move_to_spare, to_recreate
from hightide.windows.phase import NothingToDo, WindowRun
from hightide.workloads.release import update_queue, withdraw

INTERVAL_SECONDS = 20
_OPENING = "(opening)"


@flow(name="watch")
@final_state(crash_on=Transient)
async def watch(
    config: FrozenConfig, window: WindowId, booking: Booking, sandbox: Sandbox = False, credentials: Credentials = ""
) -> Summary:
    """Run by hightide for each scheduled window. Repairs dead slices from the start until the drain."""
    session = await phase_session(config, booking, sandbox, credentials)
    async with window_phase(session, window, booking) as phase:
        return await publish_summary(session, await watch_until_drain(phase))


async def watch_until_drain(phase: WindowRun) -> Summary:
    published = None
    while now() < phase.drain_time:
        try:
            await look_once(await phase.refresh())
            seen: object = len(phase.window.timeline), phase.window.repairs_paused
        except (Locked, LockLost):
            seen = published
        except HightideError as error:
            # Unreadable is not dead.
            log.warning("The slices could not be checked this time: %s", error)
            seen = "unreadable"
        if seen != published:
            published = seen
            await refresh_status(phase.session)
        pause = phase.session.cloud.connection.scaled(INTERVAL_SECONDS, at_least=1)
        await asyncio.sleep(min(pause, (phase.drain_time - now()).total_seconds()))
    repairs = {name: times for name, times in phase.window.repairs.items() if name != _OPENING}
    return Summary(
        status="watched", notes=[f"{name} was re-created {times} time(s)." for name, times in repairs.items()]
    )


async def look_once(phase: WindowRun) -> None:
    window = phase.window
    if window.state in ("draining", "closing"):
        raise NothingToDo(f"The window is {window.state}.")
    if not window.opened:
        await _take_over_opening(phase)
        if not (phase.window.opened or phase.window.repairs.get(_OPENING, 0) > phase.settings.repair.budget):
            return
    found = await diagnose(phase)
    dead = [health for health in found if health.state == "dead"]
    for health in dead:
        latest = window.latest(health.slice.name)
        if not (latest and latest.state in ("dead", "waiting") and health.cause == "stockout"):
            phase.session.mark(health.slice.name, "dead", health.reason)
    await phase.edit(lambda stored: None)
    if dead:
        await phase.announce_health()
    if await due_for_action(phase, found):
        async with _locked_until_drain(phase):
            await _repair(phase)
    if not any(health.state == "changing" for health in found):
        await phase.announce_health()


async def _repair(phase: WindowRun) -> None:
    """Delete the dead slices and provision them again, judging them afresh now that the lock is held."""
    session, found = phase.session, await diagnose(phase)
    due, to_delete = await due_for_action(phase, found), await to_recreate(phase, found)
    released = session.state.record.released
    if in_queue := [health for health in due if health.state == "dead" and health.slice.name in released]:
        for health in in_queue:
            withdraw(session, health.slice, health.reason)
        await update_queue(session)
    for health in to_delete + [health for health in due if health.state == "empty"]:
        name, latest = health.slice.name, phase.window.latest(health.slice.name)
        if was_dead := latest and latest.state == "dead":
            session.edit_window(phase.window, partial(_count_repair, name, phase.window.repairs.get(name, 0) + 1))
        session.mark(name, "repairing" if was_dead else "starting", health.reason)
    await session.save()
    await asyncio.gather(*(_delete_slice(phase, health.slice) for health in to_delete))
    to_provision = to_delete + [health for health in due if health.state != "dead"]
    if to_provision:
        skip_slices = {health.slice.name for health in found if health not in to_provision}
        await phase.refresh()
        await provision(phase.session, await plan_repair(phase.session, skip_slices))


async def _delete_slice(phase: WindowRun, slice_: Slice) -> None:
    session, pool = phase.session.evicting(), NodePool.of(phase.session.config, slice_)
    await run_task(tasks.delete_resource, session, Removal(f"remove/{pool.key}", pool), forget=False)
    session.state.note(lambda record: record.forget_slice(slice_.name))
    if slice_.pool.sub_blocks == "auto" and (move := await in_thread(move_to_spare, phase, slice_)):
        await session.update(move)


def _count_repair(name: str, times: int, window: WindowRecord) -> None:
    window.repairs[name] = times


async def _take_over_opening(phase: WindowRun) -> None:
    """Open the window if the open run has died or failed. While that lives it holds the lock, or waits for capacity."""
    head_start = timedelta(seconds=phase.session.cloud.connection.scaled(300, at_least=20))
    attempts = phase.window.repairs.get(_OPENING, 0)
    if now() < phase.window.start + head_start * (attempts + 1) or attempts > phase.settings.repair.budget:
        return
    if not await phase.cluster() or await has_capacity(Capacity(phase.session), phase.slices):
        async with _locked_until_drain(phase):
            if not phase.window.opened:
                await phase.edit(partial(_count_repair, _OPENING, attempts + 1))
                await fill(phase)


@asynccontextmanager
async def _locked_until_drain(phase: WindowRun) -> AsyncIterator[None]:
    async with phase.session.locked(f"watch {phase.window.id}"):
        await phase.refresh()
        try:
            async with asyncio.timeout((phase.drain_time - now()).total_seconds()):
                yield
        except TimeoutError:
            log.info("The drain is due, so the repair is given up.")
