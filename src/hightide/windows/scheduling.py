"""`schedule`, as a pure function from record to record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice

from hightide.cloud.errors import Refused
from hightide.planning.workloads import units_of
from hightide.spec.config import Config, digest
from hightide.spec.loading import frozen_name
from hightide.spec.model import unknown
from hightide.spec.problems import InputError, option
from hightide.spec.slices import Naming, slices
from hightide.spec.window import NOW, Window, occurrences
from hightide.state.record import CLUSTER, USER, Record
from hightide.state.windows import Recurrence, Terms, WindowRecord
from hightide.windows import again
from hightide.windows.bill import take_tariffs, tariffs_for
from hightide.windows.booking import (
    enter,
    finish,
    free_id,
    keep_until_close,
    occurrence,
    reopen,
    settle,
    skip,
    window_id,
    would_use,
)
from hightide.windows.cap import refuse_beyond_cap, set_deadline
from hightide.windows.early import has_nothing_to_do
from hightide.windows.terms import has_config
from hightide.windows.words import in_utc, some

_PROGRESS = {"state", "suffix", "was_ready", "watched", "evict_at", "evicted", "repairs", "repairs_paused"}
_HISTORY = {"alerted", "cut_off", "timeline", "wanted_since", "idle", "maintenance", "announcements"}


@dataclass(frozen=True)
class Change:
    """What a command makes of the record."""

    record: Record
    notes: list[str] = field(default_factory=list)
    windows: list[WindowRecord] = field(default_factory=list)
    """Those that the command was about."""


@dataclass(frozen=True)
class Occasion:
    """One window that a configuration asks for."""

    config: Config
    """With the pools on this window's reservation."""
    start: datetime
    end: datetime
    reservation: str = ""


@dataclass(frozen=True)
class Request:
    occasions: Sequence[Occasion]
    token: str
    """Random text, from which the bookings' tokens follow."""
    replace: str | None = None
    credentials: str = ""
    allows_personal_login: bool = False


def settings_of(config: Config) -> Window:
    if config.window is None:
        raise InputError(
            f"The configuration has no `window`. Add one, or give {option('start')} and {option('end')}, "
            f"or {option('future_reservation')}."
        )
    return config.window


def next_occurrences(config: Config, now: datetime) -> list[Occasion]:
    """Return the next few windows of a recurrence whose drain is not yet due."""
    settings = settings_of(config)
    assert settings.cron and settings.timezone and settings.duration
    after = now + settings.drain_before - settings.duration
    times = islice(occurrences(settings.cron, settings.timezone, settings.duration, after), settings.ahead)
    return [Occasion(config, start, end) for start, end in times]


def draft(occasion: Occasion, now: datetime, request: Request | None = None) -> WindowRecord:
    settings, request = settings_of(occasion.config), request or Request([occasion], "")
    window = WindowRecord(
        id=window_id(occasion.start),
        booking=digest(f"{request.token}{occasion.start}{settings.sources}", 8),
        source=settings.sources[0],
        start=occasion.start,
        end=occasion.end,
        booked=now,
        recurring=settings.cron is not None,
        recurrence=settings.recurrence,
        reservation=occasion.reservation,
        terms=Terms.of(settings),
        credentials=request.credentials,
        allows_personal_login=request.allows_personal_login,
        price_per_chip_hour=settings.price_per_chip_hour,
        currency=settings.currency,
    )
    window.take_config(occasion.config, name := frozen_name(occasion.config), name)
    window.scheduled_digest = name
    window.name_pools("")
    take_tariffs(window, tariffs_for(window, occasion.config), now)
    set_deadline(window)
    return window


def schedule(record: Record, request: Request, pools: Mapping[str, str] | None, now: datetime) -> Change:
    """Book the windows that are not booked yet, in place of those that `replace` names."""
    record, config = record.model_copy(deep=True), request.occasions[0].config
    _refuse_empty_pools(config)
    settle(record, pools, now)
    request = _from_the_open_start(record, request, now)
    drafts = [draft(occasion, now, request) for occasion in request.occasions]
    template = drafts[0].model_copy(deep=True)
    is_reopening = again.is_reopening(record, template, request.replace)
    notes = again.check(record, template, is_reopening, now)
    if template.recurring and not is_reopening:
        drafts = again.without_early_ends(record, drafts, settings_of(config), now)
    replaced = _to_replace(record, None if is_reopening else request.replace, drafts)
    skipped: list[datetime] = []
    if replaced and replaced[0].recurrence and template.recurring:
        drafts, skipped = _succeed_recurrence(record, replaced, template, settings_of(config), now)
    if template.recurring:
        _enter_recurrence(record, template, config, drafts, skipped)
    else:
        for window in replaced:
            skip(record, window)

    twins = [_twin(record, window, replaced) for window in drafts]
    spare = [window for window in replaced if not any(window is twin for twin in twins)]
    booked = []
    for index, (window, twin) in enumerate(zip(drafts, twins, strict=True)):
        if twin and twin not in replaced:
            _confirm(twin, window, config if window.recurring else request.occasions[index].config)
            window = twin
            notes += again.remarks_on_twin(twin)
        elif predecessor := twin or (spare.pop(0) if spare else None):
            _take_place(record, window, predecessor, now, may_take_over=index == 0)
        else:
            _add(record, window, config if index == 0 else None, now)
        booked.append(window)
    for window in spare:
        if window.state != "scheduled":
            raise Refused(f"Window {window.id} is {window.state}, and has no successor. Unschedule it first.")
        # The user did not ask to skip it: the new recurrence books it again in its turn.
        window.recurrence = ""
        finish(record, window, "cancelled", now)
    notes += _take_over(record, booked[0], config)
    if has_nothing_to_do(record, booked[0], units_of(config, slices(config, Naming()))):
        when = "at once" if booked[0].recurring else "as soon as it has opened"
        notes.append(f"Every workload has already ended, so the window will close {when}. `job submit` runs one again.")
    for window in booked:
        if running := [name for name in window.dropped if window.state == "open" and name in (pools or {})]:
            notes.append(f"{some(running)} has left the configuration, and runs until the close. `up` deletes it now.")
    settle(record, pools, now)
    return Change(record, notes, booked)


