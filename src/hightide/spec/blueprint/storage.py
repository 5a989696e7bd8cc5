"""The file-system modules."""

from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.alias_generators import to_camel

from hightide.spec.blueprint.draft import Draft, last_part, present, slug
from hightide.spec.blueprint.module import ENUM, Enum, Labels, Module, Settings, Texts, ignored, refused
from hightide.spec.blueprint.nodes import int64
from hightide.spec.model import Model
from hightide.spec.values import CHOICE, Count, Json, Text

_FSTAB = "defaults,_netdev"
_MARK = "hightide keeps `hightide-owner` in the description"
_NOT_FOR_GKE = "the Toolkit applies it to VMs only, not to pods"
_DISK_PERFORMANCE = {
    "hyperdisk-balanced": {"iops": 7000, "throughput_mibps": 250},
    "hyperdisk-extreme": {"iops": 50000},
    "hyperdisk-throughput": {"throughput_mibps": 250},
}


def _add_volume(module: Module, key: str, volume: Json) -> None:
    if key in module.draft.volumes:
        module.stop("", f"another module also makes {last_part(key)}; rename one")
    module.draft.volumes[key] = module.draft.add("storage", module.place, module.id, volume)


def _network_storage(kind: str, remote: str, local: str, options: str) -> Json:
    return {"fs_type": kind, "remote_mount": remote, "local_mount": local, "mount_options": options}


def _old_data(module: Module, setting: str, name: str, key: str) -> None:
    entry = f"{{name: {slug(module.id)}, {key}: OLD_NAME, existing: true}}"
    module.warn(
        setting,
        f"the random suffix becomes a stable one, {name}. To attach the {key} that the Toolkit made, put "
        f"`storage: [{entry}]` in a configuration that points at this blueprint",
    )


def _same_namespace(module: Module, namespace: str) -> None:
    if module.draft.cluster is None:
        module.stop("cluster_id", "needs the `gke-cluster` module; name it under `use`")
    if namespace != module.draft.cluster.namespace:
        module.refuse("namespace", f"must match the cluster's, {module.draft.cluster.namespace}")


def _on_main_network(module: Module, network: str | None) -> None:
    if network is None:
        module.refuse("network_id", "needs the cluster's network; name it under `use`")
    else:
        module.draft.storage_networks.append(module.at("network_id", last_part(network)))


class Autoclass(Model):
    enabled: bool = False
    terminal_storage_class: Enum | None = None


class Action(Model):
    type: Text
    storage_class: Enum | None = None


class Condition(Model):
    age: Count | None = None
    send_age_if_zero: bool | None = None
    created_before: Text | None = None
    with_state: Annotated[Literal["LIVE", "ARCHIVED", "ANY"], ENUM] = "ANY"
    matches_storage_class: Text | None = None
    matches_prefix: Text | None = None
    matches_suffix: Text | None = None
    num_newer_versions: Count | None = None
    custom_time_before: Text | None = None
    days_since_custom_time: Count | None = None
    days_since_noncurrent_time: Count | None = None
    noncurrent_time_before: Text | None = None


class LifecycleRule(Model):
    action: Action
    condition: Condition

    def body(self) -> Json:
        given = self.condition.model_dump(exclude={"with_state", "send_age_if_zero"}, exclude_none=True)
        # Terraform does not send zeros, and an age of zero would match every object.
        condition = {
            to_camel(key): value.split(",") if key.startswith("matches") else value
            for key, value in given.items()
            if value or (key == "age" and self.condition.send_age_if_zero)
        }
        condition["isLive"] = {"LIVE": True, "ARCHIVED": False}.get(self.condition.with_state)
        return present({"action": {to_camel(key): value for key, value in self.action}, "condition": condition})


