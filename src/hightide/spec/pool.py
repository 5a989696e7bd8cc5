"""An entry of `pools`: one or more node pools of the same shape."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from hightide.spec import hardware
from hightide.spec.fallback import DEFAULT_WAITS, SHORT_WAIT, Fallback
from hightide.spec.model import Model, Rules, unknown
from hightide.spec.reservations import Reservation
from hightide.spec.rules.pool_fields import field_rules
from hightide.spec.values import (
    CHOICE,
    Count,
    Duration,
    Freeform,
    LabelKey,
    LabelValue,
    Lowercase,
    Name,
    Positive,
    ShortName,
    Text,
    Zone,
    matching,
)

MAX_NODE_POOLS = 1000
SMALLEST_BOOT_DISK_GB = 12
DRA_DRIVER_LABEL = "cloud.google.com/gke-networking-dra-driver"
NETWORK_PROFILE_LABEL = "gke.networks.io/accelerator-network-profile"
"""GKE puts it on the nodes of a pool with `networks: auto`, and asks pods to select it."""


def _known_machine(name: str) -> str:
    if hardware.machine(name) is None:
        raise ValueError(unknown("machine type", name, [*hardware.ACCELERATED, "n2-standard-8"]))
    return name


def _effect(value: Any) -> Any:
    spellings = {effect.lower(): effect for effect in ("NoSchedule", "PreferNoSchedule", "NoExecute")}
    return spellings.get(re.sub("[-_]", "", str(value)).lower(), value)


MachineType = Annotated[Lowercase, AfterValidator(_known_machine)]
Topology = Annotated[
    Lowercase,
    AfterValidator(lambda value: value.replace(" ", "").replace("\N{MULTIPLICATION SIGN}", "x")),
    matching(r"[1-9]\d{0,3}(x[1-9]\d{0,3}){1,2}", "a topology such as `4x4` or `2x2x4`"),
]
Auto = Annotated[Literal["auto"], CHOICE, Tag("<auto>")]
_AUTO_OR_GIVEN = Discriminator(lambda value: "<auto>" if isinstance(value, str) else "<given>")
SubBlockKey = Annotated[str, matching(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", "lowercase letters, digits and hyphens")]


class Autoscale(Model):
    min: Count = 0
    """Fewest nodes in each zone of each node pool."""
    max: Positive | None = None
    """Most nodes in each zone of each node pool. A multi-host slice's is its number of hosts."""


class Gpu(Model):
    type: Lowercase | None = None
    """Needed on N1 only; other machine types imply it."""
    count: Positive | None = None
    """GPUs per node. Needed on N1 only."""
    partition: Lowercase | None = None
    """A MIG profile such as `1g.5gb`."""
    sharing: Annotated[Literal["time-sharing", "mps"], CHOICE] | None = None
    """How several pods share one GPU or partition."""
    clients: Annotated[Positive, Field(ge=2)] | None = None
    """How many pods share each one."""
    driver: Annotated[Literal["default", "latest", "manual"], CHOICE] = "default"
    """`manual` installs no driver and turns secure boot off; install yours under `install`."""

    def broken_rules(self) -> Rules:
        if (self.sharing is None) != (self.clients is None):
            yield "sharing", "`sharing` and `clients` go together; set both"
        if self.sharing == "time-sharing" and (self.clients or 0) > 48:
            yield "clients", "time-sharing takes at most 48 clients"


class Taint(Model):
    key: LabelKey
    """The taint's key."""
    value: LabelValue = ""
    """The taint's value."""
    effect: Annotated[Literal["NoSchedule", "PreferNoSchedule", "NoExecute"], BeforeValidator(_effect)] = "NoSchedule"
    """What happens to pods that do not tolerate it."""


class LocalSsd(Model):
    mode: Annotated[Literal["ephemeral", "block"], CHOICE] = "ephemeral"
    """Whether the SSDs back `emptyDir` volumes or are raw NVMe devices."""
    count: Positive | None = None
    """Disks per node. Machines that come with a fixed number need none."""


class BootDisk(Model):
    type: Annotated[Text, CHOICE] | None = None
    """By default the type that GKE picks for the machine."""
    size_gb: Positive | None = None
    """At least 12; by default GKE's 100."""


class NodeSettings(Model):
    disk: BootDisk | None = None
    """The boot disk."""
    labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    """Kubernetes labels for the nodes."""
    taints: list[Taint] = Field(default_factory=list)
    """Taints besides those that GKE adds. Checks and jobs tolerate them."""
    secure_boot: bool | None = None
    """On, unless the GPU driver is `manual`."""
    zones: list[Zone] = Field(default_factory=list)
    """By default the configuration's `zone`."""
    extra: Freeform = Field(default_factory=dict)
    """Further fields of GKE's NodePool resource, in camelCase, merged into the request."""


