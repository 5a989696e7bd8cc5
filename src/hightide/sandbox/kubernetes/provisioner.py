"""Disks for dynamic claims, as the Persistent Disk CSI driver makes and deletes them."""

import asyncio
import json
import logging
import math
from contextlib import suppress

from hightide.sandbox.kubernetes.api import Api, ClusterError, Json, Mirror
from hightide.sandbox.kubernetes.cloud import DISK, Cloud, Disk, MountError
from hightide.sandbox.kubernetes.fleet import Fleet
from hightide.sandbox.kubernetes.mounts import driver_enabled
from hightide.sandbox.kubernetes.pods import quantity
from hightide.sandbox.kubernetes.pools import DISK_ZONE

PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
VOLUMES = "/api/v1/persistentvolumes"

logger = logging.getLogger(__name__)


class Provisioner:
    def __init__(self, api: Api, cloud: Cloud, fleet: Fleet) -> None:
        self._api, self._cloud, self._fleet = api, cloud, fleet
        self._wake = asyncio.Event()
        self._claims = Mirror(api, "/api/v1/persistentvolumeclaims", lambda *_: self._wake.set())
        self._volumes = Mirror(api, VOLUMES, lambda *_: self._wake.set())
        self._outcomes: dict[str, str | None] = {}  # claim UID → its last error, or None once provisioned

    async def run(self) -> None:
        await asyncio.gather(self._claims.run(), self._volumes.run(), self._serve())

    async def _serve(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._wake.wait()
            self._wake.clear()
            if not driver_enabled(self._fleet.cluster, DISK):
                continue
            steps = [
                *map(self._provision, self._claims.items.values()),
                *map(self._reclaim, self._volumes.items.values()),
            ]
            for outcome in await asyncio.gather(*steps, return_exceptions=True):
                if outcome:
                    logger.error("Provisioning failed", exc_info=outcome)

    async def _provision(self, claim: Json) -> None:
        metadata, uid = claim["metadata"], claim["metadata"]["uid"]
        # Kubernetes sets this annotation at once, or for WaitForFirstConsumer once it has chosen a node.
        ours = metadata.get("annotations", {}).get("volume.kubernetes.io/storage-provisioner") == DISK
        if not ours or claim["spec"].get("volumeName") or self._outcomes.get(uid, "") is None:
            return
        try:
            name = claim["spec"].get("storageClassName")
            if not (storage_class := await self._api.get(f"/apis/storage.k8s.io/v1/storageclasses/{name}")):
                raise MountError(f'storageclass "{name}" not found')
            disk = self._disk(claim, storage_class)
            await self._api.create(VOLUMES, _volume(claim, storage_class, disk, self._cloud.create_disk(disk)))
            self._outcomes[uid] = None
        except (MountError, ClusterError, ValueError) as error:
            if self._outcomes.get(uid) != str(error):
                self._outcomes[uid] = str(error)
                message = f"failed to provision volume: {error}"
                await self._api.warn("PersistentVolumeClaim", claim, "ProvisioningFailed", message)

    def _disk(self, claim: Json, storage_class: Json) -> Disk:
        metadata, parameters = claim["metadata"], storage_class.get("parameters", {})
        if "ReadWriteMany" in claim["spec"]["accessModes"]:
            raise MountError("VolumeCapabilities is invalid: specified multi writer with mount access type")
        pairs = [pair.strip().split("=") for pair in parameters.get("labels", "").split(",") if pair]
        if any(len(pair) != 2 for pair in pairs):
            raise MountError(f"labels {parameters['labels']!r} are invalid, correct format: 'key1=value1,key2=value2'")
        name = f"pvc-{metadata['uid']}"
        origin = {"pv/name": name, "pvc/name": metadata["name"], "pvc/namespace": metadata["namespace"]}
        iops, throughput = (parameters.get(f"provisioned-{what}-on-create") for what in ("iops", "throughput"))
        return Disk(
            name=name,
            zone=self._zone(claim, storage_class),
            type=parameters.get("type", "pd-standard"),
            size_gb=math.ceil(quantity(claim["spec"]["resources"]["requests"]["storage"]) / 2**30),
            labels=dict(pairs),
            description=json.dumps(
                {f"kubernetes.io/created-for/{key}": value for key, value in origin.items()}
                | {"storage.gke.io/created-by": DISK}
            ),
            iops=int(quantity(iops)) if iops else None,
            throughput=math.ceil(quantity(throughput) / 2**20) if throughput else None,
        )

    def _zone(self, claim: Json, storage_class: Json) -> str:
        if node := self._fleet.nodes.get(claim["metadata"]["annotations"].get("volume.kubernetes.io/selected-node")):
            return node.zone
        allowed = [
            zone
            for term in storage_class.get("allowedTopologies", [])
            for expression in term["matchLabelExpressions"]
            for zone in expression["values"]
        ]
        for node in self._fleet.nodes.values():
            if node.zone in allowed or not allowed:
                return node.zone
        raise MountError("no node is in a zone that the storage class allows")

    async def _reclaim(self, volume: Json) -> None:
        metadata, spec = volume["metadata"], volume["spec"]
        if (
            volume["status"].get("phase") == "Released"
            and spec["persistentVolumeReclaimPolicy"] == "Delete"
            and metadata.get("annotations", {}).get(PROVISIONED_BY) == DISK
            and "deletionTimestamp" not in metadata
        ):
            with suppress(MountError):  # the next pass tries again
                self._cloud.delete_disk(spec["csi"]["volumeHandle"])
                await self._api.delete(f"{VOLUMES}/{metadata['name']}", metadata["uid"])


def _volume(claim: Json, storage_class: Json, disk: Disk, handle: str) -> Json:
    in_zone = {"matchExpressions": [{"key": DISK_ZONE, "operator": "In", "values": [disk.zone]}]}
    return {
        "metadata": {"name": disk.name, "annotations": {PROVISIONED_BY: DISK}},
        "spec": {
            "capacity": {"storage": f"{disk.size_gb}Gi"},
            "accessModes": claim["spec"]["accessModes"],
            "volumeMode": claim["spec"]["volumeMode"],
            "storageClassName": storage_class["metadata"]["name"],
            "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
            "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
            | {key: claim["metadata"][key] for key in ("name", "namespace", "uid")},
            "csi": {"driver": DISK, "volumeHandle": handle, "fsType": "ext4"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
        },
    }
