"""What `up` deletes: that which has left the configuration, and that which is to be replaced."""

from collections.abc import Sequence

from hightide.checks.workloads import read_jobs
from hightide.planning.inputs import slices_of
from hightide.planning.workloads import units_of
from hightide.resources.base import Resource
from hightide.resources.cluster import Cluster
from hightide.resources.fields import at
from hightide.resources.graph import Graph, dependants
from hightide.resources.inventory import from_created, sparing_data
from hightide.resources.jobs import job_name
from hightide.resources.jobsets import jobset_name
from hightide.resources.kubernetes_object import KubernetesObject, manifest
from hightide.resources.losses import Loss
from hightide.resources.node_pool import NodePool, window_label
from hightide.session import Session
from hightide.spec.model import unknown
from hightide.spec.problems import InputError, option
from hightide.spec.secrets import is_hidden
from hightide.state.record import USER
from hightide.state.stored import now


def removed_from_config(session: Session, graph: Graph) -> list[Resource]:
    """List what an earlier run created and this configuration no longer has. Another owner's pools stay."""
    record, owner = session.state.record, session.window.id if session.window else USER
    gone = {key: from_created(created) for key, created in record.created.items() if key not in graph}
    gone |= {resource.key: resource for resource in _unrecorded_pools(session, graph)}
    outdated = _outdated_jobs(session)
    mine = [
        resource
        for resource in gone.values()
        if not isinstance(resource, NodePool) or record.owner_of(resource.name, window_label(resource.body)) == owner
    ]
    is_users_too = owner != USER and bool(record.pools_of(USER))
    if is_users_too or any(other.is_live(now()) and other.id != owner for other in record.unfinished):
        # The rest may be the other owners' too.
        shared = {name for other in record.unfinished if other.id != owner for name in other.shared}
        return outdated + [one for one in mine if isinstance(one, NodePool) and one.name not in shared]
    return outdated + sparing_data(session.cloud, mine)


def _outdated_jobs(session: Session) -> list[Resource]:
    """List the Jobs and JobSets that a job had before its `slices` or its `pool` was edited."""
    config, on = session.config, slices_of(session)
    units, mine = {unit.name: unit for unit in units_of(config, on)}, {slice_.name for slice_ in on}
    names = {job_name(config, job, slice_): job.name for job in config.jobs for slice_ in (None, *on)}
    names |= {jobset_name(config, job): job.name for job in config.jobs}
    before = {job["name"]: (job.get("pool"), "slices" in job) for job in at(session.state.record.config, "jobs", [])}
    edited = {job.name for job in config.jobs if before.get(job.name) not in (None, (job.pool, bool(job.slices)))}
    if not (edited and session.has_cluster()):
        return []
    found = read_jobs(session.cloud, config.namespace, with_jobsets=True)
    return [
        KubernetesObject.of(config, manifest(live.body["apiVersion"], live.body["kind"], name, config.namespace))
        for name in found
        if (live := found[name].job) and live.settings and names.get(name) in edited and live.slices.keys() <= mine
        if name not in units or units[name].is_jobset != live.is_jobset
    ]


def _unrecorded_pools(session: Session, graph: Graph) -> list[Resource]:
    cluster = Cluster(session.config.cluster_name, location=session.config.location)
    pools = cluster.pools(session.cloud, cluster.observe(session.cloud) or {})
    ours = [
        node_pool
        for node_pool in pools
        if node_pool.is_ours(session.cloud, node_pool.body)
        and node_pool.name != session.config.cluster.system_pool.name
    ]
    return [resource for resource in ours if resource.key not in graph]


def to_replace(graph: Graph, names: Sequence[str]) -> list[Resource]:
    """List the named resources and all that depend on them. Anything that holds data is refused."""
    keys, given = set(), option("replace")
    for name in names:
        matches = {key for key, one in graph.items() if name in (key, one.name)}
        if not matches:
            raise InputError(f"{given}: {unknown('resource', name, (resource.name for resource in graph.values()))}")
        if len(matches) > 1:
            raise InputError(f"{given}: `{name}` could be {' or '.join(sorted(matches))}; give one of these")
        if any(graph[key].attached for key in matches):
            raise InputError(f"{given}: {name} is marked `existing`, so it is never deleted")
        keys |= matches
    replaced = dependants(graph, keys)
    found = [one for key, one in graph.items() if key in replaced]
    if data := [resource.key for resource in found if resource.holds_data]:
        raise InputError(f"{given} would delete the data in {', '.join(data)}. Only `down --delete-data` does that.")
    if hidden := [resource.key for resource in found if is_hidden(resource.body)]:
        raise InputError(
            f"{given} could not create {', '.join(hidden)} again, as its secrets are hidden. Give the file."
        )
    return found


def losses_of(session: Session, to_delete: Sequence[Resource]) -> dict[str, Loss]:
    """Say, by key, what deleting each would take inside the cluster. A cluster that goes is judged as a whole."""
    inside = [resource for resource in to_delete if resource.in_cluster]
    if not inside or any(isinstance(resource, Cluster) for resource in to_delete) or not session.has_cluster():
        return {}
    cloud = session.cloud
    return {
        resource.key: resource.lost_by_deleting(cloud, seen)
        for resource in inside
        if (seen := resource.observe(cloud))
        and resource.is_ours(cloud, seen)
        and not resource.reason_to_keep(cloud, seen)
    }
