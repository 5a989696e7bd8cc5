"""There is quota for what does not exist yet. Only a quota whose use is certain can fail."""

from collections import Counter

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.findings import each, judge, unverified
from hightide.cloud.apis import compute
from hightide.resources.fields import at
from hightide.resources.node_request import node_pool_request
from hightide.spec.pool import Pool
from hightide.spec.slices import Slice
from hightide.spec.values import Json
from hightide.state.checks import Check, CheckStatus

_COUNTED = {"NETWORKS": "network", "SUBNETWORKS": "subnetwork", "FIREWALLS": "firewall", "ROUTERS": "router"}
_CPUS = {"e2": "CPUS", "n1": "CPUS"} | {one: f"{one.upper()}_CPUS" for one in ("n2", "n2d", "c2", "c2d", "c3")}
_ACCELERATORS = {
    "nvidia-tesla-a100": "NVIDIA_A100_GPUS",
    "nvidia-a100-80gb": "NVIDIA_A100_80GB_GPUS",
    "nvidia-l4": "NVIDIA_L4_GPUS",
    **{f"nvidia-tesla-{one}": f"NVIDIA_{one.upper()}_GPUS" for one in ("t4", "p4", "p100", "v100")},
    "ct4p": "TPU_PODSLICE_V4",
    "ct5lp": "TPU_LITE_PODSLICE_V5",
}
_DISKS = {
    "pd-standard": "DISKS_TOTAL_GB",
    "pd-balanced": "SSD_TOTAL_GB",
    "pd-ssd": "SSD_TOTAL_GB",
    "hyperdisk-balanced": "HDB_TOTAL_GB",
}
_GROUPS = ("INSTANCE_GROUPS", "INSTANCE_GROUP_MANAGERS")
# About what GKE adds for itself: rules for a cluster, and VPCs for a pool with `networks: auto`.
_GKE_FIREWALLS = 4
_GKE_NETWORKS = 2


async def check(context: PreflightContext) -> list[Check]:
    return await each({context.config.project: _of_project(context), context.config.region: _of_region(context)})


def _room(target: str, quota: Json, needed: int, otherwise: CheckStatus, remark: str = "") -> Check:
    limit, used = int(quota.get("limit", 0)), int(quota.get("usage", 0))
    left = max(limit - used, 0)
    reason = (
        f"{needed - left} short{remark}: {used} of {limit} are in use; "
        f"free some, or ask for at least {used + needed} at https://console.cloud.google.com/iam-admin/quotas"
    )
    return judge(target, needed <= left or limit < 0, needed, left, reason, otherwise)


def _unlisted(target: str, needed: int) -> Check:
    reason = "Compute Engine does not report this quota; see https://console.cloud.google.com/iam-admin/quotas"
    return unverified(target, reason, needed)


async def _of_project(context: PreflightContext) -> list[Check]:
    project = await context.find(compute("Projects"), "get", project=context.config.project) or {}
    quotas = {one.get("metric"): one for one in project.get("quotas", [])}
    live = await context.our_pools
    automatic = any(one.pool.networks == "auto" and one.name not in live for one in context.slices)
    own_vpc = not (context.config.network.project or context.config.cluster.existing or await context.live_cluster())
    by_gke = {"FIREWALLS": _GKE_FIREWALLS * own_vpc, "NETWORKS": _GKE_NETWORKS * automatic}
    checks = []
    for metric, kind in _COUNTED.items():
        absent = await context.to_create(kind)
        if not (likely := len(absent) + by_gke.get(metric, 0)):
            continue
        if metric not in quotas:
            checks.append(_unlisted(metric, len(absent)))
            continue
        # What cannot be read may exist already, and need no more quota.
        certain = _room(
            metric, quotas[metric], len(absent), "failed" if await context.can_read(*absent) else "unverified"
        )
        roughly = _room(metric, quotas[metric], likely, "warning", ", counting what GKE is likely to add")
        checks.append(roughly if certain.status == "passed" != roughly.status else certain)
    # Only a warning, as GKE may use regional templates, whose quota Compute Engine does not report.
    if templates := sum(len(one.zones) for one in context.all_slices if one.name not in live):
        metric, remark = "INSTANCE_TEMPLATES", ", counting one for each node pool and zone"
        listed = metric in quotas
        checks.append(
            _room(metric, quotas[metric], templates, "warning", remark) if listed else _unlisted(metric, templates)
        )
    return checks


def _is_certain(pool: Pool) -> bool:
    """Spot can fall back on other quota, TPU metrics vary, and shared-core machines count for less than their CPUs."""
    shared_core = pool.machine_type in ("e2-micro", "e2-small", "e2-medium")
    return pool.capacity in (None, "on-demand") and not pool.machine.tpu and not shared_core


def _metric(pool: Pool) -> str:
    if pool.resource is None:
        return _CPUS.get(pool.machine.family, f"{pool.machine.family} CPUs")
    model = pool.gpu_type or pool.machine.family
    preemptible = pool.capacity == "spot" or pool.waits_for_pods
    return "PREEMPTIBLE_" * preemptible + _ACCELERATORS[model] if model in _ACCELERATORS else model


async def _of_any_node(context: PreflightContext, slice_: Slice) -> dict[str, int]:
    """Return what each node counts against wherever its machine comes from."""
    request = node_pool_request(context.config, slice_)
    disk = at(request, "config.diskType") or at(request, "config.bootDisk.diskType", "pd-balanced")
    size = at(request, "config.diskSizeGb") or at(request, "config.bootDisk.sizeGb", 100)
    is_private = await context.has_private_nodes(request)
    return {"INSTANCES": 1, _DISKS.get(disk, disk): int(size), "IN_USE_ADDRESSES": int(not is_private)}


async def _of_region(context: PreflightContext) -> list[Check]:
    config, live = context.config, await context.our_pools
    region = await context.find(compute("Regions"), "get", project=config.project, region=config.region) or {}
    quotas = {one.get("metric"): one for one in region.get("quotas", [])}
    planned = {one.name for one in context.all_slices}
    to_be_freed = {at(one.body, "config.machineType") for name, one in live.items() if name not in planned}
    needed, certain = Counter[str](), Counter[str]()
    is_read = await context.can_read(context.cluster)
    for slice_ in context.all_slices:
        pool, held = slice_.pool, live[slice_.name].nodes if slice_.name in live else 0
        at_start, at_most = max(slice_.nodes - held, 0), max(pool.max_nodes * len(slice_.zones) - held, 0)
        groups = 0 if slice_.name in live else len(slice_.zones)
        amounts = [(metric, groups, groups) for metric in _GROUPS]
        of_a_node = await _of_any_node(context, slice_)
        amounts += [(metric, at_start * one, at_most * one) for metric, one in of_a_node.items()]
        for metric, first, most in amounts:
            needed[metric] += most
            certain[metric] += first if is_read and not to_be_freed else 0
        # A reservation's CPUs and accelerators were counted when it was made.
        if slice_.reservation is None:
            per_node = pool.chips_per_node or pool.machine.cpus
            needed[_metric(pool)] += at_most * per_node
            if _is_certain(pool) and pool.machine_type not in to_be_freed and is_read:
                certain[_metric(pool)] += at_start * per_node
    checks = []
    for metric, amount in (+needed).items():
        target = f"{config.region}/{metric}"
        if metric not in quotas:
            checks.append(_unlisted(target, amount))
        elif (at_once := _room(target, quotas[metric], certain[metric], "failed")).status == "failed":
            checks.append(at_once)
        else:
            checks.append(_room(target, quotas[metric], amount, "warning", " with every pool at its largest"))
    return checks
