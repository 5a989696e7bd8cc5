"""How a phase run drives the production decisions."""

from contextlib import suppress

from hightide.spec.maintenance import LONGEST_MAINTENANCE
from hightide.windows import alerts, timetable, turns
from hightide.windows.actions import (
    OPENING,
    Alert,
    Check,
    Close,
    EndEarly,
    Evict,
    Mark,
    Move,
    Note,
    NoteMaintenance,
    Open,
    Stage,
)
from hightide.windows.decide import Observed
from hightide.windows.early import DONE_FOR, Work
from hightide.windows.health import HOLD
from hightide.windows.upkeep import HEARTBEAT
from tests.simulation import effects
from tests.simulation.clock import LOOK_EVERY, MINUTE, NEVER, SECOND, Doze, Failed, Process
from tests.simulation.oracle import STAGE_BEFORE
from tests.simulation.supervisor import Keeper

IDLE_LOOKS = [minutes * MINUTE for minutes in (2, 8, 21, 42)]
"""When the watch looks at an unwell slice, after the last change. What falls due stays due, so a later look only delays
it; and no timer of `decide` is longer than 20 minutes, so after the last look only a change can make something due."""


def run_phase(world, process, flow, window_id):
    try:
        if flow != "preflight":
            world.match_runs()
        with suppress(Failed):
            yield from close_overdue(world, process, but=window_id)
        yield from Phase(world, process, flow, window_id).run()
    except Failed as error:
        world.clock.say(process.name, "failed:", error)
        world.oracle.alert(window_id, "phase failed")
    with suppress(Failed):
        world.match_runs()


def close_overdue(world, process, but=None):
    began = world.clock.now
    ended = [booking.id for booking in world.oracle.bookings.values() if booking.end <= began and booking.id != but]
    for window_id in turns.overdue(world.read(), began):
        if window_id != but:
            try:
                yield from Phase(world, process, "close", window_id).run()
            except Failed:
                world.oracle.alert(window_id, "teardown incomplete")
    for window_id in ended:
        if world.oracle.bookings.get(window_id) and world.oracle.bookings[window_id].end <= began:
            world.oracle.check_close_run(window_id, began)


