"""The part of `decide` that keeps track of host maintenance, and tells people of it in advance."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from hightide.spec.maintenance import falls_between
from hightide.state.maintenance import Announcement, Maintenance
from hightide.state.record import Record
from hightide.state.windows import WindowRecord
from hightide.windows.actions import OPENING, Action, Alert, Note, NoteMaintenance
from hightide.windows.health import Health, hold_at
from hightide.windows.words import in_utc, some

TOPIC, ANNOUNCED, CANCELLED = "maintenance", "maintenance announced", "maintenance cancelled"


def follow_maintenance(
    record: Record,
    window: WindowRecord,
    healths: Sequence[Health],
    announcements: Sequence[Announcement] | None,
    now: datetime,
    speed: float,
) -> Iterator[Action]:
    """Yield what the record lacks, and the alert that is due. `announcements` is None if they were not read."""
    by_slice = dict(window.maintenance)
    for health in (health for health in healths if health.state != "unknown" and health.name in window.slices):
        known, verdict = window.maintenance.get(health.name), record.verdicts.get(f"slice/{health.name}")
        latest = _as_it_is_now(known, health, now, speed)
        if latest and (latest != known or (health.is_in_maintenance and verdict and not verdict.by_hand)):
            by_slice[health.name] = latest
            yield NoteMaintenance(window.id, now, health.name, latest, known)
    if announcements is None:
        # The open run looks at the same moment as the watch, and both would alert.
        if not (window.opened or OPENING in window.tries):
            return
        announcements = window.announcements
    elif announcements != window.announcements:
        yield Note(window.id, now, {"announcements": list(announcements)})
    yield from _alerts(window, inside(window, by_slice, announcements, now), by_slice, now)


def _as_it_is_now(known: Maintenance | None, health: Health, now: datetime, speed: float) -> Maintenance | None:
    current = known if known and not known.is_over else None
    if health.is_in_maintenance:
        if current and current.began:
            return current
        return Maintenance(start=min(current.start, now) if current else now, began=now)
    if current and current.began:
        is_back = health.state != "dead" or not (health.facts.missing or health.facts.is_in_maintenance)
        return current.model_copy(update={"is_over": is_back})
    # GKE takes the label off when the maintenance window opens, which is no cancellation.
    if current and current.start <= now < current.start + hold_at(speed):
        return current
    # It can also leave the label on when all is over.
    done = known.start if known and known.began else None
    starts = [start for start in health.facts.maintenance_starts if done is None or start > max(done, now)]
    if start := next((start for start in starts if now < start + hold_at(speed)), None):
        return Maintenance(start=start)
    return current.model_copy(update={"is_over": True}) if current and now < current.start else known


def inside(
    window: WindowRecord, by_slice: Mapping[str, Maintenance], announcements: Sequence[Announcement], now: datetime
) -> dict[datetime, list[str]]:
    """Return the starts of the maintenance that may still fall inside a window, each with its slices or places."""
    waiting = {name: one for name, one in by_slice.items() if name in window.wanted and not (one.began or one.is_over)}
    periods = [*(Announcement(place=name, start=one.start) for name, one in waiting.items()), *announcements]
    found = defaultdict(list)
    for one in sorted(periods, key=lambda one: one.start):
        if falls_between(one.start, one.end, max(window.start, now), window.actual_end):
            # The nodes and the reservation need not agree to the second.
            found[one.start.replace(second=0, microsecond=0)].append(one.place)
    return found


def _alerts(
    window: WindowRecord, starts: Mapping[datetime, list[str]], by_slice: Mapping[str, Maintenance], now: datetime
) -> Iterator[Alert]:
    """Alert when a start is new, and when one that was still to come has gone."""
    told = {datetime.fromisoformat(word) for word in window.alerted.get(TOPIC, "").split()[2:]}
    if told == starts.keys():
        return
    about, gone = " ".join(start.isoformat() for start in starts), sorted(told - starts.keys())
    # One that has begun ahead of its time is for the alert on health.
    has_begun = any(one.began and not one.is_over for one in by_slice.values())
    called_off = some([in_utc(start) for start in gone if start > now + timedelta(minutes=1) and not has_begun])
    if starts.keys() - told:
        lines = ["Google has announced host maintenance inside the window."]
        lines += [f"From {in_utc(start)}: {some(places)}" for start, places in starts.items()]
        lines += [f"It has moved from {called_off}."] * bool(called_off)
        lines += ["hightide's jobs are told to save before it, and resume after it."]
        yield Alert(window.id, now, TOPIC, ANNOUNCED, "\n".join(lines), about)
    else:
        text = f"The host maintenance from {called_off} is cancelled, or no longer falls inside the window."
        yield Alert(window.id, now, TOPIC, CANCELLED, text, about, quiet=not called_off)
