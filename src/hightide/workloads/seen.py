"""What one look at the cluster shows of jobs and their slices."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from hightide.state.windows import WindowRecord
from hightide.windows.health import Health
from hightide.workloads.attempts import Progress

HOST_LOSS_SHOWS_WITHIN = timedelta(minutes=2)
"""The other hosts can abort a second after one has died, and Kubernetes calls its node NotReady a minute later."""

Phase = Literal["pending", "running", "suspended", "failed", "complete"]


@dataclass(frozen=True)
class Live:
    """A Job or JobSet as it is in the cluster."""

    uid: str
    launch: int
    phase: Phase
    """`suspended` only if hightide suspended it. One that waits in the queue is `pending`."""
    slices: Mapping[str, str]
    settings: str
    window: str
    failures: int = 0
    """Of its whole life, the one that ended it included."""
    restarts_left: int = 0
    failure: str = ""
    obstacle: str = ""
    has_pods: bool = False
    """Whether any pod of it runs."""
    is_disrupted: bool = False
    """A pod of it has lost its node, or was evicted from it."""
    has_lost_pods: bool = False
    """It is complete, and some of its pods have been deleted."""
    has_finished_part: bool = False
    """A Job of the JobSet is complete, and would not be resumed."""
    evict_at: datetime | None = None
    """The time in its pods' notice."""
    is_notice_of_maintenance: bool = False
    """That notice is not the drain's."""


@dataclass(frozen=True)
class Seen:
    live: Live | None = None
    is_foreign: bool = False
    """Someone else's Job or JobSet has its name."""
    stopping: int = 0
    """The longest grace period, in seconds, among its pods that are being stopped on Ready nodes."""
    has_leftovers: bool = False
    """Jobs of an earlier JobSet of its name are still there."""
    progress: Progress | None = None
    """None if its first host has no pod that has started."""
    checkpoint: int | None = None
    """The latest committed step: -1 if there is none, and None if that is not known."""


@dataclass(frozen=True)
class Look:
    """What holds for every job at one look."""

    now: datetime
    window: WindowRecord | None
    healths: Mapping[str, Health]
    units: Collection[str] = ()
    """The names of all the configuration's Jobs and JobSets."""
    busy: Collection[str] = ()
    """The slices whose chips other pods hold."""
    closing: Collection[str] = ()
    """The Jobs and JobSets whose pools are about to be deleted."""
    may_start: bool = True
    attended: bool = False
    """A user's `up` also starts a job again that was edited or has failed."""
    evict: bool = False
    speed: float = 1
    edited: Collection[str] = ()
    """The Jobs and JobSets in the cluster that differ from the configuration."""

    @property
    def window_id(self) -> str:
        return self.window.id if self.window else ""

    @property
    def doubt(self) -> timedelta:
        return doubt_at(self.speed)


def doubt_at(speed: float) -> timedelta:
    """Return for how long a failure may still turn out to be a lost host's doing."""
    return max(HOST_LOSS_SHOWS_WITHIN / speed, timedelta(seconds=5))
