"""Staging a window."""

from prefect import flow

from hightide.cloud.errors import HightideError
from hightide.deployments.parameters import Booking, Credentials, FrozenConfig, Sandbox, WindowId
from hightide.flows.phases import window_phase
from hightide.flows.preflight import repeat_preflight
from hightide.flows.up import provision
from hightide.planning.bring_up import plan_staging
from hightide.reporting.summary import Summary
from hightide.state.stored import now
from hightide.tasks.artifacts import publish_summary
from hightide.tasks.flow_runs import final_state
from hightide.windows.phase import NothingToDo, WindowRun
from hightide.windows.turns import Begun


@flow(name="stage")
@final_state()
async def stage(
    config: FrozenConfig, window: WindowId, booking: Booking, sandbox: Sandbox = False, credentials: Credentials = ""
) -> Summary:
    """Run by hightide for each scheduled window. Creates all that needs no accelerator, ahead of the start."""
    async with window_phase(config, window, booking, sandbox, credentials) as phase:
        return await publish_summary(phase.session, await stage_window(phase))


async def stage_window(phase: WindowRun) -> Summary:
    """Provision the staging plan. It stops when the window starts, so that slow storage cannot hold up the pools."""
    await phase.wait_until(phase.window.stage_time)
    if not await phase.look("stage"):
        if phase.unreadable and now() < phase.window.start:
            await repeat_preflight(phase)
            raise HightideError(f"GKE could not be read: {phase.unreadable}")
        raise NothingToDo(f"The window is {phase.window.state}, and no staging is due.")
    findings = (await repeat_preflight(phase)).preflight
    await phase.alert("test", "staging", "Staging has begun. This is a test of the alerts that follow.")

    async def perform(begun: list[Begun]) -> Summary:
        summary = await provision(phase.session, await plan_staging(phase.session))
        await phase.conclude(begun[0], summary.status == "ready")
        return summary

    if (summary := await phase.work("stage", perform, until=phase.window.start)) is None:
        raise NothingToDo("No staging is due any more.")
    if summary.status != "ready":
        await phase.alert("stage", "failed", "Staging failed, and is tried again.\n" + "\n".join(summary.problems))
    return summary.model_copy(
        update={"status": "staged" if summary.status == "ready" else "failed", "preflight": findings}
    )
