"""Jobs will be able to use their pools' extra NICs: the NCCL plug-in is there or will be, and Kueue admits them."""

import re
from collections.abc import Iterator

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.egress import images_in
from hightide.checks.preflight.existing.operators import to_manage
from hightide.checks.preflight.findings import each, finding, unverified
from hightide.resources.addons import KUEUE_COUNTS_CLAIMS_FROM, KUEUE_IGNORES_CLAIMS
from hightide.resources.base import OWNER_LABEL
from hightide.resources.fast_network import FastNetwork, fast_network_of, pods_have_claims
from hightide.resources.fields import at
from hightide.resources.nccl_plugins import (
    DRA_DRIVER_NAMES,
    LIBRARIES,
    PLUGINS,
    Plugin,
    installs,
    is_elastic,
    is_under_install,
    users_dra_driver,
)
from hightide.resources.network_software import installs_plugins, network_software
from hightide.resources.pods import accelerators, pod_template
from hightide.resources.queues import has_queues
from hightide.spec.config import Config
from hightide.spec.pool import Pool
from hightide.spec.values import Json
from hightide.state.checks import Check, CheckStatus

_GO_WITHOUT = "set `fast_network: false` to go without the extra NICs"
_DRIVER = "NVIDIA's DRA driver, 25.8 or later"


async def check(context: PreflightContext) -> list[Check]:
    config = context.config
    if context.cloud_only:
        return []
    networks = [(pool, fast_network_of(config, pool)) for pool in config.pools if config.fast_network]
    looks = {pool.name: _software(context, pool, network) for pool, network in networks if network and network.plugin}
    if config.cluster.existing and has_queues(config) and pods_have_claims(config):
        looks["kueue"] = _owners_kueue(context)
    unused = [warning for pool, network in networks if not network for warning in _primary_nic_only(config, pool)]
    return [*unused, *await each(looks), *_library_paths(config), *_mirrored_images(config)]


def _primary_nic_only(config: Config, pool: Pool) -> Iterator[Check]:
    plugin, nics = PLUGINS.get(pool.machine_type), config.nics_of(pool)
    if pool.resource and any(not nic.source.pod_networks for nic in nics):
        reason = "pods cannot name its NICs, and its nodes lack the DRA driver's label; remove `pod_networks: false`"
        yield finding(pool.name, "warning", "NICs for pods", "none", reason)
    elif plugin and config.most_nodes(pool) > 1 and not pool.divides_gpus:
        wanted = f"{plugin.nics} {'RDMA' if plugin.family == 'gib' else 'extra'} NICs"
        reason = f"jobs across its nodes will use only the primary NIC; give the pool {wanted} under `networks`"
        yield finding(pool.name, "warning", wanted, f"{len(nics)} extra NICs", reason)


async def _software(context: PreflightContext, pool: Pool, network: FastNetwork) -> list[Check]:
    config, plugin = context.config, network.plugin
    assert plugin is not None
    title = f"the {plugin.title} plug-in"
    checks = [
        await _part(context, pool, plugin.family, title) if plugin.installer_image else _in_the_image(pool, plugin)
    ]
    if plugin.daemon_image:
        checks.append(await _part(context, pool, "injector", "the NRI device injector"))
    if pool.machine.family == "a4x":
        driver = users_dra_driver(config)
        checks.append(_users_driver(pool, driver.version) if driver else await _driver(context, pool))
    return checks


async def _part(context: PreflightContext, pool: Pool, part: str, title: str) -> Check:
    config, target = context.config, f"{pool.name}/{part}"
    if is_under_install(config, part, pool):
        return finding(target, "passed", title, "under `install`")
    others = [one for one in await _others(context, "DaemonSet") if installs(one, part, pool)]
    name = next((f"{one['metadata']['namespace']}/{one['metadata']['name']}" for one in others), None)
    if installs_plugins(config) and name:
        reason = f"{name} installs it too; delete that DaemonSet, or set `addons.nccl_plugin: false`"
        return finding(target, "warning", title, "two installers", reason)
    if installs_plugins(config) or name:
        return finding(target, "passed", title, name or "hightide installs it")
    return await _missing(context, target, title, f"no DaemonSet in the cluster installs {title} on {pool.gpu_type}")


def _in_the_image(pool: Pool, plugin: Plugin) -> Check:
    reason = "on A4X Max, the job's image must hold the plug-in, and Google's asapd-lite must be under `install`"
    return unverified(f"{pool.name}/{plugin.family}", reason, f"the {plugin.title} plug-in")


