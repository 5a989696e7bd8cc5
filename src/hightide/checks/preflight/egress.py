"""Nodes can pull their images, and this worker can fetch charts and manifests."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hightide.checks.nccl import image_for
from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.existing.addresses import read_subnet
from hightide.checks.preflight.existing.operators import to_install
from hightide.checks.preflight.existing.owner import subnet_command
from hightide.checks.preflight.findings import each, finding, judge, unverified
from hightide.cloud.cloud import in_thread
from hightide.cloud.helm import is_loopback, is_remote
from hightide.local.programs import ProgramError, program
from hightide.resources.base import Resource
from hightide.resources.fields import at, last_part
from hightide.resources.mirror import CHART_IMAGES, image_of, qualified
from hightide.resources.nccl_plugins import DRA_DRIVER
from hightide.resources.network_software import DRA_DRIVER_IMAGE
from hightide.spec.addons import Checks
from hightide.spec.values import Json
from hightide.state.checks import Check, CheckStatus

_TIMEOUT_SECONDS = 5
_GOOGLES = (".pkg.dev", ".gcr.io")


async def check(context: PreflightContext) -> list[Check]:
    releases = [*context.of_kind("helm_release"), *await to_install(context)]
    looks = {"nodes": _nodes(context, releases)}
    sources = [one.body.get("repo") or one.body["chart"] for one in releases if is_remote(one.body)]
    for source in [*sources, *(one.body["url"] for one in context.of_kind("manifest"))]:
        address = urlsplit(source)
        origin = f"{address.scheme.replace('oci', 'https')}://{address.netloc.rpartition('@')[2]}"
        if origin not in looks:
            looks[origin] = _host(context, origin)
    if releases:
        looks["helm"] = in_thread(_helm)
    checks = await each(looks)
    for chart in (one.body["chart"] for one in releases if not is_remote(one.body)):
        if chart.startswith(("/", ".")):
            there, reason = Path(chart).exists(), "this machine has no such chart; copy it here, or use a URL"
            checks.append(judge(chart, there, "exists", "exists" if there else "missing", reason))
    return checks


def _images(context: PreflightContext, releases: list[Resource]) -> Iterator[str]:
    config = context.config
    wanted = {
        "jax_image": any(pool.machine.tpu for pool in config.pools),
        "gpu_image": any(pool.gpus for pool in config.pools),
        "fio_image": _runs_fio(context),
    }
    yield from (image_of(config, config.checks, field) for field, is_wanted in wanted.items() if is_wanted)
    yield from filter(None, (image_for(config, pool) for pool in config.pools))
    yield from (job.image for job in config.jobs if job.run != "manual")
    for release in releases:
        yield from (at(release.body, f"values.{path}", one) for path, one in CHART_IMAGES.get(release.name, {}).items())
        if release.name == DRA_DRIVER:
            yield at(release.body, "values.image.repository", DRA_DRIVER_IMAGE)
    for one in context.of_kind("kubernetes_object"):
        yield from images_in(one.body)


def images_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("image"), str) and "name" in value:
            yield value["image"]
        value = list(value.values())
    for inner in value if isinstance(value, list) else []:
        yield from images_in(inner)


def _runs_fio(context: PreflightContext) -> bool:
    return any(not getattr(volume, "read_only", False) for volume in context.config.storage)


async def _has_nat(context: PreflightContext, cluster: Json | None) -> bool:
    """Return whether the subnet has NAT: the existing cluster's if one is given, or else the configuration's."""
    config = context.config
    host, network, subnet = config.network.project or config.project, config.network_name, config.subnet_name
    if cluster:
        path = cluster["networkConfig"]["network"]
        host, network, subnet = path.split("/")[-4], last_part(path), last_part(cluster["networkConfig"]["subnetwork"])
    elif not config.network.existing:
        return config.network.nat
    routers = await context.items("Routers", project=host, region=config.region)
    return any(
        nat.get("sourceSubnetworkIpRangesToNat") != "LIST_OF_SUBNETWORKS"
        or any(last_part(one["name"]) == subnet for one in nat.get("subnetworks", []))
        for router in routers
        if last_part(router["network"]) == network
        for nat in router.get("nats", [])
        if nat.get("type") != "PRIVATE"
    )


async def _nodes(context: PreflightContext, releases: list[Resource]) -> list[Check]:
    config, expected = context.config, "internet access"
    cluster, is_private = None, config.cluster.private_nodes
    if config.cluster.existing:
        if not (cluster := await context.live_cluster()):
            return []
        # Operators run on the owner's nodes, which are taken to be as a pool with no setting would be.
        requests = [one.body for one in context.of_kind("node_pool")] + [{}] * bool(releases)
        is_private = any([await context.has_private_nodes(one) for one in requests])
    if not is_private:
        return [finding("nodes", "passed", expected, "public addresses")]
    if await _has_nat(context, cluster):
        return [finding("nodes", "passed", expected, "NAT")]
    # Someone else's VPC may route out through a proxy, a firewall appliance or another site.
    is_others = bool(cluster or config.network.existing)
    status: CheckStatus = "warning" if is_others else "failed"
    remedy = "add Cloud NAT to the VPC" if is_others else "set `network.nat: true`"
    own = qualified(f"{config.mirror}/x").partition("/")[0] if config.mirror else None
    hosts = {qualified(image).partition("/")[0] for image in _images(context, releases)}
    outside = ", ".join(sorted(host for host in hosts if host != own and not f".{host}".endswith(_GOOGLES)))
    reason = f"private nodes without NAT cannot pull from {outside}; {remedy}, or set `mirror` and name images in it"
    checks = [judge("images", not outside, "Google's registries or the mirror", outside or "no others", reason, status)]
    if own and not f".{own}".endswith(_GOOGLES):
        checks.append(unverified(f"mirror {own}", "preflight cannot tell whether nodes without NAT can reach it"))
    if _runs_fio(context):
        has_fio = config.checks.fio_image != Checks().fio_image
        reason = f"the default image installs fio with apt; {remedy}, or set `checks.fio_image` to one that has fio"
        checks.append(judge("fio", has_fio, "an image with fio", config.checks.fio_image, reason, status))
    return checks + await each({"Google's registries": _google_access(context, cluster)} if cluster else {})


async def _google_access(context: PreflightContext, cluster: Json) -> list[Check]:
    is_on = bool((await read_subnet(context, cluster)).get("privateIpGoogleAccess"))
    command = subnet_command(cluster["networkConfig"]["subnetwork"], "update", "--enable-private-ip-google-access")
    reason = f"private nodes without NAT reach them by Private Google Access; the subnet's owner can run {command}"
    return [judge("Google's registries", is_on, "reachable", "reachable" if is_on else "no route", reason, "warning")]


async def _host(context: PreflightContext, origin: str) -> list[Check]:
    has_internet = context.cloud.connection.has_internet
    if not (has_internet or is_loopback(origin)):
        skipped = unverified(origin, "the sandbox connects to no host beyond loopback", "answers")
        return [skipped.model_copy(update={"simulated": True})]
    problem = await in_thread(_probe, origin, has_internet)
    # Once the cluster is up its charts may be installed, and a host that is down must not stop a repair.
    status: CheckStatus = "warning" if await context.is_up() else "failed"
    reason = f"this worker cannot reach it ({problem}); allow the connection, or set `mirror` or another chart source"
    return [judge(origin, not problem, "answers", "no answer" if problem else "answers", reason, status)]


def _probe(origin: str, use_proxy: bool) -> str:
    """Any answer will do, as registries refuse those who have not logged in. No credentials are sent."""
    import requests

    with requests.Session() as session:
        session.trust_env = use_proxy
        session.mount(origin, requests.adapters.HTTPAdapter(max_retries=1))
        try:
            session.head(origin, timeout=_TIMEOUT_SECONDS, allow_redirects=False)
        except requests.RequestException as error:
            return type(error).__name__
    return ""


def _helm() -> list[Check]:
    try:
        path = shutil.which("helm") or str(program("helm"))
    except ProgramError as error:
        return [finding("helm", "failed", "installed", "missing", f"install helm on this worker's PATH. {error}")]
    return [finding("helm", "passed", "installed", path)]
