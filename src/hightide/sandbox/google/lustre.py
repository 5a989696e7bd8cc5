"""Managed Lustre. It has no discovery document, so its protobuf messages are the schema."""

import re

from hightide.sandbox.google import filesystems
from hightide.sandbox.google.api import Service
from hightide.sandbox.google.cloud import Cloud
from hightide.sandbox.google.errors import require
from hightide.sandbox.google.filesystems import FileService, Instance
from hightide.sandbox.google.values import is_zone

api = Service("lustre", package="google.cloud.lustre_v1")
_STEPS = {"1000": 9000, "500": 18000, "250": 36000, "125": 72000}  # GiB, by MB/s per TiB


def _check(instance: Instance, before: Instance | None) -> None:
    body = instance.body
    require(is_zone(instance.location), "A Lustre instance must be in a zone.")
    instance.share = body.get("filesystem", "")
    require(re.fullmatch(r"[a-zA-Z0-9]{1,8}", instance.share), "The filesystem name has 1 to 8 letters and digits.")
    require(
        re.fullmatch(r"projects/[^/]+/global/networks/[^/]+", body.get("network", "")),
        "The network must be a full path.",
    )
    tier, size = body.get("perUnitStorageThroughput"), int(body.get("capacityGib", 0))
    require(tier in _STEPS, f"per_unit_storage_throughput must be one of {', '.join(_STEPS)}.")
    step = _STEPS[str(tier)]
    require(size > 0 and size % step == 0, f"At {tier} MB/s per TiB, capacity_gib must be a multiple of {step}.")
    require(before is None or size >= int(before.body["capacityGib"]), "A Lustre instance cannot shrink.")


def _connect(cloud: Cloud, instance: Instance) -> None:
    filesystems.take_private_range(cloud, instance, filesystems.join(cloud, instance, instance.body["network"]), 23)
    instance.body["mountPoint"] = f"{instance.address}@tcp:/{instance.share}"


FileService(
    api,
    kind="lustre",
    message="google.cloud.lustre.v1.Instance",
    metadata="google.cloud.lustre.v1.OperationMetadata",
    ready="ACTIVE",
    mutable=("description", "labels", "capacityGib"),
    check=_check,
    connect=_connect,
).serve()
