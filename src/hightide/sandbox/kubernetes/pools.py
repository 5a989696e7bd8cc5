"""What GKE makes of a node pool: its nodes' labels, taints and capacity."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from hightide.sandbox import hardware
from hightide.sandbox.kubernetes.api import ClusterError, Json, now
from hightide.sandbox.kubernetes.faults import HostFaultKind

TPU, GPU = "google.com/tpu", "nvidia.com/gpu"
GKE = "cloud.google.com/"
DISK_ZONE = "topology.gke.io/zone"
EFFECTS = {"NO_SCHEDULE": "NoSchedule", "PREFER_NO_SCHEDULE": "PreferNoSchedule", "NO_EXECUTE": "NoExecute"}
MaintenanceStage = Literal["stopping", "stopped", "down"]


def taint(key: str, value: str = "", effect: str = "NoSchedule") -> Json:
    return {"key": key, "effect": effect} | ({"value": value} if value else {})


class Pool:
    """A reading of GKE's NodePool."""

    def __init__(self, body: Json, cluster: Json, taint_gpus: bool) -> None:
        self.name: str = body["name"]
        self.config: Json = body.get("config", {})
        self.machine_type: str = self.config.get("machineType", "e2-medium")
        if not (machine := hardware.machine(self.machine_type)):
            raise ClusterError(f"Pool {self.name} has the unknown machine type {self.machine_type}.")
        self.machine = machine
        self.zones: list[str] = body.get("locations") or cluster["locations"]
        self.version: str = body.get("version") or cluster.get("currentMasterVersion", "1.34.0")
        self.queued = bool(body.get("queuedProvisioning", {}).get("enabled"))
        self.taint_gpus = taint_gpus
        self._body = body

        self.topology, self.slice_hosts = "", 1
        if machine.tpu:
            self.topology = body.get("placementPolicy", {}).get("tpuTopology") or machine.tpu.single_host_topology
            if not (hosts := machine.tpu.hosts(self.topology)):
                raise ClusterError(f"Pool {self.name}: {machine.name} has no topology {self.topology}.")
            self.slice_hosts = hosts

        accelerator = (self.config.get("accelerators") or [{}])[0]
        sharing = accelerator.get("gpuSharingConfig", {})
        self.gpu = hardware.GPUS.get(accelerator.get("acceleratorType", ""), machine.gpu)
        self.gpus = int(accelerator.get("acceleratorCount", machine.gpus))
        self.partition: str = accelerator.get("gpuPartitionSize", "")
        self.partitions = self.gpu.partitions.get(self.partition, 1) if self.gpu else 1
        self.sharing: str = sharing.get("gpuSharingStrategy", "")
        self.clients = int(sharing.get("maxSharedClientsPerGpu", 1))
        self.driver: str = accelerator.get("gpuDriverInstallationConfig", {}).get("gpuDriverVersion", "DEFAULT")

    @property
    def grows_to(self) -> int:
        """The most nodes that pending pods can bring."""
        scaling = self._body.get("autoscaling", {})
        if self.queued or not (scaling.get("enabled") or self.config.get("flexStart")):
            return 0
        limit = int(scaling.get("totalMaxNodeCount", 0)) or int(scaling.get("maxNodeCount", 0)) * len(self.zones)
        return limit or self.slice_hosts

    @property
    def shrinks_to(self) -> int | None:
        """The fewest nodes that the autoscaler leaves; None without one."""
        scaling = self._body.get("autoscaling", {})
        least = int(scaling.get("totalMinNodeCount", 0)) or int(scaling.get("minNodeCount", 0)) * len(self.zones)
        return least if scaling.get("enabled") else None

    def labels(self, zone: str) -> dict[str, str]:
        spot, flex = self.config.get("spot"), self.config.get("flexStart")
        affinity = self.config.get("reservationAffinity", {})
        reservation = (affinity.get("values") or [""])[0].rpartition("reservations/")[2].partition("/")[0]
        labels = {
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": self.machine.arch,
            "node.kubernetes.io/instance-type": self.machine_type,
            "topology.kubernetes.io/region": zone.rpartition("-")[0],
            "topology.kubernetes.io/zone": zone,
            DISK_ZONE: zone,
            f"{GKE}gke-nodepool": self.name,
            f"{GKE}machine-family": self.machine.family,
            f"{GKE}gke-provisioning": "spot" if spot else "standard",
            f"{GKE}gke-spot": "true" if spot else "",
            f"{GKE}gke-flex-start": "true" if flex else "",
            f"{GKE}gke-queued": "true" if self.queued else "",
            f"{GKE}reservation-name": reservation,
            f"{GKE}gke-ephemeral-storage-local-ssd": "true" if "ephemeralStorageLocalSsdConfig" in self.config else "",
            f"{GKE}gke-local-nvme-ssd": "true" if "localNvmeSsdBlockConfig" in self.config else "",
        }
        if tpu := self.machine.tpu:
            labels |= {
                f"{GKE}gke-tpu-accelerator": tpu.label,
                f"{GKE}gke-tpu-topology": self.topology,
                f"{GKE}gke-accelerator-count": str(tpu.chips),
            }
        if self.gpu:
            labels |= {
                f"{GKE}gke-accelerator": self.gpu.type,
                f"{GKE}gke-gpu": "true",
                f"{GKE}gke-gpu-driver-version": "" if self.driver == "INSTALLATION_DISABLED" else self.driver.lower(),
                f"{GKE}gke-gpu-partition-size": self.partition,
                f"{GKE}gke-gpu-sharing-strategy": self.sharing.lower().replace("_", "-"),
                f"{GKE}gke-max-shared-clients-per-gpu": str(self.clients) if self.sharing else "",
            }
        return {**self.config.get("labels", {}), **{key: value for key, value in labels.items() if value}}

    def taints(self) -> list[Json]:
        taints = [
            taint(own["key"], own.get("value", ""), EFFECTS.get(own.get("effect", ""), "NoSchedule"))
            for own in self.config.get("taints", [])
        ]
        if self.machine.tpu:
            taints.append(taint(TPU, "present"))
        if self.gpu and self.taint_gpus:
            taints.append(taint(GPU, "present"))
        if self.queued:
            taints.append(taint(f"{GKE}gke-queued", "true"))
        if self.machine.arch == "arm64":
            taints.append(taint("kubernetes.io/arch", "arm64"))
        return list({(entry["key"], entry["effect"]): entry for entry in taints}.values())

    def capacity(self, lost_devices: int = 0) -> dict[str, str]:
        capacity = {
            "cpu": str(self.machine.cpus),
            "memory": f"{int(self.machine.memory_gb * 1024)}Mi",
            "ephemeral-storage": f"{self.config.get('diskSizeGb') or 100}Gi",
            "pods": str(self._body.get("maxPodsConstraint", {}).get("maxPodsPerNode", 110)),
        }
        if self.machine.tpu:
            capacity[TPU] = str(self.machine.tpu.chips - lost_devices)
        if self.gpu:
            capacity[GPU] = str((self.gpus - lost_devices) * self.partitions * self.clients)
        return capacity

    def allocatable(self, lost_devices: int = 0) -> dict[str, str]:
        """Capacity less about what GKE keeps for the system, so that a pod cannot ask for the whole machine."""
        cpus, gb = self.machine.cpus, self.machine.memory_gb
        kept_millicores = 60 + 10 * (cpus > 1) + 5 * min(max(cpus - 2, 0), 2) + 2.5 * max(cpus - 4, 0)
        bands = ((0, 4, 0.25), (4, 8, 0.2), (8, 16, 0.1), (16, 128, 0.06), (128, gb, 0.02))
        kept_gb = 0.1 + sum(max(min(gb, top) - bottom, 0) * share for bottom, top, share in bands)
        return self.capacity(lost_devices) | {
            "cpu": f"{int(cpus * 1000 - kept_millicores)}m",
            "memory": f"{int((gb - kept_gb) * 1024)}Mi",
        }


