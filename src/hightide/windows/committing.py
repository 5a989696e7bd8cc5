"""What commands do around their pure part: reading a configuration's windows, finding theirs, and committing."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC

from hightide.cloud import reservations
from hightide.cloud.cloud import Cloud
from hightide.cloud.errors import CloudError, HightideError, Refused
from hightide.session import Session
from hightide.spec.config import Config
from hightide.spec.problems import InputError
from hightide.spec.reservations import ReservationPath
from hightide.state.record import Record, WindowRecord, now
from hightide.windows import commands
from hightide.windows.booking import settle
from hightide.windows.commands import following, window_for_up
from hightide.windows.scheduling import Change, Occasion, draft, next_occurrences, settings_of


def occasions(cloud: Cloud, config: Config) -> list[Occasion]:
    """List the configuration's windows that can still be used; of a recurrence, the next few."""
    settings = settings_of(config)
    if settings.cron:
        return next_occurrences(config, now())
    if settings.start and settings.end:
        found = [Occasion(config, settings.start.astimezone(UTC), settings.end.astimezone(UTC))]
    else:
        found = _reserved(cloud, config, settings.future_reservations)
    if usable := [occasion for occasion in found if occasion.end > now() + settings.drain_before]:
        return usable
    raise InputError(f"The window ends at {found[-1].end.isoformat()}, so it is over, or its drain is already due.")


def _reserved(cloud: Cloud, config: Config, names: list[str]) -> list[Occasion]:
    futures = {name: reservations.future_of(cloud.google, config, name) for name in names}
    made = {name: reservations.made_by(future, name) for name, future in futures.items()}
    chain = {ReservationPath.parse(text).name for text in (*names, *made.values())}
    found = []
    for name, future in futures.items():
        start, end = reservations.times_of(future)
        own = config.on_reservation(name, made[name], chain)
        found.append(Occasion(own, start.astimezone(UTC), end.astimezone(UTC), made[name]))
    return sorted(found, key=lambda occasion: occasion.start)


def for_next_window(session: Session) -> tuple[Session, WindowRecord | None]:
    """Return the configuration's next window with a session for it, if it has one that can still be opened."""
    try:
        occasion = occasions(session.cloud, session.config)[0]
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
    """Return the session in which `up` acts and its edit of the record, unless that edit would be refused."""
    record, moment = session.state.record.model_copy(deep=True), now()
    settle(record, pools, moment)
    window = window_for_up(record, session.config, no_window, moment)
    session = acting_for(session, record, window)

    def command(latest: Record) -> Change:
        change = commands.up(latest, session.config, no_window, pools, moment)
        if [(one.id, one.suffix) for one in change.windows] != ([(window.id, window.suffix)] if window else []):
            raise Refused("The cluster's windows changed while `up` was planning. Run it again.")
        return change

    command(session.state.record)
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


async def as_up_would(session: Session, no_window: bool) -> Session:
    """Return a session for what `up` would change or, if it would refuse, for what is running."""
    record = (await session.read()).model_copy(deep=True)
    settle(record, None, now())
    with suppress(Refused):
        return acting_for(session, record, window_for_up(record, session.config, no_window, now()))
    return acting_for(session, record, session.window)
