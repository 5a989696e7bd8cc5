"""A Managed Lustre instance."""

from dataclasses import dataclass
from typing import Self

from hightide.cloud.apis import LUSTRE
from hightide.cloud.cloud import Cloud
from hightide.resources.base import Change, marked_labels
from hightide.resources.compute import network_path
from hightide.resources.fields import differences, last_part, merged, present
from hightide.resources.file_system import FileSystem
from hightide.spec.config import Config
from hightide.spec.storage import LustreVolume
from hightide.spec.values import Json


@dataclass(frozen=True)
class Lustre(FileSystem):
    kind = "lustre"
    subject = "storage"
    api = LUSTRE
    services = ("lustre",)
    iam_prefix = "lustre.instances"
    admin_role = "roles/lustre.admin"
    other_permissions = ("lustre.operations.get",)

    @classmethod
    def of(cls, config: Config, volume: LustreVolume) -> Self:
        vpc = config.network_name
        body = present(
            filesystem=volume.filesystem,
            capacityGib=str(volume.size_gib),
            perUnitStorageThroughput=str(volume.throughput),
            network=network_path(config.network.project or config.project, vpc),
            labels=marked_labels(config, volume.protect),
            kmsKey=volume.encryption_key or config.encryption_key,
        )
        needs = (f"network/{vpc}", f"peering/{vpc}")
        name, zone = config.storage_name(volume), volume.zone or config.zone
        return cls(name, merged(body, volume.extra), zone, needs, volume.existing)

    @property
    def network(self) -> str | None:
        return last_part(self.body["network"]) if "network" in self.body else None

    def volume_source(self, project: str, seen: Json | None) -> Json:
        address = seen["mountPoint"].split("@")[0] if seen else "(known once created)"
        return {
            "driver": "lustre.csi.storage.gke.io",
            "volumeHandle": f"{project}/{self.location}/{self.name}",
            "volumeAttributes": {"ip": address, "filesystem": (seen or self.body)["filesystem"]},
        }

    def changes(self, cloud: Cloud, seen: Json) -> list[Change]:
        size = self.body["capacityGib"]
        grows = int(size) > int(seen["capacityGib"])
        return self.sort(
            list(differences(self.body | {"network": self.network}, seen)),
            {
                ("labels",): lambda: self.update(cloud, "labels", seen["labels"] | self.body["labels"]),
                ("capacityGib",) if grows else (): lambda: self.update(cloud, "capacityGib", size),
            },
        )
