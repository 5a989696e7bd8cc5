"""The cluster's pod ranges and its subnet have room for the new nodes, beside those of every other pool."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from ipaddress import IPv4Network
from operator import attrgetter
from typing import NamedTuple

from hightide.checks.preflight.context import LivePool, PreflightContext
from hightide.checks.preflight.existing.owner import cluster_command, subnet_command
from hightide.checks.preflight.findings import finding, unverified
from hightide.cloud.apis import compute
from hightide.cloud.errors import Denied, HightideError, NotFound
from hightide.resources.fields import at, last_part
from hightide.resources.node_request import node_pool_request
from hightide.spec.config import Config
from hightide.spec.network import pod_addresses_per_node, usable_addresses
from hightide.spec.slices import Slice
from hightide.spec.values import Json
from hightide.state.checks import Check, CheckStatus

_SMALLEST_RANGE = 24


@dataclass(frozen=True)
class Demand:
    """The addresses that one node pool is still to take. They all come from one range."""

    at_start: int
    at_most: int
    range_name: str | None = None


@dataclass(frozen=True)
class Room:
    """The free addresses of one range."""

    at_start: int
    """With the pools as they are now, apart from those of this configuration that are not in the plan."""
    at_most: int
    """With the other pools at their largest, and whatever else Google reports in the range."""


class Estate(NamedTuple):
    """What was read."""

    cluster: Json
    pools: dict[str, LivePool]
    """All of the cluster's."""
    ours: Collection[str]
    subnet: Json | None
    """None if it could not be read."""

    @property
    def subnet_path(self) -> str:
        return str(self.cluster["networkConfig"]["subnetwork"])

    @property
    def target(self) -> str:
        return f"subnetwork/{last_part(self.subnet_path)}"


async def read_subnet(context: PreflightContext, cluster: Json) -> Json:
    """Return the cluster's subnet, which on a Shared VPC is in the host project."""
    project, region, name = cluster["networkConfig"]["subnetwork"].split("/")[-5::2]
    request = {"project": project, "region": region, "subnetwork": name, "views": "WITH_UTILIZATION"}
    try:
        subnet = await context.find(compute("Subnetworks"), "get", **request)
    except Denied as denial:
        raise Denied(f"{denial} Grant the caller roles/compute.networkViewer on {project}.") from None
    if subnet is None:
        raise NotFound(f"the project {project} shows no subnet {name}")
    return subnet


async def check(context: PreflightContext, cluster: Json) -> list[Check]:
    if not at(cluster, "ipAllocationPolicy.useIpAliases"):
        return []
    pools, subnet, problem = await context.with_sizes(cluster.get("nodePools", [])), None, ""
    try:
        subnet = await read_subnet(context, cluster)
    except HightideError as error:
        problem = str(error)
    estate = Estate(cluster, pools, (await context.our_pools).keys(), subnet)
    return addresses(context.config, context.slices, estate, problem)


def addresses(config: Config, slices: list[Slice], estate: Estate, problem: str = "") -> list[Check]:
    """Judge the room for nodes and for pods. `problem` says why the subnet could not be read."""
    policy, planned = estate.cluster["ipAllocationPolicy"], {one.name for one in slices}
    nodes, pods = _demands(config, slices, estate.pools)
    has_more = policy.get("additionalIpRangesConfigs") or at(policy, "autoIpamConfig.enabled")
    doubt = "GKE may use another of the cluster's subnets, which preflight does not count" if has_more else ""
    if estate.subnet is not None:
        return [
            _for_nodes(nodes, estate, estate.subnet, planned, doubt),
            _for_pods(config, pods, estate, planned, doubt),
        ]
    # The cluster tells what it takes from its own range, but only the subnet tells of other ranges and other users.
    unread = f"the subnet could not be read: {problem}"
    has_more = has_more or at(policy, "additionalPodRangesConfig.podRangeNames") or any(one.range_name for one in pods)
    for_pods = _for_pods(config, pods, estate, planned, unread if has_more else "")
    fits = for_pods.status == "passed"
    return [
        unverified(f"{estate.target} nodes", unread, sum(one.at_most for one in nodes)),
        unverified(for_pods.target, unread, sum(one.at_most for one in pods)) if fits else for_pods,
    ]


def _for_nodes(demands: list[Demand], estate: Estate, subnet: Json, planned: set[str], doubt: str) -> Check:
    cidr, name = subnet["ipCidrRange"], last_part(estate.subnet_path)
    users = [one for one in estate.pools.values() if last_part(at(one.body, "networkConfig.subnetwork", name)) == name]
    room = _room(usable_addresses(cidr), [(one, 1) for one in users], estate, planned, "")
    size = IPv4Network(cidr).num_addresses + sum(one.at_most for one in demands) - room.at_most
    command = subnet_command(estate.subnet_path, "expand-ip-range", f"--prefix-length={_prefix_for(size)}")
    return _judge(f"{estate.target} nodes", demands, {"": room}, [""], f"the subnet's owner can run {command}", doubt)


