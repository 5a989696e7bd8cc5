"""Booking a window: in the record, and as runs in Prefect."""

import secrets
from contextlib import suppress
from datetime import timedelta
from functools import partial

from prefect import flow

from hightide import tasks
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError, Refused
from hightide.deployments import register
from hightide.deployments.automations import ensure_deadline_alert
from hightide.deployments.parameters import (
    AllowPersonalLogin,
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
from hightide.deployments.runs import sync_runs
from hightide.deployments.workers import why_no_worker, worker_has_personal_login
from hightide.flows.phases import PERSONAL_LOGIN
from hightide.reporting.cost import cost_of
from hightide.reporting.summary import Booked, Phase, Schedule
from hightide.session import Session
from hightide.spec.config import Config
from hightide.spec.literals import refuse_literals
from hightide.spec.storage import LustreVolume
from hightide.spec.values import format_duration
from hightide.state.checks import Check
from hightide.state.stored import now
from hightide.state.windows import WindowRecord
from hightide.tasks.artifacts import publish_summary
from hightide.tasks.flow_runs import final_state, flow_session
from hightide.tasks.graph import run_task
from hightide.tasks.preflight import preflight_summary
from hightide.windows import scheduling
from hightide.windows.committing import commit, occasions
from hightide.windows.observe import pool_labels
from hightide.windows.scheduling import Occasion, Request, draft, settings_of
from hightide.windows.timetable import timetable

_STAGING = timedelta(minutes=30)
_STAGING_LUSTRE = timedelta(minutes=90)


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
    allow_personal_login: AllowPersonalLogin = False,
) -> Schedule:
    """Book a capacity window. hightide then stages, opens, watches, drains and closes it, with nobody awake."""
    times = {"start": start, "end": end, "future_reservation": future_reservation}
    window = {key: text for key, value in times.items() if (text := given(value))}
    async with flow_session(config, sandbox, credentials, window) as session:
        booked = await book_window(session, given(replace), skip_preflight, allow_personal_login)
        return await publish_summary(session, booked)


async def book_window(
    session: Session, replace: str | None = None, skip_preflight: bool = False, allow_personal_login: bool = False
) -> Schedule:
    """Check the worker, the record and preflight; then book the windows in one write, and create their runs."""
    connection, settings = session.cloud.connection, settings_of(session.config)
    refuse_literals(session.config)
    credentials = str(connection.flow_parameters.get("credentials", ""))
    uses_workers_login = not (connection.flow_parameters["sandbox"] or credentials)
    if uses_workers_login and not allow_personal_login and await worker_has_personal_login():
        raise Refused(PERSONAL_LOGIN)
    wanted = await in_thread(occasions, session)
    request = Request(wanted, secrets.token_hex(8), replace, credentials, allow_personal_login)
    command = partial(scheduling.schedule, request=request, pools=await pool_labels(session), now=now())
    # Preflight explains a state bucket that cannot be read.
    with suppress(CloudError):
        await session.read()
    command(session.state.record)
    findings = [] if skip_preflight else await _preflight(session, wanted[:1] if settings.cron else wanted)
    if any(finding.status == "failed" for finding in findings):
        return Schedule(status="failed", preflight=findings, notes=["Preflight failed, so nothing was scheduled."])
    for block in settings.alerts.notify:
        await ensure_deadline_alert(block)
    await register.ensure_deployed()
    if settings.alerts.notify:
        await register.deploy_deadline()

    await run_task(tasks.create_state_bucket, session)
    for occasion in wanted[:1] if settings.cron else wanted:
        await in_thread(session.state.freeze, occasion.config)
    change = await commit(session, command)
    await sync_runs(session, adopt=True)

    notes = [*change.notes, *staging_warnings(session.config, change.windows[0])]
    if not settings.alerts.notify:
        notes.append("Nobody will be alerted: `window.alerts.notify` names no block.")
    if no_worker := await why_no_worker():
        notes.append(f"The window is booked, but nothing will run it. {no_worker}")
    configs = {occasion.reservation: occasion.config for occasion in wanted}
    windows = [_booked(window, configs.get(window.reservation, session.config)) for window in change.windows]
    return Schedule(
        status="scheduled", preflight=findings, notes=notes, cost=windows[0].cost, windows=windows, no_worker=no_worker
    )


def _booked(window: WindowRecord, config: Config) -> Booked:
    phases = [Phase(**phase._asdict()) for phase in timetable(window, now())]
    return Booked(id=window.id, pools=list(window.slices), phases=phases, cost=cost_of(config, window))


async def _preflight(session: Session, wanted: list[Occasion]) -> list[Check]:
    findings: list[Check] = []
    for occasion in wanted:
        window = draft(occasion, now())
        summary = await preflight_summary(session.for_window(window, occasion.config), window)
        findings += [finding for finding in summary.preflight if finding not in findings]
    return findings


def staging_warnings(config: Config, window: WindowRecord) -> list[str]:
    ahead = max(min(window.terms.stage_before, window.start - now()), timedelta(0))
    has_lustre = any(isinstance(volume, LustreVolume) and not volume.existing for volume in config.storage)
    what, needed = ("Lustre", _STAGING_LUSTRE) if has_lustre else ("The cluster", _STAGING)
    if window.state != "scheduled" or ahead >= needed:
        return []
    if not ahead:
        return [f"{what} can take {format_duration(needed)} to create, and that is part of the window."]
    return [f"{what} can take {format_duration(needed)} to create, and staging begins {format_duration(ahead)} ahead."]
