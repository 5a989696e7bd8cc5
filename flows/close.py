"""Closing a window."""

from prefect import flow

from hightide.deployments.parameters import Booking, Credentials, FrozenConfig, Sandbox, WindowId
from hightide.flows.closing import close_window
from hightide.flows.phases import window_phase
from hightide.reporting.summary import Summary
from hightide.tasks.artifacts import publish_summary
from hightide.tasks.flow_runs import final_state


@flow(name="close")
@final_state()
async def close(
    config: FrozenConfig, window: WindowId, booking: Booking, sandbox: Sandbox = False, credentials: Credentials = ""
) -> Summary:
    """Run by hightide for each scheduled window. Deletes its pools, then the cluster unless someone else needs it."""
    async with window_phase(config, window, booking, sandbox, credentials, closes=True) as phase:
        return await publish_summary(phase.session, await close_window(phase))
