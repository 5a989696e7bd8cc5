"""Preflight."""

from prefect import task

from hightide.planning.preflight import preflight_findings
from hightide.reporting.summary import CheckFailed, Summary
from hightide.session import Session
from hightide.state.checks import Check
from hightide.state.windows import WindowRecord
from hightide.tasks.graph import run_task
from hightide.tasks.options import IDEMPOTENT


@task(task_run_name="preflight", **IDEMPOTENT)
async def run_preflight(session: Session, window: WindowRecord | None = None, cloud_only: bool = False) -> list[Check]:
    """Find what would fail, now or in a window, without writing anything. Fails if any finding does."""
    findings = await preflight_findings(session, window, cloud_only)
    if any(finding.status == "failed" for finding in findings):
        raise CheckFailed(findings)
    return findings


async def preflight_summary(session: Session, window: WindowRecord | None = None, cloud_only: bool = False) -> Summary:
    try:
        return Summary(status="passed", preflight=await run_task(run_preflight, session, window, cloud_only))
    except CheckFailed as failure:
        return Summary(status="failed", preflight=failure.checks)
