"""The system pool's machines and size, which follow from the other pools and the operators unless they are given."""

from collections.abc import Callable
from ipaddress import IPv4Network
from math import ceil
from typing import TYPE_CHECKING

from hightide.spec import hardware
from hightide.spec.network import pod_addresses_per_node, usable_addresses
from hightide.spec.pool import Autoscale, Pool

if TYPE_CHECKING:
    from hightide.spec.config import Config

MACHINES = ("e2-standard-16", "e2-highmem-16", "n2-highmem-32", "n2-highmem-64", "n2-highmem-128")
"""The default machine types. The first of which Kueue needs at most half the memory is taken."""

# GKE runs one kube-dns pod for so many cores, or for so many nodes if that makes more.
_CORES_PER_DNS_POD = 256
_NODES_PER_DNS_POD = 16
_DNS_POD_CPUS = 0.27
_GKE_CPUS = 1
_DAEMON_CPUS = 1
_OPERATOR_CPUS = 1
_KUEUE_GIB_PER_NODE = 32 / 1024
_SPARE_NODES = 2


def system_pool(config: "Config") -> Pool:
    """Return the system pool as a new cluster gets it."""
    settings = config.cluster.system_pool
    pool = settings.as_pool()
    if settings.machine_type is None:
        pool = pool.model_copy(update={"machine_type": _machine_type(config)})
    if settings.has_size:
        return pool
    zones = len(config.zones_of(pool))
    # With one node, its repair or upgrade would take every operator's webhook down.
    fewest = 2 if _operators(config) else 1
    least = ceil(max(nodes_needed(config, pool.machine), fewest) / zones)
    most = ceil((max(_nodes_for(config, pool.machine, config.most_nodes), fewest) + _SPARE_NODES) / zones)
    most = max(min(most, _room(config, pool, most * zones) // zones), 1)
    least = min(least, most)
    return pool.model_copy(update={"nodes": least, "autoscale": Autoscale(min=least, max=most)})


def nodes_needed(config: "Config", machine: hardware.Machine) -> int:
    """Return how many system nodes the cluster needs with each pool at the size that it starts with."""
    return _nodes_for(config, machine, lambda pool: pool.node_pools * pool.initial_nodes * len(config.zones_of(pool)))


def _nodes_for(config: "Config", machine: hardware.Machine, size: Callable[[Pool], int]) -> int:
    nodes, cores = sum(map(size, config.pools)), sum(size(pool) * pool.machine.cpus for pool in config.pools)
    dns_pods = max(ceil(cores / _CORES_PER_DNS_POD), ceil(nodes / _NODES_PER_DNS_POD), 2)
    cpus = _GKE_CPUS + dns_pods * _DNS_POD_CPUS + (_operators(config) + bool(config.ray_cluster)) * _OPERATOR_CPUS
    return ceil(cpus / max(machine.cpus - _DAEMON_CPUS, 1))


def _operators(config: "Config") -> int:
    addons = config.addons
    return sum([addons.kueue, config.has_jobset, addons.cert_manager, addons.ray == "helm"])


def _machine_type(config: "Config") -> str:
    needed = sum(map(config.most_nodes, config.pools)) * _KUEUE_GIB_PER_NODE if config.addons.kueue else 0
    machines = filter(None, map(hardware.machine, MACHINES))
    return next((one.name for one in machines if one.memory_gb / 2 >= needed), MACHINES[-1])


def _room(config: "Config", system: Pool, wanted: int) -> int:
    """Return how many nodes the ranges hold beside the other pools. Preflight measures those of an existing VPC."""
    network = config.network
    if network.existing:
        return wanted
    taken = sum(config.most_nodes(pool) * pod_addresses_per_node(pool.pods_per_node) for pool in config.pools)
    for_pods = (IPv4Network(network.pods_cidr).num_addresses - taken) // pod_addresses_per_node(system.pods_per_node)
    return min(for_pods, usable_addresses(network.cidr) - sum(map(config.most_nodes, config.pools)))
