"""The host maintenance that is still to come, for `status` and the metrics."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

from hightide.spec.maintenance import falls_between
from hightide.state.record import Record
from hightide.state.windows import WindowRecord
from hightide.windows.health import Facts, Health, hold_at, limit_at
from hightide.windows.maintenance import inside
from hightide.windows.words import in_utc, some


def next_on_nodes(facts: Facts, now: datetime) -> datetime | None:
    """Return the start of the maintenance that a slice's nodes announce, unless that label is out of date."""
    known = facts.maintenance
    starts = (start for start in facts.maintenance_starts if start > now or not (known and known.began))
    return next((start for start in starts if falls_between(start, None, now)), None)


def next_in_maintenance(health: Health, speed: float) -> str:
    """Say what a window does next about a slice that is in maintenance, or is held for it."""
    known = health.facts.maintenance
    if known and not health.is_in_maintenance:
        return (
            f"Jobs go back to it at {in_utc(known.start + hold_at(speed))}, unless Google has taken its hosts by then."
        )
    text = "It is checked when its hosts are back, and its jobs resume. That costs no repair and no restart."
    if known and known.began and not known.is_over:
        text += f" From {in_utc(known.began + limit_at(speed))} it counts as dead."
    return text


def next_in_window(window: WindowRecord, now: datetime) -> datetime | None:
    """Return the start of the next maintenance that a window's runs have found inside it."""
    return min(inside(window, window.maintenance, window.announcements, now), default=None)


def notes_on_maintenance(record: Record, on_nodes: Mapping[str, datetime | None], now: datetime) -> list[str]:
    """Say what is announced: on the slices' nodes now, and on each window's reservations when a run last read them."""
    places = defaultdict[datetime, list[str]](list)
    for name, start in on_nodes.items():
        if start:
            places[start.replace(second=0)].append(name)
    for window in record.unfinished:
        for start, names in inside(window, {}, window.announcements, now).items():
            places.setdefault(start, names)
    return [f"Host maintenance is announced from {in_utc(start)}: {some(places[start])}." for start in sorted(places)]
