"""What `up` would do, found without writing anything."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError, Refused
from hightide.planning.inputs import inputs_of
from hightide.planning.sub_blocks import with_sub_blocks
from hightide.planning.workloads import Decision, decide_all, workloads_of
from hightide.resources.base import Resource
from hightide.resources.cluster import Cluster
from hightide.resources.fields import at
from hightide.resources.graph import Graph, build_graph, dependants
from hightide.resources.inventory import from_created, sparing_data
from hightide.resources.kubernetes_object import SCRATCH_KEY
from hightide.resources.loop import Assessment, assess, describe, fixed_at_creation
from hightide.resources.node_pool import NodePool, window_label
from hightide.resources.service_account import ServiceAccount
from hightide.session import Session
from hightide.spec.loading import as_data
from hightide.spec.model import unknown
from hightide.spec.problems import InputError, option
from hightide.spec.slices import Slice, slices
from hightide.state.record import USER, now

NO_SUB_BLOCK = "no sub-block has enough healthy, free hosts"
_ACTIONS = {"absent": "create", "busy": "wait", "drifted": "update", "ready": "none"}


class FieldChange(BaseModel):
    path: str
    found: Any
    wanted: Any
    in_place: bool
    restarts_nodes: bool


class Planned(BaseModel):
    kind: str
    name: str
    action: str
    """create, update, replace, delete, keep, wait or none; `refuse` where `up` would stop, `unknown` if unreadable."""
    detail: str = ""
    fields: list[FieldChange] = Field(default_factory=list)


class Changes(BaseModel):
    status: str
    """`unchanged`, `changes` or `blocked`."""
    changes: list[Planned]
    unchanged: list[Planned]


def removed_from_config(session: Session, graph: Graph) -> list[Resource]:
    """List what an earlier run created and this configuration no longer has. Another owner's pools stay."""
    record, owner = session.state.record, session.window.id if session.window else USER
    gone = {key: from_created(created) for key, created in record.created.items() if key not in graph}
    gone |= {resource.key: resource for resource in _unrecorded_pools(session, graph)}
    mine = [
        resource
        for resource in gone.values()
        if not isinstance(resource, NodePool) or record.owner_of(resource.name, window_label(resource.body)) == owner
    ]
    is_users_too = owner != USER and bool(record.pools_of(USER))
    if is_users_too or any(other.is_live(now()) and other.id != owner for other in record.unfinished):
        # The rest may be the other owners' too.
        shared = {name for other in record.unfinished if other.id != owner for name in other.shared}
        return [resource for resource in mine if isinstance(resource, NodePool) and resource.name not in shared]
    return sparing_data(session.cloud, mine)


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
    return found


def _moved_cluster(session: Session) -> str | None:
    """Say so if the cluster runs under another name or in another place, where `up` would build a second one."""
    record = session.state.record
    here = session.config.cluster_name, session.config.location
    for resource in (from_created(created) for created in record.created.values() if created.kind == "cluster"):
        if (resource.name, resource.location) != here and resource.observe(session.cloud):
            return (
                f"it runs as {resource.name} in {resource.location}, and a cluster can be neither renamed nor moved; "
                "run `hightide down` with the earlier configuration first, which keeps the data"
            )
    return None


async def find_obstacles(session: Session, replacing: Sequence[str], cloud_only: bool = False) -> dict[str, str]:
    """Say, by resource, why an edited configuration cannot be applied. `up` asks first, so as not to apply half."""
    config, record = session.config, session.state.record
    if not record.created or record.config == as_data(config):
        return {}
    if reason := await in_thread(_moved_cluster, session):
        return {f"cluster/{config.cluster_name}": reason}
    graph = build_graph(config, inputs_of(session))
    replaced = {resource.key for resource in to_replace(graph, replacing)}
    found = {}
    for key, one in (await assess_all(session, without_kubernetes(graph))).items():
        changes = one.changes if isinstance(one, Assessment) and key not in replaced else []
        if fixed := [change for change in changes if change.apply is None]:
            found[key] = f"{describe(fixed[0])}, which {fixed_at_creation(graph[key])}"
        elif pools := [pool for change in changes for pool in change.restarts]:
            try:
                await in_thread(session.reconciler.permit, pools)
            except Refused as refusal:
                found[key] = str(refusal)
    if not cloud_only:
        found |= await in_thread(_edited_while_running, session)
    return found


def _edited_while_running(session: Session) -> dict[str, str]:
    """If the Jobs cannot be read now, each is still refused by the step that would replace it."""
    all_slices = slices(session.config, inputs_of(session).naming)
    with suppress(CloudError):
        if workloads_of(session.config, all_slices) and session.has_cluster():
            decisions = decide_all(session, all_slices).items()
            return {f"workload/{name}": one.detail for name, one in decisions if one.action == "refuse" and one.edits}
    return {}


