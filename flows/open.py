"""Opening a window."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from prefect import flow

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError, Transient
from hightide.deployments.parameters import Booking, Credentials, FrozenConfig, Sandbox, WindowId
from hightide.deployments.phases import phase_session, window_phase
from hightide.flows.up import provision
from hightide.planning.bring_up import plan_opening
from hightide.planning.inputs import inputs_of
from hightide.reporting.summary import Summary
from hightide.resources.graph import build_graph
from hightide.session import Session
from hightide.state.record import now
from hightide.tasks.artifacts import publish_summary
from hightide.tasks.flow_runs import final_state
from hightide.windows.capacity import POLL_SECONDS, Capacity, has_capacity
from hightide.windows.phase import NothingToDo, WindowRun

_OF_SLICES = ("node_pool", "slice", "release")


@flow(name="open")
@final_state(crash_on=Transient)
async def open_window(
    config: FrozenConfig, window: WindowId, booking: Booking, sandbox: Sandbox = False, credentials: Credentials = ""
) -> Summary:
    """Run by hightide for each scheduled window. Waits for capacity, then fills, validates and releases each slice."""
    session = await phase_session(config, booking, sandbox, credentials)
    async with window_phase(session, window, booking) as phase:
        return await publish_summary(session, await open_at_start(phase))


async def open_at_start(phase: WindowRun) -> Summary:
    warming = asyncio.create_task(_load_clients(phase.session))
    try:
        await asyncio.sleep((phase.window.start - now()).total_seconds())
        # With no cluster, staging was missed, and there is plenty to do before capacity matters.
        if await phase.cluster():
            await _wait_for_first_capacity(phase)
    finally:
        warming.cancel()
    # The cluster may have been re-created during the wait.
    phase.session.cloud.forget_cluster()
    return await phase.run_locked("open", partial(fill, phase), until=phase.drain_time)


async def fill(phase: WindowRun) -> Summary:
    """Provision the pools as their capacity arrives, and whatever staging did not do. The caller holds the lock."""
    if phase.window.state in ("draining", "closing"):
        raise NothingToDo(f"The window is {phase.window.state}.")
    await phase.become("open")
    summary = await provision(phase.session, await plan_opening(phase.session), Capacity(phase.session))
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
    if not any(line.state == "blocked" for line in summary.resources if line.kind == "node_pool"):
        await phase.announce_health()
    # Last, as the watch starts on this, and would send the same alerts.
    await phase.edit(lambda stored: setattr(stored, "opened", not broken))
    return summary


async def _load_clients(session: Session) -> None:
    """Read a sample of the resources, since the clients take seconds to load and those should not be paid ones."""
    graph = build_graph(session.config, inputs_of(session))
    samples = {(resource.kind, resource.location): resource for resource in graph.values() if not resource.is_installed}
    for resource in samples.values():
        with suppress(HightideError):
            await in_thread(resource.observe, session.cloud)


async def _wait_for_first_capacity(phase: WindowRun) -> None:
    """Wait without the lock, as it can take a day."""
    capacity, next_look = Capacity(phase.session), 0.0
    while not await has_capacity(capacity, phase.slices):
        if time.monotonic() >= next_look:
            next_look = time.monotonic() + 20
            await phase.refresh()
            capacity = Capacity(phase.session)
            if any(await asyncio.gather(*(in_thread(capacity.is_filled, slice_) for slice_ in phase.slices))):
                return
            phase.session.report("reservation/capacity", "waiting", "the reservation has no free hosts yet")
        if now() >= phase.drain_time:
            await phase.announce_health()
            raise NothingToDo("The reservation's capacity never came.")
        await asyncio.sleep(POLL_SECONDS / 2)
