"""Booking a window: in the record, and as runs in Prefect."""

from prefect import flow

from hightide import tasks
from hightide.cloud.cloud import in_thread
from hightide.deployments import register, runs
from hightide.deployments.automations import ensure_deadline_alert
from hightide.deployments.parameters import (
    ConfigText,
    Credentials,
    End,
    FutureReservation,
    ReplaceWindow,
    Sandbox,
    SkipPreflight,
    Start,
    given,
)
from hightide.reporting.summary import Booked, Schedule, Summary
from hightide.session import Session
from hightide.tasks.artifacts import publish_summary
from hightide.tasks.flow_runs import final_state, flow_session
from hightide.tasks.graph import run_task
from hightide.tasks.preflight import preflight_summary
from hightide.windows import booking


@flow(name="schedule")
@final_state()
async def schedule(
    config: ConfigText,
    sandbox: Sandbox = False,
    start: Start = "",
    end: End = "",
    future_reservation: FutureReservation = "",
    replace: ReplaceWindow = "",
    skip_preflight: SkipPreflight = False,
    credentials: Credentials = "",
) -> Schedule:
    """Book a capacity window. hightide then stages, opens, watches, drains and closes it, with nobody awake."""
    times = {"start": start, "end": end, "future_reservation": future_reservation}
    window = {key: text for key, value in times.items() if (text := given(value))}
    async with flow_session(config, sandbox, credentials, window) as session:
        return await publish_summary(session, await book_window(session, given(replace), skip_preflight))


async def book_window(session: Session, replace: str | None = None, skip_preflight: bool = False) -> Schedule:
    """Run preflight for the window's times, store its configuration, and create its runs."""
    config, settings = session.config, booking.settings_of(session.config)
    first = booking.draft(config, *await in_thread(booking.next_times, session.cloud, config))
    preflight = Summary(status="skipped") if skip_preflight else await preflight_summary(session, first)
    if preflight.exit_status:
        return Schedule(
            status="failed", preflight=preflight.preflight, notes=["Preflight failed, so nothing was scheduled."]
        )
    await register.ensure_deployed()
    for slug in settings.alerts.notify:
        await ensure_deadline_alert(slug)
    if settings.alerts.notify:
        await register.deploy_deadline()
    await run_task(tasks.create_state_bucket, session)
    booked, replaced = await booking.book(session, replace)
    for window in booked:
        await runs.create_runs(session, window)
    for window in replaced:
        await runs.cancel_runs(runs.booking_tag(window))
    notes = booking.staging_warnings(config, booked[0])
    if not settings.alerts.notify:
        notes.append("Nobody will be alerted: `window.alerts.notify` names no block.")
    if not await register.has_worker():
        notes.append("No worker is running. Keep `hightide serve`, or your work pool's worker, running until the end.")
    windows = [
        Booked(id=window.id, pools=list(window.slices), phases=booking.timetable(settings, window)) for window in booked
    ]
    return Schedule(status="scheduled", preflight=preflight.preflight, notes=notes, windows=windows)
