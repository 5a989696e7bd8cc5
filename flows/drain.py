"""Draining a window."""

import asyncio

from prefect import flow

from hightide import tasks
from hightide.cloud.errors import Transient
from hightide.deployments.parameters import Booking, Credentials, FrozenConfig, Sandbox, WindowId
from hightide.deployments.phases import phase_session, window_phase
from hightide.reporting.summary import Summary
from hightide.state.record import now
from hightide.tasks.artifacts import publish_summary
from hightide.tasks.drain import pods_on
from hightide.tasks.flow_runs import final_state
from hightide.tasks.graph import run_task
from hightide.windows.phase import NothingToDo, WindowRun


@flow(name="drain")
@final_state(crash_on=Transient)
async def drain(
    config: FrozenConfig, window: WindowId, booking: Booking, sandbox: Sandbox = False, credentials: Credentials = ""
) -> Summary:
    """Run by hightide for each scheduled window. Admits no more jobs, gives pods notice, and later evicts them."""
    session = await phase_session(config, booking, sandbox, credentials)
    async with window_phase(session, window, booking) as phase:
        return await publish_summary(session, await drain_window(phase))


async def drain_window(phase: WindowRun) -> Summary:
    close_time = phase.window.end - phase.settings.close_before
    if phase.window.state not in ("open", "draining"):
        raise NothingToDo(f"The window is {phase.window.state}, so nothing runs in it.")
    # A late drain still gives the whole period, as far as the close allows.
    evict_at = min(now() + phase.settings.time_to_checkpoint, close_time).replace(microsecond=0)

    async def give_notice() -> None:
        await phase.become("draining")
        await run_task(tasks.give_notice, phase.session, list(phase.window.slices), evict_at)

    async def evict() -> None:
        await run_task(tasks.evict_pods, phase.session, list(phase.window.slices))
        await phase.announce_cut_off()

    await phase.run_locked("drain", give_notice, until=close_time, urgent=True)
    while now() < evict_at and await pods_on(phase.session, phase.window.slices):
        await asyncio.sleep(min(5, (evict_at - now()).total_seconds()))
    await phase.run_locked("drain", evict, until=close_time, urgent=True)
    return Summary(status="drained", notes=[f"Cut off: {job}" for job in phase.window.cut_off])
