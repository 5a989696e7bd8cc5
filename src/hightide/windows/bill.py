"""What a window's slices have cost, by the prices that it keeps. These functions read nothing."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from hightide.spec.config import Config
from hightide.spec.fallback import Source
from hightide.spec.prices import Price, PriceList, Tariff
from hightide.state.windows import WindowRecord
from hightide.windows.spans import Span, spans_of

HOUR = timedelta(hours=1)


class Charge(NamedTuple):
    """A stretch in which a slice paid one price."""

    chip: str
    price: Price
    zone: str
    """Known only for a slice with a fallback."""
    chip_hours: float
    is_unused: bool
    """It is the slice's reservation, while the slice ran on a fallback."""

    @property
    def money(self) -> float | None:
        return None if self.price.amount is None else self.price.amount * self.chip_hours


def total(amounts: Iterable[float | None]) -> float | None:
    """Add amounts up. If any is unknown, so is the sum."""
    listed = list(amounts)
    return None if None in listed else sum(filter(None, listed))


def tariffs_for(window: WindowRecord, config: Config) -> dict[str, Tariff]:
    return PriceList.of(config, window.cost_settings, window.reservation).tariffs(config)


def take_tariffs(window: WindowRecord, tariffs: dict[str, Tariff], now: datetime) -> None:
    """Follow these tariffs. Another size or capacity counts from now, and a corrected price from when it applied."""
    for pool, tariff in tariffs.items():
        *earlier, latest = window.tariffs.get(pool) or [tariff]
        if latest.shape != tariff.shape:
            earlier.append(latest)
        since = latest.since if latest.shape == tariff.shape else now
        window.tariffs[pool] = [*earlier, tariff.model_copy(update={"since": since})]


def tariffs_of(window: WindowRecord, name: str) -> list[Tariff]:
    """Return a slice's tariffs, the earliest first. A window that an earlier release booked has at most one price."""
    if tariffs := window.tariffs.get(window.pool_of.get(name, "")):
        return tariffs
    capacity, amount = "" if name in window.unreserved else "reservation", window.price_per_chip_hour
    price = Price(capacity=capacity, kind=capacity, amount=amount, origin="yours" if amount else "unknown")
    return [Tariff(chip="", chips=window.slices[name], prices=[price])]


def has_prices(window: WindowRecord) -> bool:
    prices = (price for history in window.tariffs.values() for tariff in history for price in tariff.prices)
    return bool(window.price_per_chip_hour) or any(price.amount for price in prices)


def source_at(window: WindowRecord, name: str, time: datetime) -> Source | None:
    """Return where a slice had its machines, or None for its pool's own capacity."""
    return next((choice.source for choice in reversed(window.choices.get(name, [])) if choice.since <= time), None)


def charges(window: WindowRecord, name: str, span: Span) -> Iterator[Charge]:
    """Yield what a slice paid for in one span."""
    if not span.paid_hours:
        return
    tariffs = tariffs_of(window, name)
    changes = [one.since for one in tariffs] + [one.since for one in window.choices.get(name, [])]
    times = sorted({span.start, span.end, *(time for time in changes if time and span.start < time < span.end)})
    for start, end in pairwise(times):
        tariff = next(one for one in reversed(tariffs) if one.since is None or one.since <= start)
        source = source_at(window, name, start) if len(tariff.prices) > 1 else None
        on = tariff.price_on(source) if span.has_machines else None
        for price in tariff.billed(on) if tariff.chips else ():
            zone = source.zone if source and price is on else ""
            is_unused = on is not None and price is not on
            yield Charge(tariff.chip, price, zone, tariff.chips * ((end - start) / HOUR), is_unused)


def priced_spans(window: WindowRecord, name: str, now: datetime) -> list[Span]:
    spans = spans_of(window, name, now)
    for span in spans:
        span.money = total(charge.money for charge in charges(window, name, span))
    return spans


def estimate(window: WindowRecord, now: datetime) -> float | None:
    """Return what the window's accelerators have cost so far, as the report gives it."""
    return total(span.money for name in window.slices for span in priced_spans(window, name, now))