def _users_driver(pool: Pool, version: str | None) -> Check:
    target, title = f"{pool.name}/nvlink", _DRIVER
    if is_elastic(version):
        return finding(target, "passed", title, "under `install`")
    reason = "with this version, jobs use RDMA but not NVLink between nodes; set the driver's `version` to 25.8.1"
    return finding(target, "warning", title, version, reason)


async def _driver(context: PreflightContext, pool: Pool) -> Check:
    target, title = f"{pool.name}/nvlink", _DRIVER
    if installs_plugins(context.config):
        return finding(target, "passed", title, "hightide installs it")
    images = [image for image in images_in(await _others(context, "Deployment")) if re.search(DRA_DRIVER_NAMES, image)]
    versions = [image.partition("@")[0].rpartition("/")[2].partition(":")[2] for image in images]
    if any(map(is_elastic, versions)):
        return finding(target, "passed", title, "the cluster's own")
    has = f"has {versions[0]} of" if versions else "lacks"
    return await _missing(context, target, title, f"the cluster {has} NVIDIA's DRA driver, which joins nodes by NVLink")


async def _missing(context: PreflightContext, target: str, title: str, problem: str) -> Check:
    """Only warn once the pools are there, or if the user has turned the installation off and so has another way."""
    remedy = f"set `addons.nccl_plugin: true` to have hightide install it, add it under `install`, or {_GO_WITHOUT}"
    status: CheckStatus = "warning" if context.config.addons.nccl_plugin is False or await context.is_up() else "failed"
    return finding(target, status, title, "missing", f"{problem}; {remedy}")


async def _others(context: PreflightContext, kind: str) -> list[Json]:
    """List the DaemonSets or Deployments that are not ours. A cluster that is yet to be made has none."""
    if not await context.live_cluster():
        return []
    found = await context.once(context.cloud.kubernetes.items, "apps/v1", kind)
    return [one for one in found if at(one, "metadata.labels", {}).get(OWNER_LABEL) != context.cloud.mark]


async def _owners_kueue(context: PreflightContext) -> list[Check]:
    if any(operator.name == "kueue" for operator in await to_manage(context)):
        return []
    gates = ",".join(f"{gate['name']}=false" for gate in KUEUE_IGNORES_CLAIMS)
    for deployment in await _others(context, "Deployment"):
        for container in deployment["spec"]["template"]["spec"]["containers"]:
            version = re.search(r"(?:^|/)kueue:v(\d+)\.(\d+)", container["image"])
            is_new = version is not None and (int(version[1]), int(version[2])) >= KUEUE_COUNTS_CLAIMS_FROM
            if is_new and "KueueDRARejectWorkloadsWhenDRADisabled=false" not in str(container.get("args")):
                # The gates can also be in Kueue's own configuration file, so this is no refusal.
                reason = (
                    "by default this version of Kueue admits no job that claims NICs through DRA; "
                    f"its owner can set the feature gates {gates}, or you can {_GO_WITHOUT}"
                )
                return [finding("kueue", "warning", "admits jobs with DRA claims", container["image"], reason)]
    return []


def _library_paths(config: Config) -> Iterator[Check]:
    networks = {pool.name: fast_network_of(config, pool) for pool in config.pools}
    for job in config.jobs:
        network, path = networks.get(job.pool or ""), job.env.get("LD_LIBRARY_PATH", LIBRARIES)
        if job.fast_network and network and network.plugin and LIBRARIES not in path:
            reason = f"NCCL will not find its plug-in; add {LIBRARIES} to the job's LD_LIBRARY_PATH"
            yield finding(f"job/{job.name}", "warning", LIBRARIES, path, reason)


def _mirrored_images(config: Config) -> Iterator[Check]:
    if not config.mirror:
        return
    pods = [pod_template(config, {"resources": accelerators(pool)}, pool) for pool in config.pools]
    bodies = [one.body for one in network_software(config)]
    charts = [
        name for body in bodies if "chart" in body for name in (body["chart"], at(body, "values.image.repository"))
    ]
    if needed := sorted({name for name in [*images_in([*pods, *bodies]), *charts] if config.mirror in name}):
        yield unverified("mirror", f"preflight cannot tell whether the mirror holds {', '.join(needed)}")
