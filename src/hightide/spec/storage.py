"""Entries of `storage`: data that pods mount."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Discriminator, Field, Tag

from hightide.spec.model import Model, Rules
from hightide.spec.values import (
    CHOICE,
    Amount,
    BucketName,
    Freeform,
    KmsKey,
    Name,
    Positive,
    ShortName,
    Text,
    Zone,
    as_choice,
    matching,
)

LUSTRE_STEP_GIB = {125: 72000, 250: 36000, 500: 18000, 1000: 9000}


class Fio(Model):
    size_mib: Positive = 256
    """How much is written, read back and verified."""
    min_read_mibps: Amount | None = None
    """Fails the check below this read bandwidth."""
    min_write_mibps: Amount | None = None
    """Fails the check below this write bandwidth."""
    min_iops: Amount | None = None
    """Fails the check below this many reads and writes a second."""
    max_latency_ms: Amount | None = None
    """Fails the check above this 99th-percentile latency."""


class Volume(Model):
    is_shared: ClassVar[bool] = True

    name: ShortName
    """What jobs call it under `volumes`."""
    mount: Annotated[Text, matching(r"(?!.*/\.\.(/|$))/[^:\x00-\x1f]+", "an absolute path other than /")] | None = None
    """Where pods see it; by default /NAME."""
    claim: Name | None = None
    """The PersistentVolumeClaim's name; by default NAME."""
    existing: bool = False
    """Attach storage that someone else created. It is never changed or deleted."""
    protect: bool = False
    """Not even `--delete-data` deletes it."""
    encryption_key: KmsKey | None = None
    """Overrides the configuration's `encryption_key`."""
    fio: Fio = Fio()
    """The volume check."""
    extra: Freeform = Field(default_factory=dict)
    """Further fields of Google's resource, in camelCase, merged into the request."""

    @property
    def path(self) -> str:
        return self.mount or f"/{self.name}"

    @property
    def claim_name(self) -> str:
        return self.claim or self.name


class BucketVolume(Volume):
    kind: Annotated[Literal["bucket"], CHOICE]
    """A Cloud Storage bucket, mounted with FUSE."""
    bucket: BucketName | None = None
    """By default derived from the project and the names."""
    profile: Annotated[Literal["training", "checkpointing", "serving"], CHOICE] = "training"
    """What the mount is tuned for."""
    managed_profile: bool = False
    """Let GKE tune the mount with its `gcsfusecsi-PROFILE` class; needs GKE 1.35.1-gke.1616000."""
    hierarchical: bool = False
    """A hierarchical namespace, which makes renames atomic. It can be chosen only at creation."""
    mount_options: list[Text] | None = None
    """Replaces the profile's mount options."""
    read_only: bool = False
    """Mounts it read-only, and grants only reading. The volume check is then skipped."""

    def broken_rules(self) -> Rules:
        if self.existing and self.bucket is None:
            yield "bucket", "is required for an existing bucket"


class Instance(Volume):
    instance: Name | None = None
    """Its name in Google Cloud; by default CLUSTER-NAME."""
    zone: Zone | None = None
    """By default the configuration's `zone`."""


class FilestoreVolume(Instance):
    kind: Annotated[Literal["filestore"], CHOICE]
    """A Filestore NFS share."""
    tier: Annotated[Literal["basic-hdd", "basic-ssd", "zonal", "regional"], CHOICE] = "basic-ssd"
    """The service tier."""
    size_gib: Positive = 2560
    """The capacity. It can grow."""
    share: Annotated[Text, matching(r"[a-z][a-z0-9_]{0,15}", "at most 16 of a-z, 0-9 and `_`")] = "share"
    """The file share's name."""
    service_access: bool = False
    """Connects through private service access, as a Shared VPC must, in place of direct peering."""

    def broken_rules(self) -> Rules:
        least = 2560 if self.tier == "basic-ssd" else 100
        most = 65433 if self.tier.startswith("basic") else 102400
        if not least <= self.size_gib <= most:
            yield "size_gib", f"{self.tier} holds {least} to {most} GiB"
        elif not self.tier.startswith("basic") and self.size_gib > 9984 and self.size_gib % 2560:
            yield "size_gib", f"above 9984 GiB, {self.tier} comes in steps of 2560"


class LustreVolume(Instance):
    kind: Annotated[Literal["lustre"], CHOICE]
    """A Managed Lustre file system."""
    throughput: Positive = 500
    """MB/s per TiB: 125, 250, 500 or 1000."""
    size_gib: Positive = 18000
    """A multiple of 72000, 36000, 18000 or 9000, by throughput. It can grow."""
    filesystem: Annotated[Text, matching(r"[a-zA-Z][a-zA-Z0-9]{0,7}", "at most 8 letters and digits")] = "lustrefs"
    """The file system's name."""

    def broken_rules(self) -> Rules:
        step = LUSTRE_STEP_GIB.get(self.throughput)
        if step is None:
            yield "throughput", "must be 125, 250, 500 or 1000"
        elif self.size_gib % step:
            enough = (self.size_gib // step + 1) * step
            yield "size_gib", f"at throughput {self.throughput} it must be a multiple of {step}, such as {enough}"


class DiskVolume(Instance):
    is_shared: ClassVar[bool] = False

    kind: Annotated[Literal["hyperdisk"], CHOICE]
    """A disk that one node attaches at a time."""
    type: Annotated[
        Literal["hyperdisk-balanced", "hyperdisk-throughput", "hyperdisk-extreme", "pd-balanced", "pd-ssd"], CHOICE
    ] = "hyperdisk-balanced"
    """The disk type."""
    size_gib: Annotated[Positive, Field(ge=4)] = 100
    """The capacity. It can grow."""
    iops: Positive | None = None
    """Provisioned IOPS."""
    throughput_mibps: Positive | None = None
    """Provisioned throughput."""
    scratch: bool = False
    """A storage class with a dynamic claim, deleted with the cluster, in place of a kept disk."""

    def broken_rules(self) -> Rules:
        if self.type == "hyperdisk-balanced" and (self.iops or 0) > 500 * self.size_gib:
            yield "iops", f"at most 500 per GiB, which is {500 * self.size_gib}; lower it or raise `size_gib`"
        if self.scratch and (self.protect or self.existing):
            yield "scratch", "a scratch disk is deleted with the cluster; remove `protect` and `existing`"


def _kind(value: Any) -> str:
    return f"<{as_choice(value.get('kind')) if isinstance(value, dict) else getattr(value, 'kind', None)}>"


Storage = Annotated[
    Annotated[BucketVolume, Tag("<bucket>")]
    | Annotated[FilestoreVolume, Tag("<filestore>")]
    | Annotated[LustreVolume, Tag("<lustre>")]
    | Annotated[DiskVolume, Tag("<hyperdisk>")],
    Discriminator(
        _kind, custom_error_type="rule", custom_error_message="needs `kind`: bucket, filestore, lustre or hyperdisk"
    ),
]
