"""Booking windows in the record, and the timetable of each."""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice

from hightide.cloud import reservations
from hightide.cloud.cloud import Cloud, in_thread
from hightide.cloud.errors import HightideError, Refused
from hightide.session import Session
from hightide.spec.config import Config, digest
from hightide.spec.model import unknown
from hightide.spec.problems import InputError, option
from hightide.spec.reservations import ReservationPath
from hightide.spec.slices import Naming, slices
from hightide.spec.storage import LustreVolume
from hightide.spec.values import format_duration
from hightide.spec.window import Window
from hightide.state.record import Event, Record, WindowRecord, WindowState, now

FINISHED_WINDOWS_KEPT = 60
_STAGING = timedelta(minutes=30)
_STAGING_LUSTRE = timedelta(minutes=90)


@dataclass(frozen=True)
class Phase:
    name: str
    flow: str
    time: datetime


def settings_of(config: Config) -> Window:
    if config.window is None:
        raise InputError(
            f"The configuration has no `window`. Add one, or give {option('start')} and {option('end')}, "
            f"or {option('future_reservation')}."
        )
    return config.window


def upcoming_times(cloud: Cloud, config: Config) -> list[tuple[datetime, datetime]]:
    """Return the window's start and end; for a recurrence, those of the next few that can still be used."""
    settings = settings_of(config)
    usable_after = now() + settings.drain_before
    if settings.cron:
        return list(islice(settings.occurrences(usable_after), settings.ahead))
    start, end = (settings.start, settings.end) if settings.start and settings.end else _reserved_times(cloud, config)
    if end <= usable_after:
        raise InputError(f"The window ends at {end.isoformat()}, so it is over, or its drain is already due.")
    return [(start.astimezone(UTC), end.astimezone(UTC))]


def next_times(cloud: Cloud, config: Config) -> tuple[datetime, datetime]:
    return upcoming_times(cloud, config)[0]


def next_window(session: Session) -> WindowRecord | None:
    """Return the configuration's next window, or None if it has none that can still be opened."""
    try:
        return draft(session.config, *next_times(session.cloud, session.config))
    except (InputError, HightideError):
        return None


def _reserved_times(cloud: Cloud, config: Config) -> tuple[datetime, datetime]:
    path = ReservationPath.parse(settings_of(config).future_reservation or "")
    project, zone = path.project or config.project, path.zone or config.zone
    future = reservations.future_reservation(cloud.google, project, zone, path.name)
    if future is None:
        raise HightideError(f"{project} has no future reservation {path.name} in {zone}.")
    return reservations.times_of(future)


def timetable(settings: Window, window: WindowRecord) -> list[Phase]:
    stage = window.start - settings.stage_before
    days = range((stage - now()).days, 0, -1)
    return [
        *(Phase(f"preflight-{day}", "preflight", stage - timedelta(days=day)) for day in days),
        Phase("stage", "stage", min(max(stage, now()), window.start)),
        Phase("open", "open", window.start),
        Phase("watch", "watch", window.start),
        Phase("drain", "drain", window.end - settings.drain_before),
        Phase("close", "close", window.end - settings.close_before),
        Phase("close-again", "close", window.end + settings.close_before),
    ]


def staging_warnings(config: Config, window: WindowRecord) -> list[str]:
    ahead = max(min(settings_of(config).stage_before, window.start - now()), timedelta(0))
    has_lustre = any(isinstance(volume, LustreVolume) and not volume.existing for volume in config.storage)
    what, needed = ("Lustre", _STAGING_LUSTRE) if has_lustre else ("The cluster", _STAGING)
    if window.state != "scheduled" or ahead >= needed:
        return []
    return [f"{what} can take {format_duration(needed)} to create, and staging begins {format_duration(ahead)} ahead."]


def draft(config: Config, start: datetime, end: datetime) -> WindowRecord:
    settings = settings_of(config)
    return WindowRecord(
        id=f"{start:%Y%m%d-%H%M%S}",
        booking=secrets.token_hex(4),
        source=settings.future_reservation or (settings.start.isoformat() if settings.start else settings.cron or ""),
        start=start,
        end=end,
        recurring=settings.cron is not None,
        price_per_chip_hour=settings.price_per_chip_hour,
        currency=settings.currency,
    )


