"""The part of `decide` that keeps the slices of an open window alive, and their timeline true."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from hightide.state.record import Record
from hightide.state.windows import SILENT_AFTER, Event, SliceState, WindowRecord
from hightide.windows.actions import Action, Check, Fill, Mark, Note, Repair, Withdraw
from hightide.windows.health import NOT_THE_NODES, STARTING_STATES, Health, all_fail_alike

HEARTBEAT = timedelta(minutes=2)
FIRST_PAUSE, LONGEST_PAUSE = timedelta(minutes=1), timedelta(minutes=20)
BUDGET_BACK_AFTER = timedelta(hours=6)
"""The budget is for repairs that do not last. In a long window, sound slices also lose a host now and then."""


def is_time_to_retry(
    window: WindowRecord,
    key: str,
    now: datetime,
    speed: float,
    first: timedelta = FIRST_PAUSE,
    longest: timedelta = LONGEST_PAUSE,
) -> bool:
    """Return whether the pause since the last try is over. It doubles with each try."""
    tries = window.tries.get(key)
    return tries is None or now >= tries.last + min(first * 2 ** min(tries.count - 1, 8), longest) / speed


def marks(record: Record, window: WindowRecord, healths: list[Health], now: datetime) -> Iterator[Action]:
    """Yield what the timeline lacks."""
    was_silent = window.watched is not None and now - window.watched > SILENT_AFTER
    for health in healths:
        latest, events = window.latest(health.name), []
        is_released = health.name in record.released
        if was_silent and window.watched and latest and not (health.state == "ready" and latest.state == "usable"):
            events.append(Event(time=max(window.watched, latest.time), slice=health.name, state="absent"))
        before = events[-1].state if events else latest.state if latest else None
        state = _timeline_state(health, before, is_released)
        if state and state != before:
            events.append(Event(time=now, slice=health.name, state=state, detail=health.reason[:500]))
        if events and health.name in window.slices:
            yield Mark(window.id, now, tuple(events), latest)


def _timeline_state(health: Health, before: SliceState | None, is_released: bool) -> SliceState | None:
    """Return the state that a slice's health calls for, or None where the run that works on it knows better."""
    is_being_worked_on = before in STARTING_STATES
    was_usable = before in ("usable", "unchecked")
    match health.state:
        case "ready":
            return "usable" if is_released else "validating" if before in ("unknown", "maintenance") else None
        case "unchecked" if health.is_taken:
            return "unchecked"
        case "unchecked":
            return None if is_being_worked_on or (was_usable and health.facts.scales) else "validating"
        case "starting":
            return None if is_being_worked_on else "starting"
        case "waiting" if health.cause == "empty":
            return "dead" if was_usable or before in ("unknown", "maintenance") else None
        case "dead" if before == "validating" and health.failed_its_check:
            return None
        case state:
            return state


def upkeep(
    record: Record, window: WindowRecord, healths: list[Health], now: datetime, speed: float
) -> Iterator[Action]:
    """Yield the slices to take out of the queue, to check, to fill and to re-create."""
    is_alike = all_fail_alike(healths) and not window.repairs_alike
    well = {health.name for health in healths if health.state == "ready" and health.name in record.released}
    if well & window.tries.keys():
        yield Note(window.id, now, {"tries": {key: tries for key, tries in window.tries.items() if key not in well}})
    if mended := {name for name in window.repairs if _has_lasted(window.latest(name), now)}:
        yield Note(window.id, now, {"repairs": {key: n for key, n in window.repairs.items() if key not in mended}})
    for health in healths:
        name, facts = health.name, health.facts
        # A search that has given way to other work is no failed try.
        may_retry = is_time_to_retry(window, name, now, speed, longest=FIRST_PAUSE if facts.awaited else LONGEST_PAUSE)
        if (health.state in ("dead", "waiting") or health.is_in_maintenance) and name in record.released:
            yield Withdraw(window.id, now, name)
        if name in well or health.state == "maintenance" or not may_retry:
            continue
        if health.state in ("ready", "draining") or (health.state == "unchecked" and not health.is_taken):
            yield Check(window.id, now, name)
        elif window.repairs_paused:
            continue
        elif health.cause == "empty":
            yield Fill(window.id, now, name)
        elif (due := repair_time(window, health, is_alike, speed)) and now >= due:
            yield Repair(window.id, now, name, health.reason, is_free=health.cause == "stockout" or health.is_preempted)
        elif health.failed_its_check and not facts.chips_in_use and not due and _may_pass_later(health, is_alike):
            yield Check(window.id, now, name)


def _has_lasted(latest: Event | None, now: datetime) -> bool:
    return latest is not None and latest.state in ("usable", "unchecked") and now - latest.time >= BUDGET_BACK_AFTER


def _may_pass_later(health: Health, is_alike: bool) -> bool:
    return health.cause in NOT_THE_NODES or is_alike or health.facts.has_live_pods


def is_budget_spent(window: WindowRecord, health: Health) -> bool:
    return (
        health.state == "dead" and not health.is_preempted and window.repairs.get(health.name, 0) >= window.terms.budget
    )


def would_new_nodes_help(health: Health, is_alike: bool) -> bool:
    return health.cause not in (*NOT_THE_NODES, "cordon") and not is_alike


def repair_time(window: WindowRecord, health: Health, is_alike: bool, speed: float) -> datetime | None:
    """Return when a slice is to be re-created, or None if it is not to be."""
    facts, latest = health.facts, window.latest(health.name)
    if facts.pool == "busy" or latest is None:
        return None
    if health.cause == "stockout":
        may_try_again = latest.state == "waiting" and not facts.has_live_pods
        return latest.time + window.terms.grace / speed if may_try_again else None
    # One lost host ends a multi-host slice. Elsewhere the other nodes' jobs are alive, and must not be stopped.
    has_survivors = facts.has_live_pods and not (facts.is_multi_host and health.cause == "nodes")
    if health.state != "dead" or latest.state != "dead" or has_survivors or is_budget_spent(window, health):
        return None
    return latest.time + window.terms.grace / speed if would_new_nodes_help(health, is_alike) else None
