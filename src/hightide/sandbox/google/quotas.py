"""Compute Engine's quotas. The limits are generous unless the scenario sets them."""

from collections import Counter

from hightide.sandbox.google.cloud import Cloud
from hightide.sandbox.google.gke import Pool, pools_of
from hightide.sandbox.google.values import Json, dig

_COUNTED = {"NETWORKS": "network", "SUBNETWORKS": "subnetwork", "FIREWALLS": "firewall", "ROUTERS": "router"}
_ACCELERATORS = {
    "nvidia-tesla-a100": "NVIDIA_A100_GPUS",
    "nvidia-a100-80gb": "NVIDIA_A100_80GB_GPUS",
    "nvidia-l4": "NVIDIA_L4_GPUS",
    "nvidia-tesla-t4": "NVIDIA_T4_GPUS",
    "nvidia-tesla-p4": "NVIDIA_P4_GPUS",
    "nvidia-tesla-v100": "NVIDIA_V100_GPUS",
    "v4": "TPU_PODSLICE_V4",
    "v5e": "TPU_LITE_PODSLICE_V5",
}
_GLOBAL = {"NETWORKS": 50, "SUBNETWORKS": 500, "FIREWALLS": 500, "ROUTERS": 50}
_REGIONAL = dict.fromkeys(("CPUS", "N2_CPUS", "N2D_CPUS", "C2_CPUS", "C2D_CPUS", "C3_CPUS"), 100_000) | {
    f"{prefix}{metric}": 10_000 for metric in _ACCELERATORS.values() for prefix in ("", "PREEMPTIBLE_")
}


def of_project(cloud: Cloud, project: str) -> list[Json]:
    usage = {metric: len(cloud.all(kind, f"projects/{project}/")) for metric, kind in _COUNTED.items()}
    return _report(cloud, _GLOBAL, usage)


def of_region(cloud: Cloud, project: str, region: str) -> list[Json]:
    usage: Counter[str] = Counter()
    for pool in pools_of(cloud):
        if pool.held and (pool.project, pool.cluster.region) == (project, region):
            usage.update(demand(pool, pool.held))
    limits = _REGIONAL | {metric: 0 for metric in cloud.scenario.quotas if metric not in _GLOBAL}
    return _report(cloud, limits, usage)


def exhausted(cloud: Cloud, project: str, kind: str) -> Json | None:
    """The quota, if any, that leaves no room for one more resource of this kind."""
    full = (quota for quota in of_project(cloud, project) if quota["usage"] >= quota["limit"])
    return next((quota for quota in full if _COUNTED[quota["metric"]] == kind), None)


def demand(pool: Pool, nodes: int) -> dict[str, int]:
    """What these nodes count against. Reserved ones count against nothing."""
    if pool.claim:
        return {}
    machine, gpu = pool.machine, dig(pool.body, "config.accelerators", [{}])[0]
    if not (machine.tpu or gpu):
        metric = f"{machine.family.upper()}_CPUS"
        return {metric if metric in _REGIONAL else "CPUS": nodes * machine.cpus}
    kind = machine.tpu.generation if machine.tpu else gpu["acceleratorType"]
    each = machine.tpu.chips if machine.tpu else int(gpu["acceleratorCount"])
    prefix = "PREEMPTIBLE_" if pool.config.get("spot") or pool.config.get("flexStart") else ""
    return {prefix + _ACCELERATORS[kind]: nodes * each} if kind in _ACCELERATORS else {}


def _report(cloud: Cloud, limits: dict[str, int], usage: dict[str, int]) -> list[Json]:
    return [
        {"metric": metric, "limit": cloud.scenario.quotas.get(metric, limit), "usage": usage.get(metric, 0)}
        for metric, limit in limits.items()
    ]
