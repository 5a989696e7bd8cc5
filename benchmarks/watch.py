"""hightide's watch over a simulated fleet: the production decisions, at the production intervals."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from benchmarks.bench import configuration
from benchmarks.fleet import HOSTS, Fleet
from hightide.planning.workloads import units_of
from hightide.spec.config import Config
from hightide.spec.slices import Naming, slices
from hightide.state.checks import Verdict
from hightide.state.record import CLUSTER, Record, Release
from hightide.state.windows import Event
from hightide.windows import turns
from hightide.windows.actions import Check, Fill, Repair
from hightide.windows.decide import Observed
from hightide.windows.health import Facts, judge
from hightide.windows.phase import LOOK_SECONDS
from hightide.windows.scheduling import Occasion, draft
from hightide.workloads.keeper import NODE_POLL_SECONDS
from hightide.workloads.seen import Live, Look, Seen
from hightide.workloads.supervision import SHORT_GRACE, Order, decide, orders

START = datetime(2027, 3, 1, tzinfo=UTC)
URGENT_LOOK_SECONDS = 1
LOOK_EVERY = LOOK_SECONDS + 1
"""A look itself takes a second."""


class Watch:
    """It looks every 20 s and carries out one batch of repairs at a time, as `flows/watch.py` does.

    Unless it makes `every_look`, it leaves out the looks that could find nothing new.
    """

    def __init__(
        self, fleet: Fleet, grace: timedelta | None = None, min_slices: int | None = None, every_look: bool = False
    ) -> None:
        self.fleet, self.every_look = fleet, every_look
        end = START + timedelta(days=fleet.assumed.days + 1)
        job = {"name": "train", "run": "workload", "image": "trainer", "pool": "train", "slices": "all"}
        job_keys = {"min_slices": min_slices, "checkpoints": "gs://checkpoints/run"}
        window = {"start": START.isoformat(), "end": end.isoformat(), "repair": {"grace": grace}}
        config = Config.model_validate(configuration(len(fleet.pools), HOSTS, jobs=[job | job_keys], window=window))
        self.window = draft(Occasion(config, START, end), START)
        self.window.state, self.window.opened = "open", True
        self.indexes = {name: index for index, name in enumerate(self.window.slices)}
        self._pools = dict.fromkeys([CLUSTER, *self.indexes], self.window.id)
        self.record = Record(windows={self.window.id: self.window}, owners=self._pools)
        for name in self.indexes:
            self._release(name)
        self._is_working, self._looks = False, Looks(fleet, self._look)
        self._keeper = Keeper(self, config)
        fleet.on_change = self._on_change
        self._looks.in_turn()

    @property
    def now(self) -> datetime:
        return START + timedelta(seconds=self.fleet.now)

    def facts(self) -> Iterator[Facts]:
        for name, pool in zip(self.indexes, self.fleet.pools, strict=True):
            yield Facts(
                name,
                pool="busy" if pool.is_busy else "there" if pool.nodes else "absent",
                nodes=HOSTS * bool(pool.nodes),
                missing="a node is not Ready" * (pool.is_not_ready or not pool.nodes),
                basis=str(pool.nodes),
            )

    def _on_change(self) -> None:
        self._looks.in_turn()
        self._keeper.on_change()

    def _observe(self) -> Observed:
        # The looks that were left out would have noted this.
        self.window.watched = self.now
        return Observed(self._pools, slices={self.window.id: list(self.facts())})

    def _look(self) -> None:
        actions = turns.due(self.record, self._observe(), self.now, self.window.id)
        notes = [action for action in actions if isinstance(action, turns.WITHOUT_LOCK)]
        turns.note(self.record, notes, self.window)
        if len(notes) < len(actions) and not self._is_working:
            self._is_working = True
            self._proceed(self._repair())
        is_all_well = len(self.record.released) == len(self.indexes)
        if self.every_look or notes or not (is_all_well or self._is_working):
            self._looks.in_turn()

    def _proceed(self, work: Iterator[float]) -> None:
        if (pause := next(work, None)) is None:
            self._is_working = False
            self._looks.in_turn()
        else:
            self.fleet.after(pause, partial(self._proceed, work))

    def _repair(self) -> Iterator[float]:
        """Carry out batches under the lock. After one that deleted a pool, the next begins at once."""
        assumed, has_deleted = self.fleet.assumed, True
        while has_deleted:
            yield assumed.own_step
            begun = turns.begin_locked(self.record, self._observe(), self.now, self.window.id, "watch")
            ends, checked, has_deleted = [0.0], [], False
            for one in begun:
                if isinstance(action := one.action, Repair):
                    self.fleet.delete(self.indexes[action.slice])
                    self.fleet.after(assumed.deletion, partial(turns.conclude, self.record, one, True, self.now))
                    ends, has_deleted = [*ends, assumed.deletion], True
                elif isinstance(action, Check):
                    checked.append(self._fill_and_check(action))
            if checked:
                self.fleet.after(max(checked), self._keeper.look)
            yield max(*ends, *checked, 0)

    def _fill_and_check(self, action: Check) -> float:
        """Begin a slice's steps, and return how long they take."""
        name, assumed, wait = action.slice, self.fleet.assumed, 0.0
        verdict = self.record.verdicts.get(f"slice/{name}")
        if isinstance(action, Fill):
            self.fleet.create(self.indexes[name])
            wait = assumed.creation
        if verdict is None or verdict.basis != str(self.fleet.pools[self.indexes[name]].nodes):
            self.fleet.after(wait, lambda: self.window.add(Event(time=self.now, slice=name, state="validating")))
            wait += assumed.check + assumed.own_step
        self.fleet.after(wait, partial(self._end_check, name))
        return wait

    def _end_check(self, name: str) -> None:
        if self.fleet.pools[self.indexes[name]].works:
            self._release(name)
        else:
            self.window.add(Event(time=self.now, slice=name, state="dead"))
        self._on_change()

    def _release(self, name: str) -> None:
        nodes = self.fleet.pools[self.indexes[name]].nodes
        self.record.verdicts[f"slice/{name}"] = Verdict(basis=str(nodes), checks=[], time=self.now)
        self.record.released[name] = Release(flavor="train", quota={})
        self.window.add(Event(time=self.now, slice=name, state="usable"))


