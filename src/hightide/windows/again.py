"""`schedule` for a window that has run before: it is not reopened unasked, and what it spent still counts."""

from datetime import datetime
from itertools import islice

from hightide.cloud.errors import Refused
from hightide.spec.prices import money
from hightide.spec.problems import option
from hightide.spec.window import NOW, Window, occurrences
from hightide.state.record import Record
from hightide.state.windows import WindowRecord
from hightide.windows.bill import estimate, take_tariffs
from hightide.windows.booking import occurrence
from hightide.windows.cap import read_meter
from hightide.windows.words import in_utc


def _last_time(record: Record, draft: WindowRecord) -> WindowRecord | None:
    """Return the closed window that the same times gave before."""
    same = (
        window
        for window in record.windows.values()
        if window.source == draft.source and (draft.source == NOW or window.start == draft.start)
    )
    latest = max(same, key=lambda window: (window.is_unfinished, window.start), default=None)
    return latest if latest and latest.state == "closed" else None


def is_reopening(record: Record, draft: WindowRecord, replace: str | None) -> bool:
    """Return whether `replace` names the window that these times gave, and that closed early."""
    earlier = _last_time(record, draft)
    return earlier is not None and earlier.early_end is not None and earlier.id == replace


def check(record: Record, draft: WindowRecord, is_reopening: bool, now: datetime) -> list[str]:
    """Refuse to open again, unasked, a window that has closed itself. Return what to say about its costs."""
    earlier = _last_time(record, draft)
    if earlier is None:
        return []
    if draft.recurring and earlier.early_end and not is_reopening:
        return [f"{earlier.why_early} It stays closed, unless you give {option('replace', earlier.id)}."]
    is_same_file = draft.digest in (earlier.digest, earlier.scheduled_digest)
    if earlier.early_end and is_same_file and now < earlier.end and not is_reopening:
        raise Refused(f"{earlier.why_early} To run it again, give {option('replace', earlier.id)}.")
    spent = estimate(earlier, now)
    cost = f", at an estimated {money(spent, earlier.currency)}" * bool(spent)
    if draft.source == NOW:
        anew = ", with a `max_cost` of its own" * bool(draft.terms.max_cost)
        return [f"Window {earlier.id} is over{cost}. `start: now` makes this a new window{anew}."]
    return [f"Window {earlier.id} has run before{cost}. That counts towards `max_cost`."] * bool(draft.terms.max_cost)


def without_early_ends(
    record: Record, drafts: list[WindowRecord], settings: Window, now: datetime
) -> list[WindowRecord]:
    """Return a recurrence's next windows, less the one that has closed itself."""
    assert settings.cron and settings.timezone and settings.duration
    ended = {one.start for one in record.windows.values() if one.recurrence == drafts[0].recurrence and one.early_end}
    ended -= {one.start for one in record.unfinished if one.state != "closing"}
    kept = [window for window in drafts if window.start not in ended]
    later = occurrences(settings.cron, settings.timezone, settings.duration, drafts[-1].start)
    return kept + [occurrence(drafts[0], start, end, now) for start, end in islice(later, len(drafts) - len(kept))]


def remarks_on_twin(window: WindowRecord) -> list[str]:
    """Say why scheduling a window again has not given it more time."""
    if window.early_end:
        return [f"{window.why_early} To keep it open, give {option('replace', window.id)}."]
    if window.source == NOW:
        return [f"Window {window.id} has already started, and ends at {in_utc(window.actual_end)}. Nothing was added."]
    return []


def carry_costs(window: WindowRecord, old: WindowRecord, now: datetime) -> None:
    """Give a window the prices and the spending of the one whose place and timeline it takes."""
    window.choices = old.choices
    if old.start > now or not (old.timeline or old.meter or old.state in ("open", "draining")):
        return
    tariffs = {pool: history[-1] for pool, history in window.tariffs.items()}
    window.pool_of = old.pool_of | window.pool_of
    if old.currency == window.currency:
        window.tariffs = dict(old.tariffs)
    elif old.terms.max_cost or window.terms.max_cost:
        raise Refused(f"Window {old.id} counts its cost in {old.currency}, so with `max_cost` that cannot change.")
    # The same configuration keeps the prices that it was booked with.
    if window.digest != old.digest or not old.tariffs:
        take_tariffs(window, tariffs, now)
    # Also without a cap: a later edit may add one, and by then a later start may hide what was spent.
    if old.currency == window.currency:
        priced = old.model_copy(update={"tariffs": window.tariffs, "pool_of": window.pool_of})
        window.meter = read_meter(priced, now if old.is_unfinished else _closed_at(old))
        window.meter.time = now


def _closed_at(window: WindowRecord) -> datetime:
    return max((event.time for event in window.timeline), default=window.start)
