"""Each zone exists and offers the machine types that are asked of it, and the system pool is large enough."""

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.findings import each, finding, judge
from hightide.cloud.apis import compute
from hightide.resources.fields import at
from hightide.spec.system_pool import nodes_needed, system_pool
from hightide.spec.zones import is_ai_zone, needs_ordinary_zone, parent_zone
from hightide.state.checks import Check

_NO_CPUS = "an AI zone is not expected to have on-demand CPU machines"


async def check(context: PreflightContext) -> list[Check]:
    machines: dict[str, set[str]] = {
        getattr(one, "zone", None) or context.config.zone: set() for one in context.config.storage
    }
    for slice_ in context.all_slices:
        for zone in slice_.zones:
            machines.setdefault(zone, set()).add(slice_.pool.machine_type)
    looks = {f"zone/{zone}": _zone(context, zone) for zone in machines}
    for zone, names in machines.items():
        # Custom machine types are made to order, and not listed.
        looks |= {f"{zone}/{name}": _machine(context, zone, name) for name in sorted(names) if "custom-" not in name}
    return [*await each(looks), *_in_ai_zones(context), *await _system_pool(context)]


def _in_ai_zones(context: PreflightContext) -> list[Check]:
    places = {
        (one.pool.name, zone) for one in context.all_slices if needs_ordinary_zone(one.pool) for zone in one.zones
    }
    return [
        finding(name, "warning", parent_zone(zone), zone, f"{_NO_CPUS}; set the pool's `zones` to {parent_zone(zone)}")
        for name, zone in sorted(places)
        if is_ai_zone(zone)
    ]


async def _system_pool(context: PreflightContext) -> list[Check]:
    """Warn of a system pool that is held too small: by its settings, by the ranges, or by how it was created."""
    if context.config.cluster.existing:
        return []
    config, pool = context.config, system_pool(context.config)
    most, live = config.most_nodes(pool), (await context.our_pools).get(pool.name)
    if live and live.nodes == len(live.body["locations"]) and not at(live.body, "autoscaling.enabled"):
        most = most if config.cluster.system_pool.has_size else live.nodes
    if most >= (needed := nodes_needed(config, pool.machine)):
        return []
    reason = (
        f"kube-dns grows with the cluster, and with the operators needs about {needed} {pool.machine_type} nodes; "
        "set `cluster.system_pool.autoscale` (in a blueprint, `system_node_pool_node_count`)"
    )
    return [finding(f"node_pool/{pool.name}", "warning", needed, most, reason)]


async def _zone(context: PreflightContext, zone: str) -> list[Check]:
    seen = await context.find(compute("Zones"), "get", project=context.config.project, zone=zone)
    status = seen.get("status") if seen else "no such zone"
    remedy = f"the project cannot use {zone}; pick one from `gcloud compute zones list`"
    return [judge(f"zone/{zone}", status == "UP", "UP", status, remedy)]


async def _machine(context: PreflightContext, zone: str, name: str) -> list[Check]:
    seen = await context.find(
        compute("MachineTypes"), "get", project=context.config.project, zone=zone, machine_type=name
    )
    remedy = f"{zone} does not offer {name}; `gcloud compute machine-types list --filter=name={name}` shows where it is"
    return [judge(f"{zone}/{name}", seen is not None, name, name if seen else "not offered", remedy)]
