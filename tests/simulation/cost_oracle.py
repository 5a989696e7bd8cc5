"""Invariants 15 to 18, on cost and early closes, judged by the cloud's own machines and pods.

Of the record it reads the claims that a window has opened and of when it ends, and the report's estimate.
"""

from dataclasses import dataclass, field
from datetime import datetime

from hightide.windows.actions import OPENING
from hightide.windows.bill import estimate
from tests.simulation.clock import EPOCH, HOUR, MINUTE, NEVER
from tests.simulation.oracle import DRAIN_BEFORE, Booking, require

BLOCKING = {"worker", "gke", "denied", "record"}
"""The faults under which no run can delete a machine."""
ENDING_TAKES, NOTICED_WITHIN, MISSED_IF_UNDER = DRAIN_BEFORE + 15 * MINUTE, 12 * MINUTE, 6 * MINUTE


@dataclass
class Account:
    """What a window has really cost, and how its chips were really used."""

    spent: float = 0
    spent_at_most: float = 0
    """With the machines that were on their way, and a few minutes' doubt at each change."""
    billing: frozenset = frozenset()
    is_excused: bool = False
    """It passed its cap while no run could prevent that."""
    is_plain: bool = True
    """No edit, and no fault that kept runs from looking, has given the meter cause to err upwards."""
    needed_since: datetime | None = None
    """Since when its chips have been in use, not usable or out of sight."""
    idle_since: datetime = EPOCH
    """When the last such stretch ended that was too long to miss."""
    due: dict = field(default_factory=dict)
    """By what must follow, since when it has been called for."""
    reason: str = ""
    was_told: bool = False


