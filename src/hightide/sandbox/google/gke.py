"""GKE's clusters and node pools as the sandbox holds them."""

import socket
from dataclasses import dataclass, field
from typing import cast

from hightide.sandbox import hardware
from hightide.sandbox.google.cloud import Cloud, Resource
from hightide.sandbox.google.values import Json, dig, fingerprint, is_zone, region_of
from hightide.sandbox.kubernetes.cluster import Cluster as ControlPlane
from hightide.sandbox.kubernetes.faults import Faults
from hightide.sandbox.scenario import FIRST, PoolFault, Upgrade


class NoControlPlane:
    """Stands in under `kubernetes: false`. Its port is taken but not listening, so connections are refused."""

    def __init__(self) -> None:
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.endpoint = f"127.0.0.1:{self._socket.getsockname()[1]}"

    async def start(self, cluster: Json) -> None: ...
    async def update(self, cluster: Json) -> None: ...
    async def set_pool(self, pool: Json, count: int) -> None: ...
    async def remove_pool(self, name: str) -> None: ...
    async def set_faults(self, faults: Faults) -> None: ...

    async def stop(self) -> None:
        self._socket.close()


@dataclass(frozen=True)
class Claim:
    """The reservation, or the part of one, from which a pool takes its machines."""

    path: str
    block: str = ""
    sub_block: str = ""


@dataclass(eq=False, kw_only=True)
class Cluster(Resource):
    location: str
    inside: ControlPlane | NoControlPlane = field(init=False)
    pools: dict[str, "Pool"] = field(default_factory=dict)
    running: dict[str, Json] = field(default_factory=dict)  # Operations by pool; "" for the cluster's own.
    upgraded: Upgrade | None = None
    first_accelerated: str = ""

    @property
    def region(self) -> str:
        return region_of(self.location)

    @property
    def short_id(self) -> str:
        return str(self.body["id"][:8])

    @property
    def network(self) -> str:
        return str(self.body["networkConfig"]["network"])

    @property
    def subnetwork(self) -> str:
        return str(self.body["networkConfig"]["subnetwork"])

    def notice(self, pool: "Pool") -> bool:
        """Whether this pool has just become the one that scenarios call FIRST."""
        if self.first_accelerated or not (pool.machine.tpu or "accelerators" in pool.config):
            return False
        self.first_accelerated = pool.name
        return True

    def pattern(self, name: str) -> str:
        return self.first_accelerated if name == FIRST else name

    def faults(self, cloud: Cloud) -> Faults:
        hosts = [fault.model_copy(update={"pool": self.pattern(fault.pool)}) for fault in cloud.scenario.hosts]
        events = [event.model_copy(update={"pool": self.pattern(event.pool)}) for event in cloud.scenario.maintenance]
        return cloud.scenario.model_copy(update={"hosts": hosts, "maintenance": events})

    def link(self, project: str, tail: str) -> str:
        kind = "zones" if is_zone(self.location) else "locations"
        return f"https://container.googleapis.com/v1/projects/{project}/{kind}/{self.location}/{tail}"

    def view(self) -> Json:
        pools = [pool.view() for pool in self.pools.values()]
        derived = {
            "nodePools": pools,
            "nodeConfig": pools[0]["config"] if pools else None,
            "instanceGroupUrls": [url for pool in pools for url in pool["instanceGroupUrls"]],
            "currentNodeCount": sum(pool.nodes for pool in self.pools.values()),
            "etag": fingerprint(self.body),
        }
        return self.body | {key: value for key, value in derived.items() if value}


@dataclass(eq=False, kw_only=True)
class Pool(Resource):
    cluster: Cluster
    claim: Claim | None = None
    target: int = 0  # Nodes asked for, in all zones together;
    held: int = 0  # those counted against a reservation or a quota;
    nodes: int = 0  # and those that run.
    fault: PoolFault | None = None
    defect: str = ""  # Why a request that was accepted can never have nodes.

    @property
    def config(self) -> Json:
        return cast(Json, self.body["config"])

    @property
    def zones(self) -> list[str]:
        return cast(list[str], self.body["locations"])

    @property
    def machine(self) -> hardware.Machine:
        machine = hardware.machine(self.config["machineType"])
        assert machine
        return machine

    @property
    def slice_hosts(self) -> int | None:
        """The size of its slice, if it is a multi-host TPU pool."""
        topology = dig(self.body, "placementPolicy.tpuTopology")
        return self.machine.tpu.hosts(topology) if topology and self.machine.tpu else None

    @property
    def local_ssds(self) -> int:
        places = ("ephemeralStorageLocalSsdConfig.", "localNvmeSsdBlockConfig.", "")
        return sum(dig(self.config, f"{place}localSsdCount", 0) for place in places)

    def revise(self, **fields: object) -> None:
        """Set top-level fields of the body; None removes one."""
        body = {key: value for key, value in (self.body | fields).items() if value is not None}
        self.body = body | {"etag": fingerprint(body)}


def clusters_of(cloud: Cloud) -> list[Cluster]:
    return cast(list[Cluster], cloud.all("cluster"))


def pools_of(cloud: Cloud) -> list[Pool]:
    return cast(list[Pool], cloud.all("node_pool"))
