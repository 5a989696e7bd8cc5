"""Cancelling windows."""

from contextlib import suppress
from functools import partial

from prefect import flow

from hightide.cloud.cloud import in_thread
from hightide.deployments.parameters import AnyWindow, ConfigText, Credentials, Evict, Pools, Sandbox, given
from hightide.deployments.runs import sync_runs
from hightide.flows.closing import close_window
from hightide.reporting.summary import Summary
from hightide.session import Session
from hightide.state.record import USER
from hightide.state.stored import now
from hightide.tasks.artifacts import publish_summary
from hightide.tasks.flow_runs import final_state, flow_session
from hightide.windows import commands
from hightide.windows.committing import commit
from hightide.windows.observe import pool_labels
from hightide.windows.phase import NothingToDo, WindowRun
from hightide.windows.scheduling import Change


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
    """Cancel the windows in the record, close those whose pools are to go, and cancel their runs."""
    command = partial(
        commands.unschedule, window_id=window_id, choice=pools, evict=evict, pools=await pool_labels(session), now=now()
    )
    change = command(await session.read())
    if not (change.windows or session.state.record.recurrences):
        await sync_runs(session)
        return Summary(status="unscheduled", notes=["No window is scheduled."], did_nothing=True)
    if not evict and (to_delete := _to_delete(session, change)):
        await in_thread(session.view.refuse_if_in_use, to_delete)
    change = await commit(session, command)
    summary = Summary(status="unscheduled", notes=change.notes)
    try:
        for window in reversed(change.windows):
            with suppress(NothingToDo):
                closed = await close_window(await WindowRun.of(session, window.id))
                if closed.exit_status:
                    return closed
                summary.kept = closed.kept
            summary.notes.insert(0, f"Window {window.id} is cancelled.")
    finally:
        await sync_runs(session)
    return summary


def _to_delete(session: Session, change: Change) -> list[str]:
    """List the node pools that the windows' closes would delete, with `*` for the whole cluster."""
    record, closing = change.record, [window for window in change.windows if window.state == "closing"]
    if any(window.is_live(now()) or window.is_under_way(now()) for window in record.unfinished):
        return [name for window in closing for name in record.pools_of(window.id) if name in window.slices]
    owned = [name for window in closing for name in record.pools_of(window.id)]
    return owned if record.pools_of(USER) or not closing else ["*"]
