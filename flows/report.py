"""Reporting on windows."""

from prefect import flow

from hightide.deployments.parameters import AnyWindow, ConfigText, Credentials, Sandbox, given
from hightide.reporting.ledger import Report, read_report
from hightide.tasks.artifacts import publish_report
from hightide.tasks.flow_runs import final_state, flow_session


@flow(name="report")
@final_state()
async def report(
    config: ConfigText, sandbox: Sandbox = False, window: AnyWindow = "", credentials: Credentials = ""
) -> Report:
    """Show the paid, usable and lost chip-hours of a cluster's windows, in the run's artifact. It changes nothing."""
    async with flow_session(config, sandbox, credentials) as session:
        found = await read_report(session, given(window))
        await publish_report(session, found)
        return found
