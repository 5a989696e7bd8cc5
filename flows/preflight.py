"""The daily preflight before a window."""

from prefect import flow

from hightide.deployments.parameters import Booking, Credentials, FrozenConfig, Sandbox, WindowId
from hightide.flows.phases import window_phase
from hightide.reporting.summary import Summary
from hightide.state.stored import now
from hightide.tasks.artifacts import publish_summary
from hightide.tasks.flow_runs import final_state
from hightide.tasks.preflight import preflight_summary
from hightide.windows.phase import NothingToDo, WindowRun


@flow(name="preflight")
@final_state()
async def preflight(
    config: FrozenConfig, window: WindowId, booking: Booking, sandbox: Sandbox = False, credentials: Credentials = ""
) -> Summary:
    """Run by hightide for each scheduled window. Repeats preflight daily as the worker, and alerts on what it finds."""
    async with window_phase(config, window, booking, sandbox, credentials) as phase:
        return await publish_summary(phase.session, await repeat_preflight(phase))


async def repeat_preflight(phase: WindowRun) -> Summary:
    await phase.look("preflight")
    if now() >= phase.window.start:
        raise NothingToDo("The window has begun.")
    summary = await preflight_summary(phase.session, phase.window)
    if failed := [finding for finding in summary.preflight if finding.status == "failed"]:
        about = " ".join(f"{finding.kind}/{finding.target}" for finding in failed)
        await phase.alert("preflight", "preflight failed", "\n".join(summary.problems), about)
    elif "preflight" in phase.window.alerted:
        await phase.alert("preflight", "preflight passed", "Preflight now passes.")
    return summary
