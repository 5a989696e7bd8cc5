"""Where a window's paid chip-hours went."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from itertools import groupby

from pydantic import BaseModel

from hightide.reporting.attempts import JobLedger, jobs_of
from hightide.reporting.goodput import USES, Goodput, goodput_of, total_of
from hightide.reporting.incidents import Incident, incidents_of
from hightide.reporting.sources import RanOn, ran_on
from hightide.session import Session
from hightide.spec.model import unknown
from hightide.spec.problems import InputError, option
from hightide.state.checks import Check
from hightide.state.jobs import JobRecord
from hightide.state.stored import now
from hightide.state.windows import EarlyEnd, WindowRecord
from hightide.windows.bill import has_prices, priced_spans, total
from hightide.windows.spans import CAUSES, UNSEEN, USABLE, Span, counted_until


class SliceLedger(BaseModel):
    name: str
    chips: int
    repairs: int
    paid_chip_hours: float
    usable_chip_hours: float
    unchecked_chip_hours: float
    goodput: Goodput
    drain_training_chip_hours: float
    total_lost_chip_hours: float
    lost_chip_hours: dict[str, float]
    lost_money: float | None
    ran_on: list[RanOn]
    performance: Check | None
    """Its latest."""
    spans: list[Span]


class Money(BaseModel):
    currency: str
    paid: float
    usable: float
    total_lost: float
    lost: dict[str, float]
    unchecked: float
    goodput: dict[str, float]
    """Each slice's usable money, divided as its usable chip-hours are."""


class Ledger(BaseModel):
    window: str
    state: str
    start: datetime
    end: datetime
    """As it was booked, or as `early_end` brought it forward."""
    booked_end: datetime
    early_end: EarlyEnd | None
    max_cost: float | None
    currency: str
    counted_until: datetime
    so_far: bool
    """The window's time is not over, so the figures will grow."""
    paid_chip_hours: float
    usable_chip_hours: float
    unchecked_chip_hours: float
    """The part of the usable chip-hours in which users' pods had a slice that was not checked."""
    goodput: Goodput
    drain_training_chip_hours: float
    """The part of the chip-hours lost to draining in which jobs still trained."""
    total_lost_chip_hours: float
    lost_chip_hours: dict[str, float]
    uncounted_chip_hours: float
    """What was left of a cancelled window's reservations. It is billed, but another window may use it."""
    money: Money | None
    """None if a price is unknown."""
    slices: list[SliceLedger]
    incidents: list[Incident]
    jobs: list[JobLedger]
    evict_at: datetime | None
    """When its pods get SIGTERM, once they have had notice."""
    cut_off: list[str]


class Report(BaseModel):
    status: str = "reported"
    name: str
    simulated: bool
    windows: list[Ledger]


async def read_report(session: Session, window_id: str | None = None) -> Report:
    record = await session.read()
    windows = dict(sorted(record.windows.items()))
    if window_id and window_id not in windows:
        raise InputError(f"{option('window')}: {unknown('window', window_id, windows)}")
    chosen = [windows[window_id]] if window_id else filter(_is_listed, windows.values())
    ledgers = [ledger_of(window, now(), record.jobs) for window in chosen]
    return Report(name=session.config.name, simulated=session.cloud.connection.simulated, windows=ledgers)


def _is_listed(window: WindowRecord) -> bool:
    """Return False for a window that was cancelled before it began or did anything."""
    return window.state != "cancelled" or any(
        event.state != "gone" or event.time > window.start for event in window.timeline
    )


