"""The record: what hightide remembers of a cluster between runs. The cloud stays the truth about what exists."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from hightide.spec.config import Config
from hightide.spec.slices import Slice
from hightide.spec.values import Json

FORMAT = 1

CheckStatus = Literal["passed", "failed", "skipped", "unverified", "warning"]
"""The last two are preflight's."""
WindowState = Literal["scheduled", "staged", "open", "draining", "closing", "closed", "cancelled"]
SliceState = Literal[
    "waiting",
    "starting",
    "validating",
    "usable",
    "unchecked",
    "dead",
    "repairing",
    "unknown",
    "absent",
    "draining",
    "gone",
]
"""`waiting`: Google has no capacity. `unknown`: hightide looked and could not see. `absent`: no run was looking."""
SILENT_AFTER = timedelta(minutes=5)
"""A watch that has not been heard from for this long is absent."""


def now() -> datetime:
    return datetime.now(UTC)


class Stored(BaseModel):
    # A later release may add fields within a format, and an older worker must not drop them.
    model_config = ConfigDict(extra="allow")


class Created(Stored):
    """Enough of a resource to find and remove it after it has left the configuration."""

    kind: str
    name: str
    location: str = ""
    body: Json = Field(default_factory=dict)


class Check(Stored):
    kind: str
    target: str
    status: CheckStatus
    expected: int | str | Json | None = None
    found: int | str | Json | None = None
    simulated: bool = False
    reason: str = ""
    cause: str = ""
    """A word for the kind of failure, which is the same on every slice that fails the same way."""


class Verdict(Stored):
    """Results of checks. They count until `basis` changes: a slice's node UIDs, or else the cluster and settings."""

    basis: str
    checks: list[Check]
    time: datetime = Field(default_factory=now)
    by_hand: bool = False

    @property
    def failed(self) -> bool:
        return any(check.status == "failed" for check in self.checks)


class Release(Stored):
    """A slice that is open for work, and its share of the queue's quota."""

    flavor: str
    quota: dict[str, int]


class Event(Stored):
    time: datetime = Field(default_factory=now)
    slice: str
    state: SliceState
    detail: str = ""


class WindowRecord(Stored):
    id: str
    booking: str
    """Changes when the window is scheduled again, so that the runs of the old booking do nothing."""
    source: str = ""
    """The future reservation, the start or the cron expression that the configuration gave."""
    start: datetime
    end: datetime
    state: WindowState = "scheduled"
    recurring: bool = False
    suffix: str = ""
    slices: dict[str, int] = Field(default_factory=dict)
    """The node pools that it owns, with their chips."""
    unreserved: list[str] = Field(default_factory=list)
    """Those of them that are paid for only while their machines exist."""
    price_per_chip_hour: float | None = None
    currency: str = "USD"
    repairs: dict[str, int] = Field(default_factory=dict)
    opened: bool = False
    """Everything but the slices has come up."""
    watched: datetime | None = None
    """When a run last looked at the slices, to within two minutes."""
    repairs_paused: bool = False
    alerted: dict[str, str] = Field(default_factory=dict)
    """The latest alert on each topic."""
    cut_off: list[str] = Field(default_factory=list)
    timeline: list[Event] = Field(default_factory=list)

    @property
    def is_unfinished(self) -> bool:
        return self.state not in ("closed", "cancelled")

    @property
    def is_live(self) -> bool:
        """Whether it needs the cluster."""
        return self.state in ("staged", "open", "draining") and now() < self.end

    def become(self, state: WindowState) -> None:
        """Change the state, unless the window is closed or cancelled: a late run must not reopen it."""
        self.state = state if self.is_unfinished else self.state

    def own(self, slices: Sequence[Slice]) -> None:
        """Make the window the owner of the accelerator slices among these."""
        paid = [slice_ for slice_ in slices if slice_.pool.is_paid_capacity]
        self.slices |= {slice_.name: slice_.most_chips for slice_ in paid}
        self.unreserved = sorted({*self.unreserved, *(slice_.name for slice_ in paid if slice_.reservation is None)})

    def add(self, event: Event) -> None:
        """Put an event on the timeline, if it changes the state of one of the window's slices."""
        latest = self.latest(event.slice)
        if event.slice in self.slices and (latest is None or latest.state != event.state):
            self.timeline.append(event)

    def rename(self, old: str, new: str) -> None:
        """A slice that moves to another sub-block keeps its history and its spent budget."""
        for table in self.slices, self.repairs:
            table.update({new: table.pop(old)} if old in table else {})
        for event in self.timeline:
            event.slice = new if event.slice == old else event.slice

    def latest(self, slice_name: str) -> Event | None:
        return next((event for event in reversed(self.timeline) if event.slice == slice_name), None)


class Record(Stored):
    format: int = FORMAT
    revisions: list[str] = Field(default_factory=list)
    """Tokens of the latest writes, by which a writer recognises one whose reply was lost."""
    config: Json | None = None
    cluster_ids: list[str] = Field(default_factory=list)
    created: dict[str, Created] = Field(default_factory=dict)
    sub_blocks: dict[str, dict[str, str]] = Field(default_factory=dict)
    verdicts: dict[str, Verdict] = Field(default_factory=dict)
    released: dict[str, Release] = Field(default_factory=dict)
    windows: dict[str, WindowRecord] = Field(default_factory=dict)

    def current_window(self, config: Config) -> WindowRecord | None:
        """Return the window under way that the configuration names, or else the earliest under way."""
        given = config.window
        sources = (given.future_reservation, given.start and given.start.isoformat()) if given else ()
        under_way = [
            window
            for window in self.windows.values()
            if window.is_live or (window.is_unfinished and window.start <= now() < window.end)
        ]
        named = [window for window in under_way if window.source in sources]
        return min(named or under_way, key=lambda window: window.start, default=None)

    def remember_clusters(self, ids: set[str]) -> None:
        """Keep the ids of the latest clusters, after which GKE names what it leaves behind."""
        self.cluster_ids = [*self.cluster_ids, *sorted(ids - set(self.cluster_ids))][-10:]

    def forget_slice(self, name: str) -> None:
        self.created.pop(f"node_pool/{name}", None)
        self.verdicts.pop(f"slice/{name}", None)
        self.released.pop(name, None)
