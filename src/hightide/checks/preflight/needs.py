"""The permissions that a plan takes, each with a predefined role that has it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from hightide.checks.preflight.context import PreflightContext
from hightide.resources.base import Resource
from hightide.resources.bucket import StateBucket

PROJECT = "project"
KUBERNETES = "kubernetes"

_NETWORK = "roles/compute.networkAdmin"
_SECURITY = "roles/compute.securityAdmin"
_INSTANCES = "roles/compute.instanceAdmin.v1"
_GKE = "roles/container.admin"
_ACCOUNTS = "roles/iam.serviceAccountAdmin"
_STORAGE = "roles/storage.admin"

COLLECTIONS = {
    "network": ("compute.networks", _NETWORK),
    "subnetwork": ("compute.subnetworks", _NETWORK),
    "router": ("compute.routers", _NETWORK),
    "address": ("compute.globalAddresses", _NETWORK),
    "firewall": ("compute.firewalls", _SECURITY),
    "resource_policy": ("compute.resourcePolicies", _INSTANCES),
    "disk": ("compute.disks", _INSTANCES),
    "cluster": ("container.clusters", _GKE),
    "service_account": ("iam.serviceAccounts", _ACCOUNTS),
    "bucket": ("storage.buckets", _STORAGE),
    "filestore": ("file.instances", "roles/file.editor"),
    "lustre": ("lustre.instances", "roles/lustre.admin"),
}
_ON_A_VPC = ("compute.networks.updatePolicy",)
_BESIDES = {
    "network": ("compute.globalOperations.get",),
    "subnetwork": ("compute.regionOperations.get", *_ON_A_VPC),
    "router": ("compute.regionOperations.get", *_ON_A_VPC),
    "address": ("compute.globalOperations.get", "compute.networks.use"),
    "firewall": ("compute.globalOperations.get", *_ON_A_VPC),
    "resource_policy": ("compute.regionOperations.get",),
    "disk": ("compute.zoneOperations.get",),
    # Node pools have no permissions of their own.
    "cluster": (
        "container.clusters.update",
        "container.clusters.connect",
        "container.operations.get",
        "container.operations.list",
    ),
    "filestore": ("file.operations.get",),
    "lustre": ("lustre.operations.get",),
}
_KUBERNETES_KINDS = {
    "Namespace": "namespaces",
    "ServiceAccount": "serviceAccounts",
    "ConfigMap": "configMaps",
    "Secret": "secrets",
    "PersistentVolume": "persistentVolumes",
    "PersistentVolumeClaim": "persistentVolumeClaims",
    "StorageClass": "storageClasses",
    "DaemonSet": "daemonSets",
    "Deployment": "deployments",
    "Role": "roles",
    "RoleBinding": "roleBindings",
    "ClusterRole": "clusterRoles",
    "ClusterRoleBinding": "clusterRoleBindings",
}
_OF_CHARTS = (
    *("namespaces", "secrets", "deployments", "customResourceDefinitions", "mutatingWebhookConfigurations"),
    *("clusterRoles", "clusterRoleBindings"),
)
_OPERATORS_GROUPS = ("ray.io/", "networking.gke.io/", "kueue.x-k8s.io/", "jobset.x-k8s.io/")


@dataclass(frozen=True)
class Need:
    permission: str
    role: str
    holder: str = PROJECT
    """The lowest place where it can be granted: the project, Kubernetes' RBAC, or a bucket or account by its key."""
    only_for: str = ""
    """The one thing that needs it, if `up` and `down` work without."""


def needs(context: PreflightContext, absent: Collection[Resource]) -> Iterator[Need]:
    yield Need("resourcemanager.projects.get", "roles/browser")
    yield from _each("compute.instanceGroupManagers", "get list", _NETWORK)
    for resource in context.named:
        yield from _of_resource(resource, resource in absent)
    for grant in context.of_kind("iam_grant"):
        kind = grant.location.partition("/")[0]
        prefix, role = COLLECTIONS.get(kind, ("resourcemanager.projects", "roles/resourcemanager.projectIamAdmin"))
        yield from _each(prefix, "getIamPolicy setIamPolicy", role, grant.location)
    account = f"service_account/{context.config.node_email}"
    yield Need("iam.serviceAccounts.actAs", "roles/iam.serviceAccountUser", account)
    yield from _of_teardown(context)
    yield from _in_cluster(context)


def _each(prefix: str, verbs: str, role: str, holder: str = PROJECT, only_for: str = "") -> list[Need]:
    return [Need(f"{prefix}.{verb}", role, holder, only_for) for verb in verbs.split()]


def _of_resource(resource: Resource, is_absent: bool) -> Iterator[Need]:
    if resource.attached:
        return
    if resource.kind == "peering":
        role = "roles/servicenetworking.networksAdmin"
        yield from _each("servicenetworking", "services.addPeering services.get operations.get", role)
        yield Need("servicenetworking.services.deleteConnection", role)
        return
    prefix, role = COLLECTIONS[resource.kind]
    holder = resource.key if resource.kind in ("bucket", "service_account") else PROJECT
    # An internal range has permissions of its own.
    create, delete = ("createInternal", "deleteInternal") if resource.kind == "address" else ("create", "delete")
    yield from _each(prefix, f"{create} list" if is_absent else "list", role)
    yield Need(f"{prefix}.get", role, holder)
    yield Need(f"{prefix}.{delete}", role, holder, "`down --delete-data`" if resource.holds_data else "")
    for permission in _BESIDES.get(resource.kind, ()):
        yield Need(permission, _NETWORK if permission.startswith("compute.") else role)
    if isinstance(resource, StateBucket):
        yield from _each("storage.objects", "create delete get list", role, holder)


def _of_teardown(context: PreflightContext) -> Iterator[Need]:
    """`down` looks for the mark on every kind, whatever the configuration now says, and clears up after GKE."""
    planned = {one.kind for one in context.named if not one.attached}
    purpose = "`down`'s search for what remains"
    for kind, (prefix, role) in COLLECTIONS.items():
        if kind not in (*planned, "filestore", "lustre"):
            yield Need(f"{prefix}.list", role, only_for=purpose)
    yield from _each("compute.networkEndpointGroups", "list delete", _INSTANCES, only_for=purpose)
    if "firewall" not in planned:
        yield Need("compute.firewalls.delete", _SECURITY, only_for=purpose)


def _in_cluster(context: PreflightContext) -> Iterator[Need]:
    collections = {"jobs", "services", *(_OF_CHARTS if context.of_kind("helm_release") else ())}
    for one in context.of_kind("kubernetes_object"):
        if one.body["apiVersion"].startswith(_OPERATORS_GROUPS):
            collections.add("thirdPartyObjects")
        elif one.body["kind"] in _KUBERNETES_KINDS:
            collections.add(_KUBERNETES_KINDS[one.body["kind"]])
    for collection in sorted(collections):
        yield from _each(f"container.{collection}", "create delete get update", _GKE, KUBERNETES)
    yield from _each("container", "nodes.list pods.list pods.getLogs", _GKE, KUBERNETES)
    if "clusterRoles" in collections:
        yield from _each("container.clusterRoles", "bind escalate", _GKE, KUBERNETES)
