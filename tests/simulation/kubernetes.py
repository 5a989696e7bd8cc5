"""Jobs, JobSets, their pods and the program in them, after what the real controllers were seen to do."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from hightide.state.record import CLUSTER
from hightide.workloads.attempts import Progress
from hightide.workloads.seen import Live, Seen
from tests.simulation.clock import EPOCH, HOUR, MINUTE, SECOND
from tests.simulation.cloud import Pod

NOT_READY_AFTER, COLLECTED_AFTER, PODS_START_IN = 50 * SECOND, 54 * SECOND, 15 * SECOND
SURVIVORS_ABORT_AFTER = (SECOND, SECOND, 87 * SECOND, 10 * MINUTE)
WAITS_FOR_PEERS, CHECKPOINT_EVERY, GRACE = 5 * MINUTE, 10 * MINUTE, 300


@dataclass(frozen=True)
class Program:
    on_notice: str
    """`goes on`, `exits 0` or `crashes`."""
    time_to_exit: timedelta
    """After SIGTERM."""
    exits_0_on_signal: bool
    """It is its image's entry point, so nothing turns its status into 143."""
    fates: tuple
    """One of them is drawn whenever it begins to train."""


@dataclass(eq=False, repr=False, kw_only=True)
class JobPod(Pod):
    """All the pods of a job on one slice."""

    uid: int
    workload: object
    pool: object
    nodes: int
    ended: datetime | None = None
    """When those on living hosts did."""
    grace: int = 0
    """Set once they are deleted."""
    has_dead_host: bool = False
    """That host's pod stays, as Running, until the host is back or its node is collected."""
    is_orphaned: bool = False
    """Their nodes are deleted or replaced."""
    blocks: bool = False
    """A restart of their JobSet waits until they are gone."""
    maintenance_notice: datetime | None = None

    @property
    def notice(self):
        return self.evict_at or self.maintenance_notice

    @property
    def is_stranded(self):
        return self.has_dead_host and (self.pool.lost_host or self.is_orphaned)


@dataclass(eq=False, repr=False)
class Workload:
    """A Job or a JobSet."""

    uid: str
    unit: object
    launch: int
    slices: dict
    window: str
    limit: int
    failures: int = 0
    is_suspended: bool = False
    end: str = ""
    pods: dict = field(default_factory=dict)
    """By slice, those of the present attempt."""
    life: int = 0
    """Counts its attempts, so that a timer of an earlier one does nothing."""
    is_starting: bool = False
    training_since: datetime | None = None
    stalled_since: datetime | None = None
    is_hung: bool = False
    has_read_notice: bool = False

    @property
    def is_active(self):
        return not (self.is_suspended or self.end)

    @property
    def is_training(self):
        return bool(self.training_since) and not self.stalled_since


