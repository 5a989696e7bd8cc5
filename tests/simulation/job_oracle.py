"""Invariants 8 to 14, on jobs, judged by what the user asked for and what the program really did.

Of a job's record it reads the claims that it has succeeded and how many restarts it has spent, and that it is launched.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from tests.simulation.clock import EPOCH, MINUTE, NEVER
from tests.simulation.kubernetes import JobPod
from tests.simulation.oracle import DRAIN_BEFORE, REPAIR_WITHIN, require

RUNS_WITHIN, WAITS_FOR_ALL, DOUBT = 10 * MINUTE, 20 * MINUTE, 2 * MINUTE
WAITS_FOR_RECHECK = 8 * MINUTE
HARMLESS = {"stockout", "bad chips", "image"}


@dataclass(eq=False)
class Failure:
    workload: object
    cause: str
    is_sure: bool
    """It must cost a restart: it was the program's, and no lost host or notice came near enough to be blamed."""
    seen: datetime | None = None

    def is_in_doubt(self, now):
        return self.seen is None or now - self.seen <= DOUBT


@dataclass
class Story:
    """Of one Job or JobSet's name."""

    is_submitted: bool = False
    is_cancelled: bool = False
    commands: int = 0
    """How often the user has restarted or cancelled it."""
    failures: list = field(default_factory=list)
    """Since its last fresh start, those that may cost a restart."""
    windows: set = field(default_factory=set)
    """Those that it has run in."""
    launched_in: set = field(default_factory=set)
    finished: object = None
    """The workload whose program reached its last step."""
    is_known_finished: bool = False
    alerted: datetime = EPOCH
    collective_passed_on: dict | None = None
    collective_failed: bool = False
    is_insisted_on: bool = False
    """The user has submitted it after a collective failed."""

    @property
    def spent(self):
        return [failure for failure in self.failures if failure.is_sure]


@dataclass
class Launch:
    """What a workload was last created or resumed with."""

    nodes: dict
    commands: int
    is_condemned: bool = False
    """hightide has decided to stop it, or it has finished after a notice."""
    has_finished: bool = False


@dataclass
class Truth:
    """How a job really stood at a supervisor's look."""

    unit: object
    look: object
    workload: object
    commands: int
    failures: list
    has_pods: bool = False
    is_training: bool = False
    is_hung: bool = False
    is_here: bool = False
    """It is on the slices of this supervisor."""
    shows_loss: bool = False
    shows_finish: bool = False
    cause_to_stop: str = ""


