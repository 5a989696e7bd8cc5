"""Ending a window: the notice, the eviction, its own pools, and then the cluster unless someone else needs it."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from hightide import tasks
from hightide.cloud.errors import CloudError, HightideError
from hightide.flows.down import tear_down
from hightide.planning.steps import Removal
from hightide.planning.teardown import Teardown
from hightide.reporting.ledger import read_report
from hightide.reporting.summary import Line, Summary, lines
from hightide.resources.node_pool import NodePool
from hightide.resources.ray import ray_cluster
from hightide.session import Session
from hightide.state.record import CLUSTER, USER
from hightide.state.stored import now
from hightide.tasks.artifacts import publish_report
from hightide.tasks.drain import last_notice
from hightide.tasks.graph import TaskGraph, run_task
from hightide.tasks.logs import log
from hightide.windows.actions import Close, Delete, Evict, GiveNotice
from hightide.windows.phase import NothingToDo, WindowRun
from hightide.windows.turns import Begun, overdue
from hightide.workloads.keeper import last_look

ROUNDS = 6


async def give_notice_or_evict(phase: WindowRun, begun: list[Begun]) -> None:
    session = phase.session
    match begun[0].action:
        case GiveNotice(paid=paid, others=others, evict_at=evict_at):
            await run_task(tasks.give_notice, session, paid, evict_at, _node_pools(session, others))
        case Evict(pools=pools, others=others):
            await run_task(tasks.evict_pods, session, pools, _node_pools(session, others), phase.window.close_time)
            await phase.announce_cut_off()
    await phase.conclude(begun[0])


async def close_window(phase: WindowRun, wait: bool = True) -> Summary:
    """Do what the close of a window calls for, until its machines are seen to be gone or a step fails.

    Without `wait`, it leaves off where it would have to wait.
    """
    if not phase.window.is_due_to_close(now()):
        await phase.wait_until(phase.window.close_time)
    try:
        summary = await _close(phase, wait)
    except CloudError as error:
        summary = Summary(status="incomplete", remaining=[Line.of(f"window/{phase.window.id}", "remains", str(error))])
    if summary.status == "incomplete":
        left = " ".join(f"{line.kind}/{line.name}" for line in summary.remaining)
        text = "\n".join([*summary.problems, "The close is tried again until everything is gone."])
        await phase.alert("teardown", "teardown incomplete", text, left)
    elif summary.status == "down":
        if "teardown" in phase.window.alerted:
            await phase.alert("teardown", "teardown complete", "What remained has now been deleted.")
        await publish_report(phase.session, await read_report(phase.session, phase.window.id))
    return summary


async def close_overdue(session: Session, own: str | None = None, skip_own: bool = False) -> Summary:
    """Close each window whose end has passed, and do nothing otherwise. It is the backstop for any cron.

    A phase does this first. It has its `own` window to see to, so it does not wait for the machines of others.
    """
    summaries = []
    for window_id in overdue(await session.read(), now()):
        if skip_own and window_id == own:
            continue
        with suppress(NothingToDo):
            summary = await close_window(await WindowRun.of(session, window_id), wait=own in (None, window_id))
            summary.notes.append(f"Window {window_id} was overdue.")
            summaries.append(summary)
            log.info("Window %s was overdue: %s.", window_id, summary.status)
    unfinished = [summary for summary in summaries if summary.status != "down"]
    return (unfinished or summaries or [Summary(status="nothing overdue")])[-1]


async def _close(phase: WindowRun, wait: bool) -> Summary:
    summary, rounds, scaled = Summary(status="closing"), 0, phase.session.cloud.connection.scaled
    deadline = time.monotonic() + scaled(3600, at_least=120)
    while rounds < ROUNDS:
        try:
            due = await phase.look("close")
        except NothingToDo:
            if not rounds:
                raise
            # Another run has finished it.
            return summary.model_copy(update={"status": "down"})
        if not phase.window.is_due_to_close(now()):
            raise NothingToDo(f"Window {phase.window.id} is {phase.window.state}, and its close is not due.")
        is_all_gone = bool(due) and isinstance(due[0], Close)
        if is_all_gone and not wait and phase.window.state == "closing":
            return summary
        if due:
            with suppress(NothingToDo):
                if rounds and is_all_gone:
                    # Only the record is left to write, and asking for the lock would stop the next window's opening.
                    await _record_close(phase, summary)
                else:
                    await phase.work("close", partial(_perform, phase, summary))
            rounds += 1
            if summary.status != "closing":
                return summary
        elif not (wait or phase.unreadable):
            return summary
        elif phase.unreadable or (time.monotonic() > deadline and now() > phase.window.close_time):
            break
        else:
            # The next window must not wait for the lock while Google deletes this one's machines.
            await asyncio.sleep(scaled(5, 0.5))
    raise CloudError(f"its machines are not seen to be gone: {phase.unreadable or 'GKE still lists them'}")


async def _record_close(phase: WindowRun, summary: Summary) -> None:
    # Anything else that has become due is begun again under the lock.
    if (begun := await phase.begin("close")) and isinstance(begun[0].action, Close):
        await _perform(phase, summary, begun)


async def _perform(phase: WindowRun, summary: Summary, begun: list[Begun]) -> None:
    """Carry out one step of the close, and add it to the summary."""
    match begun[0].action:
        case Delete(pools=pools):
            await _cut_off(phase, pools)
            if CLUSTER in pools:
                done = await tear_down(Teardown(phase.session, keep_accounts=True))
            else:
                done = await _delete_pools(phase, pools)
            await phase.conclude(begun[0], succeeded=not done.exit_status)
            summary.resources += done.resources
            summary.kept, summary.remaining = done.kept, done.remaining
            summary.notes += done.notes
            summary.status = "incomplete" if done.exit_status else "closing"
        case Close(heir=heir, left=left):
            summary.status, phase.window = "down", phase.session.state.record.windows[phase.window.id]
            summary.notes += filter(None, [phase.window.why_early])
            if CLUSTER in phase.session.state.record.owners and (left or heir != USER or not phase.window.torn_down):
                whom = "the pools that are yours" if heir == USER else f"window {heir}"
                what = "What was added to the cluster" if phase.session.config.cluster.existing else "The cluster"
                summary.notes.append(f"{what} stays for {whom}.")
        case _:
            await give_notice_or_evict(phase, begun)


async def _cut_off(phase: WindowRun, pools: tuple[str, ...]) -> None:
    """Tell and record the pods that are still there. The report can do without, so this must not hold up the close."""
    with suppress(HightideError, TimeoutError):
        async with asyncio.timeout(5):
            if CLUSTER in phase.session.state.record.owners:
                await last_notice(phase.session, _node_pools(phase.session, pools))
                await phase.announce_cut_off()
    if CLUSTER in phase.session.state.record.owners:
        await last_look(phase.session, pools)


async def _delete_pools(phase: WindowRun, names: tuple[str, ...]) -> Summary:
    session = phase.session.evicting()
    pools = [NodePool(name, location=session.config.cluster_path) for name in names]
    async with TaskGraph(session) as graph:
        graph.map(tasks.delete_resource, [Removal(pool.key, pool) for pool in pools], forget=False, wait=False)
    if settings := session.config.ray_cluster:
        ray = ray_cluster(session.config, settings, phase.window.suffix)
        with suppress(HightideError, TimeoutError):
            async with asyncio.timeout(20):
                await run_task(tasks.delete_resource, session, Removal(ray.key, ray), forget=False, wait=False)
    left = [Line.of(key, "remains", outcome.detail) for key, outcome in graph.outcomes.items() if not outcome.ok]
    return Summary(status="incomplete" if left else "down", resources=lines(graph.outcomes), remaining=left)


def _node_pools(session: Session, names: tuple[str, ...]) -> list[str]:
    return [session.config.cluster.system_pool.name if name == CLUSTER else name for name in names]
