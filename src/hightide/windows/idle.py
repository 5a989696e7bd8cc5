"""When paid chips were usable and unused. These functions read nothing."""

from collections.abc import Mapping
from datetime import datetime

from hightide.state.jobs import Idle
from hightide.state.windows import SILENT_AFTER, WindowRecord

SPANS_KEPT = 100


def note_idle(window: WindowRecord, is_idle: Mapping[str, bool], now: datetime) -> None:
    """Lengthen, begin or end each slice's latest idle span. Time in which nobody looked belongs to none."""
    for name, idle in is_idle.items():
        spans = window.idle.get(name, [])
        if spans and not spans[-1].is_over:
            was_watched = now - spans[-1].end < SILENT_AFTER
            spans[-1].end = now if was_watched else spans[-1].end
            spans[-1].is_over = not (idle and was_watched)
        if idle and (not spans or spans[-1].is_over):
            if len(spans) >= SPANS_KEPT:
                spans.remove(min(spans, key=lambda span: span.end - span.start))
            window.idle[name] = [*spans, Idle(start=now, end=now)]


def idle_too_long(window: WindowRecord) -> dict[str, datetime]:
    """Return since when each slice is idle that has been for the window's `idle_after`."""
    latest = {name: spans[-1] for name, spans in window.idle.items() if spans and name in window.wanted}
    limit = window.terms.idle_after
    return {name: span.start for name, span in latest.items() if not span.is_over and span.end - span.start >= limit}