def ledger_of(window: WindowRecord, now: datetime, jobs: Mapping[str, JobRecord] | None = None) -> Ledger:
    """Add up a window. A reservation is paid for from start to end, other machines only while they exist."""
    spans = {name: priced_spans(window, name, now) for name in window.slices}
    job_ledgers = jobs_of(window, jobs or {})
    slices = [_slice_ledger(window, name, spans[name], job_ledgers) for name in spans]
    by_cause = {cause: sum(slice_.lost_chip_hours.get(cause, 0) for slice_ in slices) for cause in CAUSES}
    lost = {cause: hours for cause, hours in by_cause.items() if hours}
    paid, usable = sum(slice_.paid_chip_hours for slice_ in slices), sum(slice_.usable_chip_hours for slice_ in slices)
    until, so_far = counted_until(window, now), window.is_unfinished and now < window.actual_end
    reserved = sum(chips for name, chips in window.slices.items() if name not in window.unreserved)
    hours_left = (window.end - until).total_seconds() / 3600
    return Ledger(
        window=window.id,
        state=window.state,
        start=window.start,
        end=window.actual_end if window.early_end else window.end,
        booked_end=window.end,
        early_end=window.early_end,
        max_cost=window.terms.max_cost,
        currency=window.currency,
        counted_until=until,
        so_far=so_far,
        paid_chip_hours=paid,
        usable_chip_hours=usable,
        unchecked_chip_hours=sum(slice_.unchecked_chip_hours for slice_ in slices),
        goodput=total_of([slice_.goodput for slice_ in slices]),
        drain_training_chip_hours=sum(slice_.drain_training_chip_hours for slice_ in slices),
        total_lost_chip_hours=sum(lost.values()),
        lost_chip_hours=lost,
        uncounted_chip_hours=reserved * hours_left if window.state == "cancelled" else 0,
        money=_money(window, slices, lost),
        slices=slices,
        incidents=incidents_of(window, spans, so_far),
        jobs=job_ledgers,
        evict_at=window.evict_at,
        cut_off=window.cut_off,
    )


def _money(window: WindowRecord, slices: Sequence[SliceLedger], causes: Collection[str]) -> Money | None:
    spans = [span for slice_ in slices for span in slice_.spans]
    if not has_prices(window) or (paid := total(span.money for span in spans)) is None:
        return None
    used = [slice_ for slice_ in slices if slice_.usable_chip_hours]
    average = {slice_.name: _spent(slice_.spans, *USABLE) / slice_.usable_chip_hours for slice_ in used}
    return Money(
        currency=window.currency,
        paid=paid,
        usable=_spent(spans, *USABLE),
        total_lost=_spent(spans, *CAUSES),
        lost={cause: _spent(spans, cause) for cause in causes},
        unchecked=_spent(spans, "unchecked"),
        goodput={use: sum(slice_.goodput.parts[use] * average[slice_.name] for slice_ in used) for use in USES},
    )


def _spent(spans: Sequence[Span], *states: str) -> float:
    return sum(span.money or 0 for span in spans if span.state in states)


def _slice_ledger(window: WindowRecord, name: str, spans: Sequence[Span], jobs: Sequence[JobLedger]) -> SliceLedger:
    chips, lost_money = window.slices[name], total(span.money for span in spans if span.state in CAUSES)

    def chip_hours(*states: str) -> float:
        return chips * sum(span.paid_hours for span in spans if span.state in states)

    # A repair that changes its detail, or is lost from sight for a while, is still one repair.
    seen = (event.state for event in window.timeline if event.slice == name and event.state not in UNSEEN)
    goodput, drain_training = goodput_of(window, name, spans, jobs)
    return SliceLedger(
        name=name,
        chips=chips,
        repairs=sum(state == "repairing" for state, _ in groupby(seen)),
        paid_chip_hours=chips * sum(span.paid_hours for span in spans),
        usable_chip_hours=chip_hours(*USABLE),
        unchecked_chip_hours=chip_hours("unchecked"),
        goodput=goodput,
        drain_training_chip_hours=drain_training,
        total_lost_chip_hours=chip_hours(*CAUSES),
        lost_chip_hours={cause: hours for cause in CAUSES if (hours := chip_hours(cause))},
        lost_money=lost_money if has_prices(window) else None,
        ran_on=ran_on(window, name, spans),
        performance=window.speeds.get(name),
        spans=[span for span in spans if span.hours],
    )
