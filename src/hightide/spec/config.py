"""A whole configuration, and the names that follow from it."""

import hashlib
from collections import Counter
from collections.abc import Collection
from ipaddress import IPv4Network
from itertools import combinations
from typing import Annotated, Self

from pydantic import Field

from hightide.spec.cluster import Access, Account, Accounts, Cluster
from hightide.spec.model import Model, Rules, unknown
from hightide.spec.network import (
    ExtraNetwork,
    Network,
    Nic,
    ServiceAccess,
    overlap,
    pod_addresses_per_node,
    usable_addresses,
)
from hightide.spec.pool import MAX_NODE_POOLS, Pool
from hightide.spec.problems import InputError
from hightide.spec.reservations import ReservationPath
from hightide.spec.software import Addons, Checks, Install, Job, RayCluster
from hightide.spec.storage import BucketVolume, DiskVolume, FilestoreVolume, LustreVolume, Storage
from hightide.spec.values import BucketName, Cidr, CloudLabels, KmsKey, Name, ProjectId, Text, Zone, matching, named
from hightide.spec.window import Window

LONGEST_POOL_NAME = 39


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def fit(name: str, longest: int) -> str:
    """Shortens a name, keeping it distinct from others with the same start."""
    return name if len(name) <= longest else f"{name[: longest - 6].rstrip('-')}-{digest(name, 5)}"


def region_of(zone: str) -> str:
    return zone.rsplit("-", 1)[0]


