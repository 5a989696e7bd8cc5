"""Records of earlier formats, read as today's. The next write stores the result."""

from collections.abc import Callable
from datetime import datetime

from hightide.spec.config import Config
from hightide.spec.loading import frozen_name
from hightide.spec.slices import Naming, slices
from hightide.state.record import CLUSTER, USER, Record
from hightide.state.windows import Event, Recurrence, Terms, WindowRecord

Frozen = Callable[[str], Config | None]
"""Reads a frozen configuration by its name."""


def migrate(record: Record, frozen: Frozen, written: datetime) -> Record:
    """Bring a record up to date. It goes by when that was `written`, so that every reading gives the same."""
    if record.format == 1:
        _from_1(record, frozen, written)
    return record


def _from_1(record: Record, frozen: Frozen, written: datetime) -> None:
    """Format 1 kept a window's settings only in its configuration, and had neither owners nor recurrences."""
    record.format = 2
    for window in record.windows.values():
        window.config = window.id
        # Its ledger counted the time before a slice's first event as waiting, so it goes on doing so.
        window.timeline[:0] = [
            Event(time=window.start, slice=name, state="waiting")
            for name in window.slices
            if window.timeline and all(event.time > window.start for event in window.events(name))
        ]
    for window in record.unfinished:
        window.booked = written
        window.prepared = window.state != "scheduled"
        window.was_ready = window.alerted.get("health") in ("ready", "repaired") or window.opened
        window.repairs.pop("(opening)", None)
        if (config := frozen(window.id)) and config.window:
            _take_settings(record, window, config)
    record.owners = _owners(record)


def _take_settings(record: Record, window: WindowRecord, config: Config) -> None:
    settings = config.window
    assert settings is not None
    window.terms = Terms.of(settings.with_former_defaults())
    window.take_config(config, window.id, frozen_name(config))
    named = slices(config, Naming(window.suffix))
    window.pool_of = {slice_.name: slice_.pool.name for slice_ in named if slice_.name in window.slices}
    window.reservation = window.source if settings.future_reservation else ""
    if window.recurring and settings.cron:
        window.recurrence = settings.recurrence
        # The windows come in order, so the latest is the pattern for those to come, as it was in format 1.
        template = WindowRecord.model_validate(window.model_dump(include=_OF_A_TEMPLATE))
        template.name_pools("")
        same = [other for other in record.windows.values() if other.recurring and other.source == window.source]
        record.recurrences[window.recurrence] = Recurrence.of(settings, template, max(other.start for other in same))


_OF_A_TEMPLATE = {
    *("id", "booking", "source", "start", "end", "recurring", "recurrence", "config", "digest", "terms"),
    *("stems", "shared", "price_per_chip_hour", "currency"),
}


def _owners(record: Record) -> dict[str, str]:
    """A window has the pools that it names. It has the cluster too, unless an `up` made that for other pools."""
    created = [entry.name for entry in record.created.values() if entry.kind == "node_pool"]
    created += [CLUSTER] * any(entry.kind == "cluster" for entry in record.created.values())
    owners = dict.fromkeys(created, USER)
    for window in reversed(record.unfinished):
        if window.state != "scheduled":
            owners |= dict.fromkeys([CLUSTER, *window.shared, *window.slices], window.id)
        elif window.slices.keys() & owners.keys():
            owners |= {name: window.id for name in (CLUSTER, *window.shared, *window.slices) if name in owners}
    return owners
