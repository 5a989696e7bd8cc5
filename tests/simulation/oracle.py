"""Invariants 1 to 7 and 20, on windows, judged by what the user asked for and what happened in the cloud.

Of the record it reads only the claim that a window is closed. Window ids are handles, as they are to a user.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from hightide.state.record import CLUSTER
from hightide.windows.timetable import NOT_READY
from tests.simulation.clock import EPOCH, HOUR, MINUTE, NEVER

USER, WINDOWS, EITHER = "the user", "the windows", "the user or the windows"
"""Owners, besides one booking. The cluster and the pools that windows share pass from one window to the next."""
STAGE_BEFORE, DRAIN_BEFORE, CLOSE_BEFORE = 3 * HOUR, 20 * MINUTE, 5 * MINUTE
ALERT_WITHIN, OVERDUE_WITHIN, CLOSE_WITHIN, REPAIR_WITHIN = 10 * MINUTE, 16 * MINUTE, 45 * MINUTE, 100 * MINUTE
NO_WARNING = (
    "ready",
    "repaired",
    "can be read again",
    "moved",
    "repairs stopped",
    "unchecked",
    "closing early",
    "fell back",
    "maintenance announced",
    "maintenance cancelled",
)


class Violation(AssertionError):
    def __init__(self, invariant, text):
        super().__init__(f"Invariant {invariant}: {text}")
        self.invariant = invariant


def require(condition, invariant, *words):
    if not condition:
        raise Violation(invariant, " ".join(map(str, words)))


@dataclass(eq=False)
class Series:
    """A recurrence that the user asked for."""

    cron: str
    first: datetime
    period: timedelta
    duration: timedelta
    plan: object
    config: object
    skipped: set = field(default_factory=set)

    def has(self, start):
        return not (start - self.first) % self.period and start not in self.skipped

    def next_start(self, now):
        start = self.first + max(0, (now + DRAIN_BEFORE - self.duration - self.first) // self.period + 1) * self.period
        while start in self.skipped:
            start += self.period
        return start


@dataclass(eq=False, repr=False)
class Booking:
    """A window that the user asked for."""

    id: str
    start: datetime
    end: datetime
    booked: datetime
    plan: object
    series: Series | None = None
    reservation: str = ""
    config: object = None
    """As `schedule` was given it."""
    booked_end: datetime | None = None
    """`end` follows the window's own, if that comes early."""
    stopped: datetime = NEVER
    """When the user ended it early."""
    successor: object = None
    """Who has its pools since it was replaced, or unscheduled with its pools kept."""
    is_unscheduled: bool = False
    may_evict: bool = False
    has_begun: bool = False
    has_opened: bool = False
    was_due: bool = False
    """It took pools over, or was due to be staged before its reservation moved, so it may inherit the cluster."""
    has_runs: bool = True
    """An occurrence that `down --overdue` booked has none until a worker is back, so the server cannot alert for it."""
    paused: bool = False
    repairs: dict = field(default_factory=dict)
    unusable: dict = field(default_factory=dict)
    """By slice, since when."""
    seen_well: dict = field(default_factory=dict)
    told: dict = field(default_factory=dict)
    """By slice, the time of the latest alert that named it; under "", of one on the whole window."""

    def __post_init__(self):
        self.booked_end = self.end

    @property
    def is_from_now(self):
        return bool(self.config) and self.config.window.starts_now

    def __repr__(self):
        return f"window {self.id}"

    def is_open(self, now):
        return self.start <= now < self.end - DRAIN_BEFORE and now < self.stopped

    @property
    def closes(self):
        return min(self.end - CLOSE_BEFORE, self.stopped)


