"""What `decide` can ask for. Each action says how the record changes as it begins, succeeds or fails."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from hightide.state.maintenance import Maintenance
from hightide.state.record import CLUSTER, Record
from hightide.state.windows import SILENT_AFTER, EarlyEnd, Event, Meter, SliceState, Tries, WindowRecord
from hightide.windows.booking import finish, reopen
from hightide.windows.cap import set_deadline

OPENING = "(opening)"
"""The key of the opening among a window's tries."""


@dataclass(frozen=True)
class Action:
    window: str
    time: datetime
    """When it was decided."""

    def begin(self, record: Record) -> None:
        """Record what must be known even if the run dies in the middle."""

    def succeed(self, record: Record) -> None:
        """Record that it is done."""

    def fail(self, record: Record, now: datetime) -> None:
        """Record that it did not work."""

    def _mark(self, window: WindowRecord, name: str, state: SliceState, detail: str = "") -> None:
        window.add(Event(time=self.time, slice=name, state=state, detail=detail[:500]))

    def _count_try(self, window: WindowRecord, key: str, time: datetime) -> None:
        window.tries[key] = Tries(count=window.tries[key].count + 1 if key in window.tries else 1, last=time)

    def _account_for_silence(self, window: WindowRecord, pools: tuple[str, ...]) -> None:
        """Mark the time before the drain in which no run was looking."""
        silent = window.watched and min(self.time, window.drain_time) - window.watched > SILENT_AFTER
        for name in pools if window.state == "open" and silent else ():
            if window.watched and (latest := window.latest(name)):
                window.add(Event(time=max(window.watched, latest.time), slice=name, state="absent"))


# These change nothing but the record.


@dataclass(frozen=True)
class Note(Action):
    """Set fields of the window."""

    fields: Mapping[str, Any] = field(default_factory=dict)

    def begin(self, record: Record) -> None:
        for name, value in self.fields.items():
            setattr(record.windows[self.window], name, value)


@dataclass(frozen=True)
class Mark(Action):
    """Put events on a slice's timeline, unless another run has since put one there, and so knows better."""

    events: tuple[Event, ...]
    after: Event | None

    def begin(self, record: Record) -> None:
        window = record.windows[self.window]
        if window.latest(self.events[0].slice) == self.after:
            for event in self.events:
                window.add(event.model_copy())


@dataclass(frozen=True)
class NoteMaintenance(Action):
    """Record how a slice's host maintenance stands, unless another run has since."""

    slice: str
    maintenance: Maintenance
    after: Maintenance | None

    def begin(self, record: Record) -> None:
        window, verdict = record.windows[self.window], record.verdicts.get(f"slice/{self.slice}")
        if window.maintenance.get(self.slice) == self.after:
            window.maintenance[self.slice] = self.maintenance
            # Nodes can come back with the same UIDs, and must still be checked again.
            if self.maintenance.began and not self.maintenance.is_over and verdict and not verdict.by_hand:
                del record.verdicts[f"slice/{self.slice}"]


@dataclass(frozen=True)
class Move(Action):
    """Follow a future reservation whose times have changed."""

    start: datetime
    end: datetime

    def begin(self, record: Record) -> None:
        window = record.windows[self.window]
        # The cluster's maintenance exclusion must follow, so staging or opening is due again.
        window.prepared = window.prepared and window.state != "staged"
        window.opened = window.opened and self.end <= window.end
        window.start, window.end = self.start, self.end
        reopen(window, self.time)


@dataclass(frozen=True)
class ReadMeter(Action):
    """Record the spending and move the deadline of `max_cost`, unless another run has, or the drain has begun."""

    reading: Meter
    after: Meter | None

    def begin(self, record: Record) -> None:
        window = record.windows[self.window]
        if window.meter == self.after and not (window.early_end or window.state in ("draining", "closing")):
            window.meter = self.reading
            set_deadline(window)


def job_states(record: Record) -> dict[str, tuple[str, datetime]]:
    return {name: (job.state, job.since) for name, job in record.jobs.items()}


@dataclass(frozen=True)
class EndEarly(Action):
    """Bring a window's end forward. Its drain and its close then follow as they always do."""

    early_end: EarlyEnd
    jobs: Mapping[str, tuple[str, datetime]] | None
    """The jobs as they were seen, if the decision rests on them. One that is submitted meanwhile keeps it open."""

    def begin(self, record: Record) -> None:
        window = record.windows[self.window]
        if self.jobs is None or (self.jobs == job_states(record) and not window.is_ending(self.time)):
            window.early_end = self.early_end


@dataclass(frozen=True)
class Close(Action):
    """Finish a window whose machines are seen to be gone. The pools that stay go to their heir."""

    heir: str
    left: tuple[str, ...]

    def begin(self, record: Record) -> None:
        window, heir = record.windows[self.window], record.windows.get(self.heir)
        for name in record.pools_of(window.id):
            del record.owners[name]
            if name not in self.left:
                record.forget_slice(name)
        record.owners.update(dict.fromkeys(self.left, self.heir))
        if heir and self.left and heir.state == "scheduled":
            heir.state = "staged"
        if window.suffix:
            record.sub_blocks = {key: one for key, one in record.sub_blocks.items() if not key.endswith(window.suffix)}
        finish(record, window, "cancelled" if window.unscheduled else "closed", self.time)


