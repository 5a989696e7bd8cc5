"""Staging a window."""

from prefect import flow

from hightide.cloud.errors import Transient
from hightide.deployments.parameters import Booking, Credentials, FrozenConfig, Sandbox, WindowId
from hightide.deployments.phases import phase_session, window_phase
from hightide.flows.preflight import repeat_preflight
from hightide.flows.up import provision
from hightide.planning.bring_up import plan_staging
from hightide.reporting.summary import Summary
from hightide.tasks.artifacts import publish_summary
from hightide.tasks.flow_runs import final_state
from hightide.windows.phase import NothingToDo, WindowRun


@flow(name="stage")
@final_state(crash_on=Transient)
async def stage(
    config: FrozenConfig, window: WindowId, booking: Booking, sandbox: Sandbox = False, credentials: Credentials = ""
) -> Summary:
    """Run by hightide for each scheduled window. Creates all that needs no accelerator, ahead of the start."""
    session = await phase_session(config, booking, sandbox, credentials)
    async with window_phase(session, window, booking) as phase:
        return await publish_summary(session, await stage_window(phase))


async def stage_window(phase: WindowRun) -> Summary:
    """Provision the staging plan. It stops when the window starts, so that slow storage cannot hold up the pools."""
    if phase.window.state not in ("scheduled", "staged"):
        raise NothingToDo(f"The window is already {phase.window.state}.")
    findings = (await repeat_preflight(phase)).preflight
    await phase.alert("test", "staging", "Staging has begun. This is a test of the alerts that follow.")

    async def work() -> Summary:
        await phase.become("staged")
        return await provision(phase.session, await plan_staging(phase.session))

    summary = await phase.run_locked("stage", work, until=phase.window.start)
    if summary.status != "ready":
        await phase.alert("stage", "failed", "Staging failed.\n" + "\n".join(summary.problems))
    return summary.model_copy(
        update={"status": "staged" if summary.status == "ready" else "failed", "preflight": findings}
    )
