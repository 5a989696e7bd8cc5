"""What the tasks do to the cloud and the record when a run or a command has decided."""

from contextlib import suppress

from hightide.state import checks as stored
from hightide.state.checks import Verdict
from hightide.state.record import CLUSTER, Release
from hightide.state.windows import Event
from hightide.windows import turns
from hightide.windows.actions import Check, Delete, Evict, Fill, GiveNotice, Open, Repair, Stage
from tests.simulation import fallback
from tests.simulation.clock import MINUTE, SECOND, Failed
from tests.simulation.kubernetes import JobPod
from tests.simulation.oracle import EITHER, USER, WINDOWS
from tests.simulation.supervisor import PATIENCE, Supervisor

RELEASE = Release(flavor="any", quota={})
RESULTS = {
    "": stored.Check(kind="devices", target="slice", status="passed"),
    **{
        cause: stored.Check(kind="devices", target="slice", status="failed", cause=cause, reason=cause)
        for cause in ("nodes", "image", "count")
    },
}


def carry_out(world, begun, booking):
    """Do the work that `begin_locked` returned. The oracle judges it by the moment at which it was decided."""
    window, cloud = begun[0].window, world.cloud
    tasks = Tasks(world, world.plans[window.config], window, booking)
    for one in begun:
        _judge(world, one.action, booking)
    error, checks = None, [one for one in begun if isinstance(one.action, Check)]
    try:
        yield SECOND
        for one in begun:
            if one not in checks:
                yield from _do(tasks, one.action)
                yield SECOND
                world.clock.rouse()
                turns.conclude(world.read(), one, True, world.clock.now)
                begun = [other for other in begun if other is not one]
        to_fill = [one.action.slice for one in checks if isinstance(one.action, Fill)]
        yield from tasks.fill_and_check([one.action.slice for one in checks], to_fill)
    except Failed as failure:
        error = failure
    world.clock.rouse()
    cloud.require("record")
    for one in begun:
        turns.conclude(world.record, one, not error, world.clock.now)
    if error:
        raise error


def _judge(world, action, booking):
    pools, oracle = world.cloud.pools, world.oracle
    match action:
        case Stage() | Open():
            booking.has_begun = True
            world.counts["windows opened"] += isinstance(action, Open) and not booking.has_opened
            booking.has_opened |= isinstance(action, Open)
        case Repair() if action.slice in pools:
            oracle.check_repair(booking, pools[action.slice], action.is_free)
            kind = "preempted slices refilled" if pools[action.slice].nodes else "stockouts waited out"
            world.counts[kind if action.is_free else "repairs"] += 1
        case Evict():
            for pool in _evicted(pools, action):
                oracle.check_eviction(booking, pool)
        case Delete():
            oracle.check_removal(booking, action.pools)
            world.counts["closes that left the cluster to another owner"] += CLUSTER not in action.pools


def _evicted(pools, action):
    notices = {name: pools[name].pod.evict_at for name in action.others if name in pools and pools[name].pod}
    warned = [name for name, evict_at in notices.items() if evict_at and evict_at <= action.time]
    return [pools[name] for name in (*action.pools, *warned) if name in pools]


