"""What `status` says of windows that close early."""

from datetime import datetime

from hightide.spec.prices import money
from hightide.state.record import Record
from hightide.state.windows import WindowRecord
from hightide.windows.bill import estimate
from hightide.windows.words import in_utc


def notes_on_ends(record: Record, now: datetime) -> list[str]:
    """Say why a window is closing early or the latest one did, and where an open one stands with its `max_cost`."""
    begun = sorted((window for window in record.windows.values() if window.start <= now), key=lambda one: one.start)
    shown = [window for window in begun if window.is_unfinished or window is begun[-1]]
    return [note for window in shown for note in (window.why_early, _spending(window, now)) if note]


def _spending(window: WindowRecord, now: datetime) -> str:
    if not window.terms.max_cost:
        return ""
    spent, cap = money(estimate(window, now), window.currency), money(window.terms.max_cost, window.currency)
    text = f"Window {window.id} has cost an estimated {spent}, of its `max_cost` of {cap}."
    if window.cap_end and not window.is_ending(now):
        text += f" To stay within that, its drain is due at {in_utc(window.drain_time)}."
    return text
