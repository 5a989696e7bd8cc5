"""GKE, Kubernetes and the reservations, as far as decisions can tell them apart."""

from dataclasses import dataclass, replace
from datetime import datetime
from itertools import count

from hightide.state.record import CLUSTER
from hightide.windows.health import Facts, with_choice
from tests.simulation.clock import MINUTE, Failed

PRICES_OF_A_NODE = {
    "ct6e-standard-4t": {"on-demand": 10.80, "flex-start": 5.40, "spot": 4},
    "g2-standard-4": {"on-demand": 20, "flex-start": 12, "spot": 8},
}


def price_of(slice_):
    """Return what Google bills for a slice's machines in an hour. Reserved ones are paid for already."""
    return slice_.nodes * PRICES_OF_A_NODE[slice_.pool.machine_type].get(slice_.source.capacity, 0)


@dataclass(eq=False)
class Pod:
    started: datetime
    evict_at: datetime | None = None
    is_broken: bool = False
    """Its multi-host slice has lost a host."""


@dataclass(eq=False)
class Pool:
    """A node pool, or the cluster with its system pool."""

    name: str
    label: str
    owner: object
    """Who really asked for it. The product never sees this."""
    slice: object = None
    """None unless it is paid capacity."""
    price: float = 0
    """For an hour, for as long as it has nodes."""
    busy_until: datetime | None = None
    is_deleting: bool = False
    is_stocked_out: bool = False
    nodes: int = 0
    """Stands for its nodes' UIDs, and is 0 without nodes."""
    lost_host: bool = False
    is_dying: bool = False
    """A host is dead, and its node is still Ready."""
    bad_chip: bool = False
    maintenance_label: datetime | None = None
    is_tainted: bool = False
    """For host maintenance."""
    cordon: str = ""
    passed_on: int = -1
    labelled: int = -1
    """The nodes that have the label which jobs select."""
    pod: Pod | None = None

    @property
    def is_whole(self):
        return self.nodes and not (self.lost_host or self.is_tainted or self.cordon or self.is_deleting)

    @property
    def is_preemptible(self):
        return self.slice.source.capacity in ("spot", "flex-start")

    @property
    def is_preempted(self):
        return self.is_preemptible and self.lost_host

    @property
    def is_ready(self):
        return self.is_whole and self.passed_on == self.nodes


class Cloud:
    def __init__(self, clock, random, choice_of):
        self.clock, self.random, self.choice_of = clock, random, choice_of
        self.pools, self.reservations = {}, {}
        self.faults = {}
        """By kind, when it ends."""
        self.uids, self.validated = count(1), set()

    def require(self, *faults):
        for fault in faults:
            if fault in self.faults:
                raise Failed(fault)

    def labels(self):
        return None if "gke" in self.faults else {name: pool.label for name, pool in self.pools.items()}

    def deleting(self):
        return () if "gke" in self.faults else [name for name, pool in self.pools.items() if pool.is_deleting]

    def in_use(self):
        if "gke" in self.faults or ("kubernetes" in self.faults and self.pools):
            return None
        return [name for name, pool in self.pools.items() if pool.pod]

    def has_capacity(self, slice_):
        if slice_.pool.fallback and f"no {slice_.source}" in self.faults:
            return False
        if slice_.reservation is None:
            return True
        start, end = self.reservations[slice_.reservation.name]
        return start <= self.clock.now < end and "stockout" not in self.faults

    def facts(self, slice_, window=None):
        facts = self._facts(slice_)
        if window and facts.pool != "absent":
            facts = replace(facts, maintenance=window.maintenance.get(slice_.name))
        if facts.unreadable or not slice_.pool.fallback:
            return facts
        return with_choice(replace(facts, has_capacity=True), self.choice_of(slice_.name), slice_.source)

    def _facts(self, slice_):
        name, pool = slice_.name, self.pools.get(slice_.name)
        if "gke" in self.faults or ("kubernetes" in self.faults and CLUSTER in self.pools):
            return Facts(name, unreadable="no answer")
        if pool is None or not (pool.nodes or pool.busy_until or pool.is_stocked_out):
            return Facts(name, pool="empty" if pool else "absent", has_capacity=self.has_capacity(slice_))
        return Facts(
            name,
            is_multi_host=slice_.stem.startswith("tpu"),
            pool="busy" if pool.busy_until else "there",
            fault="no capacity" * pool.is_stocked_out,
            is_stockout=pool.is_stocked_out,
            is_preemptible=pool.is_preemptible,
            nodes=2 * bool(pool.nodes),
            missing="a node is missing" * (pool.lost_host or pool.is_deleting or not pool.nodes),
            basis=str(pool.nodes),
            cordon=pool.cordon,
            chips_in_use=bool(pool.pod),
            has_live_pods=bool(pool.pod),
            maintenance_starts=(pool.maintenance_label,) if pool.maintenance_label else (),
            is_in_maintenance=pool.is_tainted,
        )

    def create(self, name, label, owner, slice_=None):
        """Create a pool. A paid one is empty until it is filled."""
        self.require("gke", "denied")
        if name != CLUSTER and (CLUSTER not in self.pools or self.pools[CLUSTER].is_deleting):
            raise Failed("no cluster")
        self.clock.say("create", name, "for", owner)
        pool = self.pools[name] = Pool(name, label, owner, slice_, price_of(slice_) if slice_ else 0)
        if slice_ is None:
            self.fill(pool)
        return pool

    def fill(self, pool):
        self.require("gke", "denied")
        self._operate(pool, self._filled)

    def delete(self, pool):
        self.require("gke", "denied")
        if not pool.is_deleting:
            self.clock.say("delete", pool.name)
            pool.is_deleting, pool.pod = True, None
            self._operate(pool, self._deleted)

    def _operate(self, pool, then):
        pool.busy_until = (pool.busy_until or self.clock.now) + self.random.choice((2, 4, 4, 7)) * MINUTE
        self.clock.at(pool.busy_until, then, pool)

    def _filled(self, pool):
        if pool.is_deleting:
            return
        self.clock.rouse()
        pool.busy_until = None
        pool.is_stocked_out = bool(pool.slice) and ("stockout" in self.faults or not self.has_capacity(pool.slice))
        if not pool.is_stocked_out:
            pool.nodes, pool.bad_chip = next(self.uids), "bad chips" in self.faults and self.random.random() < 0.6

    def _deleted(self, pool):
        self.clock.rouse()
        if self.pools.get(pool.name) is pool:
            self.pools.clear() if pool.name == CLUSTER else self.pools.pop(pool.name)
