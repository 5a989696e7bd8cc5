"""The one graph of a configuration's resources."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

from hightide.resources import addons, identities, networking, queues, volumes
from hightide.resources.base import Resource
from hightide.resources.bucket import StateBucket
from hightide.resources.cluster import Cluster
from hightide.resources.existing_cluster import ExistingCluster
from hightide.resources.graceful_termination import GracefulTermination
from hightide.resources.installs import own_installs
from hightide.resources.jobs import job_secrets
from hightide.resources.node_pool import NodePool
from hightide.resources.ray import ray_cluster, ray_pools
from hightide.resources.resource_policy import ResourcePolicy
from hightide.spec.cluster import MaintenanceExclusion
from hightide.spec.config import Config
from hightide.spec.problems import InputError
from hightide.spec.slices import Naming, slices
from hightide.state.record import Release

Graph = dict[str, Resource]
"""By key, each resource after those that it needs."""


@dataclass(frozen=True)
class GraphInputs:
    """What the record adds to the configuration."""

    naming: Naming = field(default_factory=Naming)
    exclusions: Sequence[MaintenanceExclusion] = ()
    released: Mapping[str, Release] = field(default_factory=dict)
    hold_queue: bool = False


def build_graph(config: Config, inputs: GraphInputs) -> Graph:
    is_guest, nodes = config.cluster.existing, identities.node_identity(config)
    vpc = [] if is_guest else list(networking.cluster_vpc(config))
    cluster_needs = (f"subnetwork/{config.subnet_name}", *(one.key for one in nodes))
    egress = [one.key for one in vpc if one.kind == "router"]
    operators = addons.operators(config, egress)
    installed = [operators[-1].key] if operators else egress
    parts = slices(config, inputs.naming)
    cluster = ExistingCluster.named_by(config) if is_guest else Cluster.of(config, cluster_needs, inputs.exclusions)
    resources = [
        *vpc,
        *nodes,
        *filter(None, (ResourcePolicy.of(config, pool) for pool in config.pools)),
        cluster,
        *networking.extra_vpcs(config),
        *(NodePool.of(config, one) for one in parts),
        *identities.workload_identity(config),
        *identities.access(config),
        *(one for volume in config.storage for one in volumes.volume_resources(config, volume)),
        *(replace(one, is_installed=True) for one in [*operators, *job_secrets(config)]),
        *(queues.queues(config, inputs.released, inputs.hold_queue) if queues.has_queues(config) else []),
        *(replace(one, is_installed=True) for one in own_installs(config, installed)),
    ]
    # An entry of `install` may be that very ConfigMap.
    keys = {one.key for one in resources}
    resources += [one for one in GracefulTermination.for_cluster(config) if one.key not in keys]
    if ray := config.ray_cluster:
        used = [f"{NodePool.kind}/{one.name}" for one in parts if one.pool in ray_pools(config, ray)]
        resources.append(ray_cluster(config, ray, inputs.naming.suffix, *installed, *used))
    if is_guest:
        # Nothing is created for a cluster that is not there, and a pool cannot start before its nodes' account.
        first = {NodePool.kind: tuple(one.key for one in nodes)}
        resources = [
            one if one is cluster else replace(one, needs=(cluster.key, *first.get(one.kind, ()), *one.needs))
            for one in resources
        ]
    return _ordered([StateBucket.of_config(config), *resources])


def _ordered(resources: list[Resource]) -> Graph:
    """Needs that the graph does not have, such as the namespace `default`, are dropped."""
    unique: Graph = {}
    for resource in resources:
        twin = unique.setdefault(resource.key, resource)
        if twin.body != resource.body and not resource.name.startswith("Namespace/"):
            raise InputError(f"the configuration describes {resource.key} twice, differently; rename one")
    needs = {key: tuple(dict.fromkeys(need for need in one.needs if need in unique)) for key, one in unique.items()}
    try:
        return {key: replace(unique[key], needs=needs[key]) for key in TopologicalSorter(needs).static_order()}
    except CycleError as cycle:
        raise InputError(
            f"under `install`, put each namespace before its objects: {' needs '.join(cycle.args[1])}"
        ) from None


def dependants(graph: Graph, keys: set[str]) -> set[str]:
    """These resources and all that need them."""
    found = set(keys)
    for key, resource in graph.items():
        if found.intersection(resource.needs):
            found.add(key)
    return found
