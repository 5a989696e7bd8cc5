"""Pods and Jobs that fit a pool: selectors, tolerations, chip counts and volumes filled in."""

from collections.abc import Sequence

from hightide.resources.base import OWNER_LABEL
from hightide.resources.fast_network import with_fast_network
from hightide.resources.fields import at, merged, present
from hightide.resources.fuse import CACHE_VOLUME, cache_volume
from hightide.resources.kubernetes_object import manifest, with_mark
from hightide.resources.node_request import POOL_LABEL
from hightide.spec.config import Config
from hightide.spec.pool import NETWORK_PROFILE_LABEL, Pool
from hightide.spec.storage import BucketVolume, Storage, entries_for
from hightide.spec.values import Json

NODE_POOL_LABEL = "cloud.google.com/gke-nodepool"
VALIDATED_LABEL = "hightide/validated"
CONTAINER = "main"
DRAIN_ANNOTATION = "hightide/evict-at"
NOTICE_FOLDER = "/etc/hightide"


def tolerations(pool: Pool) -> list[Json]:
    keys = [
        pool.resource,
        "kubernetes.io/arch" if pool.machine.is_arm else None,
        "cloud.google.com/gke-queued" if pool.capacity == "queued" else None,
    ]
    added_by_gke = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in keys if key]
    return added_by_gke + [{"key": taint.key, "operator": "Exists", "effect": taint.effect} for taint in pool.taints]


def node_selector(config: Config, pool: Pool, node_pool: str | None) -> dict[str, str]:
    """The pool is named even beside one of its node pools, or Kueue might assign another pool's flavor."""
    if config.is_owners_pool(pool):
        return {}
    selector = present(**{POOL_LABEL: config.scoped(pool.name), NODE_POOL_LABEL: node_pool})
    if pool.networks == "auto":
        selector[NETWORK_PROFILE_LABEL] = "auto"
    if tpu := pool.machine.tpu:
        selector["cloud.google.com/gke-tpu-accelerator"] = tpu.accelerator
        selector["cloud.google.com/gke-tpu-topology"] = pool.shape or ""
    return selector


def accelerators(pool: Pool) -> Json:
    """All of a node's. Of GPUs that are shared or partitioned, GKE gives a pod only one part."""
    if pool.resource is None:
        return {}
    amount = {pool.resource: str(1 if pool.divides_gpus else pool.allocatable_per_node)}
    return {"requests": amount, "limits": amount}


def pod_template(
    config: Config,
    container: Json,
    pool: Pool | None = None,
    node_pool: str | None = None,
    volumes: Sequence[Storage] = (),
    fast_network: bool = True,
) -> Json:
    """Return a pod with one container. One that takes all of a node's accelerators gets the node's extra NICs."""
    sources = [_source(config, volume, volumes) for volume in volumes]
    mounts = [{"name": source.name, "mountPath": volume.path} for volume, source in zip(volumes, sources, strict=True)]
    claims = {source.name: config.claim_name(source) for source in sources}
    buckets = [volume for volume in volumes if isinstance(volume, BucketVolume)]
    pools = [pool] if pool else [config.cluster.system_pool.as_pool(), *config.pools]
    cache = cache_volume(buckets, min(candidate.machine.memory_gb for candidate in pools))
    spec = present(
        serviceAccountName=config.kubernetes_account if volumes else None,
        nodeSelector=pool and node_selector(config, pool, node_pool),
        tolerations=pool and tolerations(pool),
        containers=[{"name": CONTAINER, **container, **present(volumeMounts=mounts)}],
        volumes=[
            *({"name": name, "persistentVolumeClaim": {"claimName": claim}} for name, claim in claims.items()),
            *([cache] if cache else []),
        ],
    )
    fuse = {"volumes": "true", "cpu-limit": "0", "memory-limit": "0", "ephemeral-storage-limit": "0"}
    annotations = {f"gke-gcsfuse/{key}": value for key, value in fuse.items() if buckets}
    # On the nodes of an existing cluster, the mark tells our pods from other teams'.
    labels = {OWNER_LABEL: config.mark} if config.cluster.existing else {}
    template = {"metadata": present(annotations=annotations, labels=labels), "spec": spec}
    return with_fast_network(config, pool, template) if pool and fast_network else template


def _source(config: Config, volume: Storage, mounted: Sequence[Storage]) -> Storage:
    """Return the entry whose claim a pod uses. With two claims for one file system's handle it would never start."""
    same = [] if isinstance(volume, BucketVolume) else entries_for(config, volume)
    return next((entry for entry in mounted if entry in same), volume)


def has_cache_volume(template: Json) -> bool:
    volumes = at(template, "spec.volumes")
    return isinstance(volumes, list) and any(at(volume, "name") == CACHE_VOLUME for volume in volumes)


def without_cache_volume(template: Json) -> Json:
    """For pods that bring their own, and for those that run without one and would be restarted to get it."""
    if not has_cache_volume(template):
        return template
    others = [volume for volume in template["spec"]["volumes"] if volume["name"] != CACHE_VOLUME]
    return template | {"spec": template["spec"] | {"volumes": others}}


def with_drain_notice(config: Config, template: Json) -> Json:
    """For users' pods: their account, and a file that is empty until it holds the time of eviction."""
    item = {"path": "evict-at", "fieldRef": {"fieldPath": f"metadata.annotations['{DRAIN_ANNOTATION}']"}}
    spec = {
        "serviceAccountName": config.kubernetes_account,
        "containers": [{"name": CONTAINER, "volumeMounts": [{"name": "hightide", "mountPath": NOTICE_FOLDER}]}],
        "volumes": [{"name": "hightide", "downwardAPI": {"items": [item]}}],
    }
    return dict(merged(template, {"spec": spec}))


def indexed_job(config: Config, name: str, template: Json, pods: int, labels: dict[str, str]) -> list[Json]:
    """A headless Service and a Job: only with both does GKE tell a slice's hosts about each other."""
    pod = {"metadata": {"labels": labels}, "spec": {"restartPolicy": "Never", "subdomain": name}}
    spec = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "backoffLimit": 0}
    headless = {"clusterIP": "None", "selector": {"job-name": name}, "publishNotReadyAddresses": True}
    objects = [
        manifest("v1", "Service", name, config.namespace, spec=headless),
        manifest("batch/v1", "Job", name, config.namespace, spec=spec | {"template": merged(template, pod)}),
    ]
    return [with_mark(config.mark, merged(one, {"metadata": {"labels": labels}})) for one in objects]
