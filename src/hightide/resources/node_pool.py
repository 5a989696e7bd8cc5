"""A GKE node pool."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from hightide.cloud import operations
from hightide.cloud.apis import GKE, compute
from hightide.cloud.cloud import Cloud
from hightide.cloud.operations import Operation
from hightide.resources.base import Change, Resource, Updates
from hightide.resources.fields import Difference, at, differences, last_part, merged, without
from hightide.resources.node_request import node_pool_request
from hightide.spec.config import Config
from hightide.spec.slices import Slice
from hightide.spec.values import Json

# Leaving one of these out of the request means that it must be off.
_OFF: Json = {
    "autoscaling": {"enabled": False},
    "queuedProvisioning": {"enabled": False},
    "networkConfig": {"acceleratorNetworkProfile": "", "additionalNodeNetworkConfigs": []},
    "config": {"spot": False, "flexStart": False, "accelerators": [], "taints": [], "bootDiskKmsKey": ""},
}
_SSDS = ("config.ephemeralStorageLocalSsdConfig", "config.localNvmeSsdBlockConfig")
_GKES_OWN = re.compile(r"(^|\.)(google\.com|gke\.io|kubernetes\.io|k8s\.io)/|^nvidia\.com/gpu$")
_RESTARTING = ("machineType", "diskType", "diskSizeGb", "gvnic", "imageType", "kubeletConfig", "linuxNodeConfig")


@dataclass(frozen=True)
class NodePool(Resource):
    """`location` is the cluster's path."""

    kind = "node_pool"
    labels_at = "config.resourceLabels"
    stands_on = ("cluster", "resource_policy", "subnetwork", "network", "service_account", "iam_grant", "disk")
    timeout_minutes = 120

    staged: bool = False
    """Created empty ahead of its window, and left at whatever size it has."""

    @classmethod
    def of(cls, config: Config, one: Slice, staged: bool = False) -> Self:
        body = node_pool_request(config, one) | ({"initialNodeCount": 0} if staged else {})
        needs = [f"cluster/{config.cluster_name}", f"resource_policy/{at(body, 'placementPolicy.policyName')}"]
        for nic in config.nics_of(one.pool):
            needs += [f"network/{nic.network}", f"subnetwork/{nic.subnet}"]
        return cls(one.name, body, config.cluster_path, tuple(needs), staged=staged)

    @property
    def stops_pods_on(self) -> Sequence[str]:
        return [self.name]

    def observe(self, cloud: Cloud) -> Json | None:
        return cloud.google.find(GKE, "get_node_pool", name=self._path)

    def is_busy(self, seen: Json) -> bool:
        return seen.get("status") in ("PROVISIONING", "RECONCILING", "STOPPING")

    def fault(self, seen: Json) -> str | None:
        return gke_fault(seen)

    def create(self, cloud: Cloud) -> Operation:
        return self._start(cloud, "create_node_pool", parent=self.location, node_pool=self.body)

    def delete(self, cloud: Cloud, seen: Json) -> Operation:
        return self._start(cloud, "delete_node_pool", name=self._path)

    def changes(self, cloud: Cloud, seen: Json) -> list[Change]:
        body, settings = self.body, self.body["config"]

        def send(method: str, **request: Any) -> Operation:
            return self._start(cloud, method, name=self._path, **request)

        def update(**request: Any) -> Operation:
            image = at(seen, "config.imageType", "")
            return send("update_node_pool", **{"imageType": image, "nodeVersion": seen.get("version", "")} | request)

        live: Updates = {
            ("autoscaling",): lambda: send("set_node_pool_autoscaling", autoscaling=body.get("autoscaling", {})),
            ("management",): lambda: send("set_node_pool_management", management=body["management"]),
            ("upgradeSettings",): lambda: update(upgradeSettings=body["upgradeSettings"]),
        }
        labels = at(seen, self.labels_at, {}) | settings["resourceLabels"]
        # Google changes the machines of a CPU pool in place; an accelerator's count and topology hang on the type.
        sized_by_type = carries_accelerators(body) or carries_accelerators(seen)
        fields = {
            key: settings[key]
            for key in _RESTARTING
            if key in settings and not (key == "machineType" and sized_by_type)
        }
        restarting: Updates = {
            ("config.labels",): lambda: update(labels={"labels": settings["labels"]}),
            ("config.taints",): lambda: update(taints={"taints": settings.get("taints", [])}),
            ("config.resourceLabels",): lambda: update(
                resourceLabels={"labels": {key: value for key, value in labels.items() if not key.startswith("goog-")}}
            ),
            ("locations",): lambda: update(locations=body["locations"]),
            tuple(f"config.{key}" for key in fields): lambda: update(**fields),
        }
        changes = [
            replace(change, restarts=[self.name]) if change.apply in restarting.values() else change
            for change in self.sort(self._differences(seen), live | restarting)
        ]
        return changes + self._resizing(cloud, seen)

    def _differences(self, seen: Json) -> list[Difference]:
        wanted = without(merged(_OFF, self.body), "initialNodeCount", "config.labels", "config.oauthScopes", *_SSDS)
        if at(wanted, "networkConfig.acceleratorNetworkProfile"):
            wanted = without(wanted, "networkConfig.additionalNodeNetworkConfigs")
        if "policyName" not in (placement := wanted.get("placementPolicy", {})):
            unplaced = {} if placement else {"type": "", "policyName": ""}
            wanted["placementPolicy"] = unplaced | without(placement, *(["type"] if "tpuTopology" in placement else []))
        ours = {*at(self.body, "config.labels"), *(taint["key"] for taint in wanted["config"]["taints"])}

        def counts(key: str) -> bool:
            return key in ours or not _GKES_OWN.search(key)

        taints = [taint for taint in at(seen, "config.taints", []) if counts(taint["key"])]
        found = list(differences(wanted, merged(seen, {"config": {"taints": taints}})))
        labels = {key: value for key, value in at(seen, "config.labels", {}).items() if counts(key)}
        if labels != at(self.body, "config.labels"):
            found.append(Difference("config.labels", labels, at(self.body, "config.labels")))
        for path in _SSDS:
            asked, has = (at(one, f"{path}.localSsdCount") for one in (self.body, seen))
            comes_with_them = re.match(r"a4x|.*lssd", at(self.body, "config.machineType")) and not asked
            if (asked or 0) != (has or 0) and not comes_with_them:
                found.append(Difference(f"{path}.localSsdCount", has, asked))
        return found

    def _resizing(self, cloud: Cloud, seen: Json) -> list[Change]:
        if self.staged or "autoscaling" in self.body:
            return []
        wanted, sizes = self.body["initialNodeCount"], zone_sizes(cloud, seen)
        if all(size == wanted for size in sizes):
            return []
        return [
            Change(
                [Difference("nodes", max(sizes), wanted)],
                lambda: self._start(cloud, "set_node_pool_size", name=self._path, node_count=wanted),
                [self.name] if max(sizes) > wanted else [],
            )
        ]

    @property
    def _path(self) -> str:
        return f"{self.location}/nodePools/{self.name}"

    def _start(self, cloud: Cloud, method: str, **request: Any) -> Operation:
        return operations.of_gke(cloud, self.location.split("/")[3], cloud.google.write(GKE, method, **request))


def carries_accelerators(pool: Json) -> bool:
    return bool(at(pool, "config.accelerators") or re.match(r"ct\d|tpu", at(pool, "config.machineType", "")))


def zone_sizes(cloud: Cloud, seen: Json) -> list[int]:
    """A pool's live size in each zone. `initialNodeCount` only tells how it began."""
    sizes: dict[str, int] = {}
    for url in seen.get("instanceGroupUrls", []):
        zone = url.split("/")[-3]
        place = {"project": cloud.project, "zone": zone, "instance_group_manager": last_part(url)}
        if group := cloud.google.find(compute("InstanceGroupManagers"), "get", **place):
            sizes[zone] = sizes.get(zone, 0) + group.get("targetSize", 0)
    return list(sizes.values())


def gke_fault(seen: Json) -> str | None:
    if seen.get("status") not in ("ERROR", "RUNNING_WITH_ERROR"):
        return None
    causes = [one["message"] for one in seen.get("conditions", []) if "message" in one] or [seen.get("statusMessage")]
    cause = "; ".join(filter(None, causes)) or "GKE gives no cause"
    return f"it is in {seen['status']} ({cause}); `--replace {seen['name']}` re-creates it"
