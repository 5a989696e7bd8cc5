"""What every scheduled run of a window does around its own work."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hightide.deployments.phases import alert_failure, phase_session
from hightide.deployments.runs import try_to_sync
from hightide.deployments.workers import has_personal_login
from hightide.flows.closing import close_overdue
from hightide.session import Session
from hightide.spec.problems import option
from hightide.tasks.artifacts import refresh_status
from hightide.windows.phase import NothingToDo, WindowRun

PERSONAL_LOGIN = (
    "The worker uses a person's Google login, which an organisation can expire overnight; no phase could then work. "
    f"Give it a service account, or accept the risk with {option('allow_personal_login')}."
)


@asynccontextmanager
async def window_phase(
    config: str, window_id: str, booking: str, sandbox: bool, credentials: str | None, closes: bool = False
) -> AsyncIterator[WindowRun]:
    """Close the windows that have ended, and yield this one if it is still booked. Alert if anything fails.

    Before and after, the server's runs are made to match the record. A run that `closes` sees to its own window.
    """
    session, run = None, None
    try:
        session = await phase_session(config, sandbox, credentials)
        await close_overdue(session, own=window_id, skip_own=closes)
        run = await WindowRun.of(session, window_id, booking)
        if not closes:
            await try_to_sync(session)
            if not (sandbox or credentials or run.window.allows_personal_login) and has_personal_login():
                await run.alert("login", "needs attention", PERSONAL_LOGIN)
        yield run
    except Exception as error:
        if not isinstance(error, NothingToDo):
            await alert_failure(error, run.window.terms.notify if run else [])
        await _wind_up(run.session if run else session)
        raise
    await _wind_up(run.session)


async def _wind_up(session: Session | None) -> None:
    if session:
        await try_to_sync(session)
        await refresh_status(session)
