"""Keeping a window's slices alive and its jobs running. It takes the lock only to repair."""

import asyncio
from collections import Counter
from contextlib import suppress
from datetime import timedelta

from prefect import flow

from hightide import tasks
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError, HightideError, LockLost
from hightide.deployments.parameters import Booking, Credentials, FrozenConfig, Sandbox, WindowId
from hightide.deployments.runs import try_to_sync
from hightide.flows.open import fill
from hightide.flows.phases import window_phase
from hightide.flows.up import provision
from hightide.planning.bring_up import plan_repair
from hightide.planning.steps import Removal
from hightide.reporting.summary import Summary
from hightide.resources.node_pool import NodePool
from hightide.spec.slices import Slice
from hightide.state.stored import now
from hightide.tasks.artifacts import publish_summary, refresh_status
from hightide.tasks.flow_runs import final_state
from hightide.tasks.graph import run_task
from hightide.tasks.logs import log
from hightide.windows.actions import Check, Open, Repair, Withdraw
from hightide.windows.alerts import BLIND, BLIND_AFTER
from hightide.windows.phase import LOOK_SECONDS, NothingToDo, WindowRun
from hightide.windows.spares import move_to_spare
from hightide.windows.timetable import wanted_runs
from hightide.windows.turns import Begun
from hightide.workloads.keeper import keeping_jobs
from hightide.workloads.release import update_queue

HEAD_START = timedelta(minutes=5)
"""For the open run. It allows for a slow worker, so it does not shrink with the cloud's durations."""


@flow(name="watch")
@final_state()
async def watch(
    config: FrozenConfig, window: WindowId, booking: Booking, sandbox: Sandbox = False, credentials: Credentials = ""
) -> Summary:
    """Run by hightide for each scheduled window. Repairs dead slices and looks after jobs, until the drain."""
    async with window_phase(config, window, booking, sandbox, credentials) as phase:
        return await publish_summary(phase.session, await watch_until_drain(phase))


async def watch_until_drain(phase: WindowRun) -> Summary:
    """Look at the slices again and again. Repairs take minutes, so they go on beside the looks."""
    await phase.wait_until(phase.window.start)
    if now() < phase.window.start:
        raise NothingToDo(f"Window {phase.window.id} has not begun.")
    watcher, connection = _Watcher(phase), phase.session.cloud.connection
    try:
        async with keeping_jobs(phase):
            while now() < phase.window.drain_time:
                await watcher.look()
                pause = connection.scaled(LOOK_SECONDS, at_least=1)
                await asyncio.sleep(min(pause, (phase.window.drain_time - now()).total_seconds()))
    finally:
        await watcher.stop()
    repairs = Counter(event.slice for event in phase.window.timeline if event.state == "repairing").items()
    return Summary(status="watched", notes=[f"{name} was re-created {times} time(s)." for name, times in repairs])


class _Watcher:
    def __init__(self, phase: WindowRun) -> None:
        self._phase = phase
        # The lock, and its loss, must not touch the looks.
        self._worker = WindowRun(phase.session.fork(), phase.window)
        self._work: asyncio.Task[None] | None = None
        self._last_seen, self._has_told = now(), False
        self._published: object = None
        self._synced: object = None

    async def look(self) -> None:
        phase = self._phase
        try:
            due = await look(phase)
        except HightideError as error:
            log.warning("The record could not be read or written this time: %s", error)
            if now() - self._last_seen > BLIND_AFTER and not self._has_told:
                self._has_told = await phase.tell(BLIND, f"The record cannot be read, so nothing is repaired: {error}")
            return
        self._last_seen, self._has_told = now(), False
        if due and (self._work is None or self._work.done()):
            self._work = asyncio.create_task(self._repair())
        wanted = wanted_runs(phase.session.state.record, now())
        runs = {key: run.phase.time for key, run in wanted.items() if run.is_due and run.window.state != "closing"}
        if runs != self._synced and await try_to_sync(phase.session):
            self._synced = runs
        jobs = [(job.state, job.restarts, job.checkpoint) for job in phase.session.state.record.jobs.values()]
        seen = phase.window.timeline[-1:], phase.window.repairs_paused, dict(phase.window.alerted), jobs
        if seen != self._published:
            self._published = seen
            await refresh_status(phase.session)

    async def _repair(self) -> None:
        try:
            await repair(await self._worker.refresh())
        except NothingToDo as reason:
            log.info("%s", reason)
        except Exception as error:
            log.warning(
                "The repair failed, and is tried again: %s", error, exc_info=not isinstance(error, HightideError)
            )

    async def stop(self) -> None:
        if self._work and self._work.cancel():
            await asyncio.wait([self._work], timeout=10)


async def look(phase: WindowRun) -> bool:
    """Look once, and return whether there is work for the watch."""
    due, window = await phase.look("watch"), phase.window
    if window.state in ("draining", "closing"):
        raise NothingToDo(f"The window is {window.state}.")
    is_for_the_open_run = now() < window.open_time + HEAD_START and not window.tries
    return any(not (isinstance(action, Open) and is_for_the_open_run) for action in due)


async def repair(phase: WindowRun) -> None:
    """Take the lock, and do what is due: open the window, or withdraw, delete, fill and check slices."""

    async def perform(begun: list[Begun]) -> None:
        if isinstance(begun[0].action, Open):
            await fill(phase, begun)
        elif await _mend(phase, begun) and (next_steps := await phase.begin("watch")):
            await perform(next_steps)

    await phase.work("watch", perform, until=phase.window.latest_drain_time)


async def _mend(phase: WindowRun, begun: list[Begun]) -> bool:
    """Carry out the actions on slices. Return whether a pool was deleted, which is then to be filled at once."""
    session, by_name = phase.session, {slice_.name: slice_ for slice_ in phase.slices}
    if any(isinstance(one.action, Withdraw) for one in begun):
        # Kueue's webhook may be among what has failed, and must not hold up the repair.
        with suppress(CloudError):
            await update_queue(session)

    async def provision_slices() -> None:
        if names := {one.action.slice for one in begun if isinstance(one.action, Check)}:
            await provision(session, await plan_repair(session, skip_slices=by_name.keys() - names))

    deletions = [_delete(phase, one, by_name[one.action.slice]) for one in begun if isinstance(one.action, Repair)]
    deleted = await asyncio.gather(*deletions, provision_slices())
    return any(deleted)


async def _delete(phase: WindowRun, begun: Begun, slice_: Slice) -> bool:
    session, pool = phase.session.evicting(), NodePool.of(phase.session.config, slice_)
    try:
        await run_task(tasks.delete_resource, session, Removal(f"remove/{pool.key}", pool), forget=False)
    except LockLost:
        raise
    except HightideError as error:
        await phase.alert("deletion", "needs attention", f"{slice_.name} could not be deleted for repair: {error}")
        return False
    await phase.conclude(begun)
    if slice_.pool.sub_blocks == "auto" and (move := await in_thread(move_to_spare, session, slice_)):
        await session.update(move)
    return True
