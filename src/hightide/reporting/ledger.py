"""Where a window's paid chip-hours went."""

from collections import defaultdict
from datetime import datetime
from importlib import resources

from pydantic import BaseModel

from hightide.session import Session
from hightide.spec.model import unknown
from hightide.spec.problems import InputError, option
from hightide.state.record import WindowRecord, now

CAUSES = {
    "waiting": "waiting for capacity",
    "starting": "starting nodes",
    "validating": "validating",
    "dead": "dead",
    "repairing": "being repaired",
    "draining": "draining",
    "gone": "closed before the end",
}


class Span(BaseModel):
    state: str
    start: datetime
    end: datetime
    detail: str = ""

    @property
    def hours(self) -> float:
        return (self.end - self.start).total_seconds() / 3600


class SliceLedger(BaseModel):
    name: str
    chips: int
    repairs: int
    spans: list[Span]


class Money(BaseModel):
    currency: str
    paid: float
    usable: float
    lost: dict[str, float]


class Ledger(BaseModel):
    window: str
    state: str
    start: datetime
    end: datetime
    paid_chip_hours: float
    usable_chip_hours: float
    lost_chip_hours: dict[str, float]
    money: Money | None
    slices: list[SliceLedger]
    cut_off: list[str]

    @property
    def rows(self) -> list[tuple[str, str, str, str]]:
        """Label, chip-hours, share and money, as every form of the report shows them."""
        amounts = [("paid", self.paid_chip_hours), ("usable", self.usable_chip_hours)]
        amounts += [(f"lost: {CAUSES[cause]}", hours) for cause, hours in self.lost_chip_hours.items()]
        paid, money = self.paid_chip_hours or 1, self.money
        return [
            (
                label,
                f"{hours:,.2f}",
                f"{hours / paid:.1%}",
                f"{money.paid * hours / paid:,.2f} {money.currency}" if money else "",
            )
            for label, hours in amounts
        ]


class Report(BaseModel):
    status: str = "reported"
    name: str
    simulated: bool
    windows: list[Ledger]


async def read_report(session: Session, window_id: str | None = None) -> Report:
    windows = dict(sorted((await session.read()).windows.items()))
    if window_id and window_id not in windows:
        raise InputError(f"{option('window')}: {unknown('window', window_id, windows)}")
    used = [window for window in windows.values() if window.state != "cancelled" or window.timeline]
    ledgers = [ledger_of(window) for window in ([windows[window_id]] if window_id else used)]
    return Report(name=session.config.name, simulated=session.cloud.connection.simulated, windows=ledgers)


def ledger_of(window: WindowRecord) -> Ledger:
    """Add up a window. A reservation is paid for from start to end, other machines only while they exist."""
    hours: dict[str, float] = defaultdict(float)
    slices = []
    for name, chips in window.slices.items():
        spans = _spans(window, name)
        repairs = sum(event.slice == name and event.state == "repairing" for event in window.timeline)
        slices.append(SliceLedger(name=name, chips=chips, repairs=repairs, spans=spans))
        for span in spans:
            if name not in window.unreserved or span.state not in ("waiting", "gone"):
                hours[span.state] += span.hours * chips
    paid, price = sum(hours.values()), window.price_per_chip_hour
    lost = {cause: hours[cause] for cause in CAUSES if hours[cause]}
    money = None
    if price:
        lost_money = {cause: amount * price for cause, amount in lost.items()}
        money = Money(currency=window.currency, paid=paid * price, usable=hours["usable"] * price, lost=lost_money)
    return Ledger(
        window=window.id,
        state=window.state,
        start=window.start,
        end=window.end,
        paid_chip_hours=paid,
        usable_chip_hours=hours["usable"],
        lost_chip_hours=lost,
        money=money,
        slices=slices,
        cut_off=window.cut_off,
    )


def _spans(window: WindowRecord, name: str) -> list[Span]:
    last = window.end if window.state == "closed" else max(min(now(), window.end), window.start)
    spans = [Span(state="waiting", start=window.start, end=last)]
    for event in (event for event in window.timeline if event.slice == name):
        spans[-1].end = min(max(event.time, spans[-1].start), last)
        spans.append(Span(state=event.state, start=spans[-1].end, end=last, detail=event.detail))
    return [span for span in spans if span.end > span.start]


def as_html(report: Report) -> str:
    import jinja2

    source = resources.files("hightide.reporting").joinpath("report.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    return template.render(report=report, labels={"usable": "usable", **CAUSES})