class Looks:
    """The times of a loop that looks every 20 s."""

    def __init__(self, fleet: Fleet, look: Callable[[], None]) -> None:
        self._fleet, self._look, self._due = fleet, look, set[float]()

    def in_turn(self, not_within: float = 0) -> None:
        """Make the first of the loop's looks that comes after this many seconds."""
        time = ((self._fleet.now + not_within) // LOOK_EVERY + 1) * LOOK_EVERY
        if time not in self._due:
            self._due.add(time)
            self._fleet.after(time - self._fleet.now, self._look)


class Keeper:
    """It looks after the job beside the repairs, as `workloads/keeper.py` does."""

    def __init__(self, watch: Watch, config: Config) -> None:
        self._watch, self._fleet, self._looks = watch, watch.fleet, Looks(watch.fleet, self.look)
        [self._unit] = units_of(config, slices(config, Naming()))
        nodes, window = {facts.name: facts.basis for facts in watch.facts()}, watch.window.id
        self._live: Live | None = Live("1", 1, "running", nodes, self._unit.settings, window, has_pods=True)
        self._pods_end = 0.0
        self.look()

    def on_change(self) -> None:
        if self._watch.record.jobs[self._unit.name].is_on:
            self._fleet.after(NODE_POLL_SECONDS, self.look)
        else:
            self._looks.in_turn()

    def look(self) -> None:
        record, window, now, unit = self._watch.record, self._watch.window, self._watch.now, self._unit
        healths = {
            facts.name: judge(facts, record.verdicts.get(f"slice/{facts.name}"), window.latest(facts.name), now)
            for facts in self._watch.facts()
        }
        look, left = Look(now, window, healths, [unit.name]), self._pods_end - self._fleet.now
        seen = Seen(self._live, stopping=SHORT_GRACE * (left > 0), checkpoint=self._fleet.commits)
        job = decide(record, unit, seen, look)
        assert job
        record.jobs[unit.name] = job
        for order in orders(record, unit, seen, look):
            self._give(order)
            self._fleet.after(max(left, URGENT_LOOK_SECONDS), self.look)
        if self._watch.every_look:
            self._looks.in_turn()
        elif job.grow_after is not None and self._fleet.training_on:
            self._looks.in_turn(self._fleet.until_next_commit)

    def _give(self, order: Order) -> None:
        job, fleet, live = self._watch.record.jobs[self._unit.name], self._fleet, self._live
        if live and order in ("suspend", "delete"):
            if live.has_pods:
                self._pods_end = fleet.now + (fleet.assumed.save if fleet.training_on else SHORT_GRACE)
                fleet.stop_job()
            self._live = replace(live, phase="suspended", has_pods=False) if order == "suspend" else None
        elif order in ("create", "resume"):
            self._live = Live(str(job.launch), job.launch, "running", job.slices, job.settings, job.windows[-1])
            self._live = replace(self._live, restarts_left=self._unit.job.restarts, has_pods=True)
            fleet.start_job([self._watch.indexes[name] for name in job.slices])
