"""What `up`, `down`, `unschedule` and `repairs` do to windows, each as a pure function from record to record."""

from collections.abc import Mapping
from datetime import datetime

from hightide.cloud.errors import Refused
from hightide.spec.config import Config
from hightide.spec.loading import frozen_name
from hightide.spec.model import unknown
from hightide.spec.problems import InputError, option
from hightide.spec.reservations import ReservationPath
from hightide.spec.rules.costs import early_end_rules
from hightide.spec.slices import Naming, slices
from hightide.spec.window import NOW, Window
from hightide.state.record import CLUSTER, USER, Record
from hightide.state.windows import Event, WindowRecord
from hightide.windows.bill import take_tariffs, tariffs_for
from hightide.windows.booking import finish, settle
from hightide.windows.cap import read_meter, refuse_beyond_cap
from hightide.windows.scheduling import Change
from hightide.windows.terms import has_terms
from hightide.windows.words import in_utc, some


def chosen_windows(record: Record, window_id: str | None) -> list[WindowRecord]:
    unfinished = {window.id: window for window in record.unfinished}
    if window_id and window_id not in unfinished:
        raise InputError(f"{option('window')}: {unknown('window', window_id, unfinished)}")
    return [unfinished[window_id]] if window_id else list(unfinished.values())


def window_for_up(record: Record, config: Config, no_window: bool, now: datetime) -> WindowRecord | None:
    """Return the open window that `up` edits, or None if the pools are to be the user's."""
    under_way = [window for window in record.unfinished if window.is_under_way(now)]
    if no_window or (config.window is None and not under_way):
        return None
    if config.window is None:
        return _window_of_flags(record, config, under_way)
    named = [window for window in under_way if _has_times(window, config.window)]
    if not named:
        raise Refused(_why_not_open(record, config.window, under_way))
    # Of two chained windows that overlap, the later one is the one with a future.
    window = named[-1]
    if (
        (config.window.end or window.end) != window.end
        or not has_terms(window, config.window)
        or (config.window.duration and window.start + config.window.duration != window.end)
    ):
        raise Refused(
            f"Window {window.id} was booked with other settings under `window`, and ends at {in_utc(window.end)}. "
            f"`up` does not change those: run `schedule` with {option('replace', window.id)} first."
        )
    return window


def _window_of_flags(record: Record, config: Config, under_way: list[WindowRecord]) -> WindowRecord | None:
    """Return the window of a file whose times came from flags, unless the file is that of the user's own pools."""
    wanted, users = slices(config, Naming("", record.sub_blocks)), record.pools_of(USER)
    if any(slice_.name in users for slice_ in wanted if slice_.pool.is_paid_capacity):
        return None
    stems = {slice_.stem for slice_ in slices(config, Naming())}
    otherwise = None if users else under_way[0]
    return next((one for one in under_way if stems & {stem.name for stem in one.stems}), otherwise)


def _has_times(window: WindowRecord, settings: Window) -> bool:
    if settings.cron:
        return window.recurrence == settings.recurrence
    return window.source in settings.sources if settings.start in (None, NOW) else window.start == settings.start


def _why_not_open(record: Record, settings: Window, under_way: list[WindowRecord]) -> str:
    booked = next((window for window in record.unfinished if _has_times(window, settings)), None)
    if booked is None:
        why = "The configuration's window is not booked, so nothing would delete its pools. `schedule` books it."
    else:
        times = f"is from {in_utc(booked.start)} to {in_utc(booked.actual_end)}"
        state = "is closing" if booked.state == "closing" else times
        why = f"Window {booked.id}, which `schedule` booked, is not open: it {state}."
    if under_way:
        other = under_way[0]
        how = option("future_reservation", other.source) if other.reservation else "its times"
        why += f" To change window {other.id}, which is open, give {how}."
    return f"{why} To bring the cluster up now, until you run `down`, give {option('no_window')}."


def following(record: Record, config: Config, window: WindowRecord | None) -> Config:
    """Return the configuration with its pools on the window's reservation, if they name another of the chain."""
    if not (window and window.reservation and config.window and config.window.future_reservations):
        return config
    sources = config.window.future_reservations
    chain = {ReservationPath.parse(text).name for text in sources}
    chain |= {ReservationPath.parse(one.reservation).name for one in record.windows.values() if one.source in sources}
    return config.on_reservation(window.source, window.reservation, chain)


def up(record: Record, config: Config, no_window: bool, pools: Mapping[str, str] | None, now: datetime) -> Change:
    """Give the configuration's pools to the open window, which follows it from now on, or else to the user."""
    record = record.model_copy(deep=True)
    settle(record, pools, now)
    window = window_for_up(record, config, no_window, now)
    notes = _up_in_window(record, config, window, pools, now) if window else _up_for_user(record, config, now)
    settle(record, pools, now)
    return Change(record, notes, [window] if window else [])


