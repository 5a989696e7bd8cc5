"""Showing a cluster."""

from prefect import flow

from hightide.deployments.parameters import ConfigText, Credentials, Sandbox
from hightide.reporting.status import Status, read_status
from hightide.spec.loading import Source
from hightide.tasks.artifacts import publish_status
from hightide.tasks.flow_runs import final_state, name_run
from hightide.tasks.logs import log
from hightide.tasks.session import new_session


@flow(name="status")
@final_state()
async def status(config: ConfigText, sandbox: Sandbox = False, credentials: Credentials = "") -> Status:
    """Show a cluster's health, its windows and how to connect, in the run's artifact. It changes nothing."""
    session = await new_session(Source(config), sandbox, credentials)
    await name_run(session.config.name, session.cloud.connection)
    found = await read_status(session)
    log.info("%s: %s. %s", session.config.name, found.status, found.headline)
    for names, cause, _, next_step in found.bad_slices:
        log.warning("%s: %s. Next: %s", names, cause, next_step)
    await publish_status(session, found)
    return found
