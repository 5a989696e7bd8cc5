"""What the record holds of windows: their terms, their slices and what has happened to those."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, Self

from pydantic import Field

from hightide.spec.config import LONGEST_POOL_NAME, Config, fit
from hightide.spec.fallback import Source
from hightide.spec.prices import Tariff
from hightide.spec.slices import Naming, Slice, slices
from hightide.spec.window import EARLY_ENDS, IDLE_AFTER, Window
from hightide.state.checks import Check
from hightide.state.jobs import Idle
from hightide.state.maintenance import Announcement, Maintenance
from hightide.state.stored import Stored, now

WindowState = Literal["scheduled", "staged", "open", "draining", "closing", "closed", "cancelled"]
SliceState = Literal[
    "waiting",
    "starting",
    "validating",
    "usable",
    "unchecked",
    "dead",
    "repairing",
    "maintenance",
    "unknown",
    "absent",
    "draining",
    "gone",
]
"""`waiting`: Google has no capacity. `unknown`: hightide looked and could not see. `absent`: no run was looking."""
Reason = Literal["close_when_done", "idle_timeout", "max_cost"]
SILENT_AFTER = timedelta(minutes=5)
"""A watch that has not been heard from for this long is absent."""


class Event(Stored):
    time: datetime = Field(default_factory=now)
    slice: str
    state: SliceState
    detail: str = ""


class Choice(Stored):
    """Where a slice with a fallback has its machines, or is asking for them. It is written before the request."""

    source: Source
    since: datetime
    is_filled: bool = False
    """Its machines came."""


class Terms(Stored):
    """The settings of a window that decisions need, so that a close does not depend on its configuration."""

    stage_before: timedelta
    drain_before: timedelta
    close_before: timedelta
    checkpoint_period: timedelta
    grace: timedelta
    budget: int
    notify: list[str]
    not_ready_after: timedelta
    overdue_after: timedelta
    idle_after: timedelta = IDLE_AFTER
    close_when_done: bool = False
    idle_timeout: timedelta | None = None
    max_cost: float | None = None

    @classmethod
    def of(cls, settings: Window | None = None) -> Self:
        settings = settings or Window.model_construct()
        return cls(
            stage_before=settings.stage_before,
            drain_before=settings.drain_before,
            close_before=settings.close_before,
            checkpoint_period=settings.time_to_checkpoint,
            **dict(settings.repair),
            **dict(settings.alerts),
            **{key: getattr(settings, key) for key in EARLY_ENDS},
        )


class EarlyEnd(Stored):
    reason: Reason
    detail: str
    decided: datetime
    end: datetime
    """It stands for the window's end, so the drain and the close count back from it."""


class Meter(Stored):
    """The most that a window with `max_cost` can have spent by a time."""

    time: datetime
    spent: float = 0
    empty: list[str] = Field(default_factory=list)
    """The slices that were then seen to have no machines."""
    per_hour: dict[str, float] = Field(default_factory=dict)
    """What each slice with a fallback then cost."""


class Tries(Stored):
    """Attempts that have not succeeded yet, from which the pause before the next one follows."""

    count: int
    last: datetime


class PoolStem(Stored):
    """A paid node pool before its name has the window's suffix."""

    name: str
    chips: int
    reserved: bool
    pool: str = ""