class Bucket(Settings):
    name_prefix: Text | None = None
    use_deployment_name_in_bucket_name: bool = True
    random_suffix: bool = False
    local_mount: Text | None = None
    mount_options: Text = f"{_FSTAB},implicit_dirs"
    labels: Labels = None
    enable_hierarchical_namespace: bool = False
    storage_class: Enum = "REGIONAL"
    placement_zones: Texts = ()
    autoclass: Autoclass = Autoclass()
    public_access_prevention: Annotated[Literal["enforced", "inherited"], CHOICE] | None = None
    soft_delete_retention_duration: Count | None = None
    retention_policy_period: Count | None = None
    enable_versioning: bool = False
    lifecycle_rules: tuple[LifecycleRule, ...] = ()
    force_destroy: bool = ignored("`down` keeps data unless it is given --delete-data", False)
    anywhere_cache: Any = ignored("no cache is created, so reads go to the bucket")
    anywhere_cache_create_timeout: Any = ignored("no cache is created")
    uniform_bucket_level_access: bool = refused("buckets use IAM, not ACLs", True)
    enable_object_retention: bool = refused("create the bucket yourself and attach it", False)
    viewers: Any = refused("only the workload's account is given access; grant other access yourself")

    def translate(self, module: Module, draft: Draft) -> Json:
        deployment = self.prefix(draft) if self.use_deployment_name_in_bucket_name else ""
        suffix = draft.suffix(module.id) if self.random_suffix else ""
        name = "-".join(filter(None, [self.name_prefix, deployment, suffix]))
        if self.random_suffix:
            _old_data(module, "random_suffix", name, "bucket")
        extra = {
            "labels": self.labels,
            "storageClass": None if self.storage_class in ("REGIONAL", "STANDARD") else self.storage_class,
            "customPlacementConfig": {"dataLocations": self.placement_zones},
            "autoclass": {to_camel(key): value for key, value in self.autoclass} if self.autoclass.enabled else None,
            "iamConfiguration": {"publicAccessPrevention": self.public_access_prevention},
            "softDeletePolicy": {"retentionDurationSeconds": int64(self.soft_delete_retention_duration)},
            "retentionPolicy": {"retentionPeriod": int64(self.retention_policy_period)},
            "versioning": {"enabled": self.enable_versioning or None},
            "lifecycle": {"rule": [rule.body() for rule in self.lifecycle_rules]},
        }
        volume = {"kind": "bucket", "bucket": module.at("name_prefix", name), "extra": present(extra)}
        volume |= {"hierarchical": self.enable_hierarchical_namespace}
        _add_volume(module, name, volume | {"mount": module.at("local_mount", self.local_mount)})
        return {
            "gcs_bucket_name": name,
            "gcs_bucket_path": f"gs://{name}",
            "network_storage": _network_storage("gcsfuse", name, self.local_mount or "/mnt", self.mount_options),
        }


class ExistingStorage(Settings):
    remote_mount: Text
    local_mount: Text = "/mnt"
    fs_type: Text = "nfs"
    mount_options: Text = _FSTAB
    server_ip: Any = refused("only buckets are attached this way")

    def translate(self, module: Module, draft: Draft) -> Json:
        if self.fs_type != "gcsfuse":
            module.stop(
                "fs_type", "is not supported, unless `gcsfuse`; attach it under `storage` with `existing: true`"
            )
        name = self.remote_mount.removeprefix("gs://")
        _add_volume(module, name, {"kind": "bucket", "bucket": module.at("remote_mount", name), "existing": True})
        return {"network_storage": _network_storage("gcsfuse", name, self.local_mount, self.mount_options)}


class Protection(Model):
    enabled: bool = False
    reason: Text | None = None


class Filestore(Settings):
    network_id: Text | None = None
    name: Text | None = None
    zone: Text | None = None
    filestore_share_name: Text = "nfsshare"
    filestore_tier: Enum = "BASIC_SSD"
    size_gb: Count = 2560
    local_mount: Text | None = None
    labels: Labels = None
    connect_mode: Annotated[Literal["DIRECT_PEERING", "PRIVATE_SERVICE_ACCESS"], ENUM] = "DIRECT_PEERING"
    reserved_ip_range: Text | None = None
    deletion_protection: Protection = Protection()
    description: Any = ignored(_MARK)
    mount_options: Text = ignored(_NOT_FOR_GKE, _FSTAB)
    protocol: Enum = refused("shares are mounted with NFSv3", "NFS_V3")
    nfs_export_options: Any = refused("the share is open to its VPC")

    def translate(self, module: Module, draft: Draft) -> Json:
        _on_main_network(module, self.network_id)
        name = self.name or f"{self.prefix(draft)}-{draft.suffix(module.id)}"
        if not self.name:
            _old_data(module, "name", name, "instance")
        ranges = [vpc.service_access.value["name"] for vpc in draft.vpcs if vpc.service_access]
        if self.reserved_ip_range not in (None, *ranges):
            module.refuse("reserved_ip_range", "is not supported, unless it is that of `private-service-access`")
        protection = self.deletion_protection
        extra = {"deletionProtectionEnabled": protection.enabled or None, "deletionProtectionReason": protection.reason}
        volume = {
            "kind": "filestore",
            "instance": module.at("name", name),
            "zone": module.at("zone", self.zone),
            "tier": module.at("filestore_tier", self.filestore_tier),
            "size_gib": module.at("size_gb", self.size_gb),
            "share": module.at("filestore_share_name", self.filestore_share_name),
            "mount": module.at("local_mount", self.local_mount),
            "service_access": self.connect_mode == "PRIVATE_SERVICE_ACCESS",
            "protect": protection.enabled,
            "extra": present(extra | {"labels": self.labels}),
        }
        key = f"projects/{draft.project}/locations/{self.zone or draft.region}/instances/{name}"
        _add_volume(module, key, volume)
        mount = _network_storage("nfs", f"/{self.filestore_share_name}", self.local_mount or "/shared", _FSTAB)
        return {"filestore_id": key, "capacity_gib": self.size_gb, "network_storage": mount}


