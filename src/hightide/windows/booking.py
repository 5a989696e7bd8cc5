"""How windows enter and leave the record, and which pools are whose. These functions edit the record they are given."""

from collections.abc import Mapping
from datetime import datetime
from itertools import islice

from hightide.spec.config import digest
from hightide.spec.slices import UNCHOSEN
from hightide.spec.window import occurrences
from hightide.state.record import USER, Record
from hightide.state.windows import Event, Recurrence, WindowRecord, WindowState
from hightide.windows.cap import read_meter, set_deadline

FINISHED_WINDOWS_KEPT = 60


def window_id(start: datetime) -> str:
    return f"{start:%Y%m%d-%H%M%S}"


def settle(record: Record, pools: Mapping[str, str] | None, now: datetime) -> None:
    """Bring the record up to date, as every command and every run does first.

    Each pool that exists gets an owner, each recurrence its next windows, and each window names that are free
    and the deadline of its `max_cost`.
    `pools` has the window's label of each pool, or is None if GKE could not be read.
    """
    for name, label in (pools or {}).items():
        record.owners[name] = record.owner_of(name, label)
    for key, recurrence in record.recurrences.items():
        _book_ahead(record, key, recurrence, now)
    for window in record.unfinished:
        if window.state in ("scheduled", "staged") and not window.suffix and _is_name_taken(record, window):
            before = {name: chips for name, chips in window.slices.items() if pools is None or name in pools}
            window.name_pools(_suffix(record, window))
            keep_until_close(record, window, before, window.id)
            window.prepared = False
        set_deadline(window)


def keep_until_close(record: Record, window: WindowRecord, before: Mapping[str, int], owner: str) -> None:
    """Keep the owner's paid pools that the window no longer names among its slices, so that its close deletes them."""
    owned = record.pools_of(owner)
    window.dropped = [name for name in before if name in owned and name not in window.slices]
    window.slices |= {name: before[name] for name in window.dropped}


def skip(record: Record, window: WindowRecord) -> None:
    """See that an occurrence is not booked again, even if its recurrence is replaced."""
    if recurrence := record.recurrences.get(window.recurrence):
        recurrence.skipped = sorted({*recurrence.skipped, window.start})[-FINISHED_WINDOWS_KEPT:]


def _book_ahead(record: Record, key: str, recurrence: Recurrence, now: datetime) -> None:
    ours = [window for window in record.unfinished if window.recurrence == key]
    missing = recurrence.ahead - sum(window.state != "closing" and now < window.drain_time for window in ours)
    if missing <= 0:
        return
    after = max(recurrence.booked_until, now + recurrence.template.terms.drain_before - recurrence.duration)
    upcoming = occurrences(recurrence.cron, recurrence.timezone, recurrence.duration, after)
    for start, end in islice((times for times in upcoming if times[0] not in recurrence.skipped), missing):
        window = occurrence(recurrence.template, start, end, now)
        window.id = free_id(record, window)
        enter(record, window)
        recurrence.booked_until = start


def occurrence(template: WindowRecord, start: datetime, end: datetime, now: datetime) -> WindowRecord:
    fields = {"id": window_id(start), "start": start, "end": end, "booked": now}
    window = template.model_copy(update=fields | {"booking": digest(f"{template.booking}{start}", 8)}, deep=True)
    set_deadline(window)
    return window


def free_id(record: Record, window: WindowRecord) -> str:
    """Return the window's id, or a longer one if another schedule has a window with the same start."""
    ids = (f"{window.id}-{number}" if number > 1 else window.id for number in range(1, len(record.windows) + 2))
    return next(one for one in ids if one not in record.windows)


def enter(record: Record, window: WindowRecord) -> None:
    """Add a window, under pool names that nobody else has."""
    if any(not other.suffix for other in record.unfinished) or _is_name_taken(record, window):
        window.name_pools(_suffix(record, window))
    record.windows[window.id] = window


def would_use(window: WindowRecord, node_pool: str) -> bool:
    """Return whether one of the window's paid pools has this name, or may get it with its sub-block."""
    undecided = (stem.name.partition(UNCHOSEN)[0] for stem in window.stems if UNCHOSEN in stem.name)
    return node_pool in window.wanted or (
        not window.suffix and any(node_pool.startswith(f"{name}-") for name in undecided)
    )


def _is_name_taken(record: Record, window: WindowRecord) -> bool:
    return any(would_use(window, name) and record.owner_of(name) != window.id for name in record.owners)


def _suffix(record: Record, window: WindowRecord) -> str:
    taken = {other.suffix for other in record.unfinished}
    # The pools of an earlier booking of the same window may still be there, as the user's.
    suffixes = (f"-w{digest(window.id + '+' * attempt, 4)}" for attempt in range(100))
    return next(one for one in suffixes if one not in taken and not any(name.endswith(one) for name in record.owners))


def reopen(window: WindowRecord, now: datetime) -> None:
    """Undo the drain of a window whose end has moved."""
    if window.state == "draining" and now < window.drain_time:
        window.state, window.evict_at, window.evicted, window.watched = "open", None, False, now
        window.wanted_since = dict.fromkeys(window.wanted, now)


def finish(record: Record, window: WindowRecord, state: WindowState, now: datetime) -> None:
    """Close or cancel a window. Any pool that it still owns becomes the user's."""
    record.owners.update(dict.fromkeys(record.pools_of(window.id), USER))
    if window.terms.max_cost and window.state != "scheduled":
        window.meter = read_meter(window, now)
    # A deadline that was never reached says nothing about a window that is over.
    window.cap_end = None
    for name in window.slices if window.start <= now else ():
        window.add(Event(time=now, slice=name, state="gone"))
    window.state = state
    skip(record, window)
    finished = [other for other in record.windows.values() if not other.is_unfinished and other is not window]
    # Skipped occurrences must not push out the ledgers of real ones.
    finished.sort(key=lambda other: (bool(other.timeline), other.end), reverse=True)
    for oldest in finished[FINISHED_WINDOWS_KEPT - 1 :]:
        del record.windows[oldest.id]
        _forget_attempts(record, oldest.id)


def _forget_attempts(record: Record, window_id: str) -> None:
    """A Job that was named for one of the window's slices goes with the window. A job that may go on stays."""
    for name, job in list(record.jobs.items()):
        job.attempts = [attempt for attempt in job.attempts if attempt.window != window_id]
        if job.windows == [window_id] and name != job.job and name.startswith(f"{job.job}-"):
            del record.jobs[name]