async def book(
    session: Session, replacing: str | None = None, top_up: bool = False
) -> tuple[list[WindowRecord], list[WindowRecord]]:
    """Book the configuration's windows. Return them, new or booked before, and those that they replace.

    `top_up` is a recurrence booking its next windows, which must not undo what the user did to one of them.
    """
    record, booked, replaced = await session.read(), [], []
    if replacing:
        unfinished = {key: one for key, one in record.windows.items() if one.is_unfinished}
        if replacing not in unfinished:
            raise InputError(f"{option('replace')}: {unknown('window', replacing, unfinished)}")
        replaced = [unfinished[replacing]]
    for index, times in enumerate(await in_thread(upcoming_times, session.cloud, session.config)):
        window = draft(session.config, *times)
        earlier, predecessor = record.windows.get(window.id), replaced[0] if replaced and index == 0 else None
        if earlier and (top_up or (earlier.is_unfinished and earlier not in replaced)):
            if not top_up and (
                earlier.end != window.end or await in_thread(session.state.frozen, earlier.id) != session.config
            ):
                raise Refused(
                    f"Window {window.id} is scheduled with other settings. Give {option('replace', window.id)}."
                )
            booked += [earlier] if earlier.is_unfinished else []
            continue
        await in_thread(session.state.freeze, window.id, session.config)
        record = await session.update(lambda record: _enter(record, session.config, window, predecessor))  # noqa: B023
        booked.append(record.windows[window.id])
        await in_thread(session.state.keep_booking, booked[-1])
    for window in replaced:
        await in_thread(session.state.keep_booking, record.windows[window.id])
    return booked, replaced


def _enter(record: Record, config: Config, window: WindowRecord, predecessor: WindowRecord | None) -> None:
    window, earlier = window.model_copy(deep=True), record.windows.get(window.id)
    old = record.windows.get(predecessor.id) if predecessor else None
    if earlier and earlier.is_unfinished and earlier is not old:
        return
    if old:
        # The new window takes over the old one's pools.
        if old.is_live and old.state != "staged" and window.start > now():
            raise Refused(f"Window {old.id} is open, and its pools would run until the new one. Unschedule it first.")
        window.suffix, window.slices, window.timeline = old.suffix, dict(old.slices), list(old.timeline)
        window.state, old.state = "open" if old.state == "draining" else old.state, "cancelled"
    elif any(other.is_unfinished and not other.suffix for other in record.windows.values()):
        window.suffix = f"-w{digest(window.id, 4)}"
    window.own(slices(config, Naming(window.suffix, record.sub_blocks)))
    record.windows[window.id] = window
    finished = [other for other in record.windows.values() if not other.is_unfinished]
    for oldest in sorted(finished, key=lambda other: other.end)[:-FINISHED_WINDOWS_KEPT]:
        del record.windows[oldest.id]


def unfinished_windows(record: Record, window_id: str | None) -> list[WindowRecord]:
    unfinished = {key: one for key, one in sorted(record.windows.items()) if one.is_unfinished}
    if window_id and window_id not in unfinished:
        raise InputError(f"{option('window')}: {unknown('window', window_id, unfinished)}")
    return [unfinished[window_id]] if window_id else list(unfinished.values())


async def pause_repairs(session: Session, window_id: str | None, pause: bool) -> list[str]:
    def edit(window: WindowRecord) -> None:
        window.repairs_paused = pause
        window.repairs = window.repairs if pause else {}

    chosen = unfinished_windows(await session.read(), window_id)
    for window in chosen:
        session.edit_window(window, edit)
    await session.save()
    return [window.id for window in chosen]


async def end_window(session: Session, window: WindowRecord, state: WindowState) -> None:
    """Record that a window is closed or cancelled."""
    for name in window.slices if state == "closed" else ():
        session.edit_window(window, partial(WindowRecord.add, event=Event(slice=name, state="gone")))
    session.edit_window(window, lambda stored: stored.become(state))
    await session.save()
    await in_thread(session.state.keep_booking, window.model_copy(update={"state": state}))


async def update_windows_for_up(session: Session) -> None:
    """Have later phases follow this configuration, and keep an overdue close from deleting what is created now."""
    window, state = session.window, session.state
    if window:
        booked = await in_thread(state.frozen, window.id)
        await in_thread(state.freeze, window.id, session.config.model_copy(update={"window": booked and booked.window}))
        begun: WindowState = "open" if window.start <= now() else "staged"
        session.edit_window(window, lambda stored: stored.become(stored.state if stored.state == "draining" else begun))
    for missed in state.record.windows.values():
        if missed.is_unfinished and missed.end <= now() and missed.suffix == (window.suffix if window else ""):
            session.edit_window(missed, lambda stored: stored.become("closed"))
            await in_thread(state.keep_booking, missed.model_copy(update={"state": "closed"}))


async def update_windows_for_down(session: Session) -> list[str]:
    """Close the windows that have begun, whose watch would bring the cluster back. Return a note on each window."""
    notes = []
    for window in unfinished_windows(session.state.record, None):
        if window.start <= now():
            await end_window(session, window, "closed")
            notes.append(f"Window {window.id} is closed; its remaining runs will do nothing.")
        else:
            session.edit_window(window, lambda stored: stored.become("scheduled"))
            notes.append(f"Window {window.id} is still scheduled; `unschedule` cancels it.")
    await session.save()
    return notes
