"""The phases up to the start: the daily preflight, staging and opening."""

import asyncio
import time
from contextlib import suppress

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError
from hightide.lifecycle.bring_up import Intent, converge, run_preflight
from hightide.lifecycle.capacity import POLL_SECONDS, Capacity
from hightide.lifecycle.phase import NothingToDo, WindowRun
from hightide.lifecycle.situation import situation_of
from hightide.lifecycle.summary import Summary
from hightide.resources.graph import build_graph
from hightide.state.record import now

_OF_SLICES = ("node_pool", "slice", "release")


async def repeat_preflight(phase: WindowRun) -> Summary:
    if now() >= phase.window.start:
        raise NothingToDo("The window has begun.")
    findings = await run_preflight(phase.run, phase.window)
    failed = [one for one in findings if one.status == "failed"]
    summary = Summary(status="failed" if failed else "passed", preflight=findings)
    if failed:
        about = " ".join(f"{one.kind}/{one.target}" for one in failed)
        await phase.alert("preflight", "preflight failed", "\n".join(summary.problems), about)
    elif "preflight" in phase.window.alerted:
        await phase.alert("preflight", "preflight passed", "What preflight found has been mended.")
    return summary


async def stage(phase: WindowRun) -> Summary:
    """It gives way at the start, so that slow storage cannot hold up the pools."""
    if phase.window.state not in ("scheduled", "staged"):
        raise NothingToDo(f"The window is already {phase.window.state}.")
    findings = (await repeat_preflight(phase)).preflight
    await phase.alert("test", "staging", "Staging has begun. This is a test of the alerts that follow.")

    async def work() -> Summary:
        await phase.become("staged")
        return await converge(phase.run, Intent(phase.window, unattended=True, staging=True))

    summary = await phase.in_turn("stage", work, until=phase.window.start)
    if summary.status != "ready":
        await phase.alert("stage", "failed", "Staging failed.\n" + "\n".join(summary.problems))
    return summary.model_copy(
        update={"status": "staged" if summary.status == "ready" else "failed", "preflight": findings}
    )


async def open_window(phase: WindowRun) -> Summary:
    warming = asyncio.create_task(_warm_up(phase))
    try:
        await asyncio.sleep((phase.window.start - now()).total_seconds())
        # With no cluster, staging was missed, and there is plenty to do before capacity matters.
        if await phase.cluster():
            await await_first_capacity(phase)
    finally:
        warming.cancel()
    # The cluster may have been re-created during the wait.
    phase.run.cloud.forget_cluster()
    return await phase.in_turn("open", lambda: fill(phase), until=phase.drain_time)


async def _warm_up(phase: WindowRun) -> None:
    """Reads a sample of the resources, since the clients take seconds to load and those should not be paid ones."""
    run = phase.run
    graph = build_graph(run.config, situation_of(run.state.record, run.config, phase.window))
    for one in {(one.kind, one.location): one for one in graph.values() if not one.is_installed}.values():
        with suppress(HightideError):
            await in_thread(one.observe, run.cloud)


async def has_capacity(phase: WindowRun, capacity: Capacity) -> bool:
    kinds = {(one.reservation and one.reservation.name, one.nodes): one for one in phase.slices}
    return not kinds or any(await asyncio.gather(*map(capacity.is_there, kinds.values())))


async def await_first_capacity(phase: WindowRun) -> None:
    """Without the lock, as it can take a day."""
    capacity, next_look = Capacity(phase.run), 0.0
    while not await has_capacity(phase, capacity):
        if time.monotonic() >= next_look:
            next_look = time.monotonic() + 20
            await phase.refresh()
            if any(await asyncio.gather(*(in_thread(capacity.is_filled, one) for one in phase.slices))):
                return
            phase.run.report("reservation/capacity", "waiting", "the reservation has no free hosts yet")
        if now() >= phase.drain_time:
            await phase.announce_health()
            raise NothingToDo("The reservation's capacity never came.")
        await asyncio.sleep(POLL_SECONDS / 2)


async def fill(phase: WindowRun) -> Summary:
    """The caller holds the lock. Whatever staging did not do is done now, beside the pools."""
    if phase.window.state in ("draining", "closing"):
        raise NothingToDo(f"The window is {phase.window.state}.")
    await phase.become("open")
    intent = Intent(phase.window, unattended=True, await_capacity=Capacity(phase.run).claim)
    summary = await converge(phase.run, intent)
    broken = [line for line in summary.resources if line.state == "failed" and line.kind not in _OF_SLICES]
    await phase.edit(lambda stored: setattr(stored, "opened", not broken))
    problems = [f"{line.kind}/{line.name}: {line.detail}" for line in broken]
    slice_kinds = ("device-count", "nodes")
    problems += [
        f"{one.kind} of {one.target}: {one.reason}"
        for one in summary.checks
        if one.status == "failed"
        and one.kind not in slice_kinds
        and one.target.rpartition("/")[2] not in phase.window.slices
    ]
    if problems:
        await phase.alert(
            "cluster", "failed", "\n".join(problems), " ".join(text.partition(":")[0] for text in problems)
        )
    if summary.notes:
        await phase.alert("drift", "needs attention", "\n".join(summary.notes))
    if not any(line.state == "blocked" for line in summary.resources if line.kind == "node_pool"):
        await phase.announce_health()
    return summary
