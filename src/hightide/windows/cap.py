"""`max_cost`: the most that a window can have spent, and by when it must therefore end. These functions read nothing.

The meter errs upwards, and is never below the report's estimate. A slice counts as billed unless two looks in a row saw
it without machines. From the last reading on, every slice counts at its dearest price. So the deadline is safe with no
run looking, and looks move it only later.
"""

from collections.abc import Collection
from datetime import datetime, timedelta

from hightide.cloud.errors import Refused
from hightide.spec.fallback import Source
from hightide.spec.prices import money
from hightide.spec.window import TIME_TO_DELETE
from hightide.state.windows import SILENT_AFTER, Meter, WindowRecord
from hightide.windows.bill import HOUR, estimate, source_at, tariffs_of
from hightide.windows.spans import NO_MACHINES

READ_EVERY = timedelta(minutes=1)


def most_per_hour(window: WindowRecord, name: str) -> float:
    """A pool that an edit has made cheaper may not have been replaced yet, so its earlier tariffs count too."""
    return max(tariff.most_per_hour or 0 for tariff in tariffs_of(window, name))


def _per_hour_on(window: WindowRecord, name: str, source: Source | None) -> float:
    return max(tariff.per_hour(tariff.price_on(source)) or 0 for tariff in tariffs_of(window, name))


def last_reading(window: WindowRecord) -> Meter:
    return window.meter or Meter(time=window.open_time)


def read_meter(window: WindowRecord, now: datetime, seen_empty: Collection[str] = ()) -> Meter:
    """Return the meter as it stands now. `seen_empty` are the slices that a look has just found without machines."""
    last = last_reading(window)
    now = max(now, last.time)
    empty = [name for name in window.slices if name in seen_empty and _is_marked_empty(window, name)]
    per_hour = sum(_per_hour_since(window, name, last, now, name in empty) for name in window.slices)
    spent = last.spent + per_hour * ((now - last.time) / HOUR)
    with_fallback = (name for name in window.slices if name in window.choices)
    per_slice = {name: _per_hour_on(window, name, source_at(window, name, now)) for name in with_fallback}
    return Meter(time=now, spent=max(spent, estimate(window, now) or 0), empty=empty, per_hour=per_slice)


def _is_marked_empty(window: WindowRecord, name: str) -> bool:
    return (latest := window.latest(name)) is None or latest.state in NO_MACHINES


def _per_hour_since(window: WindowRecord, name: str, last: Meter, now: datetime, is_empty: bool) -> float:
    latest = window.latest(name)
    is_unchanged = now - last.time < SILENT_AFTER and (latest is None or latest.time <= last.time)
    if is_empty and name in last.empty and (is_unchanged or name in window.dropped):
        return 0
    # A choice is recorded before its machines are asked for, so none is missed while nobody looks.
    sources = [choice.source for choice in window.choices.get(name, []) if choice.since > last.time]
    costs = [_per_hour_on(window, name, source) for source in (source_at(window, name, last.time), *sources)]
    return max(*costs, last.per_hour.get(name, 0))


def is_worth_recording(window: WindowRecord, reading: Meter) -> bool:
    """While every slice bills at its dearest price, a new reading says nothing new."""
    last = last_reading(window)
    if (reading.empty, reading.per_hour) != (last.empty, last.per_hour):
        return True
    gain = _money_ends(window, reading) - _money_ends(window, last)
    # Time without machines is free only if it follows a recent reading.
    is_waiting = any(name not in window.dropped for name in reading.empty)
    return reading.time - last.time >= READ_EVERY and (is_waiting or abs(gain) >= timedelta(seconds=1))


def _money_ends(window: WindowRecord, meter: Meter) -> datetime:
    """Return the earliest time at which the cap can be reached, as far as that matters to the window."""
    gone = set(window.dropped) & set(meter.empty)
    per_hour = sum(most_per_hour(window, name) for name in window.slices if name not in gone)
    left, furthest = (window.terms.max_cost or 0) - meter.spent, window.end + TIME_TO_DELETE
    hours = max(left, 0) / per_hour if per_hour else float("inf")
    return meter.time + hours * HOUR if hours < (furthest - meter.time) / HOUR else furthest


def set_deadline(window: WindowRecord) -> None:
    """Record the end that keeps the window within `max_cost`, if that is before its own."""
    end = _money_ends(window, last_reading(window)) - TIME_TO_DELETE if window.terms.max_cost else window.end
    window.cap_end = end.replace(microsecond=0) if end < window.end else None


def refuse_beyond_cap(window: WindowRecord, now: datetime) -> None:
    """Refuse an edit of a window after which it could not be ended within `max_cost`."""
    set_deadline(window)
    if not (cap := window.terms.max_cost):
        return
    if unknown := [
        name for name in window.slices if any(one.most_per_hour is None for one in tariffs_of(window, name))
    ]:
        raise Refused(f"`max_cost` cannot hold in window {window.id}, as {unknown[0]} has run at an unknown price.")
    if window.cap_end and window.drain_time <= now:
        raise Refused(
            f"Window {window.id} has spent up to {money(read_meter(window, now).spent, window.currency)}, and the rest "
            f"of its `max_cost` of {money(cap, window.currency)} would not cover its drain and deletion. "
            "Raise `max_cost`; or, to end it now, run `down`."
        )
