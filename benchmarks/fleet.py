"""A simulated fleet of slices whose hosts fail, and the one job that trains on it. Times are in seconds."""

import heapq
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from itertools import count
from random import Random

MINUTE, HOUR, DAY = 60, 3600, 86400
HOSTS, CHIPS_PER_HOST = 16, 4


@dataclass(frozen=True)
class Assumptions:
    """docs/performance.md gives the source of each."""

    days: int = 30
    failures_per_1000_host_days: float = 6.5
    share_that_returns: float = 0.25
    returns_within: float = 5 * MINUTE
    not_ready_after: float = 50
    auto_repair_after: float = 10 * MINUTE
    deletion: float = 4 * MINUTE
    creation: float = 4 * MINUTE
    check: float = MINUTE
    own_step: float = 5
    start: float = 5 * MINUTE
    checkpoint_every: float = 10 * MINUTE
    save: float = 30


@dataclass(frozen=True)
class Failure:
    time: float
    slice: int
    returns_after: float | None
    """How long its node stays NotReady, if it comes back by itself."""
    since_checkpoint: float
    """It is drawn with the failure, so that no contender is luckier with its checkpoints than another."""


def failures(assumed: Assumptions, slices: int, seed: int) -> list[Failure]:
    """Draw a month's failures. Their times and slices do not depend on how many hosts return."""
    random, drawn = Random(f"{slices} {seed}"), []
    rate = slices * HOSTS * assumed.failures_per_1000_host_days / 1000 / DAY
    time = random.expovariate(rate)
    while time < assumed.days * DAY:
        slice_, luck, absence = random.randrange(slices), random.random(), random.uniform(10, assumed.returns_within)
        returns_after = absence if luck < assumed.share_that_returns else None
        drawn.append(Failure(time, slice_, returns_after, random.uniform(0, assumed.checkpoint_every)))
        time += random.expovariate(rate)
    return drawn


@dataclass
class Pool:
    nodes: int
    """Stands for its nodes' UIDs, and is 0 without nodes."""
    failure: Failure | None = None
    is_not_ready: bool = False
    is_busy: bool = False

    @property
    def works(self) -> bool:
        return bool(self.nodes) and self.failure is None


class Fleet:
    """It begins with the job training on every slice. GKE's auto-repair is always on."""

    def __init__(self, assumed: Assumptions, slices: int) -> None:
        self.assumed, self.now = assumed, 0.0
        self._numbers = count(1)
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self.pools = [Pool(next(self._numbers)) for _ in range(slices)]
        self.on_change: Callable[[], None] = lambda: None
        """Called when Kubernetes or GKE shows something new."""
        self.training_on: Collection[int] = range(slices)
        self._first_step = self._kept = 0.0
        self._commits = 0

    def after(self, delay: float, then: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self.now + delay, next(self._numbers), then))

    def lost_chip_hours(self, month: list[Failure]) -> float:
        """Play the failures, and return the paid chip-hours that are not in the job's result."""
        end = self.assumed.days * DAY
        for failure in month:
            self.after(failure.time, partial(self._fail, failure))
        while self._events and self._events[0][0] < end:
            self.now, _, then = heapq.heappop(self._events)
            then()
        self.now = end
        self.stop_job()
        return (len(self.pools) * end - self._kept) * HOSTS * CHIPS_PER_HOST / HOUR

    def start_job(self, slices: Collection[int]) -> None:
        if all(self.pools[index].works for index in slices):
            self.training_on, self._first_step = slices, self.now + self.assumed.start

    def stop_job(self, failure: Failure | None = None) -> None:
        """Keep all the job's work, or after a failure the work up to its last checkpoint."""
        kept = self._trained
        if failure:
            kept = kept - failure.since_checkpoint if kept >= self.assumed.checkpoint_every else 0
        self._kept += len(self.training_on) * kept
        self._commits, self.training_on = self.commits, ()

    @property
    def commits(self) -> int:
        """How many checkpoints the job has committed."""
        return self._commits + int(self._trained // self.assumed.checkpoint_every)

    @property
    def until_next_commit(self) -> float:
        every = self.assumed.checkpoint_every
        return self._first_step + (self._trained // every + 1) * every - self.now

    def delete(self, index: int) -> None:
        self.pools[index] = Pool(0, is_busy=True)
        self.after(self.assumed.deletion, partial(self._replace, index, has_nodes=False))
        self.on_change()

    def create(self, index: int) -> None:
        self.pools[index] = Pool(0, is_busy=True)
        self.after(self.assumed.creation, partial(self._replace, index, has_nodes=True))

    def recreate(self, index: int) -> None:
        self.pools[index] = Pool(0, is_busy=True)
        self.after(self.assumed.deletion, partial(self.create, index))
        self.on_change()

    @property
    def _trained(self) -> float:
        return max(self.now - self._first_step, 0) if self.training_on else 0

    def _replace(self, index: int, has_nodes: bool) -> None:
        self.pools[index] = Pool(next(self._numbers) * has_nodes)
        self.on_change()

    def _fail(self, failure: Failure) -> None:
        pool = self.pools[failure.slice]
        if pool.works:
            pool.failure = failure
            if failure.slice in self.training_on:
                self.stop_job(failure)
            self.after(self.assumed.not_ready_after, partial(self._turn_not_ready, pool, failure))

    def _turn_not_ready(self, pool: Pool, failure: Failure) -> None:
        pool.is_not_ready = True
        if failure.returns_after is not None:
            self.after(failure.returns_after, partial(self._return, pool))
        self.after(self.assumed.auto_repair_after, partial(self._auto_repair, pool, failure))
        self.on_change()

    def _return(self, pool: Pool) -> None:
        pool.failure, pool.is_not_ready = None, False
        self.on_change()

    def _auto_repair(self, pool: Pool, failure: Failure) -> None:
        if self.pools[failure.slice] is pool and pool.failure is failure:
            self.recreate(failure.slice)


def with_auto_repair(fleet: Fleet) -> None:
    """A JobSet that never runs out of restarts, and starts the moment that all its slices work."""

    def restart() -> None:
        if not fleet.training_on:
            fleet.start_job(range(len(fleet.pools)))

    fleet.on_change = restart


def with_ideal_operator(fleet: Fleet, has_foresight: bool = True) -> None:
    """It acts the moment that a node is NotReady, knows whether the host will return in time, and checks nothing."""
    with_auto_repair(fleet)
    restart, recreation = fleet.on_change, fleet.assumed.deletion + fleet.assumed.creation

    def act() -> None:
        for index, pool in enumerate(fleet.pools):
            failure = pool.failure
            will_return = has_foresight and failure and (failure.returns_after or recreation) < recreation
            if failure and pool.is_not_ready and not will_return:
                fleet.recreate(index)
        restart()

    fleet.on_change = act
