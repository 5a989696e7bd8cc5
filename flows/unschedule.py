"""Cancelling windows."""

from prefect import flow

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Refused
from hightide.deployments import runs
from hightide.deployments.parameters import AnyWindow, ConfigText, Credentials, Evict, Pools, Sandbox, given
from hightide.flows.close import close_window
from hightide.reporting.summary import Summary
from hightide.session import Session
from hightide.spec.problems import option
from hightide.tasks.artifacts import publish_summary
from hightide.tasks.flow_runs import final_state, flow_session
from hightide.windows.booking import end_window, unfinished_windows
from hightide.windows.phase import WindowRun


@flow(name="unschedule")
@final_state()
async def unschedule(
    config: ConfigText,
    sandbox: Sandbox = False,
    window: AnyWindow = "",
    pools: Pools = None,
    evict: Evict = False,
    credentials: Credentials = "",
) -> Summary:
    """Cancel a cluster's windows and their runs. For one that is staged or open, say what becomes of its `pools`."""
    async with flow_session(config, sandbox, credentials) as session:
        return await publish_summary(session, await cancel_windows(session, given(window), pools, evict))


async def cancel_windows(session: Session, window_id: str | None, pools: str | None, evict: bool) -> Summary:
    chosen = unfinished_windows(await session.read(), window_id)
    if (begun := [window for window in chosen if window.state != "scheduled"]) and pools is None:
        raise Refused(
            f"Window {begun[0].id} is {begun[0].state}, and nothing would take it down. Give "
            f"{option('pools', 'delete')} to close it now, or {option('pools', 'keep')} to leave it running, "
            "and billed, until `down`."
        )
    if begun and pools == "delete" and not evict:
        stays = any(window.is_live and window not in chosen for window in session.state.record.windows.values())
        await in_thread(
            session.view.refuse_if_in_use, [name for window in begun for name in window.slices] if stays else ["*"]
        )
    summary = Summary(status="unscheduled", notes=[] if chosen else ["No window is scheduled."], did_nothing=not chosen)
    for window in reversed(chosen):
        if window in begun and pools == "delete":
            closed = await close_window(await WindowRun.of(session, window.id), "cancelled")
            if closed.exit_status:
                return closed
            summary.kept = closed.kept
        else:
            await end_window(session, window, "cancelled")
        cancelled = await runs.cancel_runs(runs.booking_tag(window))
        summary.notes.append(f"Window {window.id} is cancelled, with {cancelled} waiting runs.")
    return summary