class Config(Model):
    name: Annotated[Text, named(40)]
    """The cluster's name. With `project`, it determines the `hightide-owner` label on what hightide creates."""
    project: ProjectId
    """The Google Cloud project's id."""
    zone: Zone
    """Where the nodes run."""
    pools: Annotated[list[Pool], Field(max_length=MAX_NODE_POOLS)]
    """The node pools, besides the system pool."""
    window: Window | None = None
    """The times for `hightide schedule`."""
    storage: list[Storage] = Field(default_factory=list)
    """Data that pods mount. `down` keeps it."""
    addons: Addons = Addons()
    """Operators."""
    ray_cluster: RayCluster | None = None
    """A RayCluster on the pools, started once they are validated."""
    jobs: list[Job] = Field(default_factory=list)
    """Your own checks and workloads."""
    install: list[Install] = Field(default_factory=list)
    """Your own manifests and charts, applied in order after the add-ons and before the checks."""
    access: list[Access] = Field(default_factory=list)
    """Who may use the cluster."""
    authorized_cidrs: Annotated[list[Cidr], Field(max_length=50)] = Field(default_factory=list)
    """Ranges that may reach the control plane's IP endpoint. The DNS endpoint is always on, protected by IAM."""
    namespace: Name = "default"
    """Where the volumes, the queue, checks and jobs go."""
    network: Network = Network()
    """The cluster's VPC."""
    extra_networks: list[ExtraNetwork] = Field(default_factory=list)
    """VPCs for more NICs."""
    cluster: Cluster = Cluster()
    """The control plane."""
    accounts: Accounts = Accounts()
    """Service accounts."""
    checks: Checks = Checks()
    """Validation."""
    labels: CloudLabels = Field(default_factory=dict)
    """Google Cloud labels for every resource that supports them."""
    encryption_key: KmsKey | None = None
    """A customer-managed key for secrets, boot disks and storage."""
    mirror: Annotated[Text, matching(r"[a-z0-9][-a-z0-9.:/_]*[a-z0-9]", "like `HOST/PROJECT/REPO`")] | None = None
    """A registry that holds every default image and chart as MIRROR/ORIGINAL-HOST/PATH."""
    state_bucket: BucketName | None = None
    """The bucket for the cluster's lock and saved state; by default derived from `project` and `name`."""

    def on_reservation(self, future: str, reservation: str, chain: Collection[str]) -> Self:
        """Return the configuration for one future reservation. Pools that name any of the chain get its reservation."""
        target = ReservationPath.parse(reservation)

        def moved(pool: Pool) -> Pool:
            path = ReservationPath.parse(pool.reservation) if pool.reservation else target
            if path.name not in chain or path.name == target.name:
                return pool
            if path.block or isinstance(pool.sub_blocks, dict):
                raise InputError(
                    f"The pool {pool.name} names blocks of {path.name}, which {target.name} does not have. "
                    "Use `sub_blocks: auto`, or a file for each reservation."
                )
            return pool.model_copy(
                update={"reservation": str(ReservationPath(target.name, target.project or path.project))}
            )

        window = self.window and self.window.model_copy(update={"future_reservation": future})
        return self.model_copy(update={"window": window, "pools": list(map(moved, self.pools))})

    @property
    def region(self) -> str:
        return region_of(self.zone)

    @property
    def location(self) -> str:
        return self.zone if self.cluster.zonal else self.region

    @property
    def mark(self) -> str:
        """The ownership mark. Stored resources carry it, so its derivation must never change."""
        return digest(f"{self.project}/{self.name}", 16)

    @property
    def cluster_name(self) -> str:
        return self.cluster.name or self.name

    @property
    def cluster_path(self) -> str:
        return f"projects/{self.project}/locations/{self.location}/clusters/{self.cluster_name}"

    @property
    def network_name(self) -> str:
        return self.network.name or f"{self.name}-net"

    @property
    def subnet_name(self) -> str:
        return self.network.subnet or f"{self.name}-subnet"

    @property
    def state_bucket_name(self) -> str:
        return self.state_bucket or self._bucket_name("hightide")

    @property
    def namespaces(self) -> list[str]:
        return list(dict.fromkeys([self.namespace, *(entry.namespace for entry in self.access if entry.namespace)]))

    @property
    def service_access(self) -> ServiceAccess | None:
        needed = any(
            isinstance(volume, LustreVolume) or (isinstance(volume, FilestoreVolume) and volume.service_access)
            for volume in self.storage
            if not volume.existing
        )
        return self.network.service_access or (ServiceAccess() if needed else None)

    @property
    def nics(self) -> list[Nic]:
        nics: list[Nic] = []
        for network in self.extra_networks:
            earlier = sum(nic.source.kind == network.kind for nic in nics)
            nics += network.nics(self.name, earlier if network.is_rdma else earlier + 1)
        return nics

    def nics_of(self, pool: Pool) -> list[Nic]:
        names = [] if pool.networks == "auto" else pool.networks
        return [nic for name in names for nic in self.nics if nic.source.name == name]

    def zones_of(self, pool: Pool) -> list[str]:
        return pool.zones or [self.zone]

    def most_nodes(self, pool: Pool) -> int:
        return pool.node_pools * pool.max_nodes * len(self.zones_of(pool))

    def account_id(self, account: Account, role: str) -> str:
        return account.name or fit(f"{self.name}-{role}", 30)

    def account_email(self, account: Account, role: str) -> str:
        # A domain-scoped project `example.com:ml` appears in emails as `ml.example.com`.
        domain = ".".join(reversed(self.project.split(":")))
        return account.existing or f"{self.account_id(account, role)}@{domain}.iam.gserviceaccount.com"

    @property
    def node_email(self) -> str:
        return self.account_email(self.accounts.nodes, "nodes")

    @property
    def workload_email(self) -> str:
        return self.account_email(self.accounts.workload, "workload")

    def storage_name(self, volume: Storage) -> str:
        if isinstance(volume, BucketVolume):
            return volume.bucket or self._bucket_name(volume.name)
        return volume.instance or fit(f"{self.name}-{volume.name}", 63)

    def volumes(self, names: list[str] | None) -> list[Storage]:
        """The named volumes; by default all that several pods can mount."""
        return [volume for volume in self.storage if (volume.is_shared if names is None else volume.name in names)]

    def _bucket_name(self, purpose: str) -> str:
        # Bucket names are global, and may not contain `google` or start with `goog`.
        return f"{fit(f'{self.name}-{purpose}', 54).replace('goog', 'g')}-{self.mark[:8]}"

    def broken_rules(self) -> Rules:
        yield from self._pool_rules()
        yield from self._range_rules()
        yield from self._storage_rules()
        yield from self._reference_rules()
        if self.cluster.zonal and "-ai" in self.zone:
            yield ("cluster", "zonal"), f"{self.zone} is an AI zone, which cannot host a control plane"
        if self.extra_networks and not self.cluster.dataplane_v2:
            yield "extra_networks", "need `cluster.dataplane_v2`"
        for index, extra in enumerate(self.extra_networks):
            if extra.project not in (None, self.network.project):
                yield (
                    ("extra_networks", index, "project"),
                    "must be the same as `network.project`; GKE accepts no other",
                )
        if self.network.project and self.service_access and not self.service_access.existing:
            yield (
                ("network", "service_access"),
                "belongs to a Shared VPC's host project; set it up there, then set `existing: true`",
            )
        if self.ray_cluster and not self.addons.ray:
            yield "ray_cluster", "needs the operator; set `addons.ray` to `managed` or `helm`"

    def _pool_rules(self) -> Rules:
        if (total := sum(pool.node_pools for pool in self.pools)) > MAX_NODE_POOLS:
            yield "pools", f"add up to {total:,} node pools, more than the limit of {MAX_NODE_POOLS:,}"
            return
        taken = {self.cluster.system_pool.name}
        for index, pool in enumerate(self.pools):
            keys = pool.sub_blocks if isinstance(pool.sub_blocks, dict) else range(pool.count or 0)
            names = {f"{pool.name}-{key}" for key in keys} or {pool.name}
            if clash := sorted(names & taken):
                yield ("pools", index, "name"), f"another pool is also named {clash[0]}; rename one"
            taken |= names
            for zone in pool.zones:
                if region_of(zone) != self.region:
                    yield ("pools", index, "zones"), f"{zone} is outside the cluster's region, {self.region}"
            reserved_in = pool.reservation and ReservationPath.parse(pool.reservation).zone
            if reserved_in and reserved_in != self.zones_of(pool)[0]:
                yield (
                    ("pools", index, "reservation"),
                    f"is in {reserved_in}, but the pool is in {self.zones_of(pool)[0]}",
                )
            if pool.networks and not self.cluster.dataplane_v2:
                yield ("pools", index, "networks"), "need `cluster.dataplane_v2`"
            if pool.networks == "auto" and self.network.project:
                yield ("pools", index, "networks"), "`auto` does not work on a Shared VPC; list `extra_networks`"
            if any(nic.source.is_rdma for nic in self.nics_of(pool)) and self.zones_of(pool) != [self.zone]:
                yield ("pools", index, "zones"), f"an RDMA VPC works only in {self.zone}"

    def _range_rules(self) -> Rules:
        network, pools = self.network, [self.cluster.system_pool.as_pool(), *self.pools]
        own = [] if network.existing else [network.cidr, network.pods_cidr, network.services_cidr]
        own += [network.proxy_cidr] if network.proxy_cidr else []
        if own:
            if (nodes := sum(map(self.most_nodes, pools))) > usable_addresses(network.cidr):
                yield ("network", "cidr"), f"{network.cidr} is too small for {nodes:,} nodes; widen it"
            needed = sum(self.most_nodes(pool) * pod_addresses_per_node(pool.pods_per_node) for pool in pools)
            if needed > IPv4Network(network.pods_cidr).num_addresses:
                yield ("network", "pods_cidr"), f"is too small for {needed:,} addresses; widen it or lower `max_pods`"
        if self.service_access and any(overlap(self.service_access.cidr, cidr) for cidr in own):
            yield ("network", "service_access"), f"{self.service_access.cidr} overlaps the subnet; set its `cidr`"
        for index, extra in enumerate(self.extra_networks):
            nodes = sum(
                self.most_nodes(pool) for pool in pools if pool.networks != "auto" and extra.name in pool.networks
            )
            cidrs = [nic.cidr for nic in self.nics if nic.source is extra and nic.cidr]
            if cidrs and nodes > usable_addresses(cidrs[0]):
                yield ("extra_networks", index, "cidr"), f"gives subnets like {cidrs[0]}, too small for {nodes} nodes"
            if any(overlap(cidr, other) for cidr in cidrs for other in own):
                yield ("extra_networks", index, "cidr"), "overlaps the cluster's subnet; each NIC needs its own range"
        for one, other in combinations(self.nics, 2):
            if one.cidr and other.cidr and overlap(one.cidr, other.cidr):
                yield "extra_networks", f"`{one.source.name}` and `{other.source.name}` overlap at {other.cidr}"
                break
        for nic in self.nics:
            if len(nic.subnet) > 63 or len(nic.network) > 63:
                yield "extra_networks", f"the name {nic.subnet} is over 63 characters; set a shorter `network`"
                break

    def _storage_rules(self) -> Rules:
        paths = Counter(volume.path.rstrip("/") for volume in self.storage)
        claims = Counter(volume.claim_name for volume in self.storage)
        for index, volume in enumerate(self.storage):
            if paths[volume.path.rstrip("/")] > 1:
                yield ("storage", index, "mount"), f"two volumes are mounted at {volume.path}"
            if claims[volume.claim_name] > 1:
                yield ("storage", index, "claim"), f"two volumes use the claim {volume.claim_name}"
            if isinstance(volume, BucketVolume) and self.storage_name(volume) == self.state_bucket_name:
                yield ("storage", index), "is the state bucket, which pods must not write to; rename it"
            if isinstance(volume, DiskVolume) and region_of(volume.zone or self.zone) != self.region:
                yield ("storage", index, "zone"), f"is outside the cluster's region, {self.region}"

    def _reference_rules(self) -> Rules:
        pools, volumes = [pool.name for pool in self.pools], [volume.name for volume in self.storage]
        networks = [network.name for network in self.extra_networks]
        uses: list[tuple[tuple[str | int, ...], str, list[str] | None, list[str]]] = []
        for index, pool in enumerate(self.pools):
            uses += [
                (("pools", index, "networks"), "network", [] if pool.networks == "auto" else pool.networks, networks)
            ]
        for index, job in enumerate(self.jobs):
            uses += [(("jobs", index, "pool"), "pool", [job.pool] if job.pool else [], pools)]
            uses += [(("jobs", index, "volumes"), "volume", job.volumes, volumes)]
        if ray := self.ray_cluster:
            uses += [(("ray_cluster", "pools"), "pool", ray.pools, pools)]
            uses += [(("ray_cluster", "volumes"), "volume", ray.volumes, volumes)]
        for place, what, names, known in uses:
            yield from ((place, unknown(what, name, known)) for name in names or [] if name not in known)
