"""The end of a window: its own pools first, then the cluster unless another window needs it."""

import asyncio
from contextlib import suppress
from functools import partial

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError
from hightide.lifecycle.drain import record_cut_off, work_on
from hightide.lifecycle.phase import NothingToDo, WindowRun
from hightide.lifecycle.run import Run
from hightide.lifecycle.steps import Step
from hightide.lifecycle.summary import Line, Summary, lines
from hightide.lifecycle.tear_down import Teardown, end_window
from hightide.resources.inventory import from_created
from hightide.resources.node_pool import NodePool
from hightide.state.record import Record, WindowRecord, WindowState, now

ROUNDS = 3


async def close(phase: WindowRun, state: WindowState = "closed") -> Summary:
    try:
        for _ in range(ROUNDS):
            summary = await phase.in_turn("close", partial(_close, phase, state), until=None, urgent=True)
            if summary.status != "closing":
                break
            # The next window must not wait for the lock while Google deletes this one's machines.
            await _await_deletions(phase)
    except HightideError as error:
        await phase.alert("teardown", "teardown incomplete", str(error))
        raise
    if summary.status == "down":
        if "teardown" in phase.window.alerted:
            await phase.alert("teardown", "teardown complete", "What remained has gone.")
        return summary
    left = " ".join(f"{line.kind}/{line.name}" for line in summary.remaining)
    await phase.alert("teardown", "teardown incomplete", "\n".join(summary.problems), left)
    return summary.model_copy(update={"status": "incomplete"})


def _pools(phase: WindowRun) -> list[NodePool]:
    return [NodePool(name, location=phase.run.config.cluster_path) for name in phase.window.slices]


async def _close(phase: WindowRun, state: WindowState) -> Summary:
    run, window = phase.run, phase.window
    if window.state == "open":
        # The drain was missed. The report can do without this, so it must not hold up the close.
        with suppress(HightideError, TimeoutError):
            async with asyncio.timeout(5):
                await record_cut_off(phase, (await work_on(phase))[1])
    await phase.become("closing")
    for name in window.slices:
        run.mark(window, name, "gone")
    if others := [one for one in run.state.record.windows.values() if one.id != window.id and _needs_cluster(one)]:
        for heir in others:
            run.edit_window(heir, _inherit_cluster)
        summary = await _remove_own(phase)
        summary.notes.append(f"The cluster stays for window {others[0].id}.")
    else:
        summary = await Teardown(run, evict=True, keep_accounts=True).go()
    if summary.status == "down":
        run.state.note(
            partial(_forget_pools, list(window.slices), [pool.name + window.suffix for pool in run.config.pools])
        )
        await end_window(run, window, state)
    return summary


def _needs_cluster(window: WindowRecord) -> bool:
    """A window that has begun does, even if its runs are still to start."""
    return window.is_live or (window.state == "scheduled" and window.start <= now() < window.end)


def _inherit_cluster(window: WindowRecord) -> None:
    if window.state == "scheduled":
        window.become("staged")


async def _remove_own(phase: WindowRun) -> Summary:
    run, reconciler = phase.run, phase.run.reconciler(evict=True)
    results = await run.steps([Step(pool.key, partial(reconciler.remove, pool, wait=False)) for pool in _pools(phase)])
    left = [
        Line.of(key, "remains", one.outcome.detail)
        for key, one in results.items()
        if not one.ok or one.outcome.state == "deleting"
    ]
    if ray := run.config.ray_cluster:
        key = f"kubernetes_object/RayCluster/{run.config.namespace}/{ray.name}{phase.window.suffix}"
        with suppress(HightideError, TimeoutError):
            if created := run.state.record.created.get(key):
                await asyncio.wait_for(reconciler.remove(from_created(created), wait=False), 20)
    status = "incomplete" if not all(one.ok for one in results.values()) else "closing" if left else "down"
    return Summary(status=status, resources=lines(results), remaining=left)


async def _await_deletions(phase: WindowRun) -> None:
    cloud = phase.run.cloud
    with suppress(TimeoutError):
        async with asyncio.timeout(cloud.connection.scaled(3600, at_least=120)):
            for pool in _pools(phase):
                while (seen := await in_thread(pool.observe, cloud)) and pool.is_busy(seen):
                    await asyncio.sleep(cloud.connection.scaled(5, 0.05))


def _forget_pools(names: list[str], choices: list[str], record: Record) -> None:
    for name in names:
        record.forget_slice(name)
    record.sub_blocks = {key: chosen for key, chosen in record.sub_blocks.items() if key not in choices}


async def close_overdue(run: Run) -> Summary:
    """The backstop for any cron: closes each window whose end has passed, and does nothing otherwise."""
    overdue = [one for one in (await run.read()).windows.values() if one.stands and one.end <= now()]
    summaries = []
    for window in sorted(overdue, key=lambda one: one.end):
        with suppress(NothingToDo):
            summaries.append(await close(await WindowRun.of(run, window.id)))
            summaries[-1].notes.append(f"Window {window.id} was overdue.")
    unfinished = [summary for summary in summaries if summary.status != "down"]
    return (unfinished or summaries or [Summary(status="nothing overdue")])[-1]