def _do(tasks, action):
    cloud = tasks.cloud
    match action:
        case Stage():
            yield from tasks.create_base()
            for slice_ in tasks.slices.values():
                if slice_.reservation and slice_.name not in cloud.pools:
                    tasks.create(slice_.name, slice_)
        case Open():
            yield from tasks.bring_up()
        case Repair():
            yield from tasks.delete([action.slice])
        case GiveNotice():
            cloud.require("gke", "kubernetes")
            for pool in tasks.existing([*action.paid, *action.others]):
                pool.cordon = pool.cordon or "ours" * (pool.name in action.paid)
                if pool.pod:
                    pool.pod.evict_at = action.evict_at
        case Evict():
            cloud.require("gke", "kubernetes")
            pods = {pool: pool.pod for pool in _evicted(cloud.pools, action)}
            yield from tasks.supervisor.last_look()
            tasks.clock.rouse()
            for pool, pod in pods.items():
                if isinstance(pod, JobPod):
                    tasks.world.kubernetes.signal(pod, max((tasks.window.close_time - tasks.clock.now) // SECOND, 1))
                elif pool.pod is pod:
                    pool.pod = None
        case Delete():
            for pool in tasks.existing(action.pools) if not {"gke", "kubernetes"} & cloud.faults.keys() else ():
                if isinstance(pool.pod, JobPod):
                    pool.pod.evict_at = pool.pod.evict_at or tasks.clock.now
            yield from tasks.supervisor.last_look(action.pools)
            if CLUSTER in action.pools:
                yield from tasks.tear_down()
            else:
                cloud.require("gke", "denied")
                for pool in tasks.existing(action.pools):
                    cloud.delete(pool)


class Tasks:
    def __init__(self, world, plan=None, window=None, owner=USER):
        self.world, self.clock, self.cloud = world, world.clock, world.cloud
        self.plan, self.window_id, self.owner = plan, window.id if window else "", owner
        self.slices = {one.name: one for one in plan.paid(window.suffix if window else "")} if plan else {}
        self.taken_over, self.window = {}, window
        self.supervisor = plan and Supervisor(world, plan, window)
        if plan and owner is not USER:
            world.windows_work = self
        self.users_had = [name for name, pool in self.cloud.pools.items() if pool.owner in (USER, EITHER)]

    def existing(self, names):
        return [self.cloud.pools[name] for name in names if name in self.cloud.pools]

    def create(self, name, slice_=None):
        """Create a pool. A command may have given it to another owner since this work began."""
        owner = self.taken_over.get(name, self.owner)
        while owner is not USER and owner.successor:
            owner = owner.successor
        if slice_ is None and self.owner is USER:
            owner = EITHER if name in self.taken_over else USER
        elif slice_ is None:
            owner = EITHER if owner is USER or name in self.users_had else WINDOWS
        return self.cloud.create(name, self.window_id, owner, slice_)

    def wait_for(self, names):
        while busy := [pool.busy_until for pool in self.existing(names) if pool.busy_until]:
            yield max(busy) - self.clock.now
        self.cloud.require("gke")

    def bring_up(self, attended=False):
        yield from self.create_base()
        yield from self.fill_and_check(self.slices, self.slices, attended)

    def fill_and_check(self, names, to_fill, attended=False):
        """A slice with a fallback goes through its search even if it is only to be checked."""
        searching = [name for name in names if self.slices[name].pool.fallback]
        yield from self.fill([name for name in to_fill if name not in searching])
        lacking = (yield from fallback.find(self, searching, attended)) if searching else []
        yield from self.check([name for name in names if name not in lacking], attended)

    def create_base(self):
        for names in [CLUSTER], self.plan.shared:
            yield from self.wait_for(names)
            for name in names:
                if name not in self.cloud.pools:
                    self.create(name)
            yield from self.wait_for(names)
        self.cloud.require("kubernetes")

    def fill(self, names):
        if not names:
            return
        yield from self.wait_for(names)
        for name in names:
            pool, slice_ = self.cloud.pools.get(name), self.slices[name]
            if pool and (pool.nodes or pool.is_stocked_out):
                continue
            if self.cloud.has_capacity(slice_):
                self.mark(name, "starting")
                self.cloud.fill(pool or self.create(name, slice_))
            else:
                self.mark(name, "waiting")
        yield from self.wait_for(names)
        for pool in self.existing(names):
            if pool.is_stocked_out:
                self.mark(pool.name, "waiting")

    def check(self, names, attended=False):
        running = []
        for pool in self.existing(names):
            if not pool.nodes or pool.is_deleting or pool.is_tainted:
                continue
            self.cloud.require("gke", "kubernetes")
            self.clock.rouse()
            if pool.cordon == "ours":
                pool.cordon = ""
                if pool.pod:
                    pool.pod.evict_at = None
            verdict = self.world.read().verdicts.get(f"slice/{pool.name}")
            if verdict and verdict.basis == str(pool.nodes) and not verdict.failed:
                if pool.is_whole:
                    self.release(pool.name)
            elif not pool.pod:
                self.mark(pool.name, "validating")
                running.append((pool, pool.nodes))
        if running:
            yield MINUTE
            self.cloud.require("gke", "kubernetes", "record")
            self.clock.rouse()
        for pool, nodes in running:
            is_intact = pool.is_whole and pool.nodes == nodes
            cause = "nodes" if not is_intact else "image" if "image" in self.cloud.faults else "count" * pool.bad_chip
            verdict = Verdict(basis=str(nodes), checks=[RESULTS[cause]], time=self.clock.now)
            self.world.record.verdicts[f"slice/{pool.name}"] = verdict
            pool.passed_on = -1 if cause else nodes
            if cause:
                self.world.counts["failed checks"] += 1
                self.world.record.released.pop(pool.name, None)
                self.mark(pool.name, "dead")
            else:
                self.cloud.validated.add(nodes)
                self.release(pool.name)
        with suppress(Failed):
            yield from self.supervisor.supervise(PATIENCE, on=names, attended=attended)

    def release(self, name):
        self.world.read().released[name] = RELEASE
        self.mark(name, "usable")

    def mark(self, name, state):
        if (window := self.world.read().windows.get(self.window_id)) and window.is_unfinished:
            self.clock.rouse()
            window.add(Event(time=self.clock.now, slice=name, state=state))

    def delete(self, names):
        self.clock.rouse()
        for pool in self.existing(names):
            self.cloud.delete(pool)
        yield from self.wait_for(names)

    def tear_down(self):
        self.cloud.require("gke")
        yield from self.delete([name for name in self.cloud.pools if name != CLUSTER])
        yield from self.delete([CLUSTER])
        record = self.world.read()
        record.owners, record.verdicts, record.released, record.choices = {}, {}, {}, {}
