"""Incidents: the stretches in which trouble kept slices from being usable, each listed once."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import dropwhile, groupby

from pydantic import BaseModel

from hightide.state.windows import WindowRecord
from hightide.windows.bill import has_prices, total
from hightide.windows.spans import CAUSES, USABLE, Span

ON_TIME = timedelta(seconds=15)
"""A run needs this long to begin, so a start that is no later is not an incident."""
DIED_TOGETHER = timedelta(minutes=2)
_ENDS_AN_INCIDENT = (*USABLE, "draining", "gone")


class Reason(BaseModel):
    cause: str
    detail: str
    slices: list[str]

    @property
    def text(self) -> str:
        return CAUSES[self.cause] + f" ({self.detail})" * bool(self.detail)


class Incident(Reason):
    """The first reason, and all that followed from it until the slices were usable again."""

    start: datetime
    end: datetime | None
    """None while it goes on."""
    later: list[Reason]
    """The reasons that came after the first, if the cause changed."""
    chip_hours: float
    money: float | None


@dataclass
class _Stretch:
    """One slice's spans, from the first trouble until it was usable, drained or gone."""

    slice: str
    spans: list[Span]
    is_last: bool

    @property
    def first(self) -> Span:
        return self.spans[0]

    @property
    def end(self) -> datetime:
        return self.spans[-1].end


def incidents_of(window: WindowRecord, spans: Mapping[str, Sequence[Span]], so_far: bool) -> list[Incident]:
    """Return the incidents in the order in which they began. A span belongs to at most one of them."""
    stretches = [stretch for name in spans for stretch in _stretches(name, spans[name])]
    groups: list[list[_Stretch]] = []
    latest: dict[tuple[str, ...], list[_Stretch]] = {}
    for stretch in sorted(stretches, key=lambda stretch: stretch.first.start):
        kind = _kind(stretch.first, window.slices)
        if kind not in latest or not _at_the_same_time(stretch, latest[kind]):
            latest[kind] = []
            groups.append(latest[kind])
        latest[kind].append(stretch)
    return [_incident(window, group, so_far) for group in groups]


def _stretches(name: str, spans: Sequence[Span]) -> Iterator[_Stretch]:
    for ends, run in groupby(spans, lambda span: span.state in _ENDS_AN_INCIDENT):
        # Until the first trouble, it is an ordinary start-up. A repair is trouble even if its reason went unrecorded.
        troubled = (
            [] if ends else list(dropwhile(lambda span: not _is_trouble(span) and span.state != "repairing", run))
        )
        if any(span.hours for span in troubled):
            yield _Stretch(name, troubled, is_last=troubled[-1] is spans[-1])


def _is_trouble(span: Span) -> bool:
    if span.state == "late":
        return span.end - span.start > ON_TIME
    # A death explains the repair that follows, even if that began at once or before the window did.
    return span.state == "dead" or (span.state in ("waiting", "maintenance", "unknown", "absent") and span.hours > 0)


def _kind(span: Span, slices: Collection[str]) -> tuple[str, ...]:
    """Return a span's state and reason, without the names and numbers that differ between slices and attempts."""
    words = re.findall(r"[\w-]+", span.detail)
    return span.state, *(word for word in words if word not in slices and not re.search(r"\d", word))


def _at_the_same_time(stretch: _Stretch, group: Sequence[_Stretch]) -> bool:
    start = stretch.first.start
    if any(other.slice == stretch.slice for other in group) or all(other.end <= start for other in group):
        return False
    if stretch.first.state in ("dead", "repairing"):
        # A host that dies while another is still dead has a fault of its own.
        return start - group[0].first.start <= DIED_TOGETHER
    return any(start <= other.first.end for other in group)


def _incident(window: WindowRecord, group: Sequence[_Stretch], so_far: bool) -> Incident:
    troubles = [
        (stretch.slice, span)
        for stretch in group
        for span in stretch.spans
        if span is stretch.first or _is_trouble(span)
    ]
    reasons: dict[tuple[str, ...], Reason] = {}
    for name, span in sorted(troubles, key=lambda trouble: trouble[1].start):
        reason = reasons.setdefault(_kind(span, window.slices), Reason(cause=span.state, detail=span.detail, slices=[]))
        reason.slices += [name] * (name not in reason.slices)
    first, *later = reasons.values()
    chip_hours = sum(span.paid_hours * window.slices[stretch.slice] for stretch in group for span in stretch.spans)
    ongoing = so_far and any(stretch.is_last for stretch in group)
    return Incident(
        cause=first.cause,
        detail=first.detail,
        slices=[stretch.slice for stretch in group],
        start=group[0].first.start,
        end=None if ongoing else max(stretch.end for stretch in group),
        later=later,
        chip_hours=chip_hours,
        money=total(span.money for stretch in group for span in stretch.spans) if has_prices(window) else None,
    )