@dataclass(eq=False)
class Node:
    name: str
    pool: Pool
    host: int
    faults: set[HostFaultKind] = field(default_factory=set)
    maintenance_at: datetime | None = None
    maintenance: MaintenanceStage | None = None
    is_stopped_gracefully: bool = False

    @property
    def zone(self) -> str:
        return self.pool.zones[self.host % len(self.pool.zones)]

    @property
    def ready(self) -> bool:
        return "not-ready" not in self.faults and self.maintenance != "down"

    def maintenance_labels(self) -> dict[str, str]:
        labels = (
            {f"{GKE}scheduled-maintenance-time": str(int(self.maintenance_at.timestamp()))}
            if self.maintenance_at
            else {}
        )
        if self.is_stopped_gracefully:
            labels[f"{GKE}active-node-maintenance"] = "ONGOING" if self.maintenance == "stopping" else "terminating"
        return labels

    def manifest(self) -> Json:
        """The Node object, without timestamps, so that two can be compared."""
        taints = self.pool.taints()
        if self.is_stopped_gracefully:
            taints.append(taint(f"{GKE}impending-node-termination"))
        if not self.ready:
            taints += [taint("node.kubernetes.io/not-ready", effect=effect) for effect in ("NoSchedule", "NoExecute")]
        condition = {
            "type": "Ready",
            "status": str(self.ready),
            "reason": "KubeletReady" if self.ready else "KubeletNotReady",
            "message": "kubelet is posting ready status" if self.ready else "container runtime is down",
        }
        return {
            "metadata": {
                "name": self.name,
                "labels": self.pool.labels(self.zone)
                | self.maintenance_labels()
                | {"kubernetes.io/hostname": self.name},
            },
            "spec": {"taints": taints},
            "status": {
                "capacity": self.pool.capacity(),
                "allocatable": self.pool.allocatable(lost_devices=int("missing-device" in self.faults)),
                "conditions": [condition],
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "nodeInfo": {
                    "kubeletVersion": f"v{self.pool.version}",
                    "architecture": self.pool.machine.arch,
                    "operatingSystem": "linux",
                    "osImage": "hightide sandbox (virtual node)",
                },
            },
        }


def stamped(status: Json) -> Json:
    times = {"lastHeartbeatTime": now(), "lastTransitionTime": now()}
    return status | {"conditions": [condition | times for condition in status["conditions"]]}
