"""How runs and commands drive the production decisions on jobs, as `workloads/supervisor.py` and `keeper.py` do."""

from collections import defaultdict
from contextlib import suppress

from hightide.state.record import CLUSTER
from hightide.windows.health import HOLD, judge
from hightide.workloads import first_start, maintenance, supervision
from hightide.workloads.placement import WAIT_FOR_ALL
from hightide.workloads.seen import Look
from tests.simulation.clock import LOOK_EVERY, MINUTE, NEVER, SECOND, Doze, Failed, Process
from tests.simulation.kubernetes import CHECKPOINT_EVERY, GRACE, JobPod

PATIENCE = (GRACE + 30) * SECOND
WAITS = {"wait", "check"}


class Supervisor:
    """Looks after the jobs on one window's pools, or with no window on the user's."""

    def __init__(self, world, plan, window):
        self.world, self.clock, self.cloud, self.kubernetes = world, world.clock, world.cloud, world.kubernetes
        self.window, self.units = window, plan.units(window.suffix if window else "")

    def supervise(self, patience=0 * SECOND, on=None, **options):
        """Take turns until nothing is due. `on` names the slices whose jobs are meant."""
        units = [unit for unit in self.units if on is None or any(one.name in on for one in unit.slices)]
        deadline, rounds = self.clock.now + patience, 0
        while units:
            due = yield from self.turn(units, **options)
            rounds += bool(due - WAITS)
            if not due or rounds > 10 or (due == {"wait"} and self.clock.now >= deadline):
                return
            options |= {} if "again" in due else {"attended": False}
            yield LOOK_EVERY if due <= WAITS else SECOND / 10

    def last_look(self, closing=()):
        if not any(job.is_on or job.has_open_attempt for job in self.world.record.jobs.values()):
            return
        if self.world.random.random() < 0.1:
            self.clock.say("the last look times out")
            return
        is_all = CLUSTER in closing
        names = [unit.name for unit in self.units if is_all or any(one.name in closing for one in unit.slices)]
        with suppress(Failed):
            yield from self.supervise(may_start=False, closing=names)

    def turn(self, units, **options):
        """Look, record the decisions and give the orders. Anything can happen between the three."""
        world, oracle = self.world, self.world.jobs
        before = {name: job.model_copy() for name, job in world.read().jobs.items()}
        look = self._look(options)
        seen = {unit.name: self.kubernetes.see(unit.name) for unit in units}
        truths = {unit.name: oracle.look(unit, look) for unit in units}
        if world.random.random() < 0.3:
            yield SECOND
        record, due = world.read(), {}
        for unit in [
            unit for unit in units if supervision.is_unchanged(before.get(unit.name), record.jobs.get(unit.name))
        ]:
            supervision.advance(record, unit, seen[unit.name], look)
            if job := record.jobs.get(unit.name):
                self._say(unit.name, before.get(unit.name), job)
            due[unit.name] = unit, job, supervision.orders(record, unit, seen[unit.name], look)
            oracle.check_decision(truths[unit.name], before.get(unit.name), *due[unit.name][1:])
        kinds = {order for *_, orders in due.values() for order in orders}
        if kinds - {"wait"}:
            yield SECOND
            self.clock.rouse()
        for unit, job, orders in due.values():
            self._act(unit, job, orders, truths[unit.name])
        if len(due) < len(units):
            world.counts["races between supervisors"] += 1
            kinds.add("again")
        return kinds

    def _look(self, options):
        record, now, cloud = self.world.record, self.clock.now, self.cloud
        cloud.require("kubernetes")
        if CLUSTER not in cloud.pools:
            raise Failed("no cluster")
        window = self.window = self.window and record.windows.get(self.window.id, self.window)
        healths = {}
        for one in (one for unit in self.units for one in unit.slices):
            verdict, latest = record.verdicts.get(f"slice/{one.name}"), window and window.latest(one.name)
            healths[one.name] = judge(cloud.facts(one, window), verdict, latest, now)
        busy = [name for name, pool in cloud.pools.items() if pool.pod and not isinstance(pool.pod, JobPod)]
        return Look(now, window, healths, [unit.name for unit in self.units], busy, **options)

    def _say(self, name, before, job):
        def words(job):
            return job.state, "on" if job.is_on else "off", "launch", job.launch, "failures", len(job.failures)

        if before is None or words(before) != words(job):
            self.clock.rouse()
            self.clock.say("job", name, "for", self.window and self.window.id, *words(job), job.detail)

    def _act(self, unit, job, orders, truth):
        kubernetes, pools = self.kubernetes, self.cloud.pools
        self.cloud.require("kubernetes")
        for name, basis in job.slices.items() if job and job.is_on else ():
            pool = pools.get(name)
            if pool and str(pool.nodes) == basis and any(one.name == name for one in unit.slices):
                pool.labelled = pool.nodes
        workload = kubernetes.workloads.get(unit.name)
        # An order names the very object that was seen.
        for order in orders if workload is truth.workload and CLUSTER in pools else ():
            if order != "wait":
                self.clock.say("order:", order, unit.name)
            if order == "create":
                limit, window = max(unit.job.restarts - len(job.failures), 0), self.window.id if self.window else ""
                self.world.jobs.started(kubernetes.create(unit, job.launch, job.slices, window, limit), job, truth)
            elif order == "check":
                self._follow_collective(unit, job.collective)
            elif order == "resume":
                workload.is_suspended = False
                self.world.jobs.started(workload, job, truth)
                self.world.counts["jobs resumed"] += 1
            elif order in ("suspend", "delete"):
                self.world.jobs.stopped(workload)
                getattr(kubernetes, order)(workload)
            elif order == "hurry":
                for pod in kubernetes.pods:
                    if pod.grace and pod.workload.unit.name == unit.name:
                        kubernetes.signal(pod, supervision.SHORT_GRACE)

    def _follow_collective(self, unit, trial):
        """It ends at the first look after it began. A job's first fails now and then, as does any that lacks a host."""
        world, story = self.world, self.world.jobs.stories[unit.name]
        stored = world.read().jobs.get(unit.name)
        if trial and stored and stored.collective == trial and self.clock.now > trial.time + SECOND:
            pools = [self.cloud.pools.get(name) for name in trial.slices]
            has_passed = all(pool and pool.is_ready for pool in pools) and (
                story.collective_failed or world.random.random() < 0.8
            )
            world.jobs.checked_together(unit.name, trial.slices, has_passed)
            result = {"state": "passed" if has_passed else "failed", "time": self.clock.now}
            stored.collective = trial.model_copy(update=result)


