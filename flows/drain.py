"""Draining a window."""

import asyncio
from datetime import datetime
from functools import partial

from prefect import flow

from hightide.deployments.parameters import Booking, Credentials, FrozenConfig, Sandbox, WindowId
from hightide.flows.closing import give_notice_or_evict
from hightide.flows.phases import window_phase
from hightide.reporting.summary import Summary
from hightide.state.stored import now
from hightide.tasks.artifacts import publish_summary
from hightide.tasks.flow_runs import final_state
from hightide.windows.phase import NothingToDo, WindowRun
from hightide.workloads.keeper import keeping_jobs


@flow(name="drain")
@final_state()
async def drain(
    config: FrozenConfig, window: WindowId, booking: Booking, sandbox: Sandbox = False, credentials: Credentials = ""
) -> Summary:
    """Run by hightide for each scheduled window. Admits no more jobs, gives pods notice, and later evicts them."""
    async with window_phase(config, window, booking, sandbox, credentials) as phase:
        return await publish_summary(phase.session, await drain_window(phase))


async def drain_window(phase: WindowRun) -> Summary:
    """Give notice, wait while pods checkpoint, and evict those that are left. Jobs are followed until they end."""
    await phase.wait_until(phase.window.drain_time)
    async with keeping_jobs(phase):
        summary = await _drain(phase)
        while now() < phase.window.close_time and phase.window.evicted and _is_a_job_saving(phase):
            await asyncio.sleep(phase.session.cloud.connection.scaled(5, 0.5))
            await phase.refresh()
        # Its close comes forward once the last pod has gone.
        while now() < phase.window.close_time and phase.window.early_end and phase.window.state != "closing":
            await phase.look("drain")
            await asyncio.sleep(min(phase.session.cloud.connection.scaled(5, 0.5), _until(phase.window.close_time)))
    return summary


def _until(moment: datetime) -> float:
    return (moment - now()).total_seconds()


def _is_a_job_saving(phase: WindowRun) -> bool:
    jobs = phase.session.state.record.jobs.values()
    return any(job.has_open_attempt and not job.is_on and job.attempts[-1].window == phase.window.id for job in jobs)


async def _drain(phase: WindowRun) -> Summary:
    has_worked = False
    while now() < phase.window.close_time and not phase.window.evicted:
        if await phase.look("drain"):
            await phase.work("drain", partial(give_notice_or_evict, phase), until=phase.window.close_time)
            has_worked = True
        elif phase.window.state == "draining" and phase.window.evict_at and now() < phase.window.evict_at:
            await asyncio.sleep(min(5, _until(phase.window.evict_at)))
        elif not await phase.look("drain"):
            break
    if not (has_worked or phase.window.early_end):
        raise NothingToDo(f"The window is {phase.window.state}, and no drain is due.")
    cut_off = [f"Cut off: {job}" for job in phase.window.cut_off]
    return Summary(status="drained", notes=[*filter(None, [phase.window.why_early]), *cut_off])