class Lustre(Settings):
    network_id: Text | None = None
    network_self_link: Text | None = None
    private_vpc_connection_peering: Text | None = None
    name: Text
    zone: Text | None = None
    remote_mount: Text
    local_mount: Text | None = None
    size_gib: Count = 36000
    per_unit_storage_throughput: Count = 500
    labels: Labels = None
    kms_key: Text | None = None
    description: Any = ignored(_MARK)
    mount_options: Text = ignored(_NOT_FOR_GKE, _FSTAB)
    gke_support_enabled: bool = refused("the legacy port 6988 is not used; remove it", False)
    import_gcs_bucket_uri: Any = refused("hightide copies no data; import it once the instance is up")

    def translate(self, module: Module, draft: Draft) -> Json:
        _on_main_network(module, self.network_id or self.network_self_link)
        if self.private_vpc_connection_peering and not any(vpc.service_access for vpc in draft.vpcs):
            for vpc in draft.vpcs:
                if vpc.as_extra.get("existing") and vpc.nics[0][0] == last_part(self.network_id or ""):
                    vpc.service_access = module.at("private_vpc_connection_peering", {"name": None, "existing": True})
        volume = {
            "kind": "lustre",
            "instance": module.at("name", self.name),
            "zone": module.at("zone", self.zone),
            "filesystem": module.at("remote_mount", self.remote_mount),
            "mount": module.at("local_mount", self.local_mount),
            "size_gib": module.at("size_gib", self.size_gib),
            "throughput": module.at("per_unit_storage_throughput", self.per_unit_storage_throughput),
            "encryption_key": module.at("kms_key", self.kms_key or None),
            "extra": present({"labels": self.labels}),
        }
        key = f"projects/{draft.project}/locations/{self.zone or draft.region}/instances/{self.name}"
        _add_volume(module, key, volume)
        mount = _network_storage("lustre", self.remote_mount, self.local_mount or "/shared", _FSTAB)
        return {"lustre_id": key, "capacity_gib": self.size_gib, "network_storage": mount}


class NetworkStorage(Model):
    local_mount: Text
    mount_options: Text = ""
    remote_mount: Text | None = None
    fs_type: Text | None = None
    server_ip: Any = None
    client_install_runner: Any = None
    mount_runner: Any = None


