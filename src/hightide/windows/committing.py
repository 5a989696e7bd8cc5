"""What commands do around their pure part: reading a configuration's windows, finding theirs, and committing."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from hightide.cloud import reservations
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError, HightideError, NotFound, Refused
from hightide.session import Session
from hightide.spec.problems import InputError
from hightide.spec.reservations import ReservationPath
from hightide.state.record import Record
from hightide.state.store import applied_config, has_cluster
from hightide.state.stored import now
from hightide.state.windows import WindowRecord
from hightide.windows import commands
from hightide.windows.booking import settle
from hightide.windows.commands import following, window_for_up
from hightide.windows.scheduling import Change, Occasion, draft, next_occurrences, settings_of


def occasions(session: Session) -> list[Occasion]:
    """List the configuration's windows that can still be used; of a recurrence, the next few."""
    config, settings = session.config, settings_of(session.config)
    if settings.cron:
        return next_occurrences(config, now())
    times = settings.times(now())
    found = [Occasion(config, *times)] if times else _reserved(session, settings.future_reservations)
    if usable := [occasion for occasion in found if occasion.end > now() + settings.drain_before]:
        return usable
    raise InputError(f"The window ends at {found[-1].end.isoformat()}, so it is over, or its drain is already due.")


def _reserved(session: Session, names: list[str]) -> list[Occasion]:
    futures = {name: _read_future(session, name) for name in names}
    chain = {ReservationPath.parse(text).name for name, (_, _, made) in futures.items() for text in (name, made)}
    found = [
        Occasion(session.config.on_reservation(name, made, chain), start.astimezone(UTC), end.astimezone(UTC), made)
        for name, (start, end, made) in futures.items()
    ]
    return sorted(found, key=lambda occasion: occasion.start)


def _read_future(session: Session, name: str) -> tuple[datetime, datetime, str]:
    """Return a future reservation's start, its end and the reservation that it makes."""
    try:
        future = reservations.future_of(session.cloud.google, session.config, name)
    except NotFound:
        # One that is over can be deleted, and the file of its chain still names it.
        with suppress(CloudError):
            for window in session.state.read().windows.values():
                if window.source == name and window.end <= now():
                    return window.start, window.end, window.reservation
        raise
    return *reservations.times_of(future), reservations.made_by(future, name)


def for_next_window(session: Session) -> tuple[Session, WindowRecord | None]:
    """Return the configuration's next window with a session for it, if it has one that can still be opened."""
    try:
        occasion = occasions(session)[0]
    except (InputError, HightideError):
        return session, None
    window = draft(occasion, now())
    return session.for_window(window, occasion.config), window


async def commit(session: Session, command: Callable[[Record], Change]) -> Change:
    """Run a command on the latest record, and store the result in one write. One that is refused writes nothing."""
    changes = []

    def edit(record: Record) -> None:
        changes.append(command(record))
        for name in Record.model_fields:
            setattr(record, name, getattr(changes[-1].record, name))

    await session.commit(edit)
    return changes[-1]


def acting_for(session: Session, record: Record, window: WindowRecord | None) -> Session:
    """Return a session for the window's pools, on the window's reservation, or for the user's pools."""
    return session.for_window(window, following(record, session.config, window))


def up_command(
    session: Session, no_window: bool, pools: Mapping[str, str] | None
) -> tuple[Session, Callable[[Record], Change]]:
    """Return the session in which `up` acts and its edit of the record."""
    record, moment = session.state.record.model_copy(deep=True), now()
    settle(record, pools, moment)
    window = window_for_up(record, session.config, no_window, moment)
    session = acting_for(session, record, window)

    def command(latest: Record) -> Change:
        change = commands.up(latest, session.config, no_window, pools, moment)
        if [(one.id, one.suffix) for one in change.windows] != ([(window.id, window.suffix)] if window else []):
            raise Refused("The cluster's windows changed while `up` was planning. Run it again.")
        return change

    return session, command


async def check_window(session: Session, no_window: bool) -> tuple[Session, list[str]]:
    """Refuse an `up` outside its window. Return the session in which it acts, and what will delete its pools."""
    try:
        await session.read()
    except CloudError:
        # Preflight explains a state bucket that cannot be read, but a window may be booked in it.
        if session.config.window and not no_window:
            raise
    acting, command = up_command(session, no_window, None)
    return acting, command(session.state.record).notes


async def as_running(session: Session) -> Session:
    """Return a session for the staged or open window, if there is one."""
    return acting_for(session, await session.read(), session.window)


async def as_recorded(session: Session) -> Session:
    """Return a session with the configuration of the staged or open window, or else with the one last applied."""
    record, window = await session.read(), session.for_any_window().window
    window = window or next(
        (one for one in record.unfinished if record.pools_of(one.id) and one.state != "scheduled"), None
    )
    frozen = await in_thread(session.state.frozen, window.config) if window else None
    return session.for_window(window, (has_cluster(record) and (frozen or applied_config(record))) or session.config)


async def as_up_would(session: Session, no_window: bool) -> Session:
    """Return a session for what `up` would change or, if it would refuse, for what is running."""
    record = (await session.read()).model_copy(deep=True)
    settle(record, None, now())
    with suppress(Refused):
        return acting_for(session, record, window_for_up(record, session.config, no_window, now()))
    return acting_for(session, record, session.window)
