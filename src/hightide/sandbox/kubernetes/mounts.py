"""A pod's volumes, mounted only when GKE would mount them."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from hightide.sandbox.kubernetes.api import Api, Json
from hightide.sandbox.kubernetes.cloud import DISK, FILESTORE, FUSE, LUSTRE, Cloud, Mount, MountError
from hightide.sandbox.kubernetes.configuration import Missing, is_projected, project
from hightide.sandbox.kubernetes.faults import VolumeFaultKind
from hightide.sandbox.kubernetes.fleet import Fleet
from hightide.sandbox.kubernetes.pods import Pod
from hightide.sandbox.kubernetes.pools import Node

CLASSES = "/apis/storage.k8s.io/v1/storageclasses"
HANDLE_SUFFIX_FROM = (1, 33, 0, 1932000)


@dataclass(frozen=True)
class Driver:
    addon: str
    handle: str  # its form; capitals stand for one segment each
    attributes: tuple[str, ...] = ()


DRIVERS = {
    FUSE: Driver("gcsFuseCsiDriverConfig", "BUCKET"),
    FILESTORE: Driver("gcpFilestoreCsiDriverConfig", "modeInstance/LOCATION/INSTANCE/SHARE", ("ip", "volume")),
    LUSTRE: Driver("lustreCsiDriverConfig", "PROJECT/ZONE/INSTANCE", ("ip", "filesystem")),
    DISK: Driver("gcePersistentDiskCsiDriverConfig", "projects/PROJECT/zones/ZONE/disks/NAME"),
}


def driver_enabled(cluster: Json, driver: str) -> bool:
    default = {"enabled": driver == DISK}
    return driver in DRIVERS and bool(
        cluster.get("addonsConfig", {}).get(DRIVERS[driver].addon, default).get("enabled")
    )


class VolumeError(Exception):
    """Why a pod cannot start, as its event says it."""

    def __init__(self, volume: str, cause: object, attaching: bool = False) -> None:
        step = "AttachVolume.Attach" if attaching else "MountVolume.SetUp"
        super().__init__(f'{step} failed for volume "{volume}" : {cause}')
        self.reason = "FailedAttachVolume" if attaching else "FailedMount"


@dataclass(frozen=True)
class Mounted:
    folder: Path
    read_only: bool = False
    faults: frozenset[VolumeFaultKind] = frozenset()
    renames_directories: bool = True


def _only_dir(bucket: Path, source: Json) -> Path:
    """The part of a bucket that the option `only-dir` mounts, or else all of it."""
    options = ",".join([*source.get("mountOptions", []), source.get("volumeAttributes", {}).get("mountOptions", "")])
    chosen = re.findall(r"(?:^|,)\s*only[-_]dir[=:]([^,]*)", options)
    folder = bucket / chosen[-1].strip().strip("/") if chosen else bucket
    if not folder.resolve().is_relative_to(bucket.resolve()):
        raise MountError("the sandbox mounts only folders inside the bucket")
    return folder


class Mounter:
    def __init__(self, api: Api, cloud: Cloud, fleet: Fleet) -> None:
        self._api, self._cloud, self._fleet = api, cloud, fleet
        self._writers: dict[tuple[str, str], str] = {}  # (pod UID, disk handle) → node
        self._lustre: dict[tuple[str, str, str], str] = {}  # (pod UID, node, file system's name) → handle

    async def mount(self, pod: Pod, node: Node) -> dict[str, Mounted]:
        """Every volume by name. Those that are neither CSI nor projected, host paths among them, are empty folders."""
        sources = {volume["name"]: await self._source(pod, volume) for volume in pod.spec.get("volumes", [])}
        # To the kubelet, PersistentVolumes with one driver and handle are one volume, and it waits for the others.
        bound = [(names[-1], source) for names, source in sources.values() if source and len(names) > 1]
        first: dict[tuple[str, str], str] = {}
        for name, source in bound:
            if (other := first.setdefault((source["driver"], source["volumeHandle"]), name)) != name:
                raise VolumeError(name, f"timed out waiting for the condition: {other} has the same volumeHandle")
        mounted = {name: await self._mount(pod, node, *found) for name, found in sources.items()}
        # An operator's pod may mount a Secret that only a running operator would make, so it is not held up.
        for volume in filter(is_projected, pod.spec.get("volumes", [])) if pod.job or pod.is_executed else ():
            name, folder = volume["name"], mounted[volume["name"]].folder
            try:
                await project(self._api, pod, volume, folder)
            except Missing as error:
                raise VolumeError(name, error) from error
            mounted[name] = Mounted(folder, read_only=True)
        return mounted

    def release(self, pod: Pod) -> None:
        self._lustre = {key: handle for key, handle in self._lustre.items() if key[0] != pod.uid}
        if attached := [key for key in self._writers if key[0] == pod.uid]:
            self._writers = {key: node for key, node in self._writers.items() if key not in attached}
            self._report_attached()

    def _report_attached(self) -> None:
        self._cloud.hold_disks({handle for _, handle in self._writers})

    async def _mount(self, pod: Pod, node: Node, names: list[str], source: Json | None) -> Mounted:
        private = pod.folder / "volumes" / names[0]
        if source is None:
            return Mounted(private)
        name = names[-1]
        account = await self._api.get(
            f"/api/v1/namespaces/{pod.namespace}/serviceaccounts/{pod.spec['serviceAccountName']}"
        )
        handle = source.get("volumeHandle", "")
        version = tuple(map(int, re.findall(r"\d+", self._fleet.cluster.get("currentMasterVersion", ""))))
        has_suffixes = source["driver"] == FUSE and version >= HANDLE_SUFFIX_FROM
        mount = Mount(
            driver=source["driver"],
            # A FUSE handle may end in a suffix that only makes it unique.
            handle=handle.partition(":")[0] if has_suffixes else handle,
            attributes=source.get("volumeAttributes", {}),
            namespace=pod.namespace,
            service_account=pod.spec["serviceAccountName"],
            google_account=account.get("metadata", {}).get("annotations", {}).get("iam.gke.io/gcp-service-account"),
            pool=node.pool.name,
            zone=node.zone,
            read_only=source.get("readOnly", False),
            storage_class=source.get("storageClass", ""),
        )
        faults = frozenset(
            fault.fault
            for fault in self._fleet.faults.volumes
            if any(fnmatchcase(alias, fault.volume) for alias in (*names, mount.handle))
        )
        try:
            self._check(pod, mount)
            if "mount-fails" in faults:
                raise MountError("rpc error: code = Internal desc = mount failed: exit status 32")
            found = self._cloud.resolve(mount)
            if mount.driver == DISK:
                self._attach(pod, node, mount, found.disk_type or "")
            elif mount.driver == LUSTRE:
                self._stage_lustre(pod, node, mount)
            folder = _only_dir(found.folder, source) if mount.driver == FUSE else found.folder
        except MountError as error:
            raise VolumeError(name, error, attaching=mount.driver == DISK) from error
        renames = not found.is_flat or bool(re.search(r"rename-dir-limit[=:][1-9]", str(source.get("mountOptions"))))
        read_only = mount.read_only or "read-only" in faults
        return Mounted(private if "unshared" in faults else folder, read_only, faults, renames)

    async def _source(self, pod: Pod, volume: Json) -> tuple[list[str], Json | None]:
        """The names that a volume goes by, and its CSI source."""
        name = volume["name"]
        if inline := volume.get("csi"):
            return [name], inline | {"volumeHandle": inline.get("volumeAttributes", {}).get("bucketName", "")}
        reference = (
            {"claimName": f"{pod.name}-{name}"} if "ephemeral" in volume else volume.get("persistentVolumeClaim")
        )
        if not reference:
            return [name], None
        claim = await self._api.get(
            f"/api/v1/namespaces/{pod.namespace}/persistentvolumeclaims/{reference['claimName']}"
        )
        if claim.get("status", {}).get("phase") != "Bound":
            raise VolumeError(name, f'persistentvolumeclaim "{reference["claimName"]}" is not bound')
        bound = claim["spec"]["volumeName"]
        spec = (await self._api.get(f"/api/v1/persistentvolumes/{bound}")).get("spec", {})
        if "csi" not in spec:
            raise VolumeError(bound, "the sandbox mounts only CSI volumes")
        read_only = bool(
            reference.get("readOnly") or spec["csi"].get("readOnly") or "ro" in spec.get("mountOptions", [])
        )
        chosen = spec.get("storageClassName", "")
        if chosen.startswith("gcsfusecsi-") and not await self._api.get(f"{CLASSES}/{chosen}"):
            raise VolumeError(bound, f'storageclass "{chosen}" not found; this GKE version has no FUSE profiles')
        settings = {"readOnly": read_only, "storageClass": chosen, "mountOptions": spec.get("mountOptions", [])}
        return [name, reference["claimName"], bound], spec["csi"] | settings

    def _check(self, pod: Pod, mount: Mount) -> None:
        if not driver_enabled(self._fleet.cluster, mount.driver):
            raise MountError(f"driver name {mount.driver} not found in the list of registered CSI drivers")
        driver = DRIVERS[mount.driver]
        if not re.fullmatch(re.sub(r"\b[A-Z]+\b", "[^/]+", driver.handle), mount.handle):
            raise MountError(
                f'rpc error: code = InvalidArgument desc = volume id "{mount.handle}" is not {driver.handle}'
            )
        for attribute in driver.attributes:
            if not mount.attributes.get(attribute):
                raise MountError(f'rpc error: code = InvalidArgument desc = volume attribute "{attribute}" is not set')
        if mount.driver == FUSE:
            precondition = "rpc error: code = FailedPrecondition desc ="
            if pod.annotations.get("gke-gcsfuse/volumes") != "true":
                raise MountError(
                    f"{precondition} failed to find the sidecar container in Pod spec; "
                    'the pod needs the annotation gke-gcsfuse/volumes: "true"'
                )
            if ":" in mount.handle:
                raise MountError(f'rpc error: code = InvalidArgument desc = "{mount.handle}" is not a bucket name')
            if not self._fleet.cluster.get("workloadIdentityConfig", {}).get("workloadPool"):
                raise MountError(f"{precondition} Workload Identity Federation is not enabled on the cluster")

    def _stage_lustre(self, pod: Pod, node: Node, mount: Mount) -> None:
        name = mount.attributes["filesystem"]
        if any(key[1:] == (node.name, name) and handle != mount.handle for key, handle in self._lustre.items()):
            raise MountError(
                f'rpc error: code = AlreadyExists desc = node {node.name} has another file system named "{name}"'
            )
        self._lustre[pod.uid, node.name, name] = mount.handle

    def _attach(self, pod: Pod, node: Node, mount: Mount, disk_type: str) -> None:
        machine, zone = node.pool.machine, mount.handle.split("/")[3]
        if zone != node.zone:
            raise MountError(f"the disk is in {zone} and the node is in {node.zone}")
        if not machine.hyperdisk if disk_type.startswith("hyperdisk") else machine.hyperdisk_only:
            raise MountError(
                f"googleapi: Error 400: {disk_type} disk type cannot be used by {machine.name} machine type."
            )
        if not mount.read_only:
            if any(handle == mount.handle and other != node.name for (_, handle), other in self._writers.items()):
                raise MountError("Multi-Attach error: the volume is already exclusively attached to one node")
            self._writers[pod.uid, mount.handle] = node.name
            self._report_attached()
