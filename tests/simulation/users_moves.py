"""The moves of a history that the user makes: commands, and pods of their own."""

from hightide.state.record import CLUSTER
from hightide.windows import scheduling
from hightide.windows.scheduling import Occasion
from tests.simulation import user
from tests.simulation.clock import DAY, EPOCH, HOUR, MINUTE
from tests.simulation.cloud import Pod
from tests.simulation.kubernetes import JobPod
from tests.simulation.oracle import DRAIN_BEFORE, Series
from tests.simulation.plans import AT_ITS_END, Ends, plan

CRONS = {
    "0 22 * * *": (EPOCH + 10 * HOUR - DAY, DAY),
    "0 22 * * tue": (EPOCH + 34 * HOUR - 7 * DAY, 7 * DAY),
    "0 1 * * wed": (EPOCH + 37 * HOUR - 7 * DAY, 7 * DAY),
}
"""With the first start and the period of each, so that the oracle needs no cron library."""


class UsersMoves:
    """A part of `History`."""

    def _command(self, steps, *arguments):
        self.clock.say("command:", steps.__name__, *(one for one in arguments if len(str(one)) < 60))
        self.world.start(f"command {steps.__name__}", "command", user.command, steps, *arguments)

    def _plan(self, reservation="", ends=AT_ITS_END):
        return plan(self.pick(self.shapes), self.budget, reservation, self.job, self.fallback, ends)

    def _ends(self):
        if not self.ends_early:
            return AT_ITS_END
        when_done = bool(self.job) and self.job[0] != "manual" and self.chance(0.7)
        return Ends(when_done, self.pick((None, None, 10 * MINUTE, HOUR)), self.pick((None, 90, 150, 150, 400)))

    def _booking(self):
        bookings = sorted(self.oracle.bookings.values(), key=lambda one: one.start)
        return (bookings[0] if self.chance(0.6) else self.pick(bookings)) if bookings else None

    def _times(self):
        now = self.clock.now.replace(second=0)
        start = now + self.pick((-10, 2, 30, 100, 200, 600, 2000)) * MINUTE
        if (other := self._booking()) and other.end > now and self.chance(0.5):
            start = other.end + self.pick((-30, -10, 0, 0, 0, 10, 60)) * MINUTE
        return start, max(start, now) + self.pick((45, 120, 180, 480, 1440)) * MINUTE

    def _once(self, chosen, start, end, replace=None):
        self.clock.say("once", chosen, start, end)
        self._schedule(chosen, chosen.during(start=start, end=end), replace)

    def _from_now(self, chosen, replace=None):
        duration = self.pick((45, 120, 480)) * MINUTE
        self.clock.say("from now", chosen, duration)
        self._schedule(chosen, chosen.during(start="now", duration=duration), replace)

    def _schedule(self, chosen, config, replace):
        self.last_schedule, settings, now = (chosen, config), config.window, self.clock.now
        if settings.cron:
            series = Series(settings.cron, *CRONS[settings.cron], settings.duration, chosen, config)
            asked = [(chosen, occasion) for occasion in scheduling.next_occurrences(config, now)]
            self._command(user.schedule, asked, series, replace)
        elif (times := settings.times(now))[1] - DRAIN_BEFORE > now:
            self._command(user.schedule, [(chosen, Occasion(config, *times))], None, replace)

    def _schedule_again(self):
        """The same file again, perhaps in place of the window that has just closed."""
        if self.last_schedule:
            closed = self.world.costs.closed
            self._schedule(*self.last_schedule, closed[-1].id if closed and self.chance(0.4) else None)

    def _recurring(self, chosen, cron, replace=None):
        duration = self.pick((2, 4, 8)) * HOUR
        self.clock.say("recurring", chosen, cron, duration)
        config = chosen.during(cron=cron, timezone="UTC", duration=duration, ahead=self.pick((1, 2, 2, 3)))
        self._schedule(chosen, config, replace)

    def _reserved(self, shape, names, replace=None):
        plans = {name: plan(shape, self.budget, name, self.job, self.fallback) for name in names}
        times = self.cloud.reservations
        self.clock.say("reserved", shape, *(f"{name} {times[name][0]} {times[name][1]}" for name in names))
        asked = [
            (one, Occasion(one.during(future_reservation=name), *times[name], name))
            for name, one in plans.items()
            if times[name][1] - DRAIN_BEFORE > self.clock.now
        ]
        if asked:
            self._command(user.schedule, asked, None, replace)

    def _up_for_user(self):
        chosen = self.last_up = self._plan()
        self._command(user.up, chosen, chosen.config, True, self.chance(0.3))

    def schedule(self):
        kind, theirs = self.world.random.random(), self.oracle.pools_of(user.USER)
        chosen = self.last_up if theirs and self.last_up and self.chance(0.6) else self._plan()
        chosen = chosen.ending(self._ends())
        if self.ends_early and self.chance(0.4):
            self._from_now(chosen)
        elif kind < 0.5:
            self._once(chosen, *self._times())
        elif kind < 0.75 + 0.2 * self.ends_early:
            self._recurring(chosen, self.pick(list(CRONS)))
        else:
            self._chain(chosen.shape)

    def _chain(self, shape):
        names, (start, end) = [], self._times()
        for _ in range(self.pick((1, 2, 2))):
            names.append(f"block{len(self.cloud.reservations)}")
            self.cloud.reservations[names[-1]] = start, end
            start, end = end, end + self.pick((2 * HOUR, 8 * HOUR, 3 * DAY))
        self._reserved(shape, names)

    def replace(self):
        if not (old := self._booking()):
            return self.schedule()
        shape = old.plan.shape if self.chance(0.6) else self.pick(self.shapes)
        chosen = plan(shape, self.budget, job=self.job, fallback=self.fallback, ends=self._ends())
        replace = old.id if self.chance(0.85) else None
        if self.ends_early and self.chance(0.8 if old.is_from_now else 0.1):
            return self._from_now(chosen, replace)
        if old.reservation and self.chance(0.8):
            chain = [one.reservation for one in self.oracle.bookings.values() if one.reservation]
            return self._reserved(shape, chain if self.chance(0.5) else [old.reservation], replace)
        if self.chance(0.7 if old.series else 0.1):
            cron = old.series.cron if old.series and self.chance(0.7) else self.pick(list(CRONS))
            return self._recurring(chosen, cron, replace)
        if self.chance(0.3):
            return self._once(chosen, *self._times(), replace)
        earliest = max(old.start, self.clock.now.replace(second=0)) + 25 * MINUTE
        return self._once(
            chosen, old.start, max(old.booked_end + self.pick((-60, 30, 240)) * MINUTE, earliest), replace
        )

    def unschedule(self):
        booking = self._booking() if self.chance(0.8) else None
        choice = self.pick((None, "keep", "delete", "delete"))
        self._command(user.unschedule, booking and booking.id, choice, self.chance(0.4))

    def up(self):
        booking = self._booking()
        if booking is None or self.chance(0.4):
            return self._up_for_user()
        chosen = self._plan(booking.reservation, booking.plan.ends)
        if booking.reservation:
            config = chosen.during(future_reservation=booking.reservation)
        elif self.chance(0.3) and not any(one.reservation for one in self.oracle.bookings.values()):
            config = chosen.config
        elif booking.is_from_now:
            config = chosen.during(start="now", duration=booking.booked_end - booking.start)
        else:
            config = chosen.during(start=booking.start, end=booking.booked_end + self.chance(0.1) * HOUR)
        return self._command(user.up, chosen, config, False, self.chance(0.3))

    def down(self):
        self._command(user.down, self._plan(), self.chance(0.5))

    def backstop(self):
        """The worker is away when a window ends, and a cron line elsewhere runs `down --overdue`."""
        if (booking := self._booking()) and booking.is_open(self.clock.now):
            self._wait(booking.end - self.pick((30, 15, 4)) * MINUTE - self.clock.now)
            self.world.begin_fault("worker", 90 * MINUTE)
            self._wait(self.pick((35, 55)) * MINUTE)
        self._command(user.down_overdue)

    def pause_or_resume_repairs(self):
        self._command(user.repairs, self.chance(0.4))

    def start_jobs(self):
        self.clock.rouse()
        for pool in self.cloud.pools.values():
            if pool.is_whole and not pool.pod and self.chance(0.2 if pool.name == CLUSTER else 0.7):
                self.clock.say("a pod starts on", pool.name)
                pool.pod = Pod(self.clock.now)
                self.world.counts["slices taken before their check"] += bool(pool.slice) and not pool.is_ready
                self.clock.at(self.clock.now + self.pick((10 * MINUTE, HOUR, 9 * DAY, 9 * DAY)), self._end_job, pool)

    def _end_job(self, pool):
        if pool.pod and not isinstance(pool.pod, JobPod):
            self.world.upset()
            self.clock.say("the pod ends on", pool.name)
            pool.pod = None

    def command_job(self):
        if self.chance(0.1 if self.job[0] == "manual" else 0.3):
            self._command(user.cancel_job, self._plan())
        else:
            self._command(user.submit_job, self._plan(), self.chance(0.5))
