"""The record, the lock, the Prefect server and its worker: what runs and commands share."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from random import Random

from hightide.state.record import Record
from hightide.state.store import intent_of
from hightide.windows import booking, timetable
from hightide.windows.timetable import DEADLINE, Existing
from tests.simulation import phases
from tests.simulation.clock import HOUR, MINUTE, SECOND, Clock, Doze, Failed, Process
from tests.simulation.cloud import Cloud
from tests.simulation.cost_oracle import CostOracle
from tests.simulation.job_oracle import JobOracle
from tests.simulation.maintenance import Maintenance
from tests.simulation.oracle import Oracle

_existing = lru_cache(1000)(Existing)


@dataclass(eq=False)
class Run:
    window: str
    name: str
    flow: str
    state: str = "scheduled"
    time: datetime | None = None
    restarts: list = field(default_factory=list)
    is_late: bool = False
    is_carried: bool = False
    """A deadline that a dozing watch would have kept moving."""
    died: datetime | None = None


class World:
    def __init__(self, seed):
        self.random, self.counts = Random(seed), Counter()
        self.clock = Clock(self._as_time_passes, self.after_step)
        self.cloud = Cloud(self.clock, self.random, lambda name: self.record.choices.get(name))
        self.oracle, self.jobs = Oracle(self), JobOracle(self)
        self.costs, self.maintenance = CostOracle(self), Maintenance(self)
        self.kubernetes = None
        """Set if the configurations have a job."""
        self.record, self.plans, self.runs = Record(), {}, {}
        self.holder, self.holder_is_urgent = None, False
        self.fuses = {}
        """By flow or command, after how many steps the next one is killed."""
        self.windows_work = None
        self.users_up = None
        """The tasks of the latest `up` without a window, which may still be creating pools."""
        self._next_revive = None

    def _as_time_passes(self):
        self.costs.as_time_passes()
        self.oracle.as_time_passes()
        self.jobs.as_time_passes()

    def after_step(self):
        if self.kubernetes:
            self.kubernetes.sync()
        self.costs.after_step()
        if self.kubernetes:
            self.jobs.after_step()
        self.oracle.after_step()

    def upset(self, hinders=False):
        self.clock.rouse()
        self.oracle.upset = self.clock.now
        if hinders:
            self.oracle.hindered = self.clock.now

    def begin_fault(self, kind, length):
        self.upset()
        self.clock.say("fault:", kind, "for", length)
        until = self.cloud.faults[kind] = self.clock.now + length
        self.clock.at(until, self.end_fault, kind, until)
        if kind == "worker":
            for process in [one for one in self.clock.processes if one.name.startswith("run ")]:
                self.clock.kill(process)

    def end_fault(self, kind, until):
        if self.cloud.faults.get(kind) == until:
            self.upset(hinders=True)
            self.clock.say("fault over:", kind)
            del self.cloud.faults[kind]
            for key, run in self.runs.items():
                if kind == "worker" and run.flow != DEADLINE and run.time <= self.clock.now:
                    self.clock.at(self.clock.now + self.random.randrange(10) * SECOND, self._due, key, run, run.time)
            self.revive_soon()

    def read(self):
        """Return the record. What a process does to it within one step is one compare-and-swap."""
        self.cloud.require("record")
        return self.record

    def lock(self, process, urgent):
        while holder := self.holder:
            if holder.died and self.clock.now >= holder.died + MINUTE:
                break
            if urgent and not self.holder_is_urgent and holder.is_alive:
                self.counts["locks taken away"] += 1
                self.clock.interrupt(holder, Failed("the lock was taken away"))
                break
            yield Doze()
        self.cloud.require("record")
        self.holder, self.holder_is_urgent = process, urgent

    def unlock(self, process):
        if self.holder is process and process.is_alive:
            self.holder = None
            self.clock.rouse()

    def notice_windows(self):
        for window in self.record.windows.values():
            if window.id not in self.oracle.bookings and window.is_unfinished:
                self.oracle.adopt(window.id, window.start, window.source)

    def match_runs(self):
        """Settle the record, and make the server's runs match it."""
        record, now = self.read(), self.clock.now
        booking.settle(record, self.cloud.labels(), now)
        self.notice_windows()
        wanted = timetable.wanted_runs(record, now)
        existing = {
            key: _existing(run.state, run.time, len(run.restarts))
            for key, run in self.runs.items()
            if key in wanted or run.state != "ended"
        }
        for change in timetable.run_changes(wanted, existing, now):
            self._apply(change, wanted.get(change.key))
        if len(self.runs) > len(existing) + 20:
            windows = {run.window.id for run in wanted.values()}
            self.runs = {key: run for key, run in self.runs.items() if run.state != "ended" or run.window in windows}
        self.costs.after_step()
        self.oracle.after_step()
        self.oracle.check_runs(self.runs.values())

    def _apply(self, change, wanted):
        if change.verb in ("create", "recreate"):
            self.runs[change.key] = Run(wanted.window.id, wanted.phase.name, wanted.phase.flow)
        run = self.runs[change.key]
        run.state = {"cancel": "ended", "restart": "restarting"}.get(change.verb, "scheduled")
        run.time, run.is_late = change.time, False
        if change.verb == "restart":
            run.restarts = [time for time in run.restarts if self.clock.now - time < 6 * HOUR] + [self.clock.now]
            self.counts["runs started again"] += 1
        if change.verb != "cancel":
            # The server marks a run Late some seconds after its time.
            self.clock.at(run.time + 15 * SECOND * (run.flow == DEADLINE), self._due, change.key, run, run.time)

    def _due(self, key, run, time):
        if self.runs.get(key) is not run or run.time != time or run.state not in ("scheduled", "restarting"):
            return False
        if run.flow != DEADLINE:
            return "worker" not in self.cloud.faults and self.start_run(run)
        if not run.is_late and not run.is_carried:
            run.is_late = True
            self.counts["alerts from the server"] += 1
            self.oracle.check_deadline(run.window, run.name)
            self.oracle.alert(run.window, run.name)
        return None

    def start_run(self, run):
        def ended(process):
            run.died, run.state = process.died, "active" if process.died else "ended"
            self.revive_soon(run.flow == "preflight" and not process.died and not self.cloud.faults)

        run.state = "active"
        self.start(f"run {run.name} {run.window}", run.flow, phases.run_phase, run.flow, run.window, on_end=ended)

    def start(self, name, kind, steps, *arguments, on_end=None):
        def ended(process):
            if process.died:
                self.counts["processes killed"] += 1
                self.costs.block()
                self.oracle.upset = self.oracle.hindered = self.clock.now
                self.revive_soon()
            if on_end:
                on_end(process)

        process = Process(name)
        process.fuse, process.on_end = self.fuses.pop(kind, None), ended
        self.clock.start(process, steps(self, process, *arguments))

    def revive_soon(self, is_needless=False):
        """`revive` runs every two minutes, and finds something to do only after a run ends or a fault or a command."""
        if self._next_revive is None and not is_needless:
            self._next_revive = self.clock.now + self.random.randrange(20, 120) * SECOND
            self.clock.at(self._next_revive, self._revive)

    def _revive(self):
        self._next_revive = None
        if "worker" in self.cloud.faults or "record" in self.cloud.faults:
            return
        for run in self.runs.values():
            if run.died and self.clock.now - run.died < 75 * SECOND:
                self.revive_soon()
            elif run.died:
                run.state, run.died = "ended", None
                self.oracle.alert(run.window, "revived")
        self.match_runs()

    def lose_record(self):
        """The store falls back on its copy of the schedules and owners."""
        self.record = Record.model_validate_json(intent_of(self.record))
        self.jobs.lose_record()
        self.costs.lose_record()
        self.maintenance.forget()
        for pool in self.cloud.pools.values():
            # Nobody can know any more that it passed.
            pool.passed_on = -1
