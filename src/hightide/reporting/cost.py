"""What a configuration's accelerators will cost, for `plan`, `up` and `schedule`."""

from collections.abc import Iterable
from datetime import timedelta

from pydantic import BaseModel

from hightide.planning.changes import Changes
from hightide.spec.config import Config
from hightide.spec.loading import frozen_name
from hightide.spec.pool import Pool
from hightide.spec.prices import LIST_CURRENCY, Price, PriceList, Tariff, money
from hightide.spec.values import format_duration
from hightide.spec.window import EARLY_ENDS
from hightide.state.windows import WindowRecord
from hightide.windows.bill import HOUR, tariffs_for, total

HEADER = ("Pool", "Chips", "Capacity", "A chip-hour", "An hour")
_ORIGINS = {"yours": "your price", "list": "list price", "unconfirmed": "unconfirmed price"}


class PoolCost(BaseModel):
    name: str
    chip: str
    chips: int
    """Those that it starts with, in all its slices."""
    most_chips: int
    prices: list[Price]
    """Of its own capacity, and then of each entry of `fallback`."""
    per_hour: float | None
    worst_per_hour: float | None


class Cost(BaseModel):
    """Each amount is None if a price that it needs is unknown."""

    currency: str
    per_hour: float | None
    worst_per_hour: float | None
    """With every slice on its dearest fallback, and every pool that scales at its maximum."""
    hours: float | None
    """The window's length, or None without a window."""
    window: float | None
    worst_window: float | None
    max_cost: float | None
    pools: list[PoolCost]
    notes: list[str]

    @property
    def rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = []
        for pool in self.pools:
            chips = f"{pool.chips} to " * (pool.chips < pool.most_chips) + f"{pool.most_chips} {pool.chip}"
            for index, price in enumerate(pool.prices):
                hourly = "" if price.amount is None else money(pool.most_chips * price.amount, self.currency)
                hourly = hourly and "up to " * (pool.chips < pool.most_chips) + hourly
                first = ("", "", f"or {capacity_of(price)}") if index else (pool.name, chips, capacity_of(price))
                rows.append((*first, price_of(price, self.currency), hourly))
        return rows

    @property
    def headline(self) -> str:
        usual, worst = self._amounts(self.per_hour, self.window), self._amounts(self.worst_per_hour, self.worst_window)
        if self.per_hour is None:
            return "The accelerators' cost is unknown."
        text = f"The accelerators cost {usual}."
        if self.worst_per_hour != self.per_hour:
            text += f" The worst case is {worst}."
        return text + f" `max_cost` ends the window before {money(self.max_cost, self.currency)}." * bool(self.max_cost)

    @property
    def sentences(self) -> list[str]:
        return [self.headline, *self.notes]

    def _amounts(self, per_hour: float | None, whole: float | None) -> str:
        if per_hour is None or self.hours is None:
            return money(per_hour, self.currency) + " an hour" * (per_hour is not None)
        length = format_duration(timedelta(hours=self.hours))
        return f"{money(per_hour, self.currency)} an hour, and {money(whole, self.currency)} for the window's {length}"


class PricedChanges(Changes):
    cost: Cost | None


def cost_of(config: Config, window: WindowRecord | None) -> Cost | None:
    """Estimate a configuration's accelerators in a window or outside one. It is None if there are none."""
    tariffs = _tariffs(config, window)
    pools = [_pool_cost(config, pool, tariffs[pool.name]) for pool in config.pools if pool.name in tariffs]
    if not pools:
        return None
    currency = window.currency if window else config.window.currency if config.window else LIST_CURRENCY
    per_hour, worst = total(pool.per_hour for pool in pools), total(pool.worst_per_hour for pool in pools)
    hours = (window.end - window.start) / HOUR if window else None
    return Cost(
        currency=currency,
        per_hour=_rounded(per_hour),
        worst_per_hour=_rounded(worst),
        hours=hours,
        window=_rounded(per_hour, hours),
        worst_window=_rounded(worst, hours),
        max_cost=window.terms.max_cost if window else None,
        pools=pools,
        notes=[
            *_notes_on_reservations(pools),
            *([] if window else _notes_without_a_window(config)),
            *notes_on_prices(((pool.chip, price) for pool in pools for price in pool.prices), currency),
        ],
    )


def _tariffs(config: Config, window: WindowRecord | None) -> dict[str, Tariff]:
    """A window's own configuration goes by the prices that it was booked with."""
    if window is None:
        return PriceList.of(config, config.window).tariffs(config)
    if window.tariffs and window.digest == frozen_name(config):
        return {pool: history[-1] for pool, history in window.tariffs.items()}
    return tariffs_for(window, config)


def _pool_cost(config: Config, pool: Pool, tariff: Tariff) -> PoolCost:
    most = pool.node_pools * tariff.chips
    # A reservation bills when it is idle, and a flex-start pool has no nodes only until a job asks for them.
    is_whole = tariff.is_reserved or pool.waits_for_pods
    chips = (
        most if is_whole else pool.node_pools * pool.initial_nodes * len(config.zones_of(pool)) * pool.chips_per_node
    )
    return PoolCost(
        name=pool.name,
        chip=tariff.chip,
        chips=chips,
        most_chips=most,
        prices=tariff.prices,
        per_hour=_rounded(tariff.own.amount, chips),
        worst_per_hour=_rounded(tariff.most_per_hour, pool.node_pools),
    )


def _rounded(amount: float | None, times: float | None = 1) -> float | None:
    return None if amount is None or times is None else round(amount * times, 6)


def capacity_of(price: Price) -> str:
    return f"{price.capacity} {price.reservation}".strip() + " (calendar mode)" * (price.kind == "calendar")


def price_of(price: Price, currency: str) -> str:
    return "unknown price" if price.amount is None else f"{money(price.amount, currency)} ({_ORIGINS[price.origin]})"


def _notes_on_reservations(pools: list[PoolCost]) -> list[str]:
    pays_twice = any(pool.prices[0].reservation and len(pool.prices) > 1 for pool in pools)
    return ["A slice that falls back from its reservation pays for both."] * pays_twice


def _notes_without_a_window(config: Config) -> list[str]:
    keys = [f"`{key}`" for key in EARLY_ENDS if config.window and getattr(config.window, key)]
    return [f"Outside a window, these have no effect: {', '.join(keys)}."] * bool(keys)


def notes_on_prices(prices: Iterable[tuple[str, Price]], currency: str) -> list[str]:
    """Say where the prices of these chips come from, and how to give those that are unknown."""
    notes = []
    for chip, price in prices:
        if price.origin == "list":
            notes.append(
                f"List prices are from cloud.google.com/tpu/pricing, as of {price.date}. They leave out "
                "your discounts, and on demand they are those of the cheapest US region."
            )
            if price.kind == "reservation":
                notes.append("A reservation that `window.future_reservation` does not name is priced as on demand.")
        elif price.origin == "unconfirmed":
            notes.append(f"The price of {chip} is one third party's, as of {price.date}. Google has not confirmed it.")
        elif price.origin == "unknown":
            known = f"No {price.kind} price in {currency} is known for {chip}"
            notes.append(f"{known}. Give yours as `prices: {{{chip}: {{{price.kind}: PRICE}}}}`.")
    return list(dict.fromkeys(notes))