class Kubernetes:
    def __init__(self, world, program, lose_host):
        self.world, self.clock, self.cloud, self.pick = world, world.clock, world.cloud, world.random.choice
        self.program, self.lose_host = program, lose_host
        self.workloads, self.pods, self.commits = {}, [], 0

    def see(self, name):
        """Return what `workloads/observe.py` would."""
        now, workload = self.clock.now, self.workloads.get(name)
        pods = [pod for pod in self.pods if pod.workload.unit.name == name]
        first = next((pod for pod in reversed(pods) if pod.pool.name == min(pod.workload.slices)), None)
        progress = None
        if first and not (first.grace and first.ended):
            last = first.workload.training_since and (first.workload.stalled_since or now)
            steps = [(last, (last - EPOCH) // SECOND)] if last else []
            progress = Progress(str(first.uid), first.started, first.ended, steps, is_stopping=bool(first.grace))
        return Seen(
            workload and self._live(workload, [pod for pod in pods if pod.workload is workload]),
            stopping=max((pod.grace for pod in pods if not pod.ended), default=0),
            progress=progress,
            checkpoint=self.commits + (self.commits_of(workload) if workload else 0),
        )

    def _live(self, workload, pods):
        phase = "suspended" if workload.is_suspended else "running" if workload.training_since else "pending"
        return Live(
            workload.uid,
            workload.launch,
            workload.end or phase,
            workload.slices,
            workload.unit.settings,
            workload.window,
            failures=workload.failures,
            restarts_left=workload.limit - workload.failures,
            has_pods=any(not (pod.ended or pod.grace) for pod in pods),
            has_lost_pods=workload.end == "complete" and sum(not pod.grace for pod in pods) < len(workload.slices),
            is_disrupted=any(pod.is_stranded for pod in pods),
            evict_at=min((pod.notice for pod in pods if pod.notice), default=None),
            is_notice_of_maintenance=not any(pod.evict_at for pod in pods),
        )

    def commits_of(self, workload):
        since = workload.training_since
        return ((workload.stalled_since or self.clock.now) - since) // CHECKPOINT_EVERY if since else 0

    # What hightide asks for.

    def create(self, unit, launch, slices, window, limit):
        uid = str(next(self.cloud.uids))
        self.workloads[unit.name] = Workload(uid, unit, launch, dict(slices), window, limit)
        return self.workloads[unit.name]

    def delete(self, workload):
        del self.workloads[workload.unit.name]
        self._end_attempt(workload)
        for pod in self.pods:
            pod.grace = pod.grace or GRACE * (pod.workload is workload)

    def suspend(self, workload):
        if workload.is_active:
            self._end_attempt(workload)
        workload.is_suspended = True

    def signal(self, pod, grace):
        """Delete pods, or shorten their grace. A program that waits for a dead host cannot save, and hangs on."""
        if not pod.ended and (not pod.grace or grace < pod.grace):
            pod.grace, pod.is_broken = grace, True
            is_stuck = pod.workload.stalled_since
            pause = grace * SECOND if is_stuck else min(self.program.time_to_exit, grace * SECOND)
            self.clock.at(self.clock.now + pause, self._exit, pod)

    # What happens by itself.

    def kill_host(self, pool):
        if isinstance(pod := pool.pod, JobPod):
            pod.has_dead_host = pod.is_broken = True
            workload = pod.workload
            if pod in workload.pods.values():
                workload.stalled_since = workload.stalled_since or self.clock.now
                self._later(self.pick(SURVIVORS_ABORT_AFTER), workload, self._fail, "loss")

    def sync(self):
        """Do what the controllers would about the latest change."""
        if CLUSTER not in self.cloud.pools:
            for workload in list(self.workloads.values()):
                self.world.jobs.stopped(workload)
                self.delete(workload)
            self.pods.clear()
        for pod in self.pods.copy():
            self._follow_nodes(pod)
        self.pods = [pod for pod in self.pods if pod.has_dead_host or not (pod.ended and pod.grace)]
        for workload in self.workloads.values():
            if not workload.is_active:
                continue
            if not (workload.training_since or workload.is_starting) and self._free_pools(workload):
                workload.is_starting = True
                self._later(PODS_START_IN, workload, self._start_pods)
            if workload.is_training and not workload.has_read_notice:
                self._read_notice(workload)

    def _follow_nodes(self, pod):
        pool = pod.pool
        if pool.is_deleting or pool.nodes != pod.nodes or self.cloud.pools.get(pool.name) is not pool:
            if not pod.is_orphaned:
                pod.is_orphaned, pod.grace = True, pod.grace or GRACE
                self._exit(pod)
                self.clock.at(self.clock.now + COLLECTED_AFTER, self._collect, pod)
        elif pod.has_dead_host and not (pool.lost_host or pool.is_dying):
            self._collect(pod)
            if pod in pod.workload.pods.values():
                self._fail(pod.workload, "loss")

    def _collect(self, pod):
        if pod.has_dead_host:
            self.clock.rouse()
            pod.has_dead_host = False

    def _free_pools(self, workload):
        # BlockingRecreate waits for every pod of the attempt that failed, even on a dead host.
        if any(pod.workload is workload and pod.grace and pod.blocks for pod in self.pods):
            return []
        pools = (self.cloud.pools.get(name) for name in workload.slices if name not in workload.pods)
        return [pool for pool in pools if pool and pool.is_whole and pool.labelled == pool.nodes and not pool.pod]

    def _start_pods(self, workload):
        workload.is_starting, is_first = False, not workload.pods
        for pool in self._free_pools(workload):
            self.world.jobs.check_start(workload, pool)
            pod = JobPod(self.clock.now, uid=next(self.cloud.uids), workload=workload, pool=pool, nodes=pool.nodes)
            pool.pod = workload.pods[pool.name] = pod
            self.pods.append(pod)
        if len(workload.pods) == len(workload.slices):
            self.clock.say(workload.unit.name, "trains on", *workload.slices)
            workload.training_since = self.clock.now
            pause = self.pick((30 * SECOND, 3 * MINUTE, 12 * MINUTE, 25 * MINUTE, HOUR))
            self._later(pause, workload, self._meet_fate, self.pick(self.program.fates))
        elif workload.pods and is_first:
            self._later(WAITS_FOR_PEERS, workload, self._give_up)
        for pod in workload.pods.values():
            if pod.pool.is_dying and not pod.has_dead_host:
                self.kill_host(pod.pool)

    def _give_up(self, workload):
        if not workload.training_since:
            self._fail(workload, "peers")

    def _meet_fate(self, workload, fate):
        if not workload.is_training:
            return
        self.clock.say(workload.unit.name, fate)
        if fate == "crashes":
            self._fail(workload, "program")
        elif fate == "hangs":
            workload.stalled_since, workload.is_hung = self.clock.now, True
            self.world.jobs.hung(workload)
        elif fate == "finishes":
            self.world.jobs.finished(workload)
            self._complete(workload)
        elif fate == "loses a host":
            self.lose_host(self.pick(list(workload.pods.values())).pool)

    def _read_notice(self, workload):
        if any(pod.notice for pod in workload.pods.values()):
            workload.has_read_notice = True
            if self.program.on_notice != "goes on":
                self._later(self.pick((10, 200)) * SECOND, workload, self._leave)

    def _leave(self, workload):
        if workload.is_training:
            self.clock.say(workload.unit.name, self.program.on_notice, "on its notice")
            self._exit_0(workload) if self.program.on_notice == "exits 0" else self._fail(workload, "notice")

    def _exit(self, pod):
        """Pods that were deleted have ended. Unless their own controller deleted them, that ends the attempt."""
        if pod.ended:
            return False
        workload = pod.workload
        self._end_pod(pod)
        if pod in workload.pods.values():
            # The signal to one host reaches all of them.
            is_clean = workload.is_training and self.program.exits_0_on_signal
            self._exit_0(workload) if is_clean else self._fail(workload, "notice" if pod.notice else "loss")
        return None

    def _exit_0(self, workload):
        self.world.counts["jobs that exited 0 when stopped"] += 1
        self._complete(workload)

    def _complete(self, workload):
        for pod in workload.pods.values():
            self._end_pod(pod)
        workload.end = "complete"
        self._end_attempt(workload)

    def _fail(self, workload, cause):
        self.clock.say(workload.unit.name, "fails:", cause)
        self.world.jobs.failed(workload, cause)
        workload.failures += 1
        workload.end = "failed" * (workload.failures > workload.limit)
        pods = list(workload.pods.values())
        self._end_pod(first := next((pod for pod in pods if pod.has_dead_host), pods[0]))
        self._end_attempt(workload)
        # The pods that failed stay, except where a JobSet restarts.
        if workload.unit.is_jobset and not workload.end:
            first.grace = GRACE
            for pod in pods:
                pod.blocks = True

    def _end_pod(self, pod):
        self.clock.rouse()
        pod.ended = pod.ended or self.clock.now
        if pod.pool.pod is pod:
            pod.pool.pod = None

    def _end_attempt(self, workload):
        self.commits += self.commits_of(workload)
        for pod in workload.pods.values():
            self.signal(pod, GRACE)
        workload.pods, workload.life = {}, workload.life + 1
        workload.training_since = workload.stalled_since = None
        workload.is_starting = workload.is_hung = workload.has_read_notice = False

    def _later(self, pause, workload, function, *arguments):
        def call(life):
            if workload.life != life:
                return False
            self.clock.rouse()
            return function(workload, *arguments)

        self.clock.at(self.clock.now + pause, call, workload.life)
