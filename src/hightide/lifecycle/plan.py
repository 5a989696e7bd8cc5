"""What `up` would do, found without writing anything."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError
from hightide.cloud.record import Record, WindowRecord
from hightide.lifecycle.run import Run
from hightide.lifecycle.situation import current_window, situation_of, with_sub_blocks
from hightide.resources.base import Resource
from hightide.resources.cluster import Cluster
from hightide.resources.fields import at
from hightide.resources.graph import Graph, build_graph, dependants
from hightide.resources.inventory import from_created
from hightide.resources.kubernetes_object import SCRATCH_KEY
from hightide.resources.loop import Assessment, assess
from hightide.spec.model import unknown
from hightide.spec.problems import InputError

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


class Plan(BaseModel):
    status: str
    """`unchanged`, `changes` or `blocked`."""
    changes: list[Planned]
    unchanged: list[Planned]


def departed(run: Run, record: Record, graph: Graph, window: WindowRecord | None) -> list[Resource]:
    """What an earlier run created and this configuration no longer has."""
    gone = [from_created(created) for key, created in record.created.items() if key not in graph]
    if record.config is None or not record.created:
        gone += _unrecorded_pools(run, graph)
    others = [one for one in record.windows.values() if one.is_live and one.id != (window and window.id)]
    if others:
        # The rest may be the other windows'.
        theirs = {name for one in others for name in one.slices}
        return [
            one
            for one in gone
            if one.kind == "node_pool" and one.name in (window.slices.keys() - theirs if window else ())
        ]
    return gone


def _unrecorded_pools(run: Run, graph: Graph) -> list[Resource]:
    cluster = Cluster(run.config.cluster_name, location=run.config.location)
    pools = cluster.pools(run.cloud, cluster.observe(run.cloud) or {})
    ours = [
        one for one in pools if one.is_ours(run.cloud, one.body) and one.name != run.config.cluster.system_pool.name
    ]
    return [one for one in ours if one.key not in graph]


def to_replace(graph: Graph, names: Sequence[str]) -> list[Resource]:
    """The named resources and all that cannot stand without them. Never data."""
    keys = set()
    for name in names:
        matches = {key for key, one in graph.items() if name in (key, one.name)}
        if not matches:
            raise InputError(f"--replace: {unknown('resource', name, (one.name for one in graph.values()))}")
        keys |= matches
    doomed = dependants(graph, keys)
    found = [one for key, one in graph.items() if key in doomed]
    if data := [one.key for one in found if one.holds_data]:
        raise InputError(f"--replace would delete the data in {', '.join(data)}. Only `down --delete-data` does that.")
    return found


async def assess_all(run: Run, graph: Graph) -> dict[str, Assessment | CloudError]:
    found: dict[str, Assessment | CloudError] = {}

    async def look(resource: Resource) -> None:
        holders = [found.get(need) for need in resource.needs if need.startswith(("cluster/", "service_account/"))]
        if resource.kind != "cluster" and any(isinstance(one, Assessment) and one.state == "absent" for one in holders):
            found[resource.key] = Assessment("absent")
        elif resource.in_cluster and unreachable:
            found[resource.key] = unreachable[0]
        else:
            try:
                found[resource.key] = await in_thread(assess, resource, run.cloud)
            except CloudError as error:
                found[resource.key] = error

    unreachable: list[CloudError] = []
    await asyncio.gather(*(look(one) for one in graph.values() if one.kind in ("cluster", "service_account")))
    first = next((one for one in graph.values() if one.in_cluster), None)
    await asyncio.gather(
        *(look(one) for one in graph.values() if one.key not in found and (one is first or not one.in_cluster))
    )
    # One object tells whether the cluster answers; otherwise each would wait out its own retries.
    if first and isinstance(error := found[first.key], CloudError):
        unreachable.append(error)
    await asyncio.gather(*(look(one) for one in graph.values() if one.key not in found))
    return {key: found[key] for key in graph}


def without_kubernetes(graph: Graph) -> Graph:
    return {key: one for key, one in graph.items() if not one.in_cluster}


async def plan(run: Run, replacing: Sequence[str] = (), cloud_only: bool = False) -> Plan:
    config, record = run.config, await run.read()
    window = current_window(record, config)
    situation = situation_of(record, config, window)
    naming = await in_thread(with_sub_blocks, run.cloud, config, situation.naming, False)
    graph = build_graph(config, replace(situation, naming=naming))
    gone = await in_thread(departed, run, record, graph, window)
    replaced = {one.key for one in to_replace(graph, replacing)}
    assessed = await assess_all(run, without_kubernetes(graph) if cloud_only else graph)
    entries = [_planned(graph[key], found, key in replaced) for key, found in assessed.items()]
    for one in (one for one in gone if not (cloud_only and one.in_cluster)):
        action, detail = ("keep", "it holds data, and goes on billing") if one.holds_data else ("delete", "")
        entries.append(Planned(kind=one.kind, name=one.name, action=action, detail=detail))
    changes = [entry for entry in entries if entry.action not in ("none", "keep")]
    blocked = any(entry.action in ("refuse", "unknown") for entry in changes)
    status = "blocked" if blocked else "changes" if changes else "unchanged"
    return Plan(
        status=status, changes=changes, unchanged=[entry for entry in entries if entry.action in ("none", "keep")]
    )


def _planned(resource: Resource, found: Assessment | CloudError, replaced: bool) -> Planned:
    entry = Planned(kind=resource.kind, name=resource.name, action="unknown", detail=str(found))
    if isinstance(found, CloudError):
        return entry
    entry.action, entry.detail = _ACTIONS.get(found.state, "refuse"), found.detail
    entry.fields = [
        FieldChange(
            path=one.path,
            found=one.found,
            wanted=one.wanted,
            in_place=bool(change.apply),
            restarts_nodes=bool(change.restarts),
        )
        for change in found.changes
        for one in change.differences
    ]
    if replaced and found.state not in ("absent", "foreign") and not resource.attached:
        entry.action, entry.detail = "replace", "stops what runs on it" if resource.stops_pods_on else ""
    elif not all(one.in_place for one in entry.fields):
        remedy = "it holds data, so undo the change" if resource.holds_data else f"give --replace {resource.name}"
        entry.action, entry.detail = "refuse", f"needs re-creation; {remedy}"
    elif found.state == "missing":
        entry.detail = "it is marked `existing`, but does not exist"
    elif SCRATCH_KEY in at(resource.body, "metadata.annotations", {}):
        entry.detail = "scratch: deleted with the cluster"
    return entry