class Keeper(Process):
    """The loop that goes on beside a watch or a drain."""

    def __init__(self, world, run, window_id):
        super().__init__(f"the keeper of {run.name}", run)
        self.world, self.window_id, self.is_between_looks = world, window_id, False
        world.clock.start(self, self._keep())

    def notice_node(self):
        if self.is_between_looks:
            self.world.clock.wake(self, self.world.clock.now + 2 * SECOND)

    def _keep(self):
        world, clock = self.world, self.world.clock
        while self.parent.is_alive and (window := world.record.windows.get(self.window_id)):
            changes, due, self.is_between_looks = clock.changes, set(), False
            supervisor = Supervisor(world, world.plans[window.config], window)
            if CLUSTER in world.record.owners and window.state in ("open", "draining"):
                with suppress(Failed):
                    self._give_notices(window, supervisor.units)
                    due = yield from supervisor.turn(supervisor.units, may_start=supervision.may_start_jobs(window))
                self._send_alerts(supervisor.units)
            self.is_between_looks = True
            if due - WAITS:
                yield SECOND
            else:
                yield (
                    LOOK_EVERY
                    if changes != clock.changes or "check" in due
                    else Doze(self._next_timer(window, supervisor.units))
                )

    def _give_notices(self, window, units):
        world, graces = self.world, {unit.name: unit.grace for unit in units}
        if not window.maintenance:
            return
        world.cloud.require("record", "kubernetes")
        pods = [pod for pod in world.kubernetes.pods if not (pod.ended or pod.grace or pod.evict_at)]
        slices_of = defaultdict(set)
        for pod in pods:
            slices_of[pod.workload.unit.name].add(pod.pool.name)
        due = maintenance.notices(window, slices_of, graces, world.clock.now, 1)
        for pod in pods:
            if not pod.maintenance_notice and (time := due.get(pod.workload.unit.name)):
                world.clock.rouse()
                pod.maintenance_notice = time

    def _send_alerts(self, units):
        world = self.world
        for unit in units if not {"alerts", "record"} & world.cloud.faults.keys() else ():
            if (job := world.record.jobs.get(unit.name)) and job.alert and job.alert.due <= world.clock.now:
                world.jobs.alert(unit.name, job.alert.kind)
                job.alert = None

    def _next_timer(self, window, units):
        """Return when a look could next find something new, though nothing else has happened."""
        now, times = self.world.clock.now, [window.evict_at, window.open_time + WAIT_FOR_ALL]
        lead = window.terms.checkpoint_period + GRACE * SECOND + maintenance.SLACK
        times += [time for one in window.maintenance.values() for time in (one.start - lead, one.start + HOLD)]
        for unit in units:
            job, workload = self.world.record.jobs.get(unit.name), self.world.kubernetes.workloads.get(unit.name)
            times.append(job and job.alert and job.alert.due)
            times.append(job and job.collective and job.collective.time + first_start.AGAIN_AFTER)
            if job and job.is_on and workload:
                times += [pod.notice for pod in workload.pods.values()]
                times.append(workload.stalled_since and unit.job.stall_after and now + 2 * MINUTE)
                if job.grow_after is not None and workload.is_training:
                    commits = self.world.kubernetes.commits_of(workload)
                    times.append(workload.training_since + (commits + 1) * CHECKPOINT_EVERY)
        return min((time for time in times if time and time > now), default=NEVER)