def _up_in_window(
    record: Record, config: Config, window: WindowRecord, pools: Mapping[str, str] | None, now: datetime
) -> list[str]:
    if now >= window.drain_time:
        change = "a higher `max_cost`" if window.cap_end == window.actual_end else "a later end"
        how = f"{change} and " * (window.early_end is None or window.early_end.reason == "max_cost")
        raise Refused(
            f"Window {window.id} is draining, and closes at {in_utc(window.close_time)}. "
            f"To extend it, run `schedule` with {how}{option('replace', window.id)}."
        )
    for key, problem in early_end_rules(config, window.cost_settings):
        raise Refused(f"Window {window.id} was booked with `{key}`, which does not fit this configuration: {problem}.")
    wanted = slices(config, Naming(window.suffix, record.sub_blocks))
    paid = [slice_.name for slice_ in wanted if slice_.pool.is_paid_capacity]
    exists = record.owners if pools is None else pools
    if taken := [name for name in paid if name in exists and record.owner_of(name) != window.id]:
        raise Refused(f"{some(taken)} exists, and is not window {window.id}'s. Give the pool another name.")
    if is_edit := window.digest != frozen_name(config):
        window.meter = read_meter(window, now) if window.terms.max_cost else window.meter
        take_tariffs(window, tariffs_for(window, config), now)
    window.take_config(config, name := frozen_name(config), name)
    before = window.wanted
    window.own(wanted)
    window.want(paid, before, now)
    window.state, window.watched, window.unused_since = "open", window.watched or now, {}
    if is_edit:
        refuse_beyond_cap(window, now)
    new = [name for name in (CLUSTER, *window.shared) if name not in exists]
    record.owners.update(dict.fromkeys([*paid, *new], window.id))
    sooner = ", or sooner if they are not used" * bool(window.terms.close_when_done or window.terms.idle_timeout)
    return [f"Window {window.id} deletes {some(paid)} at {in_utc(window.close_time)}{sooner}."] if paid else []


def _up_for_user(record: Record, config: Config, now: datetime) -> list[str]:
    wanted = slices(config, Naming("", record.sub_blocks))
    paid = [slice_.name for slice_ in wanted if slice_.pool.is_paid_capacity]
    notes = [f"No window owns {some(paid)}: nothing deletes the machines until you run `down`."] if paid else []
    for window in record.unfinished:
        if not (names := [name for name in paid if name in window.wanted or record.owner_of(name) == window.id]):
            continue
        if window.state in ("scheduled", "staged") and now < window.actual_end:
            notes.append(f"Window {window.id} will create pools of its own, unless you run `schedule` again.")
        elif window.is_under_way(now):
            raise Refused(
                f"{some(names)} belongs to window {window.id}, which is open. Leave out {option('no_window')} to "
                f"change that window, or run `unschedule` with {option('pools', 'keep')} to make its pools yours."
            )
        else:
            notes.append(f"{some(names)} no longer belongs to window {window.id}, which has ended.")
            for name in names:
                window.add(Event(time=now, slice=name, state="gone"))
    record.owners.update(dict.fromkeys([CLUSTER, *(slice_.name for slice_ in wanted)], USER))
    return notes


def down(record: Record, evict: bool, pools: Mapping[str, str] | None, now: datetime) -> Change:
    """Begin to close the windows that have begun. They stay `closing`, and so are retried, until all is gone."""
    record, notes = record.model_copy(deep=True), []
    settle(record, pools, now)
    begun = [window for window in record.unfinished if window.start <= now or window.state == "closing"]
    for window in record.unfinished:
        if window in begun:
            _begin_closing(window, evict, now)
        else:
            # Staging would bring the cluster straight back.
            window.state, window.prepared, window.opened = "scheduled", now >= window.stage_time, False
            notes.append(f"Window {window.id} is still scheduled; `unschedule` cancels it.")
    settle(record, pools, now)
    return Change(record, notes, begun)


def after_down(record: Record, closing: list[str], now: datetime) -> Change:
    """Close the windows that `down` began to close, once it has left nothing."""
    record, notes = record.model_copy(deep=True), []
    record.owners = {}
    for window in record.unfinished:
        if window.id in closing and window.state == "closing":
            finish(record, window, "cancelled" if window.unscheduled else "closed", now)
            notes.append(f"Window {window.id} is closed; its remaining runs will do nothing.")
    return Change(record, notes)


def _begin_closing(window: WindowRecord, evict: bool, now: datetime) -> None:
    window.state, window.torn_down = "closing", False
    if evict:
        window.may_evict, window.evict_at = True, min(window.evict_at or now, now)


def unschedule(
    record: Record,
    window_id: str | None,
    choice: str | None,
    evict: bool,
    pools: Mapping[str, str] | None,
    now: datetime,
) -> Change:
    """Cancel one window, or every window and recurrence. `choice` is `keep` or `delete`, for their pools."""
    record, notes = record.model_copy(deep=True), []
    if window_id is None:
        record.recurrences = {}
    settle(record, pools, now)
    chosen = chosen_windows(record, window_id)
    if (begun := [window for window in chosen if window.state != "scheduled"]) and choice is None:
        raise Refused(
            f"Window {begun[0].id} is {begun[0].state}, and nothing would take it down. Give "
            f"{option('pools', 'delete')} to close it now, or {option('pools', 'keep')} to leave it running, "
            "and billed, until `down`."
        )
    for window in chosen:
        owned = record.pools_of(window.id)
        if choice == "delete" and (owned or window.state != "scheduled"):
            _begin_closing(window, evict, now)
            window.unscheduled = True
            continue
        finish(record, window, "cancelled", now)
        if kept := [name for name in owned if pools is None or name in pools]:
            names = some(["the cluster" if name == CLUSTER else name for name in kept])
            notes.append(f"Now yours, and billed until `down`: {names}.")
    if window_id and chosen[0].recurrence in record.recurrences:
        notes.append(f"The recurrence goes on. `unschedule` without {option('window')} ends it.")
    settle(record, pools, now)
    return Change(record, notes, chosen)


def pause_repairs(record: Record, window_id: str | None, pause: bool) -> Change:
    """Pause repairs, or resume them with a new budget."""
    record = record.model_copy(deep=True)
    chosen = chosen_windows(record, window_id)
    for window in chosen:
        window.repairs_paused = pause
        if not pause:
            window.repairs, window.tries, window.repairs_alike = {}, {}, window.state == "open"
            window.alerted.pop("repairs", None)
    return Change(record, [], chosen)