class WindowRecord(Stored):
    id: str
    booking: str
    """Changes when a window that was closed or cancelled is scheduled again. Prefect's runs are tagged with it."""
    source: str = ""
    """The future reservation, the start or the cron expression that the configuration gave."""
    start: datetime
    end: datetime
    booked: datetime | None = None
    state: WindowState = "scheduled"
    recurring: bool = False
    recurrence: str = ""
    """The key of the recurrence that it follows from."""
    reservation: str = ""
    """The reservation that its future reservation makes."""
    config: str = ""
    """The name of its frozen configuration."""
    digest: str = ""
    """Of that configuration."""
    scheduled_digest: str = ""
    """Of the one that `schedule` was given, which `up` may have edited since."""
    terms: Terms = Field(default_factory=Terms.of)
    credentials: str = ""
    """The name of the GCP Credentials block that its runs use."""
    allows_personal_login: bool = False
    price_per_chip_hour: float | None = None
    currency: str = "USD"
    tariffs: dict[str, list[Tariff]] = Field(default_factory=dict)
    """By entry of `pools`, its prices as they were booked, and then as edits in mid-window made them."""
    pool_of: dict[str, str] = Field(default_factory=dict)
    """By slice, its entry of `pools`."""
    meter: Meter | None = None
    cap_end: datetime | None = None
    """The end that `max_cost` calls for, if that is before `end`. It moves as the meter does, until the drain."""
    early_end: EarlyEnd | None = None
    """Set once the window is to close early."""
    unused_since: dict[Reason, datetime] = Field(default_factory=dict)
    """Since when every look has found the work done, or the chips idle."""

    suffix: str = ""
    stems: list[PoolStem] = Field(default_factory=list)
    slices: dict[str, int] = Field(default_factory=dict)
    """Its paid node pools, with their chips."""
    unreserved: list[str] = Field(default_factory=list)
    """Those of them that are paid for only while their machines exist."""
    shared: list[str] = Field(default_factory=list)
    """Its other node pools, which have the same names in every window."""
    dropped: list[str] = Field(default_factory=list)
    """Those of its slices that have left its configuration. They stay in the ledger, and its close deletes them."""
    wanted_since: dict[str, datetime] = Field(default_factory=dict)
    """When each slice was added, or a drain of it undone, if that was in mid-window."""

    prepared: bool = False
    """Staging has nothing more to do."""
    opened: bool = False
    """Everything but the slices has come up."""
    was_ready: bool = False
    watched: datetime | None = None
    """When a run last looked at the slices, to within two minutes."""
    evict_at: datetime | None = None
    """Set once its pods have had notice, or the user has allowed them to be stopped."""
    may_evict: bool = False
    """The user has allowed that, for a close before its time."""
    evicted: bool = False
    torn_down: bool = False
    """A teardown of the whole cluster has left nothing."""
    unscheduled: bool = False
    """Its close ends in `cancelled`."""

    repairs: dict[str, int] = Field(default_factory=dict)
    repairs_paused: bool = False
    repairs_alike: bool = False
    """The user has resumed repairs, so slices are re-created even if all fail the same way."""
    tries: dict[str, Tries] = Field(default_factory=dict)
    alerted: dict[str, str] = Field(default_factory=dict)
    """The latest alert on each topic."""
    cut_off: list[str] = Field(default_factory=list)
    speeds: dict[str, Check] = Field(default_factory=dict)
    """By slice, its latest performance check."""
    timeline: list[Event] = Field(default_factory=list)
    idle: dict[str, list[Idle]] = Field(default_factory=dict)
    """By slice, the times in which it was seen to be usable with no pod on its chips."""
    choices: dict[str, list[Choice]] = Field(default_factory=dict)
    """By slice with a fallback, the sources that filled it and then the one being tried. Each holds until the next."""
    maintenance: dict[str, Maintenance] = Field(default_factory=dict)
    """By slice."""
    announcements: list[Announcement] = Field(default_factory=list)
    """The maintenance on its reservations, as a run last read it."""

    @property
    def stage_time(self) -> datetime:
        return self.start - self.terms.stage_before

    @property
    def open_time(self) -> datetime:
        """The start, or the time of booking if that was later. Lateness counts from here."""
        return max(self.start, self.booked or self.start)

    @property
    def actual_end(self) -> datetime:
        """The end, or the earlier one that `close_when_done`, `idle_timeout` or `max_cost` has set."""
        end = min(self.end, self.cap_end or self.end)
        return min(end, self.early_end.end) if self.early_end else end

    @property
    def latest_drain_time(self) -> datetime:
        """The drain time as booked. That of `max_cost` can move towards it while a run is at work."""
        return self.end - self.terms.drain_before

    @property
    def drain_time(self) -> datetime:
        return self.actual_end - self.terms.drain_before

    @property
    def close_time(self) -> datetime:
        return self.actual_end - self.terms.close_before

    @property
    def cost_settings(self) -> Window:
        """The keys of `window` that bear on cost, as booked. A file whose times came from flags has none."""
        keys = {key: getattr(self.terms, key) for key in (*EARLY_ENDS, "drain_before")}
        keys |= {"price_per_chip_hour": self.price_per_chip_hour, "currency": self.currency}
        return Window.model_construct(future_reservation=self.source if self.reservation else None, **keys)

    @property
    def why_early(self) -> str:
        """A sentence on its early end, or nothing."""
        if self.early_end is None or self.state == "cancelled":
            return ""
        verb = "is closing" if self.is_unfinished else "closed"
        return f"Window {self.id} {verb} early, because {self.early_end.detail}."

    @property
    def is_unfinished(self) -> bool:
        return self.state not in ("closed", "cancelled")

    @property
    def wanted(self) -> list[str]:
        """The slices that it is to keep usable."""
        return [name for name in self.slices if name not in self.dropped]

    def is_live(self, now: datetime) -> bool:
        """Return whether it is staged, open or draining, and has not ended."""
        return self.state in ("staged", "open", "draining") and now < self.actual_end

    def is_under_way(self, now: datetime) -> bool:
        """Return whether it is between its start and its end, and no close has begun."""
        return self.is_unfinished and self.state != "closing" and self.start <= now < self.actual_end

    def is_ending(self, now: datetime) -> bool:
        """Return whether its drain is due or has begun, or its close has."""
        return self.state in ("draining", "closing") or now >= self.drain_time

    def is_due_to_close(self, now: datetime) -> bool:
        return self.is_unfinished and (self.state == "closing" or now >= self.close_time)

    def take_config(self, config: Config, frozen: str, digest: str) -> None:
        """Follow this configuration from now on. The paid pools get their names from `name_pools` or `own`."""
        all_slices = slices(config, Naming())
        self.config, self.digest = frozen, digest
        self.shared = [slice_.name for slice_ in all_slices if not slice_.pool.is_paid_capacity]
        self.stems = [
            PoolStem(name=one.stem, chips=one.most_chips, reserved=one.reservation is not None, pool=one.pool.name)
            for one in all_slices
            if one.pool.is_paid_capacity
        ]

    def name_pools(self, suffix: str) -> None:
        named = {fit(stem.name + suffix, LONGEST_POOL_NAME): stem for stem in self.stems}
        self.suffix, self.slices, self.dropped = suffix, {name: stem.chips for name, stem in named.items()}, []
        self.unreserved = sorted(name for name, stem in named.items() if not stem.reserved)
        self.pool_of |= {name: stem.pool for name, stem in named.items()}

    def own(self, slices: Sequence[Slice]) -> None:
        """Add the paid slices among these to the window's."""
        paid = [slice_ for slice_ in slices if slice_.pool.is_paid_capacity]
        self.slices |= {slice_.name: slice_.most_chips for slice_ in paid}
        self.pool_of |= {slice_.name: slice_.pool.name for slice_ in paid}
        self.unreserved = sorted({*self.unreserved, *(slice_.name for slice_ in paid if not slice_.pool.reservation)})

    def want(self, names: Collection[str], before: Collection[str], now: datetime) -> None:
        """Keep only these of its slices usable, after a change of configuration."""
        self.dropped = [name for name in self.slices if name not in names]
        if self.state in ("open", "draining"):
            self.wanted_since |= {name: now for name in names if name not in before}

    def choose(self, name: str, choice: Choice) -> None:
        """Put a choice in a slice's history, in place of one that came to nothing."""
        if name in self.slices:
            earlier = (one for one in self.choices.get(name, []) if one.is_filled and one.since != choice.since)
            self.choices[name] = [*earlier, choice]

    def add(self, event: Event) -> None:
        """Put an event on the timeline, if it changes the state of one of the window's slices."""
        if event.slice not in self.slices:
            return
        attempt: list[Event] = []
        for earlier in self.events(event.slice):
            if earlier.state == event.state and (not attempt or event.state in ("waiting", "dead")):
                # An attempt that ends where it began is dropped, or a long stockout would swell the record.
                for step in attempt:
                    self.timeline.remove(step)
                return
            if earlier.state not in ("starting", "validating"):
                break
            attempt.append(earlier)
        self.timeline.append(event)

    def rename(self, old: str, new: str) -> None:
        """A slice that moves to another sub-block keeps its history and its spent budget."""
        tables: list[dict[str, Any]] = [self.slices, self.repairs, self.idle, self.wanted_since, self.pool_of]
        for table in (*tables, self.choices, self.maintenance, self.speeds):
            table.update({new: table.pop(old)} if old in table else {})
        for event in self.timeline:
            event.slice = new if event.slice == old else event.slice

    def events(self, slice_name: str) -> Iterator[Event]:
        """Yield a slice's events, the latest first."""
        return (event for event in reversed(self.timeline) if event.slice == slice_name)

    def latest(self, slice_name: str) -> Event | None:
        return next(self.events(slice_name), None)

    def unusable_since(self, slice_name: str) -> datetime | None:
        """Return when the slice last stopped being usable, or the start if it never was, or None if it is."""
        since, first = None, max(self.start, self.wanted_since.get(slice_name) or self.booked or self.start)
        for event in self.events(slice_name):
            if event.state in ("usable", "unchecked"):
                return since and max(since, first)
            since = event.time
        return first


class Recurrence(Stored):
    """A schedule that goes on until it is unscheduled. One-off times and future reservations are simply windows."""

    cron: str
    timezone: str
    duration: timedelta
    ahead: int
    template: WindowRecord
    """What each of its windows is like, apart from the times."""
    booked_until: datetime
    """The start of the last occurrence that has had a window."""
    skipped: list[datetime] = Field(default_factory=list)
    """The starts of the latest occurrences that were closed, cancelled or replaced by a one-off window."""

    @classmethod
    def of(cls, settings: Window, template: WindowRecord, booked_until: datetime) -> Self:
        assert settings.cron and settings.timezone and settings.duration
        return cls(
            cron=settings.cron,
            timezone=settings.timezone,
            duration=settings.duration,
            ahead=settings.ahead,
            template=template,
            booked_until=booked_until,
        )