def _from_the_open_start(record: Record, request: Request, now: datetime) -> Request:
    """A window that started `now` keeps that start when it is replaced, so `duration` stays its whole length."""
    old, occasion = record.windows.get(request.replace or ""), request.occasions[0]
    settings = settings_of(occasion.config)
    if not (
        old and old.is_unfinished and old.source == NOW and settings.starts_now and (times := settings.times(old.start))
    ):
        return request
    if times[1] - settings.drain_before <= now:
        raise Refused(
            f"Window {old.id} began at {in_utc(old.start)}, so it would end at {in_utc(times[1])}, and its drain "
            "would be due already. `duration` counts from that start. To end it now, run `down`."
        )
    return replace(request, occasions=[Occasion(occasion.config, *times)])


def _refuse_empty_pools(config: Config) -> None:
    for pool in config.pools:
        if pool.is_paid_capacity and not pool.scales and not pool.initial_nodes:
            raise Refused(
                f"The pool {pool.name} has a fixed size of 0 nodes, so the window would start no machine for it. "
                "Give it its real size: `nodes`, or in a blueprint `static_node_count`. "
                "No node starts before the window does."
            )


def _to_replace(record: Record, replace: str | None, drafts: list[WindowRecord]) -> list[WindowRecord]:
    """List the named window; for a recurrence also its later ones, and for a list of reservations the others'."""
    if not replace:
        return []
    unfinished = {window.id: window for window in record.unfinished}
    if (named := unfinished.get(replace)) is None:
        raise InputError(f"{option('replace')}: {unknown('window', replace, unfinished)}")
    if named.state == "closing":
        raise Refused(f"Window {named.id} is closing, so nothing can take its place. Schedule without it.")
    sources = {window.source for window in drafts if window.reservation}
    later = [
        window
        for window in unfinished.values()
        if window is not named and window.state != "closing"
        if window.source in sources
        or (drafts[0].recurring and window.recurrence == named.recurrence != "" and window.start > named.start)
    ]
    return [named, *later]


def _succeed_recurrence(
    record: Record, replaced: list[WindowRecord], template: WindowRecord, settings: Window, now: datetime
) -> tuple[list[WindowRecord], list[datetime]]:
    """End a recurrence. Its windows before the replaced ones stay; return those that follow, and the starts to skip."""
    assert settings.cron and settings.timezone and settings.duration
    old = replaced[0].recurrence
    skipped = record.recurrences.pop(old).skipped if old in record.recurrences else []
    others = [window for window in record.unfinished if window.recurrence == old and window not in replaced]
    for window in others:
        window.recurrence = template.recurrence
    kept = [window for window in others if window.state != "closing"]
    skipped += [window.start for window in others if window.state == "closing"]
    after = max([now + settings.drain_before - settings.duration, *(window.start for window in kept)])
    upcoming = occurrences(settings.cron, settings.timezone, settings.duration, after)
    times = islice((pair for pair in upcoming if pair[0] not in skipped), max(settings.ahead - len(kept), 1))
    return [occurrence(template, start, end, now) for start, end in times], skipped


def _enter_recurrence(
    record: Record, template: WindowRecord, config: Config, drafts: list[WindowRecord], skipped: list[datetime]
) -> None:
    earlier = record.recurrences.get(template.recurrence)
    if earlier and not has_config(earlier.template, config):
        ours = (one for one in record.unfinished if one.recurrence == template.recurrence and one.state != "closing")
        raise _has_other_settings(next(ours))
    template.tariffs = earlier.template.tariffs if earlier else template.tariffs
    booked_until = max(drafts[-1].start, earlier.booked_until) if earlier else drafts[-1].start
    record.recurrences[template.recurrence] = recurrence = Recurrence.of(settings_of(config), template, booked_until)
    recurrence.skipped = sorted({*skipped, *(earlier.skipped if earlier else ())} - {one.start for one in drafts})