class CostOracle:
    def __init__(self, world):
        self.world, self.clock, self.cloud, self.oracle = world, world.clock, world.cloud, world.oracle
        self.accounts, self.closed, self.billed_until, self.blocked = {}, [], EPOCH, EPOCH

    def account(self, booking):
        return self.accounts.setdefault(booking, Account(idle_since=self.clock.now))

    def _pools(self, booking):
        return [pool for pool in self.oracle.pools_of(booking) if pool.slice]

    # What happens.

    def inherit(self, old, new):
        """A window that takes another's place, or is the same one booked again, has spent what that one did."""
        self.account(new).spent += self.account(old).spent
        self.account(new).is_plain = False

    def edited(self, booking):
        self.account(booking).is_plain = False

    def block(self):
        self.blocked = self.clock.now

    def lose_record(self):
        """The store's copy has only the windows that are not over."""
        self.closed = []

    def alerted(self, booking):
        self.account(booking).was_told = True

    def as_time_passes(self):
        now, since = self.clock.now, self.billed_until
        self.billed_until, self.blocked = now, now if BLOCKING & self.cloud.faults.keys() else self.blocked
        for booking in self.oracle.bookings.values():
            if booking.start < now:
                self._bill(booking, (now - max(since, booking.start)) / HOUR)
                self._check_due(booking, now)

    def _bill(self, booking, hours):
        account, pools, cap = self.account(booking), self._pools(booking), booking.plan.ends.max_cost
        account.spent += hours * sum(pool.price for pool in pools if pool.nodes)
        billing = frozenset(pool for pool in pools if pool.nodes or pool.busy_until)
        doubt = sum(pool.price for pool in billing ^ account.billing) * (4 * MINUTE / HOUR)
        account.spent_at_most += hours * sum(pool.price for pool in billing) + doubt
        account.billing = billing
        account.is_plain &= self.blocked < booking.start and "kubernetes" not in self.cloud.faults
        if cap and account.spent > cap and not account.is_excused:
            was_blocked = self.clock.now - hours * HOUR - self.blocked < ENDING_TAKES
            require(was_blocked, 15, booking, f"has cost {account.spent:.2f}, with a worker alive and a cap of", cap)
            account.is_excused = True

    def after_step(self):
        for booking in self.oracle.bookings.values():
            if booking.plan.ends.has_any and (window := self.world.record.windows.get(booking.id)):
                if window.is_unfinished:
                    booking.end = window.actual_end
                self._follow_use(booking)

    def _follow_use(self, booking):
        account, now, ends = self.account(booking), self.clock.now, booking.plan.ends
        is_out_of_sight = bool({"worker", "gke", "kubernetes", "record"} & self.cloud.faults.keys())
        if is_out_of_sight or not self._is_idle(booking, or_given_up=True):
            account.needed_since = account.needed_since or now
        elif account.needed_since:
            account.idle_since = now if now - account.needed_since >= MISSED_IF_UNDER else account.idle_since
            account.needed_since = None
        has_pods = any(pool.pod for pool in self.cloud.pools.values())
        is_open = booking.is_open(now) and booking.has_opened
        # A one-off window finishes its first attempt to open, in which time the user can submit a job again.
        window = self.world.record.windows.get(booking.id)
        has_tried = window is not None and (booking.series or window.opened or OPENING in window.tries)
        due = {
            "close when idle": is_open and ends.idle_timeout and self._is_idle(booking),
            "close when done": is_open and has_tried and ends.close_when_done and self._has_succeeded(booking),
            "skip its drain": account.reason and now < booking.closes and not has_pods,
        }
        account.due = {what: account.due.get(what, now) for what, is_due in due.items() if is_due}

    # What is so.

    def early_starts(self, cron):
        """Return the starts of the occurrences that have closed themselves, or are closing."""
        ended = (one for one in [*self.closed, *self.oracle.bookings.values()] if self.account(one).reason)
        return {one.start for one in ended if one.series and one.series.cron == cron}

    def _is_idle(self, booking, or_given_up=False):
        pools = self._pools(booking)
        held = [pool for pool in pools if self.world.maintenance.is_near(pool.name) and not or_given_up]
        at_rest = {pool.slice.stem for pool in pools if pool.is_ready and pool not in held}
        at_rest |= {stem for stem, count in booking.repairs.items() if or_given_up and count >= booking.plan.budget}
        return at_rest >= set(booking.plan.stems) and not any(pool.pod for pool in pools)

    def _stories(self, booking):
        units = booking.plan.units(self.world.record.windows[booking.id].suffix)
        return [(unit, self.world.jobs.stories[unit.name]) for unit in units]

    def _has_succeeded(self, booking):
        stories = [story for _, story in self._stories(booking)]
        has_ended = all(one.is_known_finished and one.finished and booking.id in one.launched_in for one in stories)
        return has_ended and not any(pool.pod for pool in self._pools(booking))

    # The invariants.

    def check_early_end(self, booking, early_end):
        """A run has decided to end a window early, or to cut its drain short."""
        account, ends, now = self.account(booking), booking.plan.ends, self.clock.now
        require(getattr(ends, early_end.reason), 16, booking, "ends for", early_end.reason, "which it does not have")
        is_cut_short = self.world.record.windows[booking.id].early_end is not None
        if is_cut_short or early_end.reason != "max_cost":
            in_use = [pool.name for pool in self._pools(booking) if pool.pod]
            require(not in_use, 16, booking, "is taken to be unused, with pods on", in_use)
        if is_cut_short:
            self.world.counts["drains cut short"] += 1
        elif early_end.reason == "idle_timeout":
            is_true = self._is_idle(booking, or_given_up=True) and now - account.idle_since >= ends.idle_timeout
            require(is_true, 16, booking, "is taken to be idle, and has been only since", account.idle_since)
        elif early_end.reason == "close_when_done":
            for unit, story in self._stories(booking):
                has_failed = len(story.failures) > unit.job.restarts
                is_final = story.finished or story.is_known_finished or story.is_cancelled
                is_of_this_window = booking.id in story.windows or (unit.is_jobset and is_final)
                require(
                    (is_final or has_failed) and is_of_this_window,
                    16,
                    booking,
                    "is taken to be done, and",
                    unit.name,
                    "is not",
                )
        elif account.is_plain and self.oracle.hindered < booking.start:
            reach = account.spent_at_most + booking.plan.price * ((ENDING_TAKES + NOTICED_WITHIN) / HOUR)
            require(reach >= ends.max_cost, 16, booking, f"ends for its cap, and would cost at most {reach:.2f}")

    def ended_early(self, booking, reason):
        self.account(booking).reason = reason

    def _check_due(self, booking, now):
        for what, since in self.account(booking).due.items():
            limit = NOTICED_WITHIN + (booking.plan.ends.idle_timeout if what == "close when idle" else 0 * MINUTE)
            until = min(now, booking.closes if what == "skip its drain" else booking.end - DRAIN_BEFORE)
            is_late = until - max(since, self.oracle.upset) > limit
            require(self.cloud.faults or not is_late, 17, booking, "does not", what, "since", since)

    def check_closed(self, booking, window):
        account, cap = self.account(booking), booking.plan.ends.max_cost
        self.closed.append(booking)
        if account.reason:
            self.world.counts[f"windows closed by {account.reason}"] += 1
            is_calm = self.oracle.is_calm_for(self.clock.now - booking.end + ENDING_TAKES)
            require(account.was_told or not is_calm, 17, booking, "has closed early with no alert")
        if cap and window and account.spent and self.blocked < booking.end - ENDING_TAKES:
            reported = estimate(window, self.clock.now)
            require(reported <= cap, 15, "the report of", booking, f"gives {reported:.2f}, with a cap of", cap)
            self.world.counts["caps that held"] += 1

    def check_booked(self, booking: Booking, replace):
        """`schedule` has made a new booking."""
        others = [one for one in self.oracle.bookings.values() if one is not booking and one.stopped == NEVER]
        require(not (booking.is_from_now and any(one.is_from_now for one in others)), 18, booking, "starts now too")
        same = [one for one in self.closed if one.id == booking.id or (one.is_from_now and booking.is_from_now)]
        if earlier := max(reversed(same), key=lambda one: one.start, default=None):
            is_unchanged = earlier.config == booking.config and self.clock.now < earlier.booked_end
            # A user who has also unscheduled it is asking for a new one.
            is_reopened = is_unchanged and self.account(earlier).reason and not earlier.is_unscheduled
            require(replace or not is_reopened, 18, earlier, "closed early, and is reopened unasked")
            self.world.counts["windows reopened"] += bool(is_reopened)
            if earlier.id == booking.id:
                # Or a replacement of this one would count that spending a second time.
                self.closed = [one for one in self.closed if one.id != booking.id]
                self.inherit(earlier, booking)