async def assess_all(session: Session, graph: Graph) -> dict[str, Assessment | CloudError]:
    """Compare each resource with the cloud. One that cannot be read has the error in place of its assessment."""
    found: dict[str, Assessment | CloudError] = {}
    holding = {key: one for key, one in graph.items() if isinstance(one, Cluster | ServiceAccount)}

    async def look(resource: Resource) -> None:
        holders = [found.get(need) for need in resource.needs if need in holding]
        if resource.kind != "cluster" and any(
            isinstance(holder, Assessment) and holder.state == "absent" for holder in holders
        ):
            found[resource.key] = Assessment("absent")
        elif resource.in_cluster and unreachable:
            found[resource.key] = unreachable[0]
        else:
            try:
                found[resource.key] = await in_thread(assess, resource, session.cloud)
            except CloudError as error:
                found[resource.key] = error

    unreachable: list[CloudError] = []
    await asyncio.gather(*map(look, holding.values()))
    first = next((resource for resource in graph.values() if resource.in_cluster), None)
    await asyncio.gather(
        *(
            look(resource)
            for resource in graph.values()
            if resource.key not in found and (resource is first or not resource.in_cluster)
        )
    )
    # One object tells whether the cluster answers; otherwise each would wait out its own retries.
    if first and isinstance(error := found[first.key], CloudError):
        unreachable.append(error)
    await asyncio.gather(*(look(resource) for resource in graph.values() if resource.key not in found))
    return {key: found[key] for key in graph}


def without_kubernetes(graph: Graph) -> Graph:
    return {key: one for key, one in graph.items() if not one.in_cluster}


async def find_changes(session: Session, replacing: Sequence[str] = (), cloud_only: bool = False) -> Changes:
    """Find what `up` would change, field by field."""
    await session.read()
    config, inputs = session.config, inputs_of(session)
    naming = await in_thread(with_sub_blocks, session.cloud, config, inputs.naming, True)
    graph = build_graph(config, replace(inputs, naming=naming))
    gone = await in_thread(removed_from_config, session, graph)
    replaced = {resource.key for resource in to_replace(graph, replacing)}
    assessed = await assess_all(session, without_kubernetes(graph) if cloud_only else graph)
    entries = [_planned(graph[key], found, key in replaced) for key, found in assessed.items()]
    if not cloud_only:
        cluster = next(entry for entry in entries if entry.kind == Cluster.kind)
        entries += await in_thread(_planned_workloads, session, slices(config, naming), cluster)
    refusals = {f"node_pool/{slice_.name}": NO_SUB_BLOCK for slice_ in slices(config, naming) if not slice_.is_placed}
    if reason := await in_thread(_moved_cluster, session):
        refusals[f"cluster/{config.cluster_name}"] = reason
    for entry in entries:
        if reason := refusals.get(f"{entry.kind}/{entry.name}"):
            entry.action, entry.detail = "refuse", reason
    for resource in [left for left in gone if not (cloud_only and left.in_cluster)]:
        action, detail = (
            ("keep", "it holds data, and goes on billing") if resource.holds_data else ("delete", _cost(resource))
        )
        entries.append(Planned(kind=resource.kind, name=resource.name, action=action, detail=detail))
    changes = [entry for entry in entries if entry.action not in ("none", "keep")]
    blocked = any(entry.action in ("refuse", "unknown") for entry in changes)
    status = "blocked" if blocked else "changes" if changes else "unchanged"
    return Changes(
        status=status, changes=changes, unchanged=[entry for entry in entries if entry.action in ("none", "keep")]
    )


def _planned_workloads(session: Session, all_slices: list[Slice], cluster: Planned) -> list[Planned]:
    names = workloads_of(session.config, all_slices)
    if cluster.action in ("create", "replace", "wait"):
        return [Planned(kind="workload", name=name, action="create") for name in names]
    try:
        # A plan shows what `--evict` would allow, as it does for nodes.
        decisions = decide_all(session.evicting(), all_slices)
    except CloudError as error:
        return [Planned(kind="workload", name=name, action="unknown", detail=str(error)) for name in names]
    return [_planned_workload(name, decision) for name, decision in decisions.items()]


def _planned_workload(name: str, decision: Decision) -> Planned:
    is_broken = decision.action == "none" and decision.detail
    fields = [FieldChange(**vars(edit), in_place=False, restarts_nodes=False) for edit in decision.edits]
    action = "refuse" if is_broken else decision.action
    return Planned(kind="workload", name=name, action=action, detail=decision.detail, fields=fields)


def _cost(removed: Resource) -> str:
    return "stops what runs on it" if removed.stops_pods_on else ""


def _planned(resource: Resource, found: Assessment | CloudError, replaced: bool) -> Planned:
    entry = Planned(kind=resource.kind, name=resource.name, action="unknown", detail=str(found))
    if isinstance(found, CloudError):
        return entry
    entry.action, entry.detail = _ACTIONS.get(found.state, "refuse"), found.detail
    entry.fields = [
        FieldChange(
            path=difference.path,
            found=difference.found,
            wanted=difference.wanted,
            in_place=bool(change.apply),
            restarts_nodes=bool(change.restarts),
        )
        for change in found.changes
        for difference in change.differences
    ]
    if replaced and found.state not in ("absent", "foreign") and not resource.attached:
        entry.action, entry.detail = "replace", _cost(resource)
    elif not all(field.in_place for field in entry.fields):
        entry.action, entry.detail = "refuse", fixed_at_creation(resource)
    elif found.state == "missing":
        entry.detail = "it is marked `existing`, but does not exist"
    elif SCRATCH_KEY in at(resource.body, "metadata.annotations", {}):
        entry.detail = "scratch: deleted with the cluster"
    return entry
