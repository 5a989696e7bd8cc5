"""Booking windows in the record, and the timetable of each."""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice

from hightide.cloud import reservations
from hightide.cloud.cloud import Cloud, in_thread
from hightide.cloud.errors import HightideError, Refused
from hightide.lifecycle.run import Run
from hightide.spec.config import Config, digest
from hightide.spec.model import unknown
from hightide.spec.problems import InputError
from hightide.spec.reservations import ReservationPath
from hightide.spec.slices import Naming, slices
from hightide.spec.storage import LustreVolume
from hightide.spec.values import format_duration
from hightide.spec.window import Window
from hightide.state.record import Record, WindowRecord, now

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
            "The configuration has no `window`. Add one, or give --start and --end or --future-reservation."
        )
    return config.window


def upcoming_times(cloud: Cloud, config: Config) -> list[tuple[datetime, datetime]]:
    """The window's start and end; for a recurrence, those of the next few that can still be used."""
    settings = settings_of(config)
    usable_after = now() + settings.drain_before
    if settings.cron:
        return list(islice(settings.occurrences(usable_after), settings.ahead))
    start, end = (settings.start, settings.end) if settings.start and settings.end else _reserved_times(cloud, config)
    if end <= usable_after:
        raise InputError(f"The window ends at {end.isoformat()}, so it is over, or too nearly over to open.")
    return [(start.astimezone(UTC), end.astimezone(UTC))]


def next_times(cloud: Cloud, config: Config) -> tuple[datetime, datetime]:
    return upcoming_times(cloud, config)[0]


def next_window(run: Run) -> WindowRecord | None:
    """None where the configuration has no window, or none that can still be opened."""
    try:
        return draft(run.config, *next_times(run.cloud, run.config))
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
    run: Run, replacing: str | None = None, top_up: bool = False
) -> tuple[list[WindowRecord], list[WindowRecord]]:
    """Returns the configuration's windows, new or booked before, and those that they void.

    `top_up` is a recurrence booking its next windows, which must not undo what the user did to one of them.
    """
    record, booked, voided = await run.read(), [], []
    if replacing:
        standing = {key: one for key, one in record.windows.items() if one.stands}
        if replacing not in standing:
            raise InputError(f"--replace: {unknown('window', replacing, standing)}")
        voided = [standing[replacing]]
    for index, times in enumerate(await in_thread(upcoming_times, run.cloud, run.config)):
        window = draft(run.config, *times)
        earlier, predecessor = record.windows.get(window.id), voided[0] if voided and index == 0 else None
        if earlier and (top_up or (earlier.stands and earlier not in voided)):
            if not top_up and (
                earlier.end != window.end or await in_thread(run.state.frozen, earlier.id) != run.config
            ):
                raise Refused(f"Window {window.id} is scheduled with other settings. Give `--replace {window.id}`.")
            booked += [earlier] if earlier.stands else []
            continue
        await in_thread(run.state.freeze, window.id, run.config)
        record = await run.update(lambda record: _enter(record, run.config, window, predecessor))  # noqa: B023
        booked.append(record.windows[window.id])
        await in_thread(run.state.keep_booking, booked[-1])
    for window in voided:
        await in_thread(run.state.keep_booking, record.windows[window.id])
    return booked, voided


def _enter(record: Record, config: Config, window: WindowRecord, predecessor: WindowRecord | None) -> None:
    window, earlier = window.model_copy(deep=True), record.windows.get(window.id)
    old = record.windows.get(predecessor.id) if predecessor else None
    if earlier and earlier.stands and earlier is not old:
        return
    if old:
        # The new window takes over the old one's pools.
        if old.is_live and old.state != "staged" and window.start > now():
            raise Refused(f"Window {old.id} is open, and its pools would run until the new one. Unschedule it first.")
        window.suffix, window.slices, window.timeline = old.suffix, dict(old.slices), list(old.timeline)
        window.state, old.state = "open" if old.state == "draining" else old.state, "cancelled"
    elif any(other.stands and not other.suffix for other in record.windows.values()):
        window.suffix = f"-w{digest(window.id, 4)}"
    window.own([one for one in slices(config, Naming(window.suffix, record.sub_blocks)) if one.pool.is_paid_capacity])
    record.windows[window.id] = window
    finished = sorted((one for one in record.windows.values() if not one.stands), key=lambda one: one.end)
    for one in finished[:-FINISHED_WINDOWS_KEPT]:
        del record.windows[one.id]


def standing_windows(record: Record, window_id: str | None) -> list[WindowRecord]:
    standing = {key: one for key, one in sorted(record.windows.items()) if one.stands}
    if window_id and window_id not in standing:
        raise InputError(f"--window: {unknown('window', window_id, standing)}")
    return [standing[window_id]] if window_id else list(standing.values())


async def pause_repairs(run: Run, window_id: str | None, pause: bool) -> list[str]:
    def edit(window: WindowRecord) -> None:
        window.repairs_paused = pause
        window.repairs = window.repairs if pause else {}

    chosen = standing_windows(await run.read(), window_id)
    for window in chosen:
        run.edit_window(window, edit)
    await run.save()
    return [window.id for window in chosen]
