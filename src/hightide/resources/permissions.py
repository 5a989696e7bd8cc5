"""The IAM permissions that resources ask for, each with a predefined role that has it."""

from collections.abc import Iterator
from dataclasses import dataclass

PROJECT = "project"
KUBERNETES = "kubernetes"

NETWORK_ADMIN = "roles/compute.networkAdmin"
NETWORK_USER = "roles/compute.networkUser"
INSTANCE_ADMIN = "roles/compute.instanceAdmin.v1"
GKE_ADMIN = "roles/container.admin"


@dataclass(frozen=True, order=True)
class Need:
    permission: str
    role: str
    holder: str = PROJECT
    """The lowest place where it can be granted: the project, Kubernetes' RBAC, or a bucket or account by its key."""
    only_for: str = ""
    """The one thing that needs it, if `up` and `down` work without."""


def needs_of(prefix: str, verbs: str, role: str, holder: str = PROJECT, only_for: str = "") -> list[Need]:
    """Return the permission PREFIX.VERB for each of the space-separated verbs."""
    return [Need(f"{prefix}.{verb}", role, holder, only_for) for verb in verbs.split()]


def to_apply(*collections: str) -> Iterator[Need]:
    """Yield the permissions to apply and delete Kubernetes objects, by IAM's names for their collections."""
    yield Need("container.clusters.connect", GKE_ADMIN)
    for collection in collections:
        # Kubernetes refuses a role that gives more than its author has, unless the author may escalate.
        verbs = "create delete get update" + (" bind escalate" if collection == "clusterRoles" else "")
        yield from needs_of(f"container.{collection}", verbs, GKE_ADMIN, KUBERNETES)
