"""A zonal disk: one that holds a volume's data, or one that the CSI driver made for a claim."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from hightide.cloud import apis, operations
from hightide.cloud.cloud import Cloud
from hightide.cloud.operations import Operation
from hightide.resources.base import Change, marked_labels
from hightide.resources.compute import ComputeResource
from hightide.resources.fields import at, differences, merged, present, without
from hightide.resources.permissions import INSTANCE_ADMIN
from hightide.spec.config import Config
from hightide.spec.storage import DiskVolume
from hightide.spec.values import Json

SCRATCH_LABEL = "hightide-scratch"
SCRATCH_NAMESPACE_LABEL = "hightide-scratch-namespace"


@dataclass(frozen=True)
class Disk(ComputeResource):
    kind = "disk"
    subject = "storage"
    collection = "Disks"
    scope = "zone"
    labels_at = "labels"
    iam_prefix = "compute.disks"
    admin_role = INSTANCE_ADMIN

    @classmethod
    def of(cls, config: Config, volume: DiskVolume) -> Self:
        name, zone = config.storage_name(volume), volume.zone or config.zone
        body = present(
            name=name,
            type=f"projects/{config.project}/zones/{zone}/diskTypes/{volume.type}",
            sizeGb=str(volume.size_gib),
            provisionedIops=volume.iops and str(volume.iops),
            provisionedThroughput=volume.throughput_mibps and str(volume.throughput_mibps),
            labels=marked_labels(config, volume.protect),
            diskEncryptionKey=present(kmsKeyName=volume.encryption_key or config.encryption_key),
        )
        return cls(name, merged(body, volume.extra), zone, attached=volume.existing)

    @property
    def holds_data(self) -> bool:
        return not self._is_scratch(self.body)

    @property
    def is_boot_disk(self) -> bool:
        """Nodes' disks inherit their pool's labels, mark included, and go with their nodes."""
        return "sourceImage" in self.body or "goog-gke-node" in self.body.get("labels", {})

    @classmethod
    def discover(cls, cloud: Cloud) -> list[Self]:
        return [disk for disk in super().discover(cloud) if not disk.is_boot_disk]

    @staticmethod
    def claim_of(seen: Json) -> tuple[str, str] | None:
        """The namespace and name of the claim that the CSI driver made it for."""
        with suppress(ValueError, KeyError, TypeError):
            made_for = json.loads(seen["description"])
            return made_for["kubernetes.io/created-for/pvc/namespace"], made_for["kubernetes.io/created-for/pvc/name"]
        return None

    def _is_scratch(self, seen: Json) -> bool:
        # Users' own claims on our scratch class get its labels too.
        labels = seen.get("labels", {})
        return self.claim_of(seen) == (labels.get(SCRATCH_NAMESPACE_LABEL), labels.get(SCRATCH_LABEL))

    def reason_to_keep(self, cloud: Cloud, seen: Json) -> str | None:
        if (self.claim_of(seen) or "goog-gke-volume" in seen.get("labels", {})) and not self._is_scratch(seen):
            return "it belongs to a PersistentVolumeClaim that hightide did not create"
        return super().reason_to_keep(cloud, seen)

    def is_busy(self, seen: Json) -> bool:
        return seen.get("status") in ("CREATING", "RESTORING", "DELETING")

    def fault(self, seen: Json) -> str | None:
        return "its status is FAILED" if seen.get("status") == "FAILED" else None

    def changes(self, cloud: Cloud, seen: Json) -> list[Change]:
        def relabel() -> Operation:
            labels = {"labels": at(seen, "labels") | self.body["labels"], "labelFingerprint": seen["labelFingerprint"]}
            request = {"resource": self.name, "zone_set_labels_request_resource": labels, **self._place(cloud)}
            return operations.of_compute(
                cloud, cloud.google.write(apis.compute("Disks"), "set_labels_unary", **request)
            )

        def resize() -> Operation:
            return self.send(cloud, "resize", disks_resize_request_resource={"sizeGb": self.body["sizeGb"]})

        def provision() -> Operation:
            fields = {key: self.body[key] for key in performance if key in self.body}
            return self.send(cloud, "update", update_mask=",".join(fields), disk_resource={"name": self.name, **fields})

        performance = ("provisionedIops", "provisionedThroughput")
        size = ("sizeGb",) if int(self.body["sizeGb"]) > int(seen["sizeGb"]) else ()
        # The key comes back with its version appended.
        found = list(differences(without(self.body, "diskEncryptionKey"), seen))
        return self.sort(found, {("labels",): relabel, size: resize, performance: provision})
