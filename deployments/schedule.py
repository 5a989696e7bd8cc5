"""`schedule` and `unschedule`: a window in the record, and its runs in Prefect."""

from pydantic import BaseModel, Field

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Refused
from hightide.deployments import register
from hightide.deployments.automations import ensure_deadline_alert
from hightide.lifecycle import windows
from hightide.lifecycle.bring_up import run_preflight
from hightide.lifecycle.closing import close
from hightide.lifecycle.phase import WindowRun
from hightide.lifecycle.run import Run
from hightide.lifecycle.summary import Summary
from hightide.lifecycle.tear_down import end_window
from hightide.state.record import Check, WindowRecord
from hightide.tasks import runs


class Booked(BaseModel):
    id: str
    pools: list[str]
    phases: list[windows.Phase]


class Schedule(Summary):
    windows: list[Booked] = Field(default_factory=list)


async def schedule(run: Run, sandbox: bool, replacing: str | None = None, skip_preflight: bool = False) -> Schedule:
    config, settings = run.config, windows.settings_of(run.config)
    first = windows.draft(config, *await in_thread(windows.next_times, run.cloud, config))
    findings: list[Check] = [] if skip_preflight else await run_preflight(run, first)
    if any(finding.status == "failed" for finding in findings):
        return Schedule(status="failed", preflight=findings, notes=["Preflight failed, so nothing was scheduled."])
    if not await register.is_deployed():
        await register.deploy(register.LOCAL_POOL)
    for slug in settings.alerts.notify:
        await ensure_deadline_alert(slug)
    if settings.alerts.notify:
        await register.deploy_deadline()
    await run.ensure_state_bucket()
    booked, voided = await windows.book(run, replacing)
    for window in booked:
        await runs.create_runs(run, window, sandbox)
    for window in voided:
        await runs.cancel_runs(runs.booking_tag(window))
    notes = windows.staging_warnings(config, booked[0])
    if not settings.alerts.notify:
        notes.append("Nobody will be alerted: `window.alerts.notify` names no block.")
    if not await register.has_worker():
        notes.append("No worker is running. Keep `hightide serve`, or your work pool's worker, running until the end.")
    listed = [Booked(id=one.id, pools=list(one.slices), phases=windows.timetable(settings, one)) for one in booked]
    return Schedule(status="scheduled", preflight=findings, notes=notes, windows=listed)


async def unschedule(run: Run, window_id: str | None, pools: str | None, evict: bool) -> Summary:
    chosen = windows.standing_windows(await run.read(), window_id)
    if (live := [one for one in chosen if one.state != "scheduled"]) and pools is None:
        raise Refused(
            f"Window {live[0].id} is {live[0].state}, and nothing would take it down. Give `--pools delete` to close "
            "it now, or `--pools keep` to leave it running, and billing, until `hightide down`."
        )
    if live and pools == "delete" and not evict:
        stays = any(one.is_live and one not in chosen for one in run.state.record.windows.values())
        await in_thread(run.view.refuse_if_in_use, [name for one in live for name in one.slices] if stays else ["*"])
    summary = Summary(status="unscheduled", notes=[] if chosen else ["No window is scheduled."])
    for window in reversed(chosen):
        if window in live and pools == "delete":
            closed = await close(await WindowRun.of(run, window.id), "cancelled")
            if closed.exit_status:
                return closed
            summary.kept = closed.kept
        else:
            await end_window(run, window, "cancelled")
        summary.notes.append(await _cancel_runs(window))
    return summary


async def _cancel_runs(window: WindowRecord) -> str:
    return f"Window {window.id} is cancelled, with {await runs.cancel_runs(runs.booking_tag(window))} waiting runs."