def _for_pods(config: Config, demands: list[Demand], estate: Estate, planned: set[str], doubt: str) -> Check:
    policy = estate.cluster["ipAllocationPolicy"]
    default = policy.get("clusterSecondaryRangeName", "")
    cidrs = {one["rangeName"]: one.get("ipCidrRange") for one in at(estate.subnet, "secondaryIpRanges", [])}
    cidrs[default] = policy.get("clusterIpv4CidrBlock") or estate.cluster["clusterIpv4Cidr"]
    rooms = {}
    for name, cidr in cidrs.items():
        users = [one for one in estate.pools.values() if at(one.body, "networkConfig.podRange", default) == name]
        sized = [(one, _per_node(one.body)) for one in users]
        rooms[name] = _room(IPv4Network(cidr).num_addresses if cidr else 0, sized, estate, planned, name)
    shared = [default, *at(policy, "additionalPodRangesConfig.podRangeNames", [])]
    new, prefix = f"pods-{config.mark[:8]}", min(_prefix_for(sum(one.at_most for one in demands)), _SMALLEST_RANGE)
    remedy = (
        "lower the pools' `max_pods`, or the cluster's owner can pick a free ADDRESS and run "
        f"{subnet_command(estate.subnet_path, 'update', f'--add-secondary-ranges={new}=ADDRESS/{prefix}')} and "
        f"{cluster_command(config, 'update', f'--additional-pod-ipv4-ranges={new}')}"
    )
    return _judge(f"{estate.target} pods", demands, rooms, shared, remedy, doubt)


def _prefix_for(size: int) -> int:
    return 32 - (size - 1).bit_length()


def _judge(
    target: str, demands: list[Demand], rooms: dict[str, Room], shared: list[str], remedy: str, doubt: str
) -> Check:
    """Fail if the nodes that start at once do not fit, and warn if the pools cannot grow to their limits.

    `shared` are the ranges that GKE picks from for a pool that names none.
    """
    usable = {name: rooms.get(name, Room(0, 0)) for one in demands for name in _choices(one, shared)}
    levels: list[tuple[CheckStatus, str, Callable[[Demand | Room], int]]] = [
        ("failed", "for the nodes that start at once", attrgetter("at_start")),
        ("warning", "with every pool of the cluster at its largest", attrgetter("at_most")),
    ]
    for status, when, amount in levels:
        free = {name: max(amount(room), 0) for name, room in usable.items()}
        needed, left = sum(map(amount, demands)), sum(free.values())
        if not _fit([(amount(one), _choices(one, shared)) for one in demands], free):
            if doubt:
                return unverified(target, doubt, needed)
            split = ", as a node pool takes all of its own from one range" * (needed <= left)
            return finding(target, status, needed, left, f"too few addresses are free {when}{split}; {remedy}")
    return finding(target, "passed", needed, left)


def _choices(demand: Demand, shared: list[str]) -> list[str]:
    return [demand.range_name] if demand.range_name else shared


def _fit(demands: list[tuple[int, list[str]]], free: dict[str, int]) -> bool:
    """Place those with the least choice first, and then the largest, each in the tightest range that holds it."""
    left = dict(free)
    for amount, names in sorted(demands, key=lambda one: (len(one[1]), -one[0])):
        if not (fitting := [name for name in names if left[name] >= amount]):
            return False
        left[min(fitting, key=left.__getitem__)] -= amount
    return True


def _demands(config: Config, slices: list[Slice], live: dict[str, LivePool]) -> tuple[list[Demand], list[Demand]]:
    """Return what the planned pools are still to take from the subnet, and from pod ranges."""
    nodes, pods = [], []
    for slice_ in slices:
        pool = live.get(slice_.name) or LivePool(node_pool_request(config, slice_), 0)
        first = max(slice_.nodes - pool.nodes, 0)
        most = max(slice_.pool.max_nodes * len(slice_.zones) - pool.nodes, first)
        nodes.append(Demand(first, most))
        if slice_.name in live or not at(pool.body, "networkConfig.createPodRange"):
            each = _per_node(pool.body)
            pods.append(Demand(first * each, most * each, at(pool.body, "networkConfig.podRange")))
    return nodes, pods


def _per_node(pool: Json) -> int:
    if size := pool.get("podIpv4CidrSize"):
        return 1 << (32 - int(size))
    return pod_addresses_per_node(int(at(pool, "maxPodsConstraint.maxPodsPerNode", 110)))


def _most_nodes(pool: LivePool) -> int:
    limits = pool.body.get("autoscaling", {})
    most = limits.get("totalMaxNodeCount") or limits.get("maxNodeCount", 0) * len(pool.body.get("locations", []))
    return max(pool.nodes, most if limits.get("enabled") else 0)


def _room(size: int, users: list[tuple[LivePool, int]], estate: Estate, planned: set[str], range_name: str) -> Room:
    """Return what a range has left, given its pools and the addresses that each node of theirs takes."""
    staying = [(one, each) for one, each in users if one.body["name"] in planned or one.body["name"] not in estate.ours]
    growth = sum((_most_nodes(one) - one.nodes) * each for one, each in users if one.body["name"] not in planned)
    free = size - sum(one.nodes * each for one, each in users)
    for reported in at(estate.subnet, "utilizationDetails.ipv4Utilizations", []):
        if reported.get("rangeName", "") == range_name and "totalFreeIp" in reported:
            free = min(free, int(reported["totalFreeIp"]))
    return Room(size - sum(one.nodes * each for one, each in staying), free - growth)
