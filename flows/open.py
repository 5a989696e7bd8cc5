"""Opening a window."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from prefect import flow

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError, HightideError
from hightide.deployments.parameters import Booking, Credentials, FrozenConfig, Sandbox, WindowId
from hightide.flows.phases import window_phase
from hightide.flows.up import provision
from hightide.planning.bring_up import plan_opening
from hightide.planning.inputs import inputs_of
from hightide.reporting.summary import Summary
from hightide.resources.graph import build_graph
from hightide.session import Session
from hightide.state.stored import now
from hightide.tasks.artifacts import publish_summary
from hightide.tasks.flow_runs import final_state
from hightide.windows.actions import OPENING
from hightide.windows.capacity import POLL_SECONDS, Capacity, has_capacity
from hightide.windows.phase import LOOK_SECONDS, NothingToDo, WindowRun
from hightide.windows.turns import Begun

_OF_SLICES = ("node_pool", "slice", "release", "workload")


@flow(name="open")
@final_state()
async def open_window(
    config: FrozenConfig, window: WindowId, booking: Booking, sandbox: Sandbox = False, credentials: Credentials = ""
) -> Summary:
    """Run by hightide for each scheduled window. Waits for capacity, then fills, validates and releases each slice."""
    async with window_phase(config, window, booking, sandbox, credentials) as phase:
        return await publish_summary(phase.session, await open_at_start(phase))


async def open_at_start(phase: WindowRun) -> Summary:
    """Wait for the first capacity without the lock, as that can take a day, and then make one attempt to open."""
    warming = asyncio.create_task(_load_clients(phase.session))
    try:
        await phase.wait_until(phase.window.start)
        if not phase.window.start <= now() < phase.window.drain_time:
            raise NothingToDo(f"It is not the time to open window {phase.window.id}.")
        while now() < phase.window.drain_time:
            # Paid time is passing, so the first look is the one under the lock.
            if await has_capacity(Capacity(phase.session), phase.slices) or await phase.look("open"):
                warming.cancel()
                if summary := await _try_to_open(phase):
                    return summary
                await phase.look("open")
                await asyncio.sleep(POLL_SECONDS)
            if phase.window.opened or OPENING in phase.window.tries or phase.window.state in ("draining", "closing"):
                raise NothingToDo(f"The window is already {phase.window.state}.")
            await _wait_for_capacity(phase)
    finally:
        warming.cancel()
    if phase.window.early_end:
        raise NothingToDo(phase.window.why_early)
    raise HightideError(phase.unreadable or "The reservation's capacity never came, so the window did not open.")


async def _try_to_open(phase: WindowRun) -> Summary | None:
    drain_time = phase.window.latest_drain_time
    try:
        return await phase.work("open", partial(fill, phase), until=drain_time)
    except NothingToDo:
        if now() >= drain_time and not phase.window.opened:
            raise HightideError("The drain became due before the window had opened.") from None
        raise


async def fill(phase: WindowRun, begun: list[Begun]) -> Summary:
    """Provision the pools as their capacity arrives, and whatever staging did not do. The caller holds the lock."""
    try:
        summary = await provision(phase.session, await plan_opening(phase.session), Capacity(phase.session))
    except CloudError:
        await phase.conclude(begun[0], succeeded=False)
        raise
    broken = [line for line in summary.resources if line.state == "failed" and line.kind not in _OF_SLICES]
    problems = [f"{line.kind}/{line.name}: {line.detail}" for line in broken]
    problems += [
        f"{check.kind} of {check.target}: {check.reason}"
        for check in summary.checks
        if check.status == "failed"
        and check.kind not in ("device-count", "nodes")
        and check.target.rpartition("/")[2] not in phase.window.slices
    ]
    if problems:
        await phase.alert(
            "cluster", "failed", "\n".join(problems), " ".join(text.partition(":")[0] for text in problems)
        )
    if summary.notes:
        await phase.alert("drift", "needs attention", "\n".join(summary.notes))
    await phase.announce(begun[0], succeeded=not broken)
    return summary


async def _load_clients(session: Session) -> None:
    """Read a sample of the resources, since the clients take seconds to load and those should not be paid ones."""
    graph = build_graph(session.config, inputs_of(session))
    samples = {(resource.kind, resource.location): resource for resource in graph.values() if not resource.is_installed}
    for resource in samples.values():
        with suppress(HightideError):
            await in_thread(resource.observe, session.cloud)


async def _wait_for_capacity(phase: WindowRun) -> None:
    """Ask the reservation twice a second, until it has hosts or it is time for another look."""
    phase.session.report("reservation/capacity", "waiting", "the reservation has no free hosts yet")
    capacity, next_look = Capacity(phase.session), time.monotonic() + LOOK_SECONDS
    while time.monotonic() < next_look and now() < phase.window.drain_time:
        await asyncio.sleep(POLL_SECONDS / 2)
        if await has_capacity(capacity, phase.slices):
            return
