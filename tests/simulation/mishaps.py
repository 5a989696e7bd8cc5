"""The moves of a history in which something goes wrong."""

from hightide.windows.timetable import DEADLINE
from tests.simulation import user
from tests.simulation.clock import HOUR, MINUTE, NEVER, SECOND
from tests.simulation.kubernetes import NOT_READY_AFTER
from tests.simulation.supervisor import Keeper
from tests.simulation.world import Run


class Mishaps:
    """A part of `History`."""

    def _paid_pool(self):
        pools = [pool for pool in self.cloud.pools.values() if pool.slice and pool.nodes and not pool.is_deleting]
        return self.pick(pools) if pools else None

    def _fault(self, *kinds):
        self.world.begin_fault(self.pick(kinds), self.pick((1, 4, 12, 12, 25, 50)) * MINUTE)

    def _dry_up(self):
        """Sources run out of machines: the first few, or all in the zone of a slice that then needs new ones."""
        sources, length = self._plan().sources, self.pick((12, 50, 240, 900)) * MINUTE
        pool = self._paid_pool() if self.chance(0.7) else None
        in_its_zone = [source for source in sources if pool and source.zone == pool.slice.zones[0]]
        for source in in_its_zone or sources[: self.world.random.randint(1, len(sources))]:
            self.world.begin_fault(f"no {source}", length)
        if pool:
            self._strike(pool)

    def _maintain(self):
        if pool := self._paid_pool():
            self.world.maintenance.begin(pool)

    def lose_host(self):
        """A host dies for good, or returns, or is replaced by GKE."""
        if pool := self._paid_pool():
            self._strike(pool)

    def _strike(self, pool):
        if self.is_settling or pool.is_dying:
            return
        not_ready = self.clock.now + NOT_READY_AFTER * bool(self.job)
        self._kill_host(pool)
        self.clock.at(not_ready, self._lose_host, pool)
        if self.chance(0.4):
            self.clock.at(not_ready + self.pick((10, 90, 500)) * SECOND, self._return_host, pool)

    def _kill_host(self, pool):
        pool.is_dying = True
        if self.job:
            self.clock.say("a host dies in", pool.name)
            self.world.kubernetes.kill_host(pool)

    def _lose_host(self, pool):
        self.world.upset()
        self.clock.say("a host is lost in", pool.name)
        pool.lost_host, pool.is_dying = True, False
        for process in self.clock.processes:
            if isinstance(process, Keeper):
                process.notice_node()
        if pool.pod and pool.slice.stem.startswith("tpu"):
            pool.pod.is_broken = True

    def _return_host(self, pool):
        if self.cloud.has_capacity(pool.slice):
            self.world.upset()
            self.clock.say("the host returns to", pool.name)
            pool.lost_host = False
            if self.chance(0.5):
                pool.nodes, pool.bad_chip = next(self.cloud.uids), self.chance(0.3)

    def meddle(self):
        """Someone cordons a node or deletes a pool, or the cluster, without hightide."""
        if not (pool := self._paid_pool()) or self.cloud.faults:
            return
        self.world.upset()
        self.world.counts["changes made by hand"] += 1
        if self.chance(0.4):
            self.clock.say("by hand: cordon", pool.name)
            pool.cordon = "other"
        else:
            self.clock.say("by hand:")
            for one in [pool] if self.chance(0.6) else list(self.cloud.pools.values()):
                self.cloud.delete(one)

    def spoil_new_nodes(self):
        self._fault("stockout", "stockout", "bad chips", "image")
        if self.chance(0.5):
            self.lose_host()

    def break_an_api(self):
        self._fault("gke", "kubernetes", "denied", "record", "alerts")
        if self.chance(0.3):
            self.lose_host()

    def move_reservation(self):
        """It starts earlier or later, ends later, or is ended now and its machines reclaimed."""
        now = self.clock.now.replace(second=0)
        if not (names := [name for name, (_, end) in self.cloud.reservations.items() if end > self.clock.now]):
            return self._chain(self._plan().shape)
        self.world.upset()
        start, end = self.cloud.reservations[name := self.pick(names)]
        shift = self.pick((20 * MINUTE, 5 * HOUR))
        if start > self.clock.now:
            shift *= -1 if start - shift > now and self.chance(0.4) else 1
            start, end = start + shift, end + shift
        else:
            end = end + shift if self.chance(0.5) else max(now, start + MINUTE)
        self.cloud.reservations[name] = start, end
        self.clock.say(name, "is now", start, end)
        for pool in self.cloud.pools.values() if end <= now else ():
            if pool.slice and pool.slice.reservation and pool.slice.reservation.name == name and pool.nodes:
                self._kill_host(pool)
                self._lose_host(pool)
        return None

    def stop_worker(self):
        self.world.begin_fault("worker", self.pick((2, 8, 15, 40, 40, 300, 3000)) * MINUTE)
        if self.chance(0.3):
            self.lose_host()
        if self.chance(0.4):
            self.clock.at(self.cloud.faults["worker"] - 10 * MINUTE, self._command, user.down_overdue)

    def kill(self):
        """Kill a process now, or the next of some kinds between two of its steps."""
        running = [process for process in self.clock.processes if not process.parent]
        if running and self.chance(0.5):
            self.pick(running).fuse = self.world.random.randrange(4)
            self.clock.rouse()
        for kind in self.world.random.sample(("stage", "open", "watch", "drain", "close", "command"), 2):
            self.world.fuses[kind] = self.world.random.randrange(8)

    def lose_or_repeat_run(self):
        runs, booking = self.world.runs, self._booking()
        if not (keys := [key for key, run in runs.items() if booking and run.window == booking.id]):
            return
        self.world.upset(hinders=True)
        run = runs[key := self.pick(keys)]
        if run.state in ("scheduled", "restarting") and self.chance(0.7):
            self.clock.say("lost:", run.name)
            self.world.counts["runs lost"] += 1
            self.world.costs.block()
            self.oracle.guarded = NEVER
            run.state = "ended"
            runs.pop(key if self.chance(0.5) else "", None)
            self.world.revive_soon()
        elif run.flow != DEADLINE and "worker" not in self.cloud.faults:
            self.clock.say("repeated:", run.name)
            self.world.counts["runs repeated"] += 1
            self.world.start_run(Run(run.window, run.name, run.flow))

    def lose_record(self):
        self.world.upset(hinders=True)
        self.clock.say("the record is lost")
        self.world.counts["records lost"] += 1
        self.world.lose_record()
        self.world.revive_soon()
