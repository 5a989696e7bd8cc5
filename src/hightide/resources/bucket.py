"""A Cloud Storage bucket."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from hightide.cloud.cloud import Cloud
from hightide.cloud.errors import Denied
from hightide.cloud.operations import Operation
from hightide.resources.base import Change, Resource, marked_labels
from hightide.resources.fields import at, differences, merged, present
from hightide.resources.permissions import Need, needs_of
from hightide.spec.config import Config
from hightide.spec.storage import BucketVolume
from hightide.spec.values import Json

STATE_LABEL = "hightide-state"
_FIXED = ("name", "location", "hierarchicalNamespace", "customPlacementConfig")


def _body(config: Config, name: str, key: str | None, protect: bool | None) -> Json:
    return present(
        name=name,
        location=config.region.upper(),
        storageClass="STANDARD",
        iamConfiguration={"uniformBucketLevelAccess": {"enabled": True}, "publicAccessPrevention": "enforced"},
        labels=marked_labels(config, protect),
        encryption=present(defaultKmsKeyName=key or config.encryption_key),
    )


@dataclass(frozen=True)
class Bucket(Resource):
    kind = "bucket"
    subject = "storage"
    labels_at = "labels"
    # Emptying one takes a request for each object.
    timeout_minutes = 24 * 60
    services = ("storage",)
    iam_prefix = "storage.buckets"
    admin_role = "roles/storage.admin"
    has_iam_policy = True

    @classmethod
    def of(cls, config: Config, volume: BucketVolume) -> Self:
        name = config.storage_name(volume)
        body = _body(config, name, volume.encryption_key, volume.protect)
        body |= {"hierarchicalNamespace": {"enabled": True}} if volume.hierarchical else {}
        return cls(name, merged(body, volume.extra), attached=volume.existing)

    @property
    def holds_data(self) -> bool:
        return True

    @classmethod
    def discover(cls, cloud: Cloud) -> list[Self]:
        return [cls(one["name"], one) for one in cloud.storage.buckets()]

    def observe(self, cloud: Cloud) -> Json | None:
        try:
            return cloud.storage.bucket(self.name)
        except Denied as denial:
            raise Denied(f"{denial} Bucket names are global, so gs://{self.name} may be someone else's.") from None

    def is_ours(self, cloud: Cloud, seen: Json) -> bool:
        # Anyone can create a bucket with our name and our mark in a project of their own.
        return super().is_ours(cloud, seen) and str(seen.get("projectNumber")) == cloud.project_number

    def create(self, cloud: Cloud) -> None:
        cloud.storage.create_bucket(self.body)

    def changes(self, cloud: Cloud, seen: Json) -> list[Change]:
        found = list(differences({"hierarchicalNamespace": {"enabled": False}} | self.body, seen))
        fields = {key: value for key, value in self.body.items() if key not in _FIXED}
        return self.sort(found, {tuple(fields): lambda: cloud.storage.patch_bucket(self.name, fields)})

    def delete(self, cloud: Cloud, seen: Json) -> Operation:
        def has_ended() -> bool:
            if cloud.storage.empty_bucket_partly(self.name):
                return False
            if at(seen, "hierarchicalNamespace.enabled"):
                cloud.storage.delete_folders(self.name)
            cloud.storage.delete_bucket(self.name)
            return True

        return has_ended


@dataclass(frozen=True)
class StateBucket(Bucket):
    named_by_user: bool = False
    """Then it may be anyone's, and shared between clusters."""

    def permissions(self, is_absent: bool) -> Iterator[Need]:
        yield from super().permissions(is_absent)
        yield from needs_of("storage.objects", "create delete get list", self.admin_role, self.key)

    def is_ours(self, cloud: Cloud, seen: Json) -> bool:
        return self.named_by_user or super().is_ours(cloud, seen)

    def changes(self, cloud: Cloud, seen: Json) -> list[Change]:
        return []

    @classmethod
    def of_config(cls, config: Config) -> Self:
        # The lock is rewritten every few seconds, and each version would be kept and billed.
        old = [{"numNewerVersions": 50}, {"daysSinceNoncurrentTime": 30}]
        body = _body(config, config.state_bucket_name, None, None) | {
            "labels": marked_labels(config) | {STATE_LABEL: "true"},
            "versioning": {"enabled": True},
            "lifecycle": {"rule": [{"action": {"type": "Delete"}, "condition": condition} for condition in old]},
        }
        return cls(config.state_bucket_name, body, named_by_user=config.state_bucket is not None)
