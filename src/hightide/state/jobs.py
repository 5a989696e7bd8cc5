"""What the record holds of jobs: what each is to do, and how far its attempts got."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from hightide.state.stored import Stored

JobState = Literal["waiting", "running", "suspended", "succeeded", "failed", "cancelled"]
Ending = Literal["finished", "failed", "hung", "lost", "notice", "grown", "stopped", "maintenance"]
"""`lost`: a host died. `notice`: the window ended. `grown`: it went on with more slices. `stopped`: by a user."""


class Attempt(Stored):
    """One life of a job's pods."""

    pod: str
    """The UID of its first host's pod."""
    window: str
    """The window's id, or nothing on the user's own pools."""
    slices: list[str]
    began: datetime
    seen: datetime
    """When its pods were last seen."""
    ended: datetime | None = None
    ending: Ending | None = None
    """None while it runs, and if nobody saw why it ended."""
    steps: list[tuple[datetime, int]] = Field(default_factory=list)
    """The first step that it logged, the latest, and a few between them."""
    checkpoint: int | None = None
    """The latest committed step until the next attempt began: -1 if there was none, and None if that is not known."""
    read: datetime | None = None
    """When its log was last read."""
    unread_until: datetime | None = None
    """Some of its log before this time was never read."""
    first_step_unread: bool = False
    """Its real first step may be in that part."""


class JobAlert(Stored):
    kind: Literal["job failed", "job hung"]
    text: str
    due: datetime
    tail: str | None = None
    """The end of the log, once it has been read."""


class Collective(Stored):
    """The check across a job's slices that comes before its first start."""

    slices: dict[str, str]
    """Each with the digest of its nodes."""
    state: Literal["running", "passed", "failed", "waived"] = "running"
    """`waived`: it failed, and the user has submitted the job all the same."""
    time: datetime
    """When it came to this state."""
    reason: str = ""
    simulated: bool = False


class JobRecord(Stored):
    job: str
    """Its name in the configuration."""
    state: JobState = "waiting"
    since: datetime
    detail: str = ""
    obstacle: str = ""
    """Why a pod that has its node cannot start."""
    is_on: bool = False
    """Whether its pods are to run."""
    hurry: bool = False
    """Pods that were told to stop cannot save, so they get only seconds."""

    launch: int = 0
    """Counts its Jobs or JobSets. Only the one with this number may run."""
    slices: dict[str, str] = Field(default_factory=dict)
    """The slices of this launch, each with the digest of its nodes."""
    settings: str = ""
    """The digest of the settings of this launch."""
    windows: list[str] = Field(default_factory=list)
    """The latest windows that it was started in. The user's own pools have the empty name."""
    uid: str = ""
    """Of the Job or JobSet whose failures are `counted`."""
    counted: int = 0
    failures: list[datetime] = Field(default_factory=list)
    """When each failure was seen that costs one of `restarts`."""
    grow_after: int | None = None
    """More slices are ready, and it takes them once a step after this one is committed."""
    recheck: Literal["due", "begun"] | None = None
    """It has spent its restarts, and its slices are to be checked, in case a chip is to blame."""
    collective: Collective | None = None

    attempts: list[Attempt] = Field(default_factory=list)
    checkpoint: int | None = None
    alert: JobAlert | None = None
    """One that is still to be sent."""

    @property
    def is_over(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")

    @property
    def has_open_attempt(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].ended is None

    @property
    def restarts(self) -> int:
        """Its last failure, if it has failed for good, brought no restart."""
        return max(len(self.failures) - (self.state == "failed"), 0)

    @property
    def step(self) -> int | None:
        """The latest step. Those just before a pod's end may be missed in its log, but not in its checkpoint."""
        latest = next((attempt for attempt in reversed(self.attempts) if attempt.steps), None)
        return max(latest.steps[-1][1], latest.checkpoint or 0) if latest else self.checkpoint

    @property
    def problem(self) -> str:
        return self.detail if self.state == "failed" else self.obstacle


class Idle(Stored):
    start: datetime
    end: datetime
    is_over: bool = False