def _twin(record: Record, window: WindowRecord, replaced: list[WindowRecord]) -> WindowRecord | None:
    """Return the booked window that is this one, if there is one."""
    for other in [*replaced, *record.unfinished]:
        if (window.reservation or window.source == NOW) and other.source == window.source:
            return other
        # Two recurrences can begin at the same time, each with pools of its own.
        apart = window.recurring and other.recurrence != window.recurrence and other not in replaced
        shares_pools = {stem.name for stem in window.stems} & {stem.name for stem in other.stems}
        if other.start == window.start and (not apart or shares_pools):
            return other
    return None


def _confirm(booked: WindowRecord, again: WindowRecord, config: Config) -> None:
    """Refuse if a window that is scheduled again has other settings. An `up` may have edited an occurrence."""
    if booked.state == "closing":
        raise Refused(f"Window {booked.id} is closing. Schedule it again once it has closed; `down` finishes that.")
    if not has_config(booked, config) and not (again.recurring and booked.recurrence == again.recurrence):
        raise _has_other_settings(booked)
    booked.credentials = again.credentials or booked.credentials
    booked.allows_personal_login |= again.allows_personal_login


def _has_other_settings(window: WindowRecord) -> Refused:
    return Refused(f"Window {window.id} is scheduled with other settings. Give {option('replace', window.id)}.")


def _add(record: Record, window: WindowRecord, config: Config | None, now: datetime) -> None:
    earlier = record.windows.get(window.id)
    if earlier and not earlier.is_unfinished:
        window.timeline = record.windows.pop(window.id).timeline
        again.carry_costs(window, earlier, now)
    window.id = free_id(record, window)
    if config and _could_take_over(record, window):
        record.windows[window.id] = window
    else:
        enter(record, window)
    refuse_beyond_cap(window, now)


def _take_place(record: Record, window: WindowRecord, old: WindowRecord, now: datetime, may_take_over: bool) -> None:
    """Put a window in another's place, with that one's pools, runs and history."""
    if old.state in ("open", "draining") and window.start > now:
        raise Refused(
            f"Window {old.id} is open, and its pools would run until the new one. "
            "Unschedule it first, or replace a later window."
        )
    window.name_pools(old.suffix)
    taken = [name for name in window.slices if name in record.owners and record.owner_of(name) != old.id]
    can_take_over = may_take_over and not window.suffix and set(taken) <= set(record.pools_of(USER))
    if taken and old.state != "scheduled" and not can_take_over:
        raise Refused(f"{some(taken)} would be in window {window.id}, and already exists with another owner.")
    for name in _PROGRESS | _HISTORY:
        setattr(window, name, getattr(old, name))
    owned = record.pools_of(old.id)
    keep_until_close(record, window, old.slices, old.id)
    window.want(window.wanted, old.wanted, now)
    window.booked = old.booked if old.state == "open" else now
    window.credentials = window.credentials or old.credentials
    if window.digest == old.digest or (window.stems, window.shared) == (old.stems, old.shared):
        window.tries = old.tries
    again.carry_costs(window, old, now)
    if window.start == old.start:
        window.id, window.booking = old.id, old.booking
    else:
        old.state, old.timeline, old.alerted, old.cut_off = "cancelled", [], {}, []
        if (earlier := record.windows.get(window.id)) and not earlier.is_unfinished:
            del record.windows[window.id]
        window.id = free_id(record, window)
    refuse_beyond_cap(window, now)
    reopen(window, now)
    record.windows[window.id] = window
    record.owners.update(dict.fromkeys(owned, window.id))


def _could_take_over(record: Record, window: WindowRecord) -> bool:
    """Return whether the user has pools with the window's own names, which no other window has or will have."""
    plain = window.model_copy()
    plain.name_pools("")
    others = [other for other in record.unfinished if other.id != window.id]
    in_use = [name for name in record.owners if would_use(plain, name)]
    return (
        bool(in_use)
        and all(record.owner_of(name) == USER for name in in_use)
        and not any(would_use(plain, name) for other in others if not other.suffix for name in other.wanted)
    )


def _take_over(record: Record, window: WindowRecord, config: Config) -> list[str]:
    """Give the window the user's pools that its configuration names, and say so."""
    if window.state == "scheduled" and _could_take_over(record, window):
        before = window.slices
        window.name_pools("")
        window.slices = {}
        window.own(slices(config, Naming("", record.sub_blocks)))
        keep_until_close(record, window, before, window.id)
    users = record.pools_of(USER)
    taken = [name for name in users if name in window.wanted or name in window.shared]
    left = [name for name in users if name not in (*taken, CLUSTER)]
    notes = []
    if taken or (CLUSTER in users and not left):
        taken += [CLUSTER] if CLUSTER in users and not left else []
        record.owners.update(dict.fromkeys(taken, window.id))
        for name in record.choices.keys() & taken:
            window.choose(name, record.choices[name])
        notes.append(
            f"Window {window.id} takes over {some(['the cluster' if name == CLUSTER else name for name in taken])}, "
            f"which `up` left running. Its close deletes them, at {in_utc(window.close_time)}."
        )
    if left:
        notes.append(f"{some(left)} and the cluster stay yours: no window deletes them.")
    return notes