class Pool(NodeSettings):
    name: ShortName
    """The node pool's name, or with `count` the prefix of the pools' names."""
    machine_type: MachineType
    """A TPU, GPU or CPU machine type."""
    topology: Topology | None = None
    """A TPU slice's shape, by default one host; for A4X the NVLink domain, by default `1x72`."""
    count: Annotated[Positive, Field(le=MAX_NODE_POOLS)] | None = None
    """Makes this many node pools, one per slice, named NAME-0, NAME-1 and so on."""
    nodes: Count | None = None
    """Nodes in each zone of each node pool: by default a slice's hosts, else `autoscale.min`, else 1."""
    autoscale: Autoscale | None = None
    """Lets GKE add and remove nodes. A reservation is billed even when idle."""
    capacity: Annotated[Literal["on-demand", "spot", "flex-start", "queued", "any-reservation"], CHOICE] | None = None
    """Where machines come from when there is no `reservation`; by default `on-demand`."""
    reservation: Reservation | None = None
    """NAME or projects/OWNER/reservations/NAME, optionally with a block and a sub-block."""
    fallback: Annotated[list[Fallback], Field(max_length=10)] = Field(default_factory=list)
    """Other capacity to try, in order and for each slice, when the pool's own has no machines."""
    wait: Duration | None = None
    """How long to wait for the pool's own capacity before `fallback`. Its default is that of an entry's `wait`."""
    sub_blocks: Annotated[Auto | Annotated[dict[SubBlockKey, Reservation], Tag("<given>")], _AUTO_OR_GIVEN] | None = (
        None
    )
    """Pins each node pool to a sub-block: `auto` chooses `count` of them, a map names them as KEY: PATH."""
    max_run: Duration | None = None
    """How long a node may run, up to 120 days. For flex-start and queued nodes, at most and by default 7 days."""
    maintenance_interval: Annotated[Literal["as-needed", "periodic"], CHOICE] | None = None
    """How often the hosts have planned maintenance. It must be the same as the reservation's."""
    gpu: Gpu | None = None
    """GPU settings."""
    local_ssd: LocalSsd | None = None
    """Local SSDs."""
    placement: Annotated[Literal["compact"], CHOICE] | None = None
    """Packs GPU or CPU nodes close together."""
    max_topology_distance: Annotated[Literal["subblock", "block", "cluster"], CHOICE] | None = None
    """Keeps GPU or CPU nodes, such as H4D, within this part of the data centre, through a workload policy."""
    policy: Name | None = None
    """The resource policy's name. It is created if the topology or `max_topology_distance` needs one, or must exist."""
    networks: Annotated[Auto | Annotated[list[Name], Tag("<given>")], _AUTO_OR_GIVEN] = Field(default_factory=list)
    """Entries of `extra_networks` to give NICs on, or `auto` for GKE's accelerator network profile."""
    max_pods: Annotated[Positive, Field(ge=8, le=256)] | None = None
    """Pods per node; by default 32 on accelerator nodes, which saves pod addresses, else 110."""
    auto_repair: bool = True
    """GKE's own node repair. Always off for flex-start."""

    @property
    def machine(self) -> hardware.Machine:
        known = hardware.machine(self.machine_type)
        assert known is not None
        return known

    @property
    def shape(self) -> str | None:
        """The topology, with its default filled in."""
        if self.machine.tpu:
            return self.topology or hardware.single_host_topology(self.machine)
        return self.topology or ("1x72" if self.machine.family == "a4x" else None)

    @property
    def hosts(self) -> int:
        """Hosts that form one TPU slice; 1 for anything else."""
        return max(1, hardware.chips_in(self.shape) // self.machine.chips) if self.machine.tpu and self.shape else 1

    @property
    def is_multi_host(self) -> bool:
        return self.hosts > 1

    @property
    def needs_policy(self) -> bool:
        tpu = self.machine.tpu
        return tpu.needs_policy and self.is_multi_host if tpu else bool(self.shape or self.max_topology_distance)

    @property
    def gpu_type(self) -> str | None:
        return self.machine.gpu or (self.gpu.type if self.gpu else None)

    @property
    def gpus(self) -> int:
        return self.machine.gpus or (self.gpu.count or 1 if self.gpu else 0)

    @property
    def chips_per_node(self) -> int:
        return self.machine.chips or self.gpus

    @property
    def resource(self) -> str | None:
        """The Kubernetes resource that pods request to use this pool's accelerators."""
        return "google.com/tpu" if self.machine.tpu else "nvidia.com/gpu" if self.gpus else None

    @property
    def devices_per_node(self) -> int:
        """What JAX or `nvidia-smi` sees on one node."""
        if self.machine.tpu:
            return self.machine.chips * self.machine.tpu.devices_per_chip
        partition = self.gpu.partition if self.gpu else None
        return self.gpus * (hardware.PARTITIONS[self.gpu_type or ""][partition] if partition else 1)

    @property
    def allocatable_per_node(self) -> int:
        """What the node advertises as `resource`."""
        return self.machine.chips or self.devices_per_node * ((self.gpu.clients if self.gpu else None) or 1)

    @property
    def divides_gpus(self) -> bool:
        return bool(self.gpu and (self.gpu.sharing or self.gpu.partition))

    @property
    def waits_for_pods(self) -> bool:
        # With a fallback, hightide itself asks for the nodes, and holds them.
        return self.capacity in ("flex-start", "queued") and not self.fallback

    @property
    def capacity_kind(self) -> str:
        return "reservation" if self.reservation else self.capacity or "on-demand"

    @property
    def alternatives(self) -> list["Pool"]:
        """The pool as it is written, and then as each entry of `fallback` makes it."""
        own = self.model_copy(update={"fallback": []}) if self.fallback else self
        return [own, *(own._changed_by(entry) for entry in self.fallback)]

    def _changed_by(self, entry: Fallback) -> "Pool":
        changes: dict[str, Any] = {"wait": entry.wait, "zones": [entry.zone] if entry.zone else self.zones}
        if entry.capacity or entry.reservation:
            changes |= {"capacity": entry.capacity, "reservation": entry.reservation}
        if entry.capacity:
            changes["maintenance_interval"] = None
        return self.model_copy(update=changes)

    @property
    def time_to_wait(self) -> timedelta:
        """How long this alternative is given before the next."""
        return DEFAULT_WAITS.get(self.capacity_kind, SHORT_WAIT) if self.wait is None else self.wait

    @property
    def scales(self) -> bool:
        return self.autoscale is not None or self.waits_for_pods

    @property
    def initial_nodes(self) -> int:
        if self.waits_for_pods:
            return 0
        if self.nodes is not None:
            return self.nodes
        return self.autoscale.min if self.autoscale and not self.is_multi_host else self.hosts

    @property
    def least_nodes(self) -> int:
        """The autoscaler's minimum."""
        return self.autoscale.min if self.autoscale and not self.waits_for_pods else 0

    @property
    def can_surge(self) -> bool:
        """A full reservation, or a slice, has no room for a surge node."""
        return not (self.is_paid_capacity or self.capacity == "any-reservation")

    @property
    def max_nodes(self) -> int:
        if self.is_multi_host:
            return self.hosts
        most = self.autoscale.max if self.autoscale else None
        return most or (self.nodes or 1 if self.scales else self.initial_nodes)

    @property
    def pods_per_node(self) -> int:
        return self.max_pods or (32 if self.resource else 110)

    @property
    def node_pools(self) -> int:
        return len(self.sub_blocks) if isinstance(self.sub_blocks, dict) else self.count or 1

    @property
    def local_ssd_count(self) -> int:
        return self.machine.local_ssds or (self.local_ssd.count if self.local_ssd else None) or 0

    @property
    def driver_labels(self) -> dict[str, str]:
        """The labels that turn on GKE's drivers for the nodes."""
        return {DRA_DRIVER_LABEL: "true"} if self.networks == "auto" else {}

    @property
    def claims_nics(self) -> bool:
        """Whether pods get the extra NICs through DRA, rather than by naming `Network` objects."""
        return (self.labels | self.driver_labels).get(DRA_DRIVER_LABEL) == "true"

    @property
    def is_paid_capacity(self) -> bool:
        """Whether a window opens and closes this pool, rather than staging it with the cluster."""
        return self.resource is not None or self.reservation is not None

    def run_time_problem(self, seconds: float) -> str | None:
        days = 7 if self.waits_for_pods else 120
        return None if 30 <= seconds <= days * 86400 else f"must be at least 30s and at most {days}d"

    def boot_disk_problems(self, kind: str | None, size_gb: int | None) -> Rules:
        if kind not in (None, *self.machine.boot_disks):
            yield "type", f"{self.machine_type} boots from {', '.join(self.machine.boot_disks)} only"
        if size_gb is not None and size_gb < SMALLEST_BOOT_DISK_GB:
            yield "size_gb", f"must be at least {SMALLEST_BOOT_DISK_GB}, the size of GKE's node image"

    def broken_rules(self) -> Rules:
        return field_rules(self.alternatives[0])
