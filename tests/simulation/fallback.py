"""What `Finder` does to the cloud and the record when the production `Search` has decided."""

from hightide.planning.sources import slices_needed, zone_mates
from hightide.spec.slices import alternatives, on_source
from hightide.state.windows import Choice
from hightide.windows import search
from hightide.windows.capacity import PATIENCE_MINUTES
from tests.simulation.clock import MINUTE, NEVER, SECOND
from tests.simulation.oracle import USER, require


def find(tasks, names, attended):
    """Search for all these slices at once. Return those that may not go on to their check."""
    config, everything = tasks.plan.config, list(tasks.slices.values())
    mates = {name: zone_mates(config, tasks.slices[name], everything) for name in names}
    groups = {group[0].name: group for group in mates.values()}
    yield from _side_by_side(tasks.clock, [Finder(tasks, group, attended).find() for group in groups.values()])
    record = tasks.world.read()
    return [name for name in names if search.why_not_filled(record, name, [mate.name for mate in mates[name]])]


def _side_by_side(clock, processes):
    due = dict.fromkeys(processes, clock.now)
    while due:
        process = min(due, key=due.get)
        if due[process] > clock.now:
            yield due[process] - clock.now
        pause = next(process, None)
        due[process] = clock.now + (pause or 0 * SECOND)
        due.pop(process if pause is None else None, None)


class Finder:
    def __init__(self, tasks, group, attended):
        self.tasks, self.world, self.clock, self.cloud = tasks, tasks.world, tasks.clock, tasks.cloud
        self.config, self.slices, self.filled = tasks.plan.config, {one.name: one for one in group}, {}
        self.give_way_at = NEVER if attended else self.clock.now + PATIENCE_MINUTES * MINUTE

    def find(self):
        first, choices = next(iter(self.slices.values())), self.world.read().choices
        waits = [(one.source, one.asked.time_to_wait) for one in alternatives(self.config, first)]
        steps = search.Search(list(self.slices), slices_needed(self.config, first.pool), waits)
        steps.resume([choices[name] for name in self.slices if name in choices], self.clock.now)
        self.cloud.require("gke", "kubernetes")
        for pool in self.tasks.existing(self.slices):
            if pool.nodes and not pool.is_deleting:
                choice = choices.get(pool.name)
                is_known = choice and choice.source == pool.slice.source
                self._settle(pool.name, choice if is_known else Choice(source=pool.slice.source, since=self.clock.now))
        while step := steps.next_step(self.filled, self._in_use(), self.clock.now):
            if isinstance(step, search.GiveUp):
                yield from self._give_up(step.slices)
            elif (yield from self._ask(step)):
                self.world.counts["searches that gave way"] += 1
                return
        for name in self.slices.keys() - self.filled.keys():
            self.world.read().forget_slice(name)

    def _in_use(self):
        self.cloud.require("kubernetes")
        return [pool.name for pool in self.tasks.existing(self.filled) if pool.pod]

    def _ask(self, ask):
        choice, choices = Choice(source=ask.source, since=ask.since), self.world.read().choices
        yield from self._delete(
            pool.name
            for pool in self.tasks.existing(ask.slices)
            if pool.slice.source != ask.source or pool.is_deleting or getattr(choices.get(pool.name), "is_filled", 0)
        )
        for name in ask.slices:
            self._record(name, choice)
        yield SECOND
        while True:
            waiting = [name for name in ask.slices if name not in self.filled]
            yield from self.tasks.wait_for(waiting)
            for name in waiting:
                self._request(on_source(self.config, self.slices[name], ask.source))
            yield from self.tasks.wait_for(waiting)
            for name in waiting:
                if (pool := self.cloud.pools.get(name)) and pool.nodes:
                    self._settle(name, choice)
                    self.world.counts["slices that fell back"] += bool(pool.slice.alternative)
                else:
                    self.tasks.mark(name, "waiting")
            if not (waiting := [name for name in waiting if name not in self.filled]):
                return False
            if self.clock.now >= ask.until:
                yield from self._delete(waiting)
                return False
            if self.clock.now > self.give_way_at:
                return True
            yield MINUTE

    def _request(self, slice_):
        """GKE's instance group goes on trying in a stockout, which here takes a new request."""
        pool, has_capacity = self.cloud.pools.get(slice_.name), self.cloud.has_capacity(slice_)
        if (pool and pool.nodes) or (not has_capacity and (slice_.reservation or (pool and pool.is_stocked_out))):
            return
        if not (slice_.asked.waits_for_pods or (pool and pool.is_stocked_out)):
            self.tasks.mark(slice_.name, "starting")
        self.cloud.fill(pool or self.tasks.create(slice_.name, slice_))

    def _settle(self, name, choice):
        window = self.world.read().windows.get(self.tasks.window_id)
        if window and (latest := window.latest(name)) and latest.state == "waiting":
            self.tasks.mark(name, "starting")
        self.filled[name] = choice.source
        self._record(name, choice.model_copy(update={"is_filled": True}))

    def _record(self, name, choice):
        self.clock.rouse()
        self.world.read().choices[name] = choice
        if self.tasks.owner is not USER and (window := self.world.record.windows.get(self.tasks.window_id)):
            window.choose(name, choice)

    def _give_up(self, names):
        self.world.counts["slices that followed their job to another zone"] += len(names)
        for pool in self.tasks.existing(names):
            require(not pool.pod, 3, "a search deletes", pool.name, "under a pod")
        for name in names:
            self.world.read().released.pop(name, None)
        yield from self._delete(names)
        for name in names:
            self.tasks.mark(name, "waiting")
            self.world.read().forget_slice(name)
            del self.filled[name]

    def _delete(self, names):
        if names := list(names):
            yield from self.tasks.delete(names)
        for name in names:
            self.world.read().verdicts.pop(f"slice/{name}", None)
            self.world.record.released.pop(name, None)
