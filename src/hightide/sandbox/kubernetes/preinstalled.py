"""What GKE puts into a cluster by itself. The CRDs are permissive stand-ins unless a scenario gives real ones."""

import asyncio
import re
from collections.abc import Iterable
from pathlib import Path

from hightide.sandbox.kubernetes.api import Api, ClusterError, Json
from hightide.sandbox.kubernetes.cloud import DISK, FUSE
from hightide.sandbox.kubernetes.dra import RESOURCES, nic_classes
from hightide.sandbox.kubernetes.mounts import driver_enabled

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
RAY_CRDS = Path(__file__).parents[1] / "charts" / "kuberay-operator" / "crds"
NETWORK_CRDS = Path(__file__).parent / "crds"
FUSE_PROFILES_FROM = (1, 35, 1, 1616000)


async def preinstall(api: Api, cluster: Json) -> None:
    """Add what the cluster's add-ons bring. What exists already stays as it is."""
    if cluster.get("addonsConfig", {}).get("rayOperatorConfig", {}).get("enabled"):
        await load_crds(api, RAY_CRDS)
    if cluster.get("networkConfig", {}).get("enableMultiNetworking"):
        await load_crds(api, NETWORK_CRDS)
    if cluster.get("networkConfig", {}).get("datapathProvider") == "ADVANCED_DATAPATH":
        for device_class in nic_classes():
            await api.create(f"{RESOURCES}/deviceclasses", device_class)
    for storage_class in _storage_classes(cluster):
        await api.create("/apis/storage.k8s.io/v1/storageclasses", storage_class)


async def load_crds(api: Api, folder: Path) -> set[str]:
    """Create the CRDs in a folder's YAML files, wait until they are served and return the new ones' names."""
    names = set()
    for file in sorted(folder.glob("*.y*ml")):
        # The API server parses the YAML: real CRDs run to megabytes.
        for document in re.split(rb"(?m)^---.*$", file.read_bytes()):
            try:
                if re.search(rb"(?m)^[^#\s]", document) and (created := await api.create(CRDS, document)):
                    names.add(created["metadata"]["name"])
            except ClusterError as error:
                raise ClusterError(f"{file} does not hold valid CRDs. {error}") from error
    for name in names:
        await _established(api, name)
    return names


async def _established(api: Api, name: str) -> None:
    for _ in range(600):
        conditions = (await api.get(f"{CRDS}/{name}"))["status"].get("conditions") or []
        if any(entry["type"] == "Established" and entry["status"] == "True" for entry in conditions):
            return
        await asyncio.sleep(0.05)
    raise ClusterError(f"The CRD {name} was not established.")


def _storage_classes(cluster: Json) -> Iterable[Json]:
    if driver_enabled(cluster, DISK):
        for name, disk_type, default in (("standard-rwo", "pd-balanced", "true"), ("premium-rwo", "pd-ssd", "false")):
            yield {
                "metadata": {"name": name, "annotations": {"storageclass.kubernetes.io/is-default-class": default}},
                "provisioner": DISK,
                "parameters": {"type": disk_type},
                "volumeBindingMode": "WaitForFirstConsumer",
                "allowVolumeExpansion": True,
            }
    version = tuple(map(int, re.findall(r"\d+", cluster.get("currentMasterVersion", ""))))
    if driver_enabled(cluster, FUSE) and version >= FUSE_PROFILES_FROM:
        for profile in ("training", "checkpointing", "serving"):
            yield {"metadata": {"name": f"gcsfusecsi-{profile}"}, "provisioner": FUSE}