class PersistentVolume(Settings):
    cluster_id: Text | None = None
    network_storage: NetworkStorage
    gcs_bucket_name: Text | None = None
    filestore_id: Text | None = None
    lustre_id: Text | None = None
    capacity_gib: Count | None = None
    namespace: Text = "default"
    pvc_name: Text | None = None
    gcsfuse_storage_class_name: Text | None = None
    pv_name: Any = ignored("pods name the claim, not the volume")
    labels: Any = ignored("custom labels are not put on claims")

    def translate(self, module: Module, draft: Draft) -> Json:
        _same_namespace(module, self.namespace)
        storage = self.network_storage
        bucket = self.gcs_bucket_name or (storage.remote_mount if storage.fs_type == "gcsfuse" else None)
        keys = [key for key in (bucket, self.filestore_id, self.lustre_id) if key]
        if bucket and bucket not in draft.volumes:
            _add_volume(module, bucket, {"kind": "bucket", "bucket": bucket, "existing": True})
        if len(keys) != 1 or keys[0] not in draft.volumes:
            module.stop("", "needs exactly one bucket, Filestore or Lustre module under `use`")
        volume = draft.volumes[keys[0]]
        if "claim" in volume:
            module.stop("", f"is not supported: `{volume['name']}` already has a claim, and a volume gets one")
        claim = self.pvc_name or slug(f"{last_part(keys[0])}-pvc", 63)
        volume |= {"claim": module.at("pvc_name", claim), "mount": module.at("network_storage", storage.local_mount)}
        if self.capacity_gib not in (None, getattr(volume.get("size_gib"), "value", None)):
            module.warn("capacity_gib", "is left out: a claim's size does not limit what is stored")
        profile = (self.gcsfuse_storage_class_name or "").removeprefix("gcsfusecsi-")
        if bucket:
            dropped = {"", *_FSTAB.split(","), *(["implicit_dirs"] if profile else [])}
            options = [option for option in map(str.strip, storage.mount_options.split(",")) if option not in dropped]
            options = ["implicit-dirs" if option == "implicit_dirs" else option for option in options]
            volume |= {"mount_options": options or (None if profile else []), "read_only": "ro" in options}
        if bucket and profile:
            volume |= {"profile": module.at("gcsfuse_storage_class_name", profile), "managed_profile": True}
        elif profile:
            module.refuse("gcsfuse_storage_class_name", "is for buckets")
        draft.claims[claim] = volume["name"]
        return {"pvc_name": claim, "persistent_volume_claims": _claim(claim, storage.local_mount, self.namespace)}


class GkeStorage(Settings):
    cluster_id: Text | None = None
    storage_type: Annotated[Text, CHOICE]
    capacity_gb: Count
    sc_reclaim_policy: Annotated[Literal["delete", "retain"], CHOICE]
    sc_topology_zones: Texts = ()
    pvc_count: Annotated[Count, Field(le=100)] = 1
    pv_mount_path: Text = "/data"
    namespace: Text = "default"
    sc_volume_binding_mode: Text = ignored("a disk is made when it is needed", "WaitForFirstConsumer")
    mount_options: Any = ignored(_NOT_FOR_GKE)
    labels: Any = ignored("custom labels are not put on claims")
    access_mode: Annotated[Text, CHOICE] = refused("one node attaches a disk at a time", "readwriteonce")

    def translate(self, module: Module, draft: Draft) -> Json:
        _same_namespace(module, self.namespace)
        if self.storage_type not in _DISK_PERFORMANCE:
            module.stop("storage_type", f"is not supported; use one of {', '.join(_DISK_PERFORMANCE)}")
        if len(self.sc_topology_zones) > 1:
            module.refuse("sc_topology_zones", "is not supported with several zones: a disk is in one zone")
        if not self.pvc_count:
            module.refuse("pvc_count", "is not supported at 0: a storage class comes with its claim")
        claims = []
        for claim in (f"{self.storage_type}-pvc-{index}" for index in range(self.pvc_count)):
            path = f"{self.pv_mount_path.rstrip('/')}/{claim}"
            volume = {
                "kind": "hyperdisk",
                "type": self.storage_type,
                "mount": module.at("pv_mount_path", path),
                "size_gib": module.at("capacity_gb", self.capacity_gb),
                "zone": module.at("sc_topology_zones", next(iter(self.sc_topology_zones), None)),
                "scratch": self.sc_reclaim_policy == "delete",
            }
            volume |= {
                key: module.at("capacity_gb", value) for key, value in _DISK_PERFORMANCE[self.storage_type].items()
            }
            if claim in draft.claims:
                module.stop("storage_type", f"another module also makes the claim {claim}; raise its `pvc_count`")
            draft.claims[claim] = draft.add("storage", module.place, claim, volume)["name"]
            claims.append(_claim(claim, path, self.namespace))
        return {"persistent_volume_claims": claims}


def _claim(name: str, path: str, namespace: str) -> Json:
    return {"name": name, "mount_path": path, "namespace": namespace}


def finish_storage(draft: Draft) -> None:
    for at in draft.storage_networks:
        if draft.main_vpc and at.value != draft.main_vpc.nics[0][0]:
            draft.problems.append(at.place.problem(f"must be the cluster's network, {draft.main_vpc.nics[0][0]}"))
    for at in draft.config["storage"]:
        if at.value["name"] not in draft.claims.values():
            message = f"has no `gke-persistent-volume`, but gets the claim `{at.value['name']}`, and pods can use it"
            draft.warnings.append(at.place.problem(message))
