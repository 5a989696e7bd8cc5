"""The order in which slices try their pool's sources of machines. These functions read nothing."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

from hightide.spec.fallback import Source
from hightide.state.record import Record
from hightide.state.windows import Choice

RESUMED_WITHIN = timedelta(hours=1)
"""A search that was left for longer than this after its wait starts at the top again."""


@dataclass(frozen=True)
class Ask:
    """Give these slices machines from the source, waiting for them until its time is up."""

    slices: tuple[str, ...]
    source: Source
    since: datetime
    until: datetime


@dataclass(frozen=True)
class GiveUp:
    """Delete these slices' pools, whose machines are in the wrong zone."""

    slices: tuple[str, ...]


@dataclass
class Search:
    """One pass through the sources, for one slice or for all that must end in one zone."""

    slices: Sequence[str]
    needed: int
    """With this many in one zone their job can run, so they never leave it."""
    waits: list[tuple[Source, timedelta]]
    """The sources that are left, the current one first."""
    since: datetime | None = None
    """When an earlier run began to wait for the current source."""
    asked: set[str] = field(default_factory=set)
    """The slices that have had their turn at it."""

    def resume(self, choices: Iterable[Choice], now: datetime) -> Self:
        """Go on where an earlier run stopped."""
        waits = dict(self.waits)
        unfinished = (one for one in choices if not one.is_filled and one.source in waits)
        latest = max(unfinished, key=lambda one: one.since, default=None)
        if latest and now < latest.since + waits[latest.source] + RESUMED_WITHIN:
            self.waits, self.since = self.waits[list(waits).index(latest.source) :], latest.since
        return self

    def next_step(self, filled: Mapping[str, Source], in_use: Collection[str], now: datetime) -> Ask | GiveUp | None:
        """Say what to do, given the slices that have machines and those on which pods run. None ends the search.

        Slices that have machines leave their zone only once those that had none have got theirs in another.
        """
        lacking = [name for name in self.slices if name not in filled]
        while self.waits:
            source, wait = self.waits[0]
            elsewhere = tuple(name for name in filled if filled[name].zone != source.zone)
            may_leave = not elsewhere or (len(elsewhere) < self.needed and not any(map(in_use.__contains__, elsewhere)))
            if may_leave and (waiting := tuple(name for name in lacking if name not in self.asked)):
                since, self.since = self.since or now, None
                self.asked.update(waiting)
                return Ask(waiting, source, since, since + wait)
            if elsewhere and len(elsewhere) < len(filled):
                if may_leave and not lacking:
                    return GiveUp(elsewhere)
                if strays := _strays(filled, in_use, source.zone):
                    self.asked.update(name for name in strays if filled[name].zone == source.zone)
                    return GiveUp(strays)
            if not lacking:
                break
            self.waits, self.since, self.asked = self.waits[1:], None, set()
        return None


def why_not_filled(record: Record, name: str, zone_mates: Iterable[str]) -> str | None:
    """Say why a slice must not go on to its check after a search, if it must not."""
    filled = {mate: choice for mate in zone_mates if (choice := record.choices.get(mate)) and choice.is_filled}
    if name not in filled:
        return "it has no machines yet"
    is_split = len({choice.source.zone for choice in filled.values()}) > 1
    return "its job's slices are not in one zone yet" if is_split and name not in record.released else None


def _strays(filled: Mapping[str, Source], in_use: Collection[str], tried_zone: str) -> tuple[str, ...]:
    """Return the free slices outside the zone that has pods, or else the most slices, or else had them first."""

    def weight(zone: str) -> tuple[bool, int, bool, str]:
        names = [name for name, source in filled.items() if source.zone == zone]
        return any(name in in_use for name in names), len(names), zone != tried_zone, zone

    home = max({source.zone for source in filled.values()}, key=weight)
    return tuple(name for name, source in filled.items() if source.zone != home and name not in in_use)
