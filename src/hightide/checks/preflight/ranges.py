"""Ranges on VPCs that exist. Those of VPCs that hightide creates are checked with the configuration."""

from ipaddress import IPv4Network
from itertools import combinations

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.existing import addresses
from hightide.checks.preflight.findings import each, finding, judge
from hightide.cloud.apis import compute
from hightide.resources.base import Resource
from hightide.resources.compute import network_path
from hightide.resources.fields import last_part
from hightide.spec.network import overlap, pod_addresses_per_node, usable_addresses
from hightide.spec.values import Json
from hightide.state.checks import Check


async def check(context: PreflightContext) -> list[Check]:
    attached = [one for one in context.of_kind("subnetwork") if one.attached]
    looks = {one.key: _subnet(context, one) for one in attached}
    is_guest = context.config.cluster.existing
    cluster = await context.live_cluster() if is_guest else None
    if (attached or cluster) and context.config.nics:
        looks["NICs"] = _nics_apart(context, cluster)
    if cluster:
        looks["addresses"] = addresses.check(context, cluster)
        if context.config.service_access:
            looks["service access"] = _service_access(context, cluster["networkConfig"]["network"])
    elif context.config.network.existing and not is_guest:
        looks |= {one.key: _service_range(context, one) for one in context.of_kind("address")}
        if context.config.service_access and not context.of_kind("peering"):
            host = context.config.network.project or context.config.project
            looks["service access"] = _service_access(context, network_path(host, context.config.network_name))
    return await each(looks)


def _secondary(subnet: Json) -> dict[str, str]:
    return {one["rangeName"]: one["ipCidrRange"] for one in subnet.get("secondaryIpRanges", []) if "ipCidrRange" in one}


def _ranges(subnet: Json) -> list[str]:
    return [cidr for cidr in (subnet.get("ipCidrRange"), *_secondary(subnet).values()) if cidr]


async def _subnet(context: PreflightContext, subnet: Resource) -> list[Check]:
    config, seen = context.config, await context.observe(subnet)
    if seen is None:
        return []
    if (vpc := last_part(seen["network"])) != subnet.network:
        reason = "it is in another VPC; correct the subnet's name or the VPC's"
        return [finding(f"{subnet.key} network", "failed", subnet.network, vpc, reason)]
    is_clusters = subnet.name == config.subnet_name and not config.cluster.existing
    system = context.system_slice.pool
    # Spare nodes that nobody has asked for are no reason to refuse a subnet.
    system = system if config.cluster.system_pool.has_size else system.model_copy(update={"autoscale": None})
    pools = [system, *config.pools]
    pools = [one for one in pools if is_clusters or any(nic.subnet == subnet.name for nic in config.nics_of(one))]
    nodes, room = sum(map(config.most_nodes, pools)), usable_addresses(seen["ipCidrRange"])
    place = f"{subnet.name} --region={config.region}"
    reason = f"{seen['ipCidrRange']} is too small; run `gcloud compute networks subnets expand-ip-range {place}`"
    checks = [judge(f"{subnet.key} nodes", nodes <= room, nodes, room, reason)]
    if not is_clusters:
        return checks
    ranges = _secondary(seen)
    for key, name in ("pods_range", config.network.pods_range), ("services_range", config.network.services_range):
        reason = (
            f"the subnet has no such secondary range; set `network.{key}`, "
            f"or run `gcloud compute networks subnets update {place} --add-secondary-ranges={name}=CIDR`"
        )
        checks.append(judge(f"{subnet.key} {key}", name in ranges, name, ", ".join(ranges) or "none", reason))
    if cidr := ranges.get(config.network.pods_range):
        needed = sum(config.most_nodes(pool) * pod_addresses_per_node(pool.pods_per_node) for pool in pools)
        room = IPv4Network(cidr).num_addresses
        reason = f"{cidr} is too small; lower the pools' `max_pods`, or name a larger range in `network.pods_range`"
        checks.append(judge(f"{subnet.key} pods", needed <= room, needed, room, reason))
    return checks


async def _nics_apart(context: PreflightContext, existing_cluster: Json | None) -> list[Check]:
    subnets = context.of_kind("subnetwork")
    bodies = {one.name: (await context.observe(one) if one.attached else one.body) or {} for one in subnets}
    main = context.config.subnet_name
    if existing_cluster:
        subnet = await addresses.read_subnet(context, existing_cluster)
        main, bodies[subnet["name"]] = subnet["name"], subnet
    clashes: dict[tuple[tuple[str, str], tuple[str, str]], None] = {}
    for pool in context.config.pools:
        names = [main, *(nic.subnet for nic in context.config.nics_of(pool))]
        ranges = [(name, cidr) for name in names for cidr in _ranges(bodies.get(name, {}))]
        clashes |= {(one, other): None for one, other in combinations(ranges, 2) if overlap(one[1], other[1])}
    remedy = "each of a node's NICs needs its own range"
    return [
        finding(f"subnetwork/{name}", "failed", f"outside {taken}", cidr, f"it overlaps {first}; {remedy}")
        for (first, taken), (name, cidr) in clashes
    ] or [finding("NICs", "passed", "no overlap", "no overlap")]


async def _service_range(context: PreflightContext, address: Resource) -> list[Check]:
    if await context.exists(address):
        return []
    config = context.config
    subnets = await context.everywhere("Subnetworks", config.project)
    taken = [(one, cidr) for one in subnets for cidr in _ranges(one)]
    reserved = await context.items("GlobalAddresses", project=config.project)
    taken += [
        (one, f"{one['address']}/{one.get('prefixLength', 32)}") for one in reserved if "." in one.get("address", "")
    ]
    wanted = f"{address.body['address']}/{address.body['prefixLength']}"
    clashes = ", ".join(
        f"{cidr} of {one['name']}"
        for one, cidr in taken
        if last_part(one.get("network", "")) == config.network_name and overlap(cidr, wanted)
    )
    reason = f"it overlaps {clashes}; set `network.service_access.cidr` to a free range"
    return [judge(address.key, not clashes, wanted, clashes or "free", reason)]


async def _service_access(context: PreflightContext, path: str) -> list[Check]:
    host, name = path.split("/")[-4], last_part(path)
    vpc = await context.find(compute("Networks"), "get", project=host, network=name) or {}
    peered = any(one["name"] == "servicenetworking-googleapis-com" for one in vpc.get("peerings", []))
    reason = (
        "the VPC has no private service access; its owner can run "
        f"`gcloud services vpc-peerings connect --network={name} --project={host} --ranges=RANGE`"
    )
    return [judge("service access", peered, "connected", "connected" if peered else "not connected", reason)]
