"""The record: what hightide remembers of a cluster between runs. The cloud stays the truth about what exists."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from hightide.spec.values import Json

FORMAT = 1

CheckStatus = Literal["passed", "failed", "skipped"]
WindowState = Literal["scheduled", "staged", "open", "draining", "closing", "closed", "cancelled"]
SliceState = Literal["waiting", "starting", "validating", "usable", "dead", "repairing", "draining", "gone"]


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


class Verdict(Stored):
    """Stands while `basis` does: a slice's node UIDs, or for other checks their cluster and settings."""

    basis: str
    checks: list[Check]
    time: datetime = Field(default_factory=now)

    @property
    def failed(self) -> bool:
        return any(check.status == "failed" for check in self.checks)


class Release(Stored):
    """A slice that is open for work, and its share of the queue's quota."""

    flavor: str
    quota: dict[str, int]


class Event(Stored):
    time: datetime = Field(default_factory=now)
    slice: str | None = None
    """None for an event of the whole window."""
    state: str
    detail: str = ""


class WindowRecord(Stored):
    id: str
    booking: str
    """Changes when the window is scheduled anew, which voids the runs of the old booking."""
    start: datetime
    end: datetime
    state: WindowState = "scheduled"
    recurring: bool = False
    suffix: str = ""
    slices: dict[str, int] = Field(default_factory=dict)
    """The node pools that it owns, with their chips."""
    price_per_chip_hour: float | None = None
    currency: str = "USD"
    repairs: dict[str, int] = Field(default_factory=dict)
    repairs_paused: bool = False
    alerted: dict[str, str] = Field(default_factory=dict)
    """The latest alert on each topic."""
    cut_off: list[str] = Field(default_factory=list)
    timeline: list[Event] = Field(default_factory=list)

    @property
    def stands(self) -> bool:
        return self.state not in ("closed", "cancelled")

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
