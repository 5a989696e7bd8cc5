"""Summaries, statuses and ledgers as Prefect artifacts."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeVar

import httpx
from prefect.artifacts import acreate_markdown_artifact
from prefect.context import FlowRunContext
from prefect.runtime import flow_run

from hightide.cloud.errors import HightideError
from hightide.reporting import markdown
from hightide.reporting.ledger import Report
from hightide.reporting.status import Status, status_after_run
from hightide.reporting.summary import Summary
from hightide.session import Session
from hightide.tasks.logs import log

S = TypeVar("S", bound=Summary)

STATUS_SECONDS = 20


async def publish_summary(session: Session, summary: S) -> S:
    """Attach the summary to the run, and return it. Unless the run did nothing, it becomes the artifact NAME-FLOW."""
    name, flow = session.config.name, flow_run.flow_name
    title = _title(f"{flow} {name}", session)
    await _publish(markdown.of_summary(title, summary), None if summary.did_nothing else f"{name}-{flow}", title)
    return summary


async def publish_report(session: Session, report: Report) -> None:
    key = f"{report.name}-report" if report.windows else None
    await _publish(markdown.of_report(report), key, _title(f"The ledger of {report.name}", session))


def status_key(session: Session) -> str:
    """Return the key of a cluster's status. A namesake in another project, or in the sandbox, has another."""
    config, in_sandbox = session.config, "-sandbox" * session.cloud.connection.simulated
    return re.sub("[.:]", "-", f"{config.name}-status-{config.project}{in_sandbox}")


async def publish_status(session: Session, status: Status) -> None:
    title = _title(f"{session.config.project}/{session.config.name}", session)
    await _publish(markdown.of_status(title, status), status_key(session), f"{title}: {status.status}")


async def refresh_status(session: Session) -> None:
    """Publish the cluster's status as it is now, or that it is unknown."""
    if not FlowRunContext.get():
        return
    try:
        async with asyncio.timeout(STATUS_SECONDS):
            status = await status_after_run(session)
    except (HightideError, TimeoutError) as error:
        session.cloud.google.abandon_retries()
        status = Status.unknown(session, str(error) or f"it could not be read within {STATUS_SECONDS} s")
    await publish_status(session, status)


@asynccontextmanager
async def keeping_status(session: Session) -> AsyncIterator[None]:
    """Refresh the status when the block ends or fails. A run that is cancelled does not wait for that."""
    try:
        yield
    except Exception:
        await refresh_status(session)
        raise
    await refresh_status(session)


def _title(text: str, session: Session) -> str:
    return text + " in the sandbox" * session.cloud.connection.simulated


async def _publish(text: str, key: str | None, description: str) -> None:
    """Create an artifact, if this is a flow run. The work is done by now, so a server that is down does not fail it."""
    try:
        if FlowRunContext.get():
            await acreate_markdown_artifact(text, key=key, description=markdown.plain(description))
    except httpx.HTTPError as error:
        log.warning("The artifact could not be sent to Prefect: %s", error)