# This needs no lock.


@dataclass(frozen=True)
class Alert(Action):
    topic: str
    kind: str
    text: str
    about: str = ""
    quiet: bool = False
    """Nothing is sent. The topic only moves on, so that the same trouble is news if it comes back."""

    @property
    def news(self) -> str:
        return f"{self.kind} {self.about}".strip()

    def succeed(self, record: Record) -> None:
        record.windows[self.window].alerted[self.topic] = self.news


# These change the cluster, and need its lock.


@dataclass(frozen=True)
class Stage(Action):
    """Provision all that needs no accelerator."""

    claims: tuple[str, ...]
    """The pools that do not exist yet, and will be the window's."""

    def begin(self, record: Record) -> None:
        record.windows[self.window].state = "staged"
        record.owners.update(dict.fromkeys(self.claims, self.window))

    def succeed(self, record: Record) -> None:
        record.windows[self.window].prepared = True


@dataclass(frozen=True)
class Open(Action):
    """Provision the whole cluster. It succeeds if everything but the slices comes up."""

    claims: tuple[str, ...]

    def begin(self, record: Record) -> None:
        window = record.windows[self.window]
        window.state, window.opened, window.watched = "open", False, window.watched or self.time
        record.owners.update(dict.fromkeys(self.claims, self.window))

    def succeed(self, record: Record) -> None:
        window = record.windows[self.window]
        window.opened = True
        window.tries.pop(OPENING, None)

    def fail(self, record: Record, now: datetime) -> None:
        self._count_try(record.windows[self.window], OPENING, now)


@dataclass(frozen=True)
class OnSlice(Action):
    slice: str


@dataclass(frozen=True)
class Withdraw(OnSlice):
    """Have Kueue admit no more jobs to a slice."""

    def begin(self, record: Record) -> None:
        record.released.pop(self.slice, None)


@dataclass(frozen=True)
class Check(OnSlice):
    """Uncordon a slice that a drain cordoned, check it unless it has passed on these nodes, and release it."""

    def begin(self, record: Record) -> None:
        self._count_try(record.windows[self.window], self.slice, self.time)


@dataclass(frozen=True)
class Fill(Check):
    """Create or grow a slice's pool, and then check and release it."""

    def begin(self, record: Record) -> None:
        super().begin(record)
        window = record.windows[self.window]
        record.owners[self.slice] = self.window
        record.verdicts.pop(f"slice/{self.slice}", None)
        if (latest := window.latest(self.slice)) is None or latest.state != "repairing":
            self._mark(window, self.slice, "starting")


@dataclass(frozen=True)
class Repair(OnSlice):
    """Delete a slice's pool, so that the next decision fills it afresh."""

    reason: str
    is_free: bool
    """Waiting out a stockout, or refilling what was preempted, spends none of the budget."""

    def begin(self, record: Record) -> None:
        window = record.windows[self.window]
        record.verdicts.pop(f"slice/{self.slice}", None)
        self._count_try(window, self.slice, self.time)
        if not self.is_free:
            self._mark(window, self.slice, "repairing", self.reason)

    def succeed(self, record: Record) -> None:
        window = record.windows[self.window]
        record.forget_slice(self.slice)
        window.tries.pop(self.slice, None)
        if known := window.maintenance.get(self.slice):
            window.maintenance[self.slice] = known.model_copy(update={"is_over": True})
        if not self.is_free:
            window.repairs[self.slice] = window.repairs.get(self.slice, 0) + 1


@dataclass(frozen=True)
class GiveNotice(Action):
    """Cordon the window's paid pools, and tell the pods on all that its close will delete."""

    paid: tuple[str, ...]
    others: tuple[str, ...]
    evict_at: datetime

    def begin(self, record: Record) -> None:
        window = record.windows[self.window]
        self._account_for_silence(window, self.paid)
        window.state = "closing" if window.state == "closing" else "draining"
        for name in self.paid:
            record.released.pop(name, None)
            self._mark(window, name, "draining")

    def succeed(self, record: Record) -> None:
        record.windows[self.window].evict_at = self.evict_at


@dataclass(frozen=True)
class Evict(Action):
    """Send SIGTERM to the pods that have outlasted the notice, with the time until the close to save."""

    pools: tuple[str, ...]
    others: tuple[str, ...] = ()
    """The pools that are not paid for and go too. Only pods whose notice is up are stopped there."""

    def succeed(self, record: Record) -> None:
        record.windows[self.window].evicted = True


@dataclass(frozen=True)
class Delete(Action):
    """Ask for the deletion of these pools. With CLUSTER among them, tear the whole cluster down."""

    pools: tuple[str, ...]

    def begin(self, record: Record) -> None:
        window = record.windows[self.window]
        self._account_for_silence(window, self.pools)
        window.state = "closing"
        for name in self.pools:
            record.released.pop(name, None)
            if (latest := window.latest(name)) and latest.state in ("usable", "unchecked"):
                self._mark(window, name, "draining")

    def succeed(self, record: Record) -> None:
        window = record.windows[self.window]
        window.torn_down = CLUSTER in self.pools
        for name in self.pools:
            self._mark(window, name, "gone")
