"""A RayCluster with a worker group for each TPU or GPU pool."""

import copy
from dataclasses import dataclass, field, replace

from hightide.cloud.cloud import Cloud
from hightide.resources.fast_network import has_fast_network, with_fast_network
from hightide.resources.fields import at, merged
from hightide.resources.identities import kubernetes_account_key
from hightide.resources.kubernetes_object import KubernetesObject, manifest
from hightide.resources.mirror import mirrored_image
from hightide.resources.network_software import network_needs
from hightide.resources.pods import (
    CONTAINER,
    accelerators,
    has_cache_volume,
    pod_template,
    with_drain_notice,
    without_cache_volume,
)
from hightide.resources.volumes import claim_key
from hightide.spec.addons import RayCluster
from hightide.spec.config import Config
from hightide.spec.pool import NETWORK_PROFILE_LABEL, Pool
from hightide.spec.values import Json

RAY_CLUSTER_LABEL = "ray.io/cluster"
# The default image, and then those that a running RayCluster may have had by default.
_DEFAULT_IMAGES = ("rayproject/ray:2.56.1-py311", "rayproject/ray:2.52.0-py311")


@dataclass(frozen=True)
class RayClusterObject(KubernetesObject):
    kept_images: tuple[str, ...] = ()
    """A running RayCluster with one of these keeps it: all its pods must have the same version of Ray."""
    plain_workers: Json = field(default_factory=dict, compare=False)
    """Each worker group's template without the fast network."""

    def complete_body(self, cloud: Cloud) -> Json:
        seen = self.observe(cloud)
        running, body = at(seen, "spec.headGroupSpec.template"), self._with_networks_as_running(seen)
        # One that runs without FUSE's cache volume would be restarted to get it.
        body = _without_cache(body) if running and not has_cache_volume(running) else body
        head = at(running, "spec.containers", [])
        image = next((one["image"] for one in head if one["name"] == CONTAINER), None)
        if image not in self.kept_images:
            return body
        spec, kept = body["spec"], {"template": {"spec": {"containers": [{"name": CONTAINER, "image": image}]}}}
        workers = [merged(group, kept) for group in spec["workerGroupSpecs"]]
        return dict(merged(body, {"spec": {"headGroupSpec": kept, "workerGroupSpecs": workers}}))

    def _with_networks_as_running(self, seen: Json | None) -> Json:
        """A group that runs without the fast network would be restarted to get it."""
        running = at(seen, "spec.workerGroupSpecs", [])
        plain = {group["groupName"] for group in running if not has_fast_network(group["template"])}
        groups = [
            group | {"template": self.plain_workers[group["groupName"]]} if group["groupName"] in plain else group
            for group in self.body["spec"]["workerGroupSpecs"]
        ]
        return self.body | {"spec": self.body["spec"] | {"workerGroupSpecs": groups}}

    def request(self, cloud: Cloud) -> Json:
        """Leave a running group its size, if that is the autoscaler's, and its nodes. A change would stop workers."""
        request = super().request(cloud)
        live = {one["groupName"]: one for one in at(self.observe(cloud), "spec.workerGroupSpecs", [])}

        def as_running(group: Json) -> Json:
            found = live.get(group["groupName"], {})
            if found and NETWORK_PROFILE_LABEL not in at(found, "template.spec.nodeSelector", {}):
                group = copy.deepcopy(group)
                group["template"]["spec"]["nodeSelector"].pop(NETWORK_PROFILE_LABEL, None)
            found = found if group["minReplicas"] < group["maxReplicas"] else {}
            return group | {key: found[key] for key in ("replicas", "scaleStrategy") if key in found}

        groups = list(map(as_running, request["spec"]["workerGroupSpecs"]))
        return request | {"spec": request["spec"] | {"workerGroupSpecs": groups}}


def _without_cache(body: Json) -> Json:
    spec = body["spec"]
    head, *workers = (
        group | {"template": without_cache_volume(group["template"])}
        for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"])
    )
    return body | {"spec": spec | {"headGroupSpec": head, "workerGroupSpecs": workers}}


def ray_pools(config: Config, ray: RayCluster) -> list[Pool]:
    return [pool for pool in config.pools if (pool.resource if ray.pools is None else pool.name in ray.pools)]


def ray_name(config: Config, ray: RayCluster, suffix: str) -> str:
    return config.scoped(ray.name, 39) + suffix


def ray_cluster(config: Config, ray: RayCluster, suffix: str, *needs: str) -> KubernetesObject:
    image, volumes = ray.image or _DEFAULT_IMAGES[0], config.volumes(ray.volumes)
    image = mirrored_image(config.mirror, image) if image in _DEFAULT_IMAGES else image

    def plain_worker(pool: Pool) -> Json:
        # Asking for over half of a CPU node gives each worker a node of its own.
        size = accelerators(pool) or {"requests": {"cpu": f"{pool.machine.cpus * 510}m"}}
        template = pod_template(config, {"image": image, "resources": size}, pool, volumes=volumes, fast_network=False)
        return with_drain_notice(config, template)

    def workers(pool: Pool) -> Json:
        # A replica is a whole slice.
        per_pool = pool.node_pools * len(config.zones_of(pool))
        wanted, most = (per_pool * nodes // pool.hosts for nodes in (pool.initial_nodes, pool.max_nodes))
        template = plain_worker(pool)
        return {
            "groupName": pool.name,
            "replicas": wanted,
            "minReplicas": 0 if pool.scales else wanted,
            "maxReplicas": most,
            "numOfHosts": pool.hosts,
            # Ray's autoscaler refuses a group whose CPUs it cannot read.
            "rayStartParams": {"num-cpus": str(pool.machine.cpus)},
            "template": with_fast_network(config, pool, template, most > 1) if ray.fast_network else template,
        }

    size = {"cpu": "2", "memory": "8Gi"}
    system = config.cluster.system_pool.as_pool()
    head = pod_template(
        config, {"image": image, "resources": {"requests": size, "limits": size}}, system, volumes=volumes
    )
    pools = ray_pools(config, ray)
    spec = {
        "enableInTreeAutoscaling": any(pool.scales for pool in pools),
        "headGroupSpec": {
            "rayStartParams": {"num-cpus": "0"},
            "template": merged(head, {"spec": {"serviceAccountName": config.kubernetes_account}}),
        },
        "workerGroupSpecs": [workers(pool) for pool in pools],
    }
    body = manifest("ray.io/v1", "RayCluster", ray_name(config, ray, suffix), config.namespace, spec=spec)
    claims = [claim_key(config, volume, config.namespace) for volume in volumes]
    network = [key for pool in pools if ray.fast_network for key in network_needs(config, pool)]
    account = kubernetes_account_key(config, config.namespace)
    resource = RayClusterObject.of(config, body, account, *claims, *network, *needs)
    kept = () if ray.image else tuple(mirrored_image(config.mirror, one) for one in _DEFAULT_IMAGES)
    return replace(resource, kept_images=kept, plain_workers={pool.name: plain_worker(pool) for pool in pools})
