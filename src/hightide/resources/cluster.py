"""A Standard GKE cluster, with its system pool."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Self

from hightide.cloud import operations
from hightide.cloud.apis import GKE
from hightide.cloud.cloud import Cloud
from hightide.cloud.operations import Operation
from hightide.resources.base import OWNER_LABEL, Change, Resource, Updates, marked_description, marked_labels
from hightide.resources.compute import network_path
from hightide.resources.fields import Difference, at, differences, enum, label_differences, merged, present, without
from hightide.resources.node_pool import NodePool, gke_fault, resource_labels
from hightide.resources.node_request import node_pool_request
from hightide.resources.permissions import GKE_ADMIN, Need
from hightide.spec.cluster import MaintenanceExclusion
from hightide.spec.config import Config
from hightide.spec.slices import Slice
from hightide.spec.values import Json

WINDOW_EXCLUSION = "hightide-"
_EXCLUSIONS = "maintenancePolicy.window.maintenanceExclusions"
STATE_BUCKET_LABEL = "hightide-state-bucket"
_DRIVERS = {
    "gcsfuse": "gcsFuseCsiDriverConfig",
    "filestore": "gcpFilestoreCsiDriverConfig",
    "lustre": "lustreCsiDriverConfig",
    "parallelstore": "parallelstoreCsiDriverConfig",
}
# Top-level fields that ClusterUpdate takes as `desiredField`.
_DESIRED = (
    "controlPlaneEndpointsConfig",
    "releaseChannel",
    "workloadIdentityConfig",
    "databaseEncryption",
    "monitoringConfig",
    "loggingConfig",
    "verticalPodAutoscaling",
    "authenticatorGroupsConfig",
)


def _state_bucket_label(config: Config) -> dict[str, str]:
    """Say where the record is, since a custom bucket may lie in another project. A label's value takes no dots."""
    return {STATE_BUCKET_LABEL: config.state_bucket.replace(".", "_")[:63]} if config.state_bucket else {}


def _timestamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _exclusion(one: MaintenanceExclusion) -> Json:
    options = present(scope=enum(one.scope), endTimeBehavior=None if one.end else "UNTIL_END_OF_SUPPORT")
    return present(
        startTime=_timestamp(one.start), endTime=one.end and _timestamp(one.end), maintenanceExclusionOptions=options
    )


def _addons(config: Config) -> Json:
    drivers = {*config.cluster.csi, *(volume.kind.replace("bucket", "gcsfuse") for volume in config.storage)}
    enabled = [field for driver, field in _DRIVERS.items() if driver in drivers]
    enabled += ["gcePersistentDiskCsiDriverConfig", *(["rayOperatorConfig"] if config.addons.ray == "managed" else [])]
    return {field: {"enabled": True} for field in enabled}


def _endpoints(config: Config) -> Json:
    blocks = [{"cidrBlock": cidr} for cidr in config.authorized_cidrs]
    return {
        "dnsEndpointConfig": {"allowExternalTraffic": True},
        "ipEndpointsConfig": {
            "enabled": True,
            "enablePublicEndpoint": bool(blocks),
            "authorizedNetworksConfig": {"enabled": True, "cidrBlocks": blocks, "gcpPublicCidrsAccessEnabled": False},
        },
    }


