"""When capacity is paid for, and how it is looked after."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Discriminator, Field, Tag

from hightide.spec.model import Model, Rules
from hightide.spec.reservations import Reservation
from hightide.spec.values import Amount, Count, Duration, Positive, Text, Time, matching, parse_duration

IDLE_AFTER = parse_duration("30m")
FORMER_GRACE = parse_duration("20m")
"""The default of `repair.grace` in earlier releases. The windows that they booked keep it."""


def _time_zone(name: str) -> str:
    try:
        return ZoneInfo(name.strip()).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"`{name}` must be an IANA time zone such as `America/Los_Angeles`") from None


def _cron(expression: str) -> str:
    try:
        CronSim(expression, datetime.now(UTC))
    except CronSimError as error:
        raise ValueError(f"`{expression}` must be a cron expression such as `0 22 * * mon-fri`: {error}") from None
    return expression


def occurrences(
    cron: str, timezone: str, duration: timedelta, starting_after: datetime
) -> Iterator[tuple[datetime, datetime]]:
    """Yield the starts and ends of a recurrence, in UTC so that durations hold across daylight-saving changes."""
    for start in CronSim(cron, starting_after.astimezone(ZoneInfo(timezone))):
        yield start.astimezone(UTC), start.astimezone(UTC) + duration


OneOrMoreReservations = Annotated[
    Annotated[Reservation, Tag("<one>")]
    | Annotated[list[Reservation], Field(min_length=1, max_length=30), Tag("<list>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list) else "<one>"),
]


class Repair(Model):
    grace: Duration = parse_duration("1m")
    """How long a dead slice gets to come back by itself before hightide re-creates it."""
    budget: Count = 3
    """How many times in a row each slice may be re-created. Six usable hours give it its budget back."""


class Alerts(Model):
    notify: list[Annotated[Text, matching(r"[-a-z0-9]+/[-a-z0-9]+", "a block such as `slack-webhook/ops`")]] = Field(
        default_factory=list
    )
    """Prefect notification blocks, as TYPE/NAME."""
    not_ready_after: Duration = parse_duration("30m")
    """Alerts if the cluster is not ready this long after the start. Prefect's server sends it, with no worker."""
    overdue_after: Duration = parse_duration("15m")
    """Alerts if teardown has not finished this long after the end. Prefect's server sends it, with no worker."""
    idle_after: Duration = IDLE_AFTER
    """Alerts if no pod has used a usable slice's chips for this long."""


class Window(Model):
    future_reservation: OneOrMoreReservations | None = None
    """A calendar-mode future reservation, which gives the start and the end; or a list, with a window for each."""
    start: Time | None = None
    """With its UTC offset."""
    end: Time | None = None
    """With its UTC offset."""
    cron: Annotated[Text, AfterValidator(_cron)] | None = None
    """When each recurring window starts, on the clock of `timezone`."""
    duration: Duration | None = None
    """How long each recurring window lasts, in elapsed time."""
    timezone: Annotated[Text, AfterValidator(_time_zone)] | None = None
    """An IANA name, for `cron`."""
    ahead: Annotated[Positive, Field(le=30)] = 3
    """How many recurring windows are scheduled at a time. As each one ends, the next is added."""
    stage_before: Duration = parse_duration("3h")
    """How long before the start to create the cluster and everything else that needs no accelerator."""
    drain_before: Duration = parse_duration("20m")
    """How long before the end to stop admitting jobs and tell running pods to checkpoint."""
    close_before: Duration = parse_duration("5m")
    """How long before the end to start the teardown."""
    checkpoint_period: Duration | None = None
    """Time for pods between the drain notice and eviction; by default two thirds of the time from drain to close."""
    repair: Repair = Repair()
    """What happens to a dead slice."""
    alerts: Alerts = Alerts()
    """Where alerts go, and when."""
    price_per_chip_hour: Amount | None = None
    """The price of one chip for an hour. With it, the report shows costs."""
    currency: Annotated[Text, Field(max_length=8)] = "USD"
    """The price's currency."""

    @property
    def time_to_checkpoint(self) -> timedelta:
        usual = (self.drain_before - self.close_before) * 2 / 3
        return usual if self.checkpoint_period is None else self.checkpoint_period

    @property
    def future_reservations(self) -> list[str]:
        given = self.future_reservation or []
        return [given] if isinstance(given, str) else given

    @property
    def recurrence(self) -> str:
        """The key of its recurrence in the record, or nothing if it does not recur."""
        return f"{self.cron} {self.timezone}" if self.cron else ""

    @property
    def sources(self) -> list[str]:
        """What gives its times, in the form that the record keeps."""
        return self.future_reservations or [self.start.isoformat() if self.start else self.cron or ""]

    def with_former_defaults(self) -> Self:
        """Return these settings as an earlier release read them."""
        if "grace" in self.repair.model_fields_set:
            return self
        return self.model_copy(update={"repair": self.repair.model_copy(update={"grace": FORMER_GRACE})})

    def broken_rules(self) -> Rules:
        ways = [("future_reservation",), ("start", "end"), ("cron", "duration", "timezone")]
        used = [keys for keys in ways if any(getattr(self, key) for key in keys)]
        if len(used) != 1:
            yield (), "give exactly one of: `future_reservation`; `start` and `end`; `cron`, `duration` and `timezone`"
        for key in used[0] if len(used) == 1 else ():
            if not getattr(self, key):
                yield key, f"is required; {', '.join(used[0])} go together"
        if len(set(self.future_reservations)) < len(self.future_reservations):
            yield "future_reservation", "names a reservation twice"
        length = self.end - self.start if self.start and self.end else self.duration
        if length is not None and length <= timedelta(0):
            yield "end", "must be after `start`"
        elif length and length <= self.drain_before:
            yield "drain_before", "is not shorter than the window; lower it and `close_before`"
        if self.drain_before < self.close_before:
            yield "drain_before", "must be at least `close_before`, as the drain comes first"
        elif self.time_to_checkpoint > self.drain_before - self.close_before:
            yield "checkpoint_period", "must fit between the drain and the close"
