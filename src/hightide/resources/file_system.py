"""What Filestore and Managed Lustre instances have in common."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from hightide.cloud import operations
from hightide.cloud.apis import Api
from hightide.cloud.cloud import Cloud
from hightide.cloud.errors import Busy
from hightide.cloud.operations import Operation
from hightide.resources.base import Resource
from hightide.resources.fields import last_part
from hightide.spec.values import Json


@dataclass(frozen=True)
class FileSystem(Resource):
    api: ClassVar[Api]
    labels_at = "labels"
    stands_on = ("network", "address", "peering")
    timeout_minutes = 180
    # Most projects have these APIs off, and then there is nothing to list.
    search_verbs = ""

    @property
    def holds_data(self) -> bool:
        return True

    def volume_source(self, project: str, seen: Json | None) -> Json:
        """A PersistentVolume's `csi`, with a placeholder for the address until there is an instance."""
        raise NotImplementedError

    @classmethod
    def discover(cls, cloud: Cloud) -> list[Self]:
        parent = f"projects/{cloud.project}/locations/-"
        listed = cloud.google.items(cls.api, "list_instances", "instances", parent=parent)
        return [cls(last_part(one["name"]), one, one["name"].split("/")[3]) for one in listed]

    def observe(self, cloud: Cloud) -> Json | None:
        return cloud.google.find(self.api, "get_instance", name=self._path(cloud))

    def serving(self, cloud: Cloud) -> Json | None:
        """The instance, if there is one. An attached one is not waited for, and may have no address yet."""
        seen = self.observe(cloud)
        if seen and seen.get("state") == "CREATING":
            raise Busy(f"{self.key} is still being created")
        return seen

    def is_busy(self, seen: Json) -> bool:
        return seen.get("state") in ("CREATING", "DELETING", "UPDATING", "UPGRADING", "RESTORING", "RESUMING")

    def fault(self, seen: Json) -> str | None:
        if seen.get("state") in ("READY", "ACTIVE", "REPAIRING"):
            return None
        return f"it is {seen.get('state')}: {seen.get('statusMessage') or seen.get('stateReason') or 'no cause given'}"

    def create(self, cloud: Cloud) -> Operation:
        parent = f"projects/{cloud.project}/locations/{self.location}"
        return self._start(cloud, "create_instance", parent=parent, instance_id=self.name, instance=self.body)

    def delete(self, cloud: Cloud, seen: Json) -> Operation:
        return self._start(cloud, "delete_instance", name=self._path(cloud))

    def update(self, cloud: Cloud, field: str, value: Any) -> Operation:
        instance = {"name": self._path(cloud), field: value}
        return self._start(cloud, "update_instance", instance=instance, update_mask=field)

    def _path(self, cloud: Cloud) -> str:
        return f"projects/{cloud.project}/locations/{self.location}/instances/{self.name}"

    def _start(self, cloud: Cloud, method: str, **request: Any) -> Operation:
        return operations.of_service(cloud, self.api, cloud.google.write(self.api, method, **request))
