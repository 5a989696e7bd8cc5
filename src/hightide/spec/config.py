"""A whole configuration, and the names that follow from it."""

import hashlib
from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field

from hightide.spec.addons import Addons, Checks, RayCluster
from hightide.spec.cluster import Access, Account, Accounts, Cluster
from hightide.spec.model import Model, Rules, unknown
from hightide.spec.network import (
    ExtraNetwork,
    Network,
    Nic,
    ServiceAccess,
)
from hightide.spec.pool import MAX_NODE_POOLS, Pool
from hightide.spec.prices import Prices
from hightide.spec.problems import InputError
from hightide.spec.projects import account_domain
from hightide.spec.reservations import ReservationPath
from hightide.spec.rules.addons import addon_rules
from hightide.spec.rules.cluster import cluster_rules
from hightide.spec.rules.costs import cost_rules
from hightide.spec.rules.jobs import job_rules
from hightide.spec.rules.networks import network_rules
from hightide.spec.rules.pools import pool_rules
from hightide.spec.rules.secrets import secret_rules
from hightide.spec.rules.storage import storage_rules
from hightide.spec.software import Install, Job
from hightide.spec.storage import BucketVolume, FilestoreVolume, LustreVolume, Storage
from hightide.spec.values import (
    BucketName,
    Cidr,
    CloudLabels,
    KmsKey,
    Name,
    ProjectId,
    Text,
    Zone,
    matching,
    named,
    region_of,
)
from hightide.spec.window import Window
from hightide.spec.zones import default_zone

LONGEST_POOL_NAME = 39


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def fit(name: str, longest: int) -> str:
    """Shortens a name, keeping it distinct from others with the same start."""
    return name if len(name) <= longest else f"{name[: longest - 6].rstrip('-')}-{digest(name, 5)}"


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
    prices: Prices = Field(default_factory=dict)
    """Your own prices for one chip and hour, as CHIP: {CAPACITY: PRICE}, in place of the list prices."""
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
    fast_network: bool = True
    """Gives the extra NICs, and the NCCL plug-in, to jobs, Ray's workers and checks that take a whole node."""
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
    not_secret: list[Text] = Field(default_factory=list)
    """Names of variables and Helm values that only look like secrets, and so may be shown and stored."""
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
        return self.cluster.location or (self.zone if self.cluster.zonal else self.region)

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
    def has_jobset(self) -> bool:
        return self.addons.jobset or any(job.slices for job in self.jobs)

    @property
    def service_access(self) -> ServiceAccess | None:
        needed = any(
            isinstance(volume, LustreVolume) or (isinstance(volume, FilestoreVolume) and volume.service_access)
            for volume in self.storage
            if not volume.existing
        )
        return self.network.service_access or (ServiceAccess(existing=self.cluster.existing) if needed else None)

    @property
    def nics(self) -> list[Nic]:
        nics: list[Nic] = []
        for network in self.extra_networks:
            earlier = sum(nic.source.kind == network.kind for nic in nics)
            for nic in network.nics(self.name, earlier if network.is_rdma else earlier + 1):
                name = nic.kubernetes_name
                nics.append(nic if network.kubernetes_names else replace(nic, kubernetes_name=self.scoped(name)))
        return nics

    def scoped(self, name: str, longest: int = 63) -> str:
        """Return a name in the cluster. In an existing one it starts with `name`, as others name things there too."""
        return fit(f"{fit(self.name, 16)}-{name}", longest) if self.cluster.existing else name

    @property
    def kubernetes_account(self) -> str:
        name = self.accounts.kubernetes
        return self.scoped(name) if name == Accounts.model_fields["kubernetes"].default else name

    def claim_name(self, volume: Storage) -> str:
        return volume.claim or self.scoped(volume.name)

    def is_owners_pool(self, pool: Pool) -> bool:
        """Return whether this stands for the nodes that an existing cluster has in place of our system pool."""
        return self.cluster.existing and pool.name == self.cluster.system_pool.name

    def nics_of(self, pool: Pool) -> list[Nic]:
        names = [] if pool.networks == "auto" else pool.networks
        return [nic for name in names for nic in self.nics if nic.source.name == name]

    def zones_of(self, pool: Pool) -> list[str]:
        return pool.zones or [default_zone(self.zone, pool)]

    def most_nodes(self, pool: Pool) -> int:
        return pool.node_pools * pool.max_nodes * len(self.zones_of(pool))

    def account_id(self, account: Account, role: str) -> str:
        return account.name or fit(f"{self.name}-{role}", 30)

    def account_email(self, account: Account, role: str) -> str:
        return account.existing or f"{self.account_id(account, role)}@{account_domain(self.project)}"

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
        for rules in pool_rules, cluster_rules, network_rules, storage_rules, cost_rules:
            yield from rules(self)
        yield from self._reference_rules()
        yield from job_rules(self)
        yield from secret_rules(self)
        if self.ray_cluster and not self.addons.ray:
            yield "ray_cluster", "needs the operator; set `addons.ray` to `managed` or `helm`"
        yield from addon_rules(self)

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