class Oracle:
    def __init__(self, world):
        self.world, self.clock, self.cloud = world, world.clock, world.cloud
        self.bookings, self.series = {}, []
        self.upset = EPOCH
        """When a fault or the user last disturbed anything."""
        self.hindered = EPOCH
        """When a fault last did."""
        self.guarded = EPOCH
        """Since when the server has had its runs. It cannot alert through one that was lost or never sent."""

    def is_calm_for(self, period):
        return not self.cloud.faults and self.clock.now - self.upset >= period

    def pools_of(self, owner):
        return [pool for pool in self.cloud.pools.values() if pool.owner is owner]

    def hand_over(self, old, new):
        old.successor = new
        for pool in self.pools_of(old):
            pool.owner = new
            if new is USER:
                self.world.maintenance.disown(pool)

    def alert(self, window_id, kind, about=""):
        self.clock.say("alert:", window_id, kind, about)
        self.world.counts["alerts"] += 1
        if kind == "closing early" and window_id in self.bookings:
            self.world.costs.alerted(self.bookings[window_id])
        if (booking := self.bookings.get(window_id)) and kind not in NO_WARNING:
            names = about.split() if kind in ("not ready", "failed", "degraded", "maintenance") and about else [""]
            booking.told.update({name.partition("-w")[0]: self.clock.now for name in names})

    def adopt(self, window_id, start, cron):
        """Accept a window that no command announced, if a recurrence calls for it."""
        taken = [booking.series for booking in self.bookings.values() if booking.start == start]
        # Two recurrences can share a start.
        calling = [one for one in self.series if one.has(start) and one not in taken]
        series = min(calling, key=lambda one: one.cron != cron, default=None)
        require(series, 7, "window", window_id, "is booked, and no recurrence calls for it")
        end = start + series.duration
        booking = Booking(window_id, start, end, self.clock.now, series.plan, series, "", series.config, has_runs=False)
        self.bookings[window_id] = booking
        self.world.counts["occurrences booked by a run"] += 1

    def after_step(self):
        now, faults = self.clock.now, self.cloud.faults
        is_blind = "gke" in faults or "kubernetes" in faults
        for booking in list(self.bookings.values()):
            claimed = self.world.record.windows.get(booking.id)
            if claimed is None or claimed.state in ("closed", "cancelled"):
                self._check_closed(booking)
                self.world.costs.check_closed(booking, claimed)
            elif booking.is_open(now):
                pools = self.pools_of(booking)
                usable = [one.slice.stem for one in pools if one.is_ready or (one.is_whole and one.pod)]
                booking.unusable = {
                    stem: booking.unusable.get(stem, now)
                    for stem in booking.plan.stems
                    if is_blind or stem not in usable
                }
            elif booking.unusable:
                booking.unusable = {}

    def _check_closed(self, booking):
        require(not self.pools_of(booking), 1, booking, "counts as closed, and its machines exist")
        require(self.clock.now >= booking.closes, 7 if booking.series else 1, booking, "was dropped before its end")
        self.world.counts["windows closed"] += booking.has_opened
        if booking.series:
            booking.series.skipped.add(booking.start)
        del self.bookings[booking.id]

    def as_time_passes(self):
        now = self.clock.now
        for booking in self.bookings.values():
            if booking.is_open(now):
                for stem, since in booking.unusable.items():
                    self._check_unusable(booking, stem, since, now)
            elif now > booking.end or now > booking.stopped:
                self._check_ended(booking, now)

    def _check_ended(self, booking, now):
        ended = min(booking.end, booking.stopped)
        if now - ended > CLOSE_WITHIN:
            require(not self.is_calm_for(CLOSE_WITHIN), 1, booking, "has ended, nothing is wrong, and it is not closed")
        if now - max(booking.end, self.guarded, booking.booked) > OVERDUE_WITHIN and self.pools_of(booking):
            require(booking.told.get("", EPOCH) >= ended, 1, "the machines of", booking, "outlive it with no alert")

    def _check_unusable(self, booking, stem, since, now):
        if booking.has_runs and now - max(since, self.guarded) > ALERT_WITHIN:
            has_told = self._has_told(booking, stem, since)
            require(has_told, 4, stem, "of", booking, "is unusable since", since, "with no alert")
        if now - since > REPAIR_WITHIN and self.is_calm_for(REPAIR_WITHIN):
            require(self._is_beyond_repair(booking, stem), 4, stem, "of", booking, "is not brought back")

    def _is_beyond_repair(self, booking, stem):
        pools = [pool for pool in self.pools_of(booking) if pool.slice.stem in booking.plan.stems]
        pool = next((pool for pool in pools if pool.slice.stem == stem), None)
        return (
            booking.paused
            or booking.repairs.get(stem, 0) >= booking.plan.budget
            or (pool and (pool.cordon == "other" or (pool.pod and not pool.pod.is_broken)))
            or (pool and self.world.maintenance.excuses(pool))
            or (len(pools) > 1 and all(pool.bad_chip for pool in pools))
        )

    def check_deadline(self, window_id, name):
        """The server alerts. That must not be a false alarm, or the alerts that matter would be ignored."""
        booking, now = self.bookings.get(window_id), self.clock.now
        if not self.cloud.faults and now - self.hindered > 40 * MINUTE and self.guarded < now:
            since = min(booking.unusable.values(), default=now) if booking else now
            is_true = now - since > 7 * MINUTE or (booking and (now > booking.end or name == NOT_READY))
            require(is_true, 4, name, "of", window_id, "is a false alarm")

    def see(self, booking, time, can_tell, is_at_rest, checking):
        """A run looks at the slices. From now on an alert about the whole window no longer speaks for each.

        One about a slice stands until the watch finds the slice well, and has nothing left to say or to do about it.
        """
        if booking.is_open(time) and time > booking.start:
            is_near = self.world.maintenance.is_near
            at_rest = [pool for pool in self.pools_of(booking) if is_at_rest and pool.name not in checking]
            ready = [pool.slice.stem for pool in at_rest if pool.is_ready and not is_near(pool.name)]
            booking.seen_well.update({stem: time for stem in ready if stem not in booking.unusable})
            if can_tell and booking.told.pop("", None):
                for stem, since in booking.unusable.items():
                    booking.unusable[stem] = since if self._has_told(booking, stem, since) else self.clock.now

    def _has_told(self, booking, stem, since):
        told = max(booking.told.get(stem, EPOCH - HOUR), booking.told.get("", EPOCH - HOUR))
        return told >= min(since, booking.seen_well.get(stem, booking.start))

    def check_close_run(self, window_id, began):
        """A run has done all that it would for a window that had ended."""
        if (booking := self.bookings.get(window_id)) and self.is_calm_for(self.clock.now - began + MINUTE):
            require(not self.pools_of(booking), 1, "a run with working credentials left the machines of", booking)

    def check_removal(self, booking, names):
        """A window's close is about to delete these pools."""
        now = self.clock.now
        require(now >= booking.closes, 2, booking, "deletes", names, "before its close")
        live = [one for one in self.bookings.values() if one is not booking and one.has_begun and now < one.closes]
        for pool in [pool for name, pool in self.cloud.pools.items() if name in names or CLUSTER in names]:
            if pool.is_deleting:
                continue
            require(pool.owner in (booking, WINDOWS, EITHER), 2, booking, "deletes", pool.name, "of", pool.owner)
            needs = [one for one in live if pool.name == CLUSTER or pool.name in one.plan.shared]
            require(not needs, 2, booking, "deletes", pool.name, "under", needs)
            self.check_eviction(booking, pool)

    def check_eviction(self, booking, pool):
        now, pod = self.clock.now, pool.pod
        if pod is None or pod.is_broken or booking.may_evict:
            return
        # The close does not wait for a notice that could not be given in time.
        drain = booking.end - DRAIN_BEFORE
        was_hindered = pod.started >= drain or not self.is_calm_for(now - drain + 10 * MINUTE)
        is_last_moment = now >= booking.end - CLOSE_BEFORE and (was_hindered or pod.evict_at)
        has_had_notice = pod.evict_at and now >= pod.evict_at
        require(has_had_notice or is_last_moment, 3, booking, "stops a pod on", pool.name, "without its notice")
        self.world.counts["pods stopped after a notice"] += bool(has_had_notice)

    def check_repair(self, booking, pool, is_free):
        require(pool.owner is booking, 2, booking, "re-creates", pool.name, "of", pool.owner)
        require(not pool.pod or pool.pod.is_broken, 3, "the repair of", pool.name, "stops a pod that still works")
        self.world.maintenance.check_repair(pool)
        require(is_free or not pool.is_preempted, 20, "the preempted", pool.name, "is charged a repair")
        if not (pool.is_stocked_out or pool.is_preempted):
            booking.repairs[pool.slice.stem] = booking.repairs.get(pool.slice.stem, 0) + 1

    def check_ready(self, name):
        pool = self.cloud.pools.get(name)
        require(pool and pool.is_ready, 5, name, "is called ready, and is", pool)

    def check_all_ready(self, booking):
        ready = [pool.slice.stem for pool in self.pools_of(booking) if pool.is_ready]
        require(set(ready) >= set(booking.plan.stems), 5, booking, "is called ready with only", ready)

    def check_runs(self, runs):
        """The server's runs have just been made to match the record."""
        now = self.clock.now
        self.guarded = min(self.guarded, now)
        closes = {run.window: run.time for run in runs if run.name == "close" and run.state != "ended"}
        for series in self.series:
            start = series.next_start(now)
            # A window that it inherited from the recurrence that it replaced comes first.
            booked = [
                one
                for one in self.bookings.values()
                if one.id in closes and (one.start == start or (one.series is series and one.start < series.first))
            ]
            require(booked, 7, "the occurrence of", series.cron, "at", start, "has no runs")
        for booking in self.bookings.values():
            if not booking.has_runs:
                booking.has_runs, booking.unusable = True, dict.fromkeys(booking.unusable, now)
            if now < booking.closes:
                require(booking.id in closes, 1, booking, "has no close run")

    def check_settled(self):
        """Nothing has gone wrong for hours."""
        now = self.clock.now
        owners = {pool.owner for pool in self.cloud.pools.values()}
        bookings = self.bookings.values()
        if not any(
            now >= one.start - STAGE_BEFORE or one.was_due or one.has_begun or one in owners for one in bookings
        ):
            require(WINDOWS not in owners, 1, "every window is closed, and these remain:", *self.cloud.pools)
