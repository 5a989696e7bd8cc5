"""Google's host maintenance, and invariants 21 and 22, judged by what Google did and what a run could see of it."""

from dataclasses import dataclass
from datetime import datetime

from hightide.state.maintenance import Announcement
from tests.simulation.clock import HOUR, MINUTE, SECOND
from tests.simulation.kubernetes import GRACE, JobPod
from tests.simulation.oracle import REPAIR_WITHIN, require

LEAD, HOLD, LIMIT = 17 * MINUTE, 15 * MINUTE, 6 * HOUR
"""How long a job may be kept off a slice before and after the announced start, and when the slice counts as dead."""


@dataclass(eq=False)
class Event:
    pool: object
    announced: datetime
    start: datetime | None
    """None if it comes unannounced."""
    is_cancelled: bool = False
    taken: datetime | None = None
    is_back: bool = False
    is_known: bool = False
    """A watch has seen it announced or begun, so it must cost no repair."""

    @property
    def lasts(self):
        return bool(self.taken) and not self.is_back


class Maintenance:
    def __init__(self, world):
        self.world, self.clock, self.cloud, self.counts = world, world.clock, world.cloud, world.counts
        self.pick, self.chance = world.random.choice, lambda share: world.random.random() < share
        self.events, self.told = [], {}

    # What Google does.

    def begin(self, pool):
        """Announce a maintenance of this pool, or move the one that is announced, or take its hosts with no word."""
        now = self.clock.now
        if any(event.lasts for event in self._of(pool)):
            return
        for event in self._of(pool):
            self._cancel(event)
        start = now.replace(second=0) + self.pick((3, 12, 35, 35, 90)) * MINUTE if self.chance(0.75) else None
        self.events.append(event := Event(pool, now, start))
        self._change("maintenance of", pool.name, "from", start)
        pool.maintenance_label = start
        self.clock.at((start or now) + self.pick((0, 0, 5, 100)) * MINUTE * bool(start), self._stop_pods, event)
        if start and self.chance(0.15):
            self.clock.at(start - self.pick((1, 10, 30)) * MINUTE, self._cancel, event)

    def _cancel(self, event):
        if not (event.taken or event.is_cancelled):
            self._change("maintenance is cancelled on", event.pool.name)
            event.is_cancelled, event.pool.maintenance_label = True, None

    def _stop_pods(self, event):
        pool = event.pool
        if event.is_cancelled or not pool.is_whole or pool.is_dying or self.cloud.pools.get(pool.name) is not pool:
            return self._cancel(event)
        self._check_warning(event)
        self._change("maintenance takes", pool.name)
        # Without graceful termination there is no sign, and only the announcement of a sound slice tells.
        is_graceful = self.chance(0.8)
        event.taken, pool.is_tainted = self.clock.now, is_graceful
        event.is_known &= pool.is_ready and self.world.oracle.is_calm_for(0 * MINUTE)
        pool.maintenance_label = pool.maintenance_label if self.chance(0.3) else None
        if is_graceful and isinstance(pool.pod, JobPod):
            self.world.kubernetes.signal(pool.pod, GRACE)
        elif is_graceful:
            pool.pod = None
        return self.clock.at(self.clock.now + GRACE * SECOND * is_graceful, self._take_hosts, event)

    def _take_hosts(self, event):
        pool, is_recreated = event.pool, event.pool.slice.stem.startswith("tpu") and self.chance(0.6)
        self._change("maintenance has the hosts of", pool.name)
        if self.world.kubernetes:
            self.world.kubernetes.kill_host(pool)
        if pool.pod and pool.slice.stem.startswith("tpu"):
            pool.pod.is_broken = True
        pool.lost_host = True
        if is_recreated:
            pool.is_tainted, pool.maintenance_label = False, None
        length = self.pick((10 * MINUTE, 10 * MINUTE, 40 * MINUTE, 4 * HOUR, 9 * HOUR))
        self.clock.at(self.clock.now + length, self._give_back, event, is_recreated)

    def _give_back(self, event, is_recreated):
        pool = event.pool
        self._change("maintenance ends on", pool.name)
        self.counts["maintenances waited out"] += event.is_known and self.cloud.pools.get(pool.name) is pool
        event.is_back, pool.is_tainted, pool.lost_host = True, False, not self.cloud.has_capacity(pool.slice)
        if is_recreated:
            pool.nodes = next(self.cloud.uids)

    def _change(self, *words):
        self.world.upset()
        self.clock.say(*words)

    # What is so.

    def _of(self, pool):
        return [event for event in self.events if event.pool is pool]

    def announcements(self, reservation):
        events = (event for event in self.events if event.start and not (event.is_cancelled or event.is_back))
        return [
            Announcement(place=reservation, start=event.start, end=event.start + 4 * HOUR)
            for event in events
            if event.pool.slice.reservation and event.pool.slice.reservation.name == reservation
        ]

    def _starts(self, name):
        """A window cannot tell a cancellation after the start, or a new pool of the name, from a label taken off."""
        return [event.start for event in self.events if event.start and event.pool.name == name]

    def is_near(self, name):
        return any(start - LEAD <= self.clock.now < start + HOLD for start in self._starts(name))

    def may_be_blamed(self, name):
        return any(start - LEAD <= self.clock.now for start in self._starts(name))

    def excuses(self, pool):
        """Return whether a window may still be waiting for the pool's hosts. A death may look like the maintenance."""
        times = [event.taken for event in self._of(pool) if event.taken]
        times += [start + LIMIT for start in self._starts(pool.name)]
        since = times and max(*times, self.world.oracle.hindered)
        return bool(since and (pool.lost_host or pool.is_tainted)) and self.clock.now < since + LIMIT + REPAIR_WITHIN

    # The invariants.

    def noted(self, booking):
        """A watch has looked at the booking's slices, and recorded what it found."""
        for event in self.events:
            pool = event.pool
            if pool.owner is booking and not (pool.is_preemptible or event.is_cancelled):
                is_announced = not event.taken and event.start and self.clock.now < event.start
                shows = pool.is_tainted or is_announced
                event.is_known |= bool(shows) and self.world.oracle.is_calm_for(5 * SECOND)

    def forget(self):
        self.told = {}
        for event in self.events:
            event.is_known = False

    def disown(self, pool):
        """A window that takes a pool over from the user knows only what its nodes show."""
        for event in self._of(pool):
            event.is_known = False

    def check_repair(self, pool):
        if self.excuses(pool):
            # The time that a repair may take counts from here.
            self.world.oracle.upset = self.clock.now
        for event in self._of(pool):
            is_early = (
                event.lasts and event.is_known and self.clock.now - min(event.taken, event.start or event.taken) < LIMIT
            )
            require(not is_early, 21, pool.name, "is re-created during its maintenance")
            self.counts["maintenances that never ended"] += event.lasts and event.is_known

    def alerted(self, booking, about):
        self.counts["alerts: maintenance announced"] += 1
        time, before = self.told.get(booking, (None, None))
        # Two watches that look in the same second both send it.
        is_repeated = about == before and self.world.oracle.upset < time < self.clock.now - SECOND
        require(not is_repeated, 22, booking, "alerts twice of the maintenance at", about)
        self.told[booking] = self.clock.now, about

    def _check_warning(self, event):
        """The hosts are about to be taken. A watch that had the time must have alerted, and stopped the job."""
        booking, oracle, now = event.pool.owner, self.world.oracle, self.clock.now
        if not (event.start and event.start - event.announced > 30 * MINUTE and booking in oracle.bookings.values()):
            return
        if event.pool.slice.stem not in booking.plan.stems:
            return
        if booking.is_open(event.announced) and booking.is_open(now) and oracle.is_calm_for(now - event.announced):
            if self.cloud.faults or event.announced - oracle.hindered < 10 * MINUTE or not booking.has_opened:
                return
            require(booking in self.told, 22, "no alert tells of the maintenance of", event.pool.name)
            if now < event.start + HOLD:
                require(not isinstance(event.pool.pod, JobPod), 22, "a job still runs as", event.pool.name, "is taken")
                self.counts["maintenances with a full warning"] += 1