class JobOracle:
    def __init__(self, world):
        self.world, self.clock, self.cloud, self.counts = world, world.clock, world.cloud, world.counts
        self.stories, self.launches, self._due = defaultdict(Story), {}, {}

    # What happens.

    def submitted(self, name, is_fresh):
        story = self.stories[name]
        story.is_submitted, story.is_insisted_on = True, story.collective_failed
        if is_fresh:
            story.commands, story.is_cancelled, story.failures = story.commands + 1, False, []
            story.finished, story.is_known_finished = None, False

    def cancelled(self, name, window_id, has_finished):
        """One that the user is told has finished stays so, and is not repeated in this window."""
        story = self.stories[name]
        story.windows.add(window_id)
        if not has_finished:
            story.commands, story.is_cancelled = story.commands + 1, True

    def lose_record(self):
        """Only the cluster remembers failures, and a JobSet's count includes the failures that cost nothing."""
        for name, old in self.stories.items():
            story = self.stories[name] = Story(commands=old.commands, finished=old.finished, windows=old.windows)
            if workload := self.world.kubernetes.workloads.get(name):
                story.failures = [Failure(workload, "forgotten", False) for _ in range(workload.failures)]
                story.failures += [Failure(workload, "hang", False)] * workload.is_hung
                story.launched_in = {workload.window}
                story.finished = workload if self.launches[workload].has_finished else None
            story.is_cancelled, story.is_known_finished = old.is_cancelled, old.is_known_finished

    def checked_together(self, name, nodes, has_passed):
        self.clock.say("the collective of", name, "passes" if has_passed else "fails")
        self.counts[f"collectives that {'passed' if has_passed else 'failed'}"] += 1
        story = self.stories[name]
        story.collective_passed_on = dict(nodes) if has_passed else None
        story.collective_failed |= not has_passed

    def started(self, workload, job, truth):
        self.launches[workload] = Launch(dict(job.slices), truth.commands)

    def stopped(self, workload):
        for failure in self.stories[workload.unit.name].failures:
            failure.is_sure &= failure.workload is not workload or failure.seen is not None

    def failed(self, workload, cause):
        self.counts[f"jobs that failed: {cause}"] += 1
        is_sure = cause == "program" and not self.launches[workload].is_condemned
        self.stories[workload.unit.name].failures.append(Failure(workload, cause, is_sure))

    def hung(self, workload):
        if workload.unit.job.stall_after:
            self.stories[workload.unit.name].failures.append(Failure(workload, "hang", False))

    def finished(self, workload):
        self.counts["jobs finished"] += 1
        self.stories[workload.unit.name].finished = workload
        self.launches[workload].has_finished = True
        self.launches[workload].is_condemned |= workload.has_read_notice

    def alert(self, name, kind):
        self.clock.say("alert:", name, kind)
        self.counts[f"alerts: {kind}"] += 1
        if kind == "job failed":
            self.stories[name].alerted = self.clock.now

    # What is so.

    def _has_lost(self, workload):
        """Return whether Kubernetes shows that it has lost a host."""
        pools = ((self.cloud.pools.get(name), basis) for name, basis in self.launches[workload].nodes.items())
        return any(
            not pool or pool.lost_host or pool.is_tainted or pool.is_deleting or str(pool.nodes) != nodes
            for pool, nodes in pools
        )

    def _is_troubled(self, workload):
        pods = (pod for pod in self.world.kubernetes.pods if pod.workload is workload)
        return (
            self._has_lost(workload)
            or not all(self.cloud.pools[name].is_ready for name in workload.slices)
            or any(map(self.world.maintenance.may_be_blamed, workload.slices))
            or any(pod.notice or pod.is_stranded for pod in pods)
        )

    def _validated(self, unit):
        pools = filter(None, (self.cloud.pools.get(one.name) for one in unit.slices))
        return [one for one in pools if one.is_ready and (not one.pod or isinstance(one.pod, JobPod))]

    def _cause_to_stop(self, workload, look):
        now, unit = self.clock.now, workload.unit
        owners = [self.cloud.pools[name].owner for name in workload.slices]
        causes = {
            "the user": self.launches[workload].commands != self.stories[unit.name].commands,
            "its notice": any(pod.evict_at and now >= pod.evict_at for pod in workload.pods.values()),
            "maintenance": any((pod.maintenance_notice or NEVER) <= now for pod in workload.pods.values()),
            "a failure before maintenance": workload.failures
            and any(map(self.world.maintenance.is_near, workload.slices)),
            "the close": unit.name in look.closing or any(getattr(one, "may_evict", False) for one in owners),
            "its eviction": any(pod.grace for pod in workload.pods.values()),
            "more slices": len(self._validated(unit)) > len(workload.slices)
            and self.world.kubernetes.commits_of(workload),
        }
        return next((cause for cause, is_so in causes.items() if is_so), "")

    def look(self, unit, look):
        workload, story = self.world.kubernetes.workloads.get(unit.name), self.stories[unit.name]
        failures = [one for one in story.failures if one.cause != "hang" or one.seen]
        truth = Truth(unit, look, workload, story.commands, failures)
        if workload:
            launch, has_lost = self.launches[workload], self._has_lost(workload)
            truth.is_here = workload.slices.keys() <= look.healths.keys()
            truth.is_training, truth.is_hung = workload.is_training, workload.is_hung
            truth.has_pods = bool(workload.pods)
            cordons = (self.cloud.pools[name].cordon for name in workload.slices)
            is_drained = not has_lost and not workload.training_since and "ours" in cordons
            truth.shows_loss = truth.is_here and (has_lost or is_drained) and "gke" not in self.cloud.faults
            is_whole = truth.is_here and not (has_lost or launch.is_condemned) and "gke" not in self.cloud.faults
            is_whole &= not any(map(self.world.maintenance.may_be_blamed, workload.slices))
            truth.shows_finish = story.finished is workload and is_whole and launch.commands == story.commands
            if workload.training_since:
                truth.cause_to_stop = "a lost host" if has_lost else self._cause_to_stop(workload, look)
        return truth

    # The invariants.

    def check_decision(self, truth, before, job, orders):
        if job is None:
            return
        name, story = truth.unit.name, self.stories[truth.unit.name]
        if job.state == "succeeded" and not (before and before.state == "succeeded"):
            has_finished = truth.workload and self.launches[truth.workload].has_finished
            require(has_finished, 9, name, "is called finished, and was only stopped")
            story.is_known_finished = True
        story.is_known_finished |= truth.shows_finish and truth.commands == story.commands
        self._follow_failures(truth, story)
        if truth.workload and (not job.is_on or job.launch != truth.workload.launch):
            self._check_stop(truth, story)
        known = [one.launch for one in (before, truth.workload) if one]
        if job.is_on and len(job.slices) > 1 and not any(known):
            is_checked = story.is_insisted_on or story.collective_passed_on == job.slices
            require(is_checked, 12, name, "first starts on slices that were not checked together")
        self._follow_fresh_starts(truth, story, is_launched=job.is_on and job.launch not in known)
        causes = [failure.cause for failure in story.failures]
        # A cancelled job's count stands still, and goes when it is submitted again.
        is_fair = len(job.failures) <= len(before.failures if before and before.state == "cancelled" else causes)
        require(is_fair, 10, name, "is charged", len(job.failures), "restarts for", causes)

    def _follow_failures(self, truth, story):
        now = truth.look.now
        for failure in truth.failures if truth.is_here else ():
            failure.seen = failure.seen or now
            is_blameless = failure.cause in ("loss", "notice", "peers") and now - failure.seen < DOUBT
            if truth.shows_loss and is_blameless and failure in story.failures:
                story.failures.remove(failure)
                self.counts["failures that must cost no restart"] += 1

    def _check_stop(self, truth, story):
        launch = self.launches[truth.workload]
        if not launch.is_condemned and truth.is_training:
            require(truth.cause_to_stop, 14, truth.unit.name, "is stopped without a cause")
            self.counts[f"jobs stopped for {truth.cause_to_stop}"] += 1
        elif not launch.is_condemned and truth.is_hung and truth.is_here and not truth.cause_to_stop:
            for failure in [one for one in story.failures if one.cause == "hang"][-1:]:
                failure.is_sure, failure.seen = True, truth.look.now
        launch.is_condemned = True

    def _follow_fresh_starts(self, truth, story, is_launched):
        """A job has its restarts again in a new window, after `up` or a failed check, and one slice's on new nodes."""
        unit, look, workload = truth.unit, truth.look, truth.workload
        is_new_window = is_launched and look.window_id not in story.launched_in
        has_new_nodes = not unit.is_jobset and any(self._has_lost(one.workload) for one in story.failures)
        has_bad_chips = any(health.cause == "count" for health in look.healths.values())
        is_first_look = look.window_id not in story.windows
        is_taken_over = is_first_look and truth.is_here and truth.has_pods
        if is_new_window and is_first_look and not is_taken_over:
            story.failures = []
        if (
            is_new_window
            or is_taken_over
            or ((look.attended or has_new_nodes or has_bad_chips) and len(story.failures) > unit.job.restarts)
        ):
            for failure in story.failures:
                failure.is_sure = False
        if not unit.is_jobset and (is_new_window or (look.attended and not workload)):
            story.is_known_finished, story.is_cancelled = False, story.is_cancelled and not is_new_window
        if is_launched:
            story.launched_in.add(look.window_id)
        if is_launched or is_taken_over:
            story.windows.add(look.window_id)

    def check_start(self, workload, pool):
        """Pods are about to start on this slice."""
        unit, story, launch = workload.unit, self.stories[workload.unit.name], self.launches[workload]
        require(pool.nodes in self.cloud.validated, 12, unit.name, "starts on", pool.name, "before its check")
        running = [pod for pod in self.world.kubernetes.pods if pod.workload.unit.name == unit.name and not pod.ended]
        require(all(pod in workload.pods.values() for pod in running), 12, unit.name, "has two sets of pods")
        zones = {one.slice.zones[0] for one in self.cloud.pools.values() if one is pool or one.pod in running}
        require(len(zones) == 1 or not unit.is_jobset, 19, unit.name, "runs in", *zones)
        if launch.commands == story.commands:
            require(not story.is_known_finished, 13, unit.name, "has finished, and runs again")
            require(not story.is_cancelled, 13, unit.name, "was cancelled, and runs again")
            spent = len(story.spent)
            require(spent <= unit.job.restarts, 11, unit.name, "is restarted after", spent, "failures of its own")
        story.finished = None

    def after_step(self):
        now, due = self.clock.now, []
        for name, story in self.stories.items():
            for failure in story.failures:
                if failure.is_sure and failure.is_in_doubt(now):
                    latest = self.world.kubernetes.workloads.get(name, failure.workload)
                    failure.is_sure = not (self._is_troubled(failure.workload) or self._is_troubled(latest))
        for booking in self.world.oracle.bookings.values():
            if booking.is_open(now) and (window := self.world.record.windows.get(booking.id)):
                for unit in booking.plan.units(window.suffix):
                    due += [(booking, unit.name, *one) for one in self._duties(booking, unit)]
        self._due = {key: self._due.get(key, now) for key in due}

    def _duties(self, booking, unit):
        """Yield each invariant that calls for something to happen, and how long that may take."""
        story, workload = self.stories[unit.name], self.world.kubernetes.workloads.get(unit.name)
        is_new_window = unit.job.run == "workload" and booking.id not in story.windows
        has_failed = len(spent := story.spent) > unit.job.restarts and booking.id in story.launched_in
        if has_failed and not story.is_cancelled and story.alerted < (spent[-1].seen or self.clock.now):
            yield 11, RUNS_WITHIN + WAITS_FOR_RECHECK
        if workload and workload.training_since and not (workload.is_hung and unit.job.stall_after):
            return
        is_wanted = (unit.job.run == "workload" or story.is_submitted) and not story.is_cancelled
        is_done = story.finished and (unit.is_jobset or not is_new_window)
        if not is_wanted or is_done or (len(story.failures) > unit.job.restarts and not is_new_window):
            return
        pools = [pool for pool in self._validated(unit) if pool.owner is booking]
        pools = [pool for pool in pools if not self.world.maintenance.is_near(pool.name)]
        if len(pools) >= unit.least:
            yield 8, REPAIR_WITHIN
        if sum(pool.name in self.world.record.released for pool in pools) >= unit.least:
            waits = (len(pools) < unit.most and booking.id not in story.windows) * WAITS_FOR_ALL
            yield 8, RUNS_WITHIN + waits + (unit.job.stall_after if workload and workload.is_hung else 0 * MINUTE)

    def as_time_passes(self):
        now = self.clock.now
        for (booking, name, invariant, limit), since in self._due.items():
            until = min(now, booking.end - DRAIN_BEFORE)
            if until - max(since, self.world.oracle.hindered) > limit and self.cloud.faults.keys() <= HARMLESS:
                what = "has validated slices and restarts left, and does not run" if invariant == 8 else "sent no alert"
                require(False, invariant, name, "in", booking, what, "since", since)
