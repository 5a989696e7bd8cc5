"""What every scheduled run of a window does around its work."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from hightide.cloud.errors import HightideError
from hightide.deployments import runs
from hightide.session import Session
from hightide.spec.config import Config
from hightide.spec.loading import Source
from hightide.tasks import alerts
from hightide.tasks.artifacts import refresh_status
from hightide.tasks.session import new_session
from hightide.windows.phase import NothingToDo, WindowRun


async def phase_session(config: str, booking: str, sandbox: bool, credentials: str | None) -> Session:
    """Open a session whose alerts go to the window's notification blocks."""
    return await new_session(Source(config), sandbox, credentials, partial(_notify, booking))


async def _notify(booking: str, config: Config, kind: str, subject: str, text: str) -> None:
    if kind in ("ready", "repaired"):
        await runs.cancel_runs(runs.booking_tag(booking), runs.NOT_READY)
    await alerts.send(config, subject, text)


@asynccontextmanager
async def window_phase(session: Session, window_id: str, booking: str) -> AsyncIterator[WindowRun]:
    """Yield the window, if it is still booked. Alert if the block fails, and cancel an ended window's deadlines."""
    phase = None
    try:
        phase = await WindowRun.of(session, window_id, booking)
        yield phase
    except NothingToDo:
        await _cancel_deadlines_if_ended(session, window_id, booking)
        raise
    except HightideError as error:
        if phase and phase.window.state != "closing":
            await phase.alert("error", "failed", str(error), str(error)[:80])
        await refresh_status(phase.session if phase else session)
        raise
    await _cancel_deadlines_if_ended(session, window_id, booking)
    await refresh_status(phase.session)


async def _cancel_deadlines_if_ended(session: Session, window_id: str, booking: str) -> None:
    window = session.state.record.windows.get(window_id)
    if window is None or window.booking != booking or not window.is_unfinished:
        for deadline in runs.NOT_READY, runs.OVERDUE:
            await runs.cancel_runs(runs.booking_tag(booking), deadline)
