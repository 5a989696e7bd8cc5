"""A window's timeline as spans: what state each slice was in, from when to when, and whether that was paid for."""

from datetime import datetime

from pydantic import BaseModel, Field

from hightide.spec.window import NOW
from hightide.state.windows import SILENT_AFTER, Event, WindowRecord

USABLE = {"usable": "usable", "unchecked": "in use, not checked"}
CAUSES = {
    "late": "hightide began late",
    "waiting": "waiting for capacity",
    "starting": "starting nodes",
    "validating": "validating",
    "dead": "dead",
    "repairing": "being repaired",
    "maintenance": "host maintenance",
    "unknown": "hightide could not see",
    "absent": "no run was watching",
    "draining": "draining",
    "gone": "closed before the end",
}
LABELS = USABLE | CAUSES
UNSEEN = ("unknown", "absent")
NO_MACHINES = ("late", "waiting", "gone")


class Span(BaseModel):
    state: str
    start: datetime
    end: datetime
    detail: str = ""
    paid: bool = True
    has_machines: bool = Field(default=False, exclude=True)
    money: float | None = None
    """What it cost, once it is priced, unless a price is unknown."""

    @property
    def hours(self) -> float:
        return (self.end - self.start).total_seconds() / 3600

    @property
    def paid_hours(self) -> float:
        return self.hours if self.paid else 0


def counted_until(window: WindowRecord, now: datetime) -> datetime:
    """Return where the count stops: a closed window's end, a cancelled one's last event, or else now."""
    if window.state == "closed":
        return window.actual_end
    if window.state == "cancelled":
        now = max((event.time for event in window.timeline), default=window.start)
    return max(min(now, window.actual_end), window.start)


def spans_of(window: WindowRecord, name: str, now: datetime) -> list[Span]:
    """Return a slice's spans, which leave no gap. Those of events before the start have no length."""
    until, reserved = counted_until(window, now), name not in window.unreserved
    events, added = _events(window, name, now), window.wanted_since.get(name, window.start)
    # A slice that was added in mid-window was not missed before that.
    start = window.start if events and events[0].time < added else min(max(added, window.start), until)
    spans = [Span(state="gone", start=window.start, end=start, paid=False)] * (start > window.start)
    detail = "with `start: now`, the cluster is created first" * (window.source == NOW)
    spans.append(Span(state="late", start=start, end=until, detail=detail, paid=reserved))
    for event in events:
        if event.time > until:
            break
        before = spans[-1]
        before.end = max(event.time, before.start)
        # Where nobody saw the slice, its machines are taken to be as they were.
        has_machines = before.has_machines if event.state in UNSEEN else event.state not in NO_MACHINES
        span = Span(state=event.state, start=before.end, end=until, detail=event.detail, has_machines=has_machines)
        span.paid = reserved or has_machines
        spans.append(span)
    return spans


def _events(window: WindowRecord, name: str, now: datetime) -> list[Event]:
    """Return a slice's events, and the one that a watch which has stopped cannot write."""
    events = [event for event in window.timeline if event.slice == name]
    if window.state == "open" and window.watched and now - window.watched > SILENT_AFTER:
        events.append(Event(slice=name, state="absent", time=window.watched))
    return events