class Phase:
    def __init__(self, world, process, flow, window_id):
        self.world, self.clock, self.cloud, self.oracle = world, world.clock, world.cloud, world.oracle
        self.process, self.flow, self.id = process, flow, window_id
        self.job, self.shown, self.idle_since = None, None, world.clock.now
        self.is_done = self.is_at_rest = False
        self.checking = []

    def run(self):
        if self.world.kubernetes and self.flow in ("watch", "drain"):
            Keeper(self.world, self.process, self.id)
        while (window := self._window()) and not self.is_done:
            actions, observed = self._decide(window)
            has_noted = yield from self._note(actions, window.model_copy(), observed)
            if self.flow == "watch" and window.start <= self.clock.now < window.drain_time:
                self.world.maintenance.noted(self.oracle.bookings.get(self.id))
            if not (window := self._window()) or self._is_over(window):
                break
            work = [action for action in actions if isinstance(action, turns.WORK[self.flow])]
            if self.flow == "watch":
                yield self._watch(window, work, has_noted)
            elif work:
                yield from self._work(self.process)
            elif any(isinstance(action, Move | EndEarly) for action in actions):
                continue
            elif observed.pools is None and self.flow in ("stage", "close"):
                raise Failed("gke")
            elif self.flow == "stage":
                break
            else:
                times = (window.evict_at or NEVER, window.drain_time, window.close_time)
                yield Doze(min([time for time in times if time > self.clock.now], default=NEVER))
        while self.job and self.job.is_alive:
            yield Doze()

    def _window(self):
        window = self.world.read().windows.get(self.id)
        return window if window and window.is_unfinished else None

    def _is_over(self, window):
        now = self.clock.now
        goes_on = window.state != "closing" and window.start <= now < window.drain_time
        match self.flow:
            case "stage":
                return now >= window.start
            case "open":
                return not goes_on or window.opened or OPENING in window.tries
            case "watch":
                return not goes_on
            case "drain":
                return (
                    now < window.drain_time or (window.evicted and not window.early_end) or window.is_due_to_close(now)
                )
            case "close":
                return not window.is_due_to_close(now)
        return True

    def _observe(self, window):
        cloud, seen = self.cloud, {}
        if self.flow in ("open", "watch"):
            slices = self.world.plans[window.config].paid(window.suffix)
            seen = {"slices": {self.id: [cloud.facts(slice_, window) for slice_ in slices]}}
            if (window.terms.close_when_done or window.terms.idle_timeout) and (busy := cloud.in_use()) is not None:
                seen["work"] = {self.id: Work(self.world.plans[window.config].units(window.suffix), busy)}
        elif self.flow in ("drain", "close"):
            in_use = cloud.in_use()
            seen = {"in_use": in_use, "unwarned": [name for name in in_use or () if not cloud.pools[name].pod.evict_at]}
        if window.reservation and "gke" not in cloud.faults:
            seen["reserved"] = {self.id: cloud.reservations[window.reservation]}
        if window.reservation and "gke" not in cloud.faults and self.flow in ("preflight", "stage", "watch"):
            seen["announcements"] = {self.id: self.world.maintenance.announcements(window.reservation)}
        return Observed(cloud.labels(), cloud.deleting(), **seen)

    def _decide(self, window):
        observed = self._observe(window)
        actions = turns.due(self.world.record, observed, self.clock.now, self.id)
        self.world.notice_windows()
        booking = self.oracle.bookings[self.id]
        for action in actions:
            if isinstance(action, Alert) and action.kind in ("ready", "repaired"):
                self.oracle.check_all_ready(booking)
            elif isinstance(action, Mark) and action.events[-1].state == "usable":
                self.oracle.check_ready(action.events[-1].slice)
            elif isinstance(action, EndEarly):
                self.world.costs.check_early_end(booking, action.early_end)
        if observed.slices:
            can_tell = self.flow == "watch" and not self.cloud.faults
            self.is_at_rest = can_tell and all(isinstance(action, Note) for action in actions)
            self.oracle.see(booking, self.clock.now, can_tell, self.is_at_rest, self.checking)
        return actions, observed

    def _note(self, actions, decided_on, observed):
        """Send the alerts and record the notes. Return whether that was more than a heartbeat."""
        notes = []
        for action in actions:
            if isinstance(action, Alert) and not action.quiet:
                if "alerts" in self.cloud.faults:
                    continue
                self.oracle.alert(self.id, action.kind, action.about * (action.topic == "health"))
                if action.kind == "maintenance announced" and self.id in self.oracle.bookings:
                    self.world.maintenance.alerted(self.oracle.bookings[self.id], action.about)
            if isinstance(action, turns.WITHOUT_LOCK):
                notes.append(action)
        if not notes:
            return False
        is_news = any(not isinstance(action, Note) or "watched" not in action.fields for action in notes)
        if is_news:
            self.clock.say(self.process.name, "notes", notes)
            yield SECOND
        if any(isinstance(action, Move | EndEarly | NoteMaintenance) for action in notes):
            self.clock.rouse()
        before = self.world.read().windows.get(self.id)
        times = before and (before.start, before.end)
        turns.note(self.world.record, notes, decided_on)
        if before and before.early_end and self.id in self.oracle.bookings:
            self.world.costs.ended_early(self.oracle.bookings[self.id], before.early_end.reason)
        self.world.costs.after_step()
        if before and times != (before.start, before.end):
            self._follow_reservation(*observed.reserved[self.id])
            self.world.match_runs()
        elif self.flow == "watch" and any(isinstance(action, EndEarly) for action in notes):
            # As the real watch does after any look that changes the runs, also while its work waits for the lock.
            self.world.match_runs()
        return is_news

    def _follow_reservation(self, start, end):
        """A window moves when a run sees that its reservation has. One that has opened keeps its start."""
        booking = self.oracle.bookings[self.id]
        booking.was_due |= self.clock.now >= booking.start - STAGE_BEFORE
        booking.start, booking.end, booking.booked_end = booking.start if booking.has_opened else start, end, end
        self.oracle.upset = self.oracle.hindered = booking.booked = self.clock.now
        self.world.counts["windows that followed their reservation"] += 1

    def _watch(self, window, work, has_noted):
        """Start the work, if there is any, and return how long to wait for the next look."""
        now, until = self.clock.now, window.drain_time
        if now < window.start + 5 * MINUTE and any(isinstance(action, Open) for action in work):
            work, until = [], window.start + 5 * MINUTE
        if work and not (self.job and self.job.is_alive):
            self.job = Process(f"the work of {self.process.name}", self.process)
            self.clock.start(self.job, self._work_in_background())
        shown = (window.watched, window.was_ready, window.opened, len(window.timeline), has_noted)
        if has_noted or shown != self.shown:
            self.shown = shown
            self.world.match_runs()
        if has_noted:
            self.idle_since = now
            return LOOK_EVERY
        troubles = [since for name in window.wanted if (since := window.unusable_since(name))]
        if troubles or not window.opened or window.tries:
            alerts_due = [since + wait for since in troubles for wait in (alerts.BLIND_AFTER, alerts.SLOW_AFTER)]
            looks = [self.idle_since + wait for wait in IDLE_LOOKS]
            until = min([until, *(time for time in [*looks, *alerts_due] if time > now)])
        return self._doze(window, min([until, *(time for time in self._early_looks(window) if time > now)]))

    def _early_looks(self, window):
        """Yield when a look could move the deadline of `max_cost`, or find the window unused or maintenance due."""
        for known in window.maintenance.values():
            yield from (known.start, known.start + HOLD, (known.began or known.start) + LONGEST_MAINTENANCE)
        has_failed = any(job.state == "failed" for job in self.world.record.jobs.values())
        is_saving = window.meter and (window.meter.empty or window.meter.per_hour)
        if is_saving or (window.terms.close_when_done and has_failed):
            yield self.clock.now + HEARTBEAT
        for reason, since in window.unused_since.items():
            yield since + (window.terms.idle_timeout if reason == "idle_timeout" else DONE_FOR)

    def _doze(self, window, until):
        """Skip looks whose only result is a heartbeat. The last of them is made up for on waking."""
        since, was = window.watched, window.model_copy()
        silent = self.world.runs.get(f"{window.booking}-{timetable.SILENT}")
        if since is None:
            return LOOK_EVERY
        if silent:
            silent.is_carried = silent.time == max(since, window.open_time) + timetable.SILENCE_ALERTS_AFTER

        def catch_up():
            now = self.clock.now
            self.idle_since = now if now < until else self.idle_since
            if silent:
                silent.is_carried = False
            if now - since >= HEARTBEAT:
                beat = now - (now - since) % HEARTBEAT
                turns.note(self.world.record, [Note(self.id, beat, {"watched": beat})], was)
                if booking := self.oracle.bookings.get(self.id):
                    self.oracle.see(booking, beat, can_tell=False, is_at_rest=self.is_at_rest, checking=self.checking)
                self.world.match_runs()

        return Doze(until, catch_up)

    def _work_in_background(self):
        with suppress(Failed):
            yield from self._work(self.job)

    def _work(self, process):
        world = self.world
        yield from world.lock(process, urgent=self.flow in ("drain", "close"))
        try:
            if window := self._window():
                self.clock.rouse()
                begun = turns.begin_locked(world.record, self._observe(window), self.clock.now, self.id, self.flow)
                world.notice_windows()
                actions = [one.action for one in begun]
                self.clock.say(process.name, "begins", actions)
                self.checking = [action.slice for action in actions if isinstance(action, Check)]
                last = Stage | Open if window.early_end else Stage | Open | Evict
                self.is_done = self.flow != "watch" and any(isinstance(one, last) for one in actions)
                if not all(isinstance(action, Close) for action in actions):
                    yield from effects.carry_out(world, begun, self.oracle.bookings[self.id])
                elif not begun:
                    yield LOOK_EVERY
        finally:
            self.checking = []
            world.unlock(process)
