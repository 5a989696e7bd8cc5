"""The cluster's untainted nodes have room for the operators that hightide would install."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from hightide.checks.preflight.existing.owner import place_of
from hightide.checks.preflight.findings import finding
from hightide.resources.addons import amount_of
from hightide.resources.base import Resource
from hightide.resources.fields import at
from hightide.spec.config import Config
from hightide.spec.system_pool import system_pool
from hightide.spec.values import Json
from hightide.state.checks import Check

_GIB = 2**30


class Size(NamedTuple):
    cpus: float
    memory: float

    @classmethod
    def of(cls, resources: Json) -> "Size":
        return cls(amount_of(resources.get("cpu", 0)), amount_of(resources.get("memory", 0)))

    @classmethod
    def total(cls, sizes: list["Size"]) -> "Size":
        return cls(sum(one.cpus for one in sizes), sum(one.memory for one in sizes))

    def less(self, other: "Size") -> "Size":
        return Size(self.cpus - other.cpus, self.memory - other.memory)

    def __str__(self) -> str:
        return f"{max(self.cpus, 0):.1f} CPUs and {max(self.memory, 0) / _GIB:.1f} GiB"


def room_for(config: Config, operators: list[Resource], cluster: Json, nodes: list[Json], pods: list[Json]) -> Check:
    """Judge whether each operator's pods fit on a node, beside what the pods that are there have requested."""
    wanted = [size for one in operators for size in list(_requests_in(one.body.get("values"))) or [Size(0, 0)]]
    tolerated = [list(_tolerations_in(one.body.get("values"))) for one in operators]
    free = _free([node for node in nodes if all(_takes_pods(node, some) for some in tolerated)], pods)
    expected, found = str(Size.total(wanted)), f"{Size.total(free)} on {len(free)} nodes" if free else "no such node"
    if _fit(wanted, free):
        return finding("operators", "passed", expected, found)
    names = ", ".join(one.name for one in operators)
    command = (
        f"gcloud container node-pools create operators --cluster={config.cluster_name} {place_of(config)} "
        f"--machine-type={system_pool(config).machine_type} --num-nodes=1"
    )
    reason = f"the untainted nodes have no room for {names}; the cluster's owner can run `{command}`"
    if hope := _other_room(config, cluster, nodes):
        return finding("operators", "warning", expected, found, f"{reason}, unless {hope}")
    return finding("operators", "failed", expected, found, reason)


def _requests_in(values: Any) -> Iterator[Size]:
    if isinstance(values, dict):
        if requests := at(values, "resources.requests"):
            yield Size.of(requests)
        for inner in values.values():
            yield from _requests_in(inner)


def _tolerations_in(values: Any) -> Iterator[Json]:
    if isinstance(values, dict):
        yield from values.get("tolerations") or []
        for inner in values.values():
            yield from _tolerations_in(inner)


def _takes_pods(node: Json, tolerations: list[Json]) -> bool:
    """A node that is cordoned or not ready has a taint too."""
    taints = [one for one in at(node, "spec.taints", []) if one["effect"] != "PreferNoSchedule"]
    is_open = all(any(_tolerates(one, taint) for one in tolerations) for taint in taints)
    return is_open and not at(node, "spec.unschedulable")


def _tolerates(toleration: Json, taint: Json) -> bool:
    same = all(toleration.get(field) in (None, "", taint[field]) for field in ("key", "effect"))
    return same and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))


def _free(nodes: list[Json], pods: list[Json]) -> list[Size]:
    free = {node["metadata"]["name"]: Size.of(node["status"]["allocatable"]) for node in nodes}
    for pod in pods:
        if (name := pod["spec"].get("nodeName")) in free:
            sidecars = [one for one in pod["spec"].get("initContainers", []) if one.get("restartPolicy") == "Always"]
            for container in *pod["spec"]["containers"], *sidecars:
                free[name] = free[name].less(Size.of(at(container, "resources.requests", {})))
    return list(free.values())


def _fit(wanted: list[Size], free: list[Size]) -> bool:
    left = list(free)
    for size in sorted(wanted, reverse=True):
        if not (fitting := [one for one in left if one.cpus >= size.cpus and one.memory >= size.memory]):
            return False
        left[left.index(min(fitting))] = min(fitting).less(size)
    return True


def _other_room(config: Config, cluster: Json, nodes: list[Json]) -> str:
    """Return what may still make room, if anything."""
    sizes = Counter(at(node, "metadata.labels", {}).get("cloud.google.com/gke-nodepool") for node in nodes)
    for pool in cluster.get("nodePools", []):
        limits, machine = pool.get("autoscaling", {}), pool.get("config", {})
        most = limits.get("totalMaxNodeCount") or limits.get("maxNodeCount", 0) * len(pool.get("locations", []))
        is_tainted = machine.get("taints") or machine.get("accelerators") or at(pool, "placementPolicy.tpuTopology")
        if limits.get("enabled") and most > sizes[pool["name"]] and not is_tainted:
            return f"the autoscaler adds a node to {pool['name']}"
    if at(cluster, "autoscaling.enableNodeAutoprovisioning"):
        return "node auto-provisioning adds a node"
    own = next((pool for pool in config.pools if not (pool.resource or pool.taints)), None)
    return f"they may run on this configuration's pool {own.name}" if own else ""
