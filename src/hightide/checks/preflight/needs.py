"""Collects the permissions that a plan needs from its resources."""

from collections.abc import Collection, Iterator

from hightide.checks.preflight.context import PreflightContext
from hightide.resources.base import Resource
from hightide.resources.inventory import KINDS
from hightide.resources.leftovers import LEFTOVER_KINDS
from hightide.resources.permissions import GKE_ADMIN, KUBERNETES, Need, needs_of, to_apply
from hightide.spec.checkpoints import checkpoint_folder
from hightide.spec.config import Config


def needs(context: PreflightContext, absent: Collection[Resource]) -> list[Need]:
    """Return what `up`, the checks and `down` need. Only the resources in `absent` are still to be created."""
    planned = [one for one in context.graph.values() if not one.attached]
    found = {need for one in planned for need in one.permissions(one in absent)}
    # `down` searches every kind for this cluster's resources, whatever the configuration now says.
    planned_kinds = {one.kind for one in planned}
    for kind in *KINDS.values(), *LEFTOVER_KINDS:
        if kind.kind not in planned_kinds:
            found.update(kind.search_permissions())
    node_account = f"service_account/{context.config.node_email}"
    of_every_run = [
        Need("resourcemanager.projects.get", "roles/browser"),
        Need("iam.serviceAccounts.actAs", "roles/iam.serviceAccountUser", node_account),
        *to_apply("jobs", "services"),
        *needs_of("container", "namespaces.list nodes.list pods.list pods.getLogs", GKE_ADMIN, KUBERNETES),
    ]
    return sorted(found.union(of_every_run, _of_jobs(context.config)))


def _of_jobs(config: Config) -> Iterator[Need]:
    jobs = [job for job in config.jobs if job.run != "check"]
    if jobs:
        yield from needs_of("container", "jobs.list nodes.update pods.delete secrets.get", GKE_ADMIN, KUBERNETES)
        yield Need("logging.logEntries.list", "roles/logging.viewer", only_for="`job logs` of pods that have gone")
    if any(job.slices for job in jobs):
        yield from needs_of("container.thirdPartyObjects", "create delete list update", GKE_ADMIN, KUBERNETES)
    for bucket, _ in filter(None, (checkpoint_folder(config, job) for job in jobs)):
        holder, only_for = f"bucket/{bucket}", "finding a job's checkpoints"
        yield from needs_of("storage.objects", "get list", "roles/storage.objectViewer", holder, only_for)