@dataclass(frozen=True)
class Cluster(Resource):
    kind = "cluster"
    subject = "cluster"
    labels_at = "resourceLabels"
    stands_on = ("network", "subnetwork", "router", "firewall", "service_account", "iam_grant", "disk")
    timeout_minutes = 90
    services = ("container", "compute")
    iam_prefix = "container.clusters"
    admin_role = GKE_ADMIN
    other_permissions = ("container.clusters.update", "container.operations.get")

    @classmethod
    def of(cls, config: Config, needs: tuple[str, ...], exclusions: Sequence[MaintenanceExclusion]) -> Self:
        settings, vpc, system = config.cluster, config.network, config.cluster.system_pool.as_pool()
        host, zones = vpc.project or config.project, config.zones_of(system)
        excluded = {one.name: _exclusion(one) for one in [*settings.maintenance_exclusions, *exclusions]}
        body = present(
            name=config.cluster_name,
            description=marked_description(config),
            resourceLabels=marked_labels(config) | _state_bucket_label(config),
            network=network_path(host, config.network_name),
            subnetwork=f"projects/{host}/regions/{config.region}/subnetworks/{config.subnet_name}",
            locations=zones,
            ipAllocationPolicy={
                "useIpAliases": True,
                "clusterSecondaryRangeName": vpc.pods_range,
                "servicesSecondaryRangeName": vpc.services_range,
            },
            networkConfig=present(
                datapathProvider="ADVANCED_DATAPATH" if settings.dataplane_v2 else "LEGACY_DATAPATH",
                enableMultiNetworking=bool(config.extra_networks) or None,
                defaultEnablePrivateNodes=settings.private_nodes,
            ),
            controlPlaneEndpointsConfig=_endpoints(config),
            releaseChannel={"channel": "UNSPECIFIED" if settings.channel == "none" else enum(settings.channel)},
            initialClusterVersion=settings.version,
            workloadIdentityConfig={"workloadPool": f"{config.project}.svc.id.goog"},
            addonsConfig=_addons(config),
            databaseEncryption=config.encryption_key and {"state": "ENCRYPTED", "keyName": config.encryption_key},
            maintenancePolicy={"window": {"maintenanceExclusions": excluded}} if excluded else None,
            nodePools=[node_pool_request(config, Slice(system.name, system, tuple(zones), None))],
        )
        return cls(config.cluster_name, merged(body, settings.extra), config.location, needs)

    @property
    def stops_pods_on(self) -> Sequence[str]:
        return ["*"]

    def permissions(self, is_absent: bool) -> Iterator[Need]:
        yield from super().permissions(is_absent)
        yield from NodePool(self.body["nodePools"][0]["name"]).permissions(is_absent)

    @classmethod
    def discover(cls, cloud: Cloud) -> list[Self]:
        listed = cloud.google.read(GKE, "list_clusters", parent=f"projects/{cloud.project}/locations/-")
        return [cls(one["name"], one, one["location"]) for one in listed.get("clusters", [])]

    def path(self, cloud: Cloud) -> str:
        return f"projects/{cloud.project}/locations/{self.location}/clusters/{self.name}"

    def pools(self, cloud: Cloud, seen: Json) -> list[NodePool]:
        return [NodePool(one["name"], one, self.path(cloud)) for one in seen.get("nodePools", [])]

    def observe(self, cloud: Cloud) -> Json | None:
        return cloud.google.find(GKE, "get_cluster", name=self.path(cloud))

    def is_busy(self, seen: Json) -> bool:
        # A cluster is RECONCILING whenever a pool changes, and serves all the while.
        return seen.get("status") in ("PROVISIONING", "STOPPING")

    def fault(self, seen: Json) -> str | None:
        return gke_fault(seen)

    def create(self, cloud: Cloud) -> Operation:
        cloud.forget_cluster()
        parent = f"projects/{cloud.project}/locations/{self.location}"
        started = cloud.google.write(GKE, "create_cluster", parent=parent, cluster=self.body)
        return operations.of_gke(cloud, self.location, started)

    def delete(self, cloud: Cloud, seen: Json) -> Operation:
        return self._start(cloud, "delete_cluster")

    def changes(self, cloud: Cloud, seen: Json) -> list[Change]:
        def update(field: str, value: Any) -> Any:
            return lambda: self._start(cloud, "update_cluster", update={f"desired{field[0].upper()}{field[1:]}": value})

        def relabel() -> Operation:
            labels = self._labels(seen)
            return self._start(cloud, "set_labels", resource_labels=labels, label_fingerprint=seen["labelFingerprint"])

        def exclude() -> Operation:
            policy = merged(seen.get("maintenancePolicy", {}), self.body["maintenancePolicy"])
            now = _timestamp(datetime.now(UTC))
            policy["window"]["maintenanceExclusions"] = {
                name: one
                for name, one in policy["window"]["maintenanceExclusions"].items()
                if name in at(self.body, _EXCLUSIONS, {})
                or not (name.startswith(WINDOW_EXCLUSION) and one["endTime"] < now)
            }
            return self._start(cloud, "set_maintenance_policy", maintenance_policy=policy)

        updates: Updates = {(field,): update(field, self.body[field]) for field in _DESIRED if field in self.body}
        for field in "enableMultiNetworking", "defaultEnablePrivateNodes":
            updates[(f"networkConfig.{field}",)] = update(field, at(self.body, f"networkConfig.{field}"))
        updates |= {
            ("addonsConfig",): update("addonsConfig", self.body["addonsConfig"]),
            ("resourceLabels",): relabel,
            ("maintenancePolicy",): exclude,
        }
        changes = [
            replace(change, restarts=["*"]) if change.apply and _restarts_nodes(change) else change
            for change in self.sort(self._differences(seen), updates)
        ]
        for field in *_DRIVERS.values(), "rayOperatorConfig":
            if field not in self.body["addonsConfig"] and at(seen, f"addonsConfig.{field}.enabled"):
                turn_off = update("addonsConfig", {field: {"enabled": False}})
                changes.append(Change([Difference(f"addonsConfig.{field}.enabled", True, False)], turn_off, ["*"]))
        return changes + self._system_pool_changes(cloud, seen)

    def _differences(self, seen: Json) -> list[Difference]:
        wanted = without(self.body, "nodePools", "initialClusterVersion", "locations", "network", "subnetwork")
        del wanted["resourceLabels"]
        wanted["networkConfig"] = wanted["networkConfig"] | {key: self.body[key] for key in ("network", "subnetwork")}
        # An enum's first value is left out of an answer.
        omitted = ("UNSPECIFIED", "LEGACY_DATAPATH", "NO_UPGRADES")
        found = [one for one in differences(wanted, seen) if not (one.found is None and one.wanted in omitted)]
        return found + label_differences("resourceLabels", seen["resourceLabels"], self._labels(seen))

    def _labels(self, seen: Json) -> Json:
        """Other tools label clusters too. The labels that were once ours are those that our pools still carry."""
        of_pools = [resource_labels(pool) for pool in seen.get("nodePools", [])]
        mark = self.body["resourceLabels"][OWNER_LABEL]
        ours = {key for labels in of_pools if labels.get(OWNER_LABEL) == mark for key in labels}
        others = {key: value for key, value in seen["resourceLabels"].items() if key not in {*ours, STATE_BUCKET_LABEL}}
        return dict(others | self.body["resourceLabels"])

    def _system_pool_changes(self, cloud: Cloud, seen: Json) -> list[Change]:
        wanted = self.body["nodePools"][0]
        pool = NodePool(wanted["name"], wanted, self.path(cloud))
        found = next((one for one in seen.get("nodePools", []) if one["name"] == pool.name), None)
        if found is None:
            return [Change([Difference("systemPool", None, pool.name)], lambda: pool.create(cloud), essential=True)]
        return [
            replace(change, differences=[replace(one, path=f"systemPool.{one.path}") for one in change.differences])
            for change in ([] if pool.is_busy(found) else pool.changes(cloud, found))
        ]

    def _start(self, cloud: Cloud, method: str, **request: Any) -> Operation:
        return operations.of_gke(
            cloud, self.location, cloud.google.write(GKE, method, name=self.path(cloud), **request)
        )


def _restarts_nodes(change: Change) -> bool:
    return any(one.is_under("networkConfig", "addonsConfig.lustreCsiDriverConfig") for one in change.differences)
