"""The part of `decide` that ends a window before its time: when its work is done, its chips idle or its money spent."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from hightide.planning.workloads import Unit
from hightide.spec.prices import money
from hightide.spec.values import format_duration
from hightide.state.jobs import JobRecord
from hightide.state.record import Record
from hightide.state.windows import SILENT_AFTER, EarlyEnd, Reason, WindowRecord
from hightide.windows import cap
from hightide.windows.actions import OPENING, Action, Alert, EndEarly, Note, ReadMeter, job_states
from hightide.windows.health import Health
from hightide.windows.upkeep import HEARTBEAT, is_budget_spent
from hightide.windows.words import in_utc

DONE_FOR = timedelta(minutes=1)
"""The chips are free for a moment between two jobs of a queue, which must not close the window."""


@dataclass(frozen=True)
class Work:
    """What a window's chips are used for."""

    units: Sequence[Unit]
    """Its configuration's Jobs and JobSets."""
    busy: Collection[str]
    """The node pools in which a pod holds chips."""
    has_pending_pods: bool = False
    """Whether a pod waits for chips, which a pool that scales may yet bring."""


def read_meter(
    window: WindowRecord, healths: list[Health], pools: Collection[str] | None, now: datetime
) -> list[Action]:
    if not window.terms.max_cost:
        return []
    empty = [health.name for health in healths if health.state == "waiting" and not health.facts.nodes]
    empty += [name for name in window.dropped if pools is not None and name not in pools]
    reading = cap.read_meter(window, now, empty)
    return [ReadMeter(window.id, now, reading, window.meter)] if cap.is_worth_recording(window, reading) else []


def end_if_unused(
    record: Record, window: WindowRecord, healths: list[Health], work: Work | None, now: datetime, speed: float
) -> Iterator[Action]:
    """Time how long the work has been done and the chips idle, and end the window when that is long enough."""
    terms, found = window.terms, dict[Reason, tuple[str, timedelta]]()
    if work and not any(name in work.busy for name in window.slices):
        if terms.close_when_done and (outcome := _outcome(record, window, healths, work, now)):
            found["close_when_done"] = f"every workload has ended ({outcome})", DONE_FOR / speed
        if terms.idle_timeout and _is_idle(record, window, healths, work):
            limit = terms.idle_timeout
            found["idle_timeout"] = f"no pod has used its chips for {format_duration(limit)}", limit
    was_watched = window.watched is not None and now - window.watched <= SILENT_AFTER
    since = {reason: window.unused_since.get(reason, now) if was_watched else now for reason in found}
    if since != window.unused_since:
        yield Note(window.id, now, {"unused_since": since})
    for reason, (detail, limit) in found.items():
        # The next window of a recurrence must not buy machines for work that is done.
        if now - since[reason] >= limit or (window.recurring and not _has_tried(window)):
            end = EarlyEnd(reason=reason, detail=detail, decided=now, end=now + terms.drain_before)
            yield EndEarly(window.id, now, end, job_states(record))
            return


def _has_tried(window: WindowRecord) -> bool:
    return window.opened or OPENING in window.tries


def _outcome(record: Record, window: WindowRecord, healths: list[Health], work: Work, now: datetime) -> str:
    """Say how the workloads ended, or nothing if one of them, or a manual job that was submitted, may still run."""
    states = Counter[str]()
    for unit in work.units if _has_tried(window) or window.recurring else ():
        job = record.jobs.get(unit.name)
        if unit.job.run == "workload":
            if job is None or not _is_over_for_good(window, unit, job, healths, now):
                return ""
            states[job.state] += 1
        elif job and not job.is_over:
            return ""
    return ", ".join(f"{count} {state}" for state, count in states.items())


def _is_over_for_good(window: WindowRecord, unit: Unit, job: JobRecord, healths: list[Health], now: datetime) -> bool:
    if window.id not in job.windows:
        return _stays_over(unit, job)
    if job.state != "failed":
        return job.is_over
    # A failure is taken back if a host or a chip turns out to be its cause. Its alert waits for that too.
    is_in_doubt = job.recheck or (job.alert and now < job.alert.due + HEARTBEAT)
    return not is_in_doubt and all(_is_at_rest(window, health) for health in healths if health.name in job.slices)


def _stays_over(unit: Unit, job: JobRecord | None) -> bool:
    """A new window runs a job again unless it has `slices`, succeeded or was cancelled, and has not been edited."""
    is_final = job is not None and job.state in ("succeeded", "cancelled") and job.settings in ("", unit.settings)
    return unit.is_jobset and is_final


def has_nothing_to_do(record: Record, window: WindowRecord, units: Sequence[Unit]) -> bool:
    """Return whether a window with `close_when_done` will find that earlier ones have ended all its workloads."""
    workloads = [unit for unit in units if unit.job.run == "workload"]
    is_new = window.terms.close_when_done and window.state in ("scheduled", "staged")
    return is_new and all(_stays_over(unit, record.jobs.get(unit.name)) for unit in workloads)


def _is_at_rest(window: WindowRecord, health: Health) -> bool:
    """Return whether a slice waits for no capacity, check or repair: it is open for work, or never will be."""
    latest = window.latest(health.name)
    return (health.is_ready and latest is not None and latest.state == "usable") or is_budget_spent(window, health)


def _is_idle(record: Record, window: WindowRecord, healths: list[Health], work: Work) -> bool:
    if not (_has_tried(window) and any(health.facts.nodes for health in healths)):
        return False
    if work.has_pending_pods or not all(_is_at_rest(window, health) for health in healths):
        return False
    jobs = (job for unit in work.units if (job := record.jobs.get(unit.name)))
    is_to_resume = any(job.state == "suspended" and window.id in job.windows for job in jobs)
    return not is_to_resume or any(is_budget_spent(window, health) for health in healths)


def close_now(window: WindowRecord, now: datetime) -> Iterator[Action]:
    """No pod is left, so a window that ends early does not pay for the rest of its drain."""
    if window.early_end and window.state != "closing":
        yield EndEarly(
            window.id, now, window.early_end.model_copy(update={"end": now + window.terms.close_before}), None
        )


def announce(window: WindowRecord, now: datetime) -> Iterator[Action]:
    """Say why a window is ending early. The cap's deadline is final once its drain is due."""
    early = window.early_end
    if early is None and window.cap_end and now >= window.drain_time and window.state != "closing":
        detail = f"it would otherwise pass its `max_cost` of {money(window.terms.max_cost, window.currency)}"
        early = EarlyEnd(reason="max_cost", detail=detail, decided=window.drain_time, end=window.cap_end)
        yield EndEarly(window.id, now, early, None)
    if early:
        text = f"The window is closing early, because {early.detail}. It was booked until {in_utc(window.end)}."
        text += f"\nPods get their notice, and the machines are deleted by {in_utc(window.close_time)}."
        alert = Alert(window.id, now, "early end", "closing early", text, early.decided.isoformat())
        if window.alerted.get(alert.topic) != alert.news:
            yield alert
