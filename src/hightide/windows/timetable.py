"""The Prefect runs that the record calls for, and how a server's runs are made to match them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from hightide.state.record import Record
from hightide.state.windows import WindowRecord
from hightide.windows.actions import OPENING
from hightide.windows.alerts import SLOW_AFTER, untold

DEADLINE = "deadline"
"""The flow of the runs that no worker takes. One that is not cancelled or moved in time turns Late, which alerts."""
NOT_READY, OVERDUE, SILENT = "hightide-not-ready", "hightide-overdue", "hightide-silent"
SILENCE_ALERTS_AFTER = timedelta(minutes=7)
PREFLIGHTS_AHEAD = 3


class Phase(NamedTuple):
    name: str
    flow: str
    time: datetime


class Wanted(NamedTuple):
    window: WindowRecord
    phase: Phase
    is_due: bool
    """Whether it has work left. If so it is created when missing, and started again when it has ended."""


@dataclass(frozen=True)
class Existing:
    """A run on the server."""

    state: Literal["scheduled", "restarting", "active", "ended"]
    time: datetime
    """When it is or was to start."""
    restarts: int = 0
    """Of late."""
    is_outdated: bool = False
    """It waits in another work pool than its deployment's, or with other parameters or tags."""


@dataclass(frozen=True)
class RunChange:
    verb: Literal["create", "recreate", "move", "restart", "cancel"]
    key: str
    time: datetime


def timetable(window: WindowRecord, now: datetime) -> list[Phase]:
    """List a window's phases. Of the daily preflights only the next few are listed, and each run adds one."""
    stage = window.stage_time
    days = range((stage - now).days, 0, -1)[:PREFLIGHTS_AHEAD]
    return [
        *(Phase(f"preflight-{day}", "preflight", stage - timedelta(days=day)) for day in days),
        Phase("stage", "stage", min(max(stage, window.booked or stage), window.start)),
        Phase("open", "open", window.start),
        Phase("watch", "watch", window.start),
        Phase("drain", "drain", window.drain_time),
        Phase("close", "close", min(window.close_time, now) if window.state == "closing" else window.close_time),
        Phase("close-again", "close", window.actual_end + window.terms.close_before),
    ]


def wanted_runs(record: Record, now: datetime) -> dict[str, Wanted]:
    """Return the runs of every unfinished window, by idempotency key."""
    wanted = (run for window in record.unfinished for run in _runs_of(window, now))
    return {f"{run.window.booking}-{run.phase.name}": run for run in wanted}


def _runs_of(window: WindowRecord, now: datetime) -> Iterator[Wanted]:
    goes_on = window.state != "closing" and now < window.drain_time
    has_drain_left = not window.evicted and (goes_on or window.state != "scheduled")
    is_due = {
        "stage": goes_on and now < window.start and not window.prepared,
        # After one attempt, the watch makes the others.
        "open": goes_on and not window.opened and OPENING not in window.tries,
        "watch": goes_on,
        # The drain of an early end goes on after the eviction, to bring the close forward.
        "drain": not window.is_due_to_close(now) and (has_drain_left or window.early_end is not None),
        "close": True,
    }
    for phase in timetable(window, now):
        yield Wanted(window, phase, is_due.get(phase.name, phase.time > now))
    if not window.terms.notify:
        return
    first = window.open_time
    deadlines = {OVERDUE: window.actual_end + window.terms.overdue_after}
    if window.state != "closing" and not (window.was_ready or window.early_end):
        deadlines[NOT_READY] = first + window.terms.not_ready_after
    # The watch moves this one on for as long as it lives and has told of every slice that is not usable.
    silent = min(
        [
            max(window.watched or first, first) + SILENCE_ALERTS_AFTER,
            *(since + SLOW_AFTER + timedelta(minutes=1) for since in untold(window, window.wanted)),
        ]
    )
    if window.state not in ("draining", "closing") and silent < window.drain_time:
        deadlines[SILENT] = silent
    for name, time in deadlines.items():
        yield Wanted(window, Phase(name, DEADLINE, time), is_due=True)


def restart_pause(restarts: int) -> timedelta:
    return min(restarts**2 * timedelta(seconds=30), timedelta(minutes=5))


def run_changes(wanted: Mapping[str, Wanted], existing: Mapping[str, Existing], now: datetime) -> list[RunChange]:
    """List what makes the server's runs match. Closes come first: if this is cut short, none is missing."""
    changes = []
    for key, run in sorted(wanted.items(), key=lambda item: item[1].phase.flow != "close"):
        there, time = existing.get(key), run.phase.time
        if there is None:
            changes += [RunChange("create", key, max(time, now))] * run.is_due
        elif there.state == "active" or (there.state == "ended" and not run.is_due):
            continue
        elif there.is_outdated:
            changes.append(RunChange("recreate", key, max(time, now)))
        elif there.state == "ended" and (time > now or run.phase.flow == DEADLINE):
            changes.append(RunChange("move", key, max(time, now)))
        elif there.state == "ended":
            changes.append(RunChange("restart", key, now + restart_pause(there.restarts)))
        elif time != there.time and (time > max(there.time, now) or (there.state == "scheduled" and there.time > now)):
            changes.append(RunChange("move", key, max(time, now)))
    for key, there in existing.items():
        # A daily preflight leaves the timetable when its time comes, and may still be waiting for a worker.
        is_due_preflight = "-preflight-" in key and f"{key.partition('-')[0]}-close" in wanted and there.time <= now
        if key not in wanted and there.state in ("scheduled", "restarting") and not is_due_preflight:
            changes.append(RunChange("cancel", key, now))
    return changes
