"""Closing a window: its own pools first, then the cluster unless another window needs it."""

import asyncio
from contextlib import suppress
from functools import partial

from prefect import flow

from hightide import tasks
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError, Transient
from hightide.deployments import runs
from hightide.deployments.parameters import Booking, Credentials, FrozenConfig, Sandbox, WindowId
from hightide.deployments.phases import phase_session, window_phase
from hightide.flows.down import tear_down
from hightide.planning.steps import Removal
from hightide.planning.teardown import Teardown
from hightide.reporting.ledger import read_report
from hightide.reporting.summary import Line, Summary, lines
from hightide.resources.node_pool import NodePool
from hightide.resources.ray import ray_cluster
from hightide.session import Session
from hightide.state.record import Record, WindowRecord, WindowState, now
from hightide.tasks.artifacts import publish_report, publish_summary, refresh_status
from hightide.tasks.drain import pods_on, record_cut_off
from hightide.tasks.flow_runs import final_state
from hightide.tasks.graph import TaskGraph, run_task
from hightide.windows.booking import book, end_window
from hightide.windows.phase import NothingToDo, WindowRun

ROUNDS = 3


@flow(name="close")
@final_state(crash_on=Transient)
async def close(
    config: FrozenConfig, window: WindowId, booking: Booking, sandbox: Sandbox = False, credentials: Credentials = ""
) -> Summary:
    """Run by hightide for each scheduled window. Deletes its pools, then the cluster unless another window needs it."""
    session = await phase_session(config, booking, sandbox, credentials)
    try:
        async with window_phase(session, window, booking) as phase:
            return await publish_summary(session, await close_window(phase))
    finally:
        await _after_close(session, window)


async def close_window(phase: WindowRun, state: WindowState = "closed") -> Summary:
    try:
        for _ in range(ROUNDS):
            summary = await phase.run_locked("close", partial(_close, phase, state), until=None, urgent=True)
            if summary.status != "closing":
                break
            # The next window must not wait for the lock while Google deletes this one's machines.
            await _wait_for_deletions(phase)
    except HightideError as error:
        await phase.alert("teardown", "teardown incomplete", str(error))
        raise
    if summary.status == "down":
        if "teardown" in phase.window.alerted:
            await phase.alert("teardown", "teardown complete", "What remained has now been deleted.")
        return summary
    left = " ".join(f"{line.kind}/{line.name}" for line in summary.remaining)
    await phase.alert("teardown", "teardown incomplete", "\n".join(summary.problems), left)
    return summary.model_copy(update={"status": "incomplete"})


async def close_overdue(session: Session) -> Summary:
    """Close each window whose end has passed, and do nothing otherwise. It is the backstop for any cron."""
    overdue = [
        window for window in (await session.read()).windows.values() if window.is_unfinished and window.end <= now()
    ]
    summaries = []
    for window in sorted(overdue, key=lambda window: window.end):
        with suppress(NothingToDo):
            summaries.append(await close_window(await WindowRun.of(session, window.id)))
            summaries[-1].notes.append(f"Window {window.id} was overdue.")
    unfinished = [summary for summary in summaries if summary.status != "down"]
    return (unfinished or summaries or [Summary(status="nothing overdue")])[-1]


async def _close(phase: WindowRun, state: WindowState) -> Summary:
    session, window = phase.session, phase.window
    if window.state == "open":
        # The drain was missed. The report can do without this, so it must not hold up the close.
        with suppress(HightideError, TimeoutError):
            async with asyncio.timeout(5):
                await record_cut_off(session, await pods_on(session, window.slices))
                await phase.announce_cut_off()
    await phase.become("closing")
    for name in window.slices:
        session.mark(name, "gone")
    if others := [
        other for other in session.state.record.windows.values() if other.id != window.id and _needs_cluster(other)
    ]:
        for other in others:
            session.edit_window(other, _inherit_cluster)
        summary = await _delete_own_pools(phase)
        summary.notes.append(f"The cluster stays for window {others[0].id}.")
    else:
        summary = await tear_down(Teardown(session, keep_accounts=True))
    if summary.status == "down":
        choices = [pool.name + window.suffix for pool in session.config.pools]
        session.state.note(partial(_forget_pools, list(window.slices), choices))
        await end_window(session, window, state)
    return summary


async def _delete_own_pools(phase: WindowRun) -> Summary:
    session = phase.session.evicting()
    async with TaskGraph(session) as graph:
        graph.map(tasks.delete_resource, [Removal(pool.key, pool) for pool in _pools(phase)], forget=False, wait=False)
    if settings := session.config.ray_cluster:
        ray = ray_cluster(session.config, settings, phase.window.suffix)
        with suppress(HightideError, TimeoutError):
            async with asyncio.timeout(20):
                await run_task(tasks.delete_resource, session, Removal(ray.key, ray), forget=False, wait=False)
    failed = not all(outcome.ok for outcome in graph.outcomes.values())
    left = [
        Line.of(key, "remains", one.detail)
        for key, one in graph.outcomes.items()
        if not one.ok or one.state == "deleting"
    ]
    return Summary(
        status="incomplete" if failed else "closing" if left else "down",
        resources=lines(graph.outcomes),
        remaining=left,
    )


async def _wait_for_deletions(phase: WindowRun) -> None:
    cloud = phase.session.cloud
    with suppress(TimeoutError):
        async with asyncio.timeout(cloud.connection.scaled(3600, at_least=120)):
            for pool in _pools(phase):
                while (seen := await in_thread(pool.observe, cloud)) and pool.is_busy(seen):
                    await asyncio.sleep(cloud.connection.scaled(5, 0.05))


async def _after_close(session: Session, window_id: str) -> None:
    """Publish the ledger, and book a recurrence's next windows, however this one ended."""
    windows = (await session.read()).windows
    if (this := windows.get(window_id)) is None:
        return
    await publish_report(session, await read_report(session, window_id))
    newest = max([this, *(other for other in windows.values() if other.recurring)], key=lambda window: window.start)
    if newest.recurring and newest.state != "cancelled":
        config = await in_thread(session.state.frozen, newest.id)
        session = session.for_window(newest, config or session.config)
        if booked := [window for window in (await book(session, top_up=True))[0] if window.start > newest.start]:
            for window in booked:
                await runs.create_runs(session, window)
            await refresh_status(session)


def _pools(phase: WindowRun) -> list[NodePool]:
    return [NodePool(name, location=phase.session.config.cluster_path) for name in phase.window.slices]


def _needs_cluster(window: WindowRecord) -> bool:
    """A window that has begun does, even if its runs are still to start."""
    return window.is_live or (window.state == "scheduled" and window.start <= now() < window.end)


def _inherit_cluster(window: WindowRecord) -> None:
    if window.state == "scheduled":
        window.become("staged")


def _forget_pools(names: list[str], choices: list[str], record: Record) -> None:
    for name in names:
        record.forget_slice(name)
    record.sub_blocks = {key: chosen for key, chosen in record.sub_blocks.items() if key not in choices}
