"""The channel offers the version, and the version has the features that the plan uses."""

from collections.abc import Iterator

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.existing.owner import ask_owner
from hightide.checks.preflight.findings import finding, judge
from hightide.cloud.apis import GKE
from hightide.resources.channels import channel_for, newest_match, version_numbers, versions_in
from hightide.resources.fields import at
from hightide.spec.config import Config
from hightide.spec.problems import option
from hightide.spec.storage import BucketVolume
from hightide.state.checks import Check

_NO_CHANNEL = (
    "GKE refuses new customers a cluster without a channel, and ends the option for all in June 2027; "
    "set `cluster.channel`, and hold off upgrades with `cluster.maintenance_exclusions`"
)


def _minimum_versions(config: Config) -> Iterator[tuple[str, str]]:
    for pool in config.pools:
        if tpu := pool.machine.tpu:
            yield f"TPU {tpu.generation}", tpu.minimum_gke
        if any(one.capacity == "flex-start" for one in pool.alternatives):
            yield "flex-start", "1.32.2-gke.1652000"
        if pool.networks == "auto":
            yield "networks: auto", "1.34.1-gke.2037000"
    if config.addons.ray == "managed":
        yield "ray: managed", "1.30.0-gke.1747000"
    if any(isinstance(volume, BucketVolume) and volume.managed_profile for volume in config.storage):
        yield "managed_profile", "1.35.1-gke.1616000"
    if at(config.cluster.extra, "addonsConfig.sliceControllerConfig.enabled"):
        yield "the slice controller", "1.35.0-gke.274500"
    if at(config.cluster.extra, "managedMachineLearningDiagnosticsConfig.enabled"):
        yield "ML diagnostics", "1.35.0-gke.3065000"


async def check(context: PreflightContext) -> list[Check]:
    config, checks = context.config, []
    cluster = await context.live_cluster() or {}
    version = cluster.get("currentMasterVersion")
    if config.cluster.existing:
        return _floors(config, version, _ask_for_upgrade(config)) if version else []
    if version:
        if config.cluster.channel not in ("none", "unspecified", at(cluster, "releaseChannel.channel", "").lower()):
            checks.append(await _may_change_channel(context, version))
        upgrade = f"gcloud container clusters upgrade {config.cluster_name} --master --location={config.location}"
        remedy = f"run `{upgrade} --cluster-version=VERSION`"
    else:
        channel, version, offered = await _first_version(context)
        remedy = (
            "set `cluster.version` or `cluster.channel` (in a blueprint, `version_prefix` or `release_channel`); "
            f"channel {channel} has {', '.join(offered)}"
        )
        if config.cluster.channel == "none":
            checks.append(finding("channel", "warning", "a release channel", "none", _NO_CHANNEL))
        elif channel not in (config.cluster.channel, "regular"):
            cost = ", which costs more after the end of standard support" * (channel == "extended")
            reason = f"channel regular lacks {config.cluster.version}, so the cluster joins {channel}{cost}"
            checks.append(finding("channel", "warning", "regular", channel, reason))
        wanted = config.cluster.version or "the default"
        if version is None:
            return [
                finding("cluster", "failed", wanted, ", ".join(offered), f"GKE does not offer this version; {remedy}")
            ]
        is_wanted = not config.cluster.version or newest_match(config.cluster.version, [version]) is not None
        reason = f"GKE does not offer this version, so the cluster starts at the default; to choose another, {remedy}"
        checks.append(judge("cluster", is_wanted, wanted, version, reason, "warning"))
    return checks + _floors(config, version, remedy)


def _ask_for_upgrade(config: Config) -> str:
    command = ask_owner(config, "upgrade", "--master --cluster-version=VERSION")
    return f"{command}, once for each minor version on the way"


def _floors(config: Config, version: str, remedy: str) -> list[Check]:
    checks = []
    for feature, minimum in dict(_minimum_versions(config)).items():
        reason = f"it needs GKE {minimum} or later; {remedy}"
        checks.append(judge(feature, version_numbers(version) >= version_numbers(minimum), minimum, version, reason))
    return checks


async def _may_change_channel(context: PreflightContext, version: str) -> Check:
    """Only a warning, since `--replace` gets round it."""
    config, (_, _, offered) = context.config, await _first_version(context)
    reason = (
        f"GKE will refuse the move, because channel {config.cluster.channel} lacks the cluster's minor version; "
        f"keep the current channel for now, or re-create the cluster with {option('replace', context.cluster.key)}"
    )
    has_it = version_numbers(version)[:2] in [version_numbers(one)[:2] for one in offered]
    return judge("channel", has_it, version, ", ".join(offered), reason, "warning")


async def _first_version(context: PreflightContext) -> tuple[str, str | None, list[str]]:
    """Return a new cluster's channel, the version that it would run, and all that the channel has."""
    config, channel = context.config, str(context.config.cluster.channel)
    name = f"projects/{config.project}/locations/{config.location}"
    server = await context.once(context.cloud.google.read, GKE, "get_server_config", name=name)
    if channel == "unspecified":
        channel = channel_for(server, config.cluster.version).lower()
    default, offered = versions_in(server, channel.upper())
    match = newest_match(config.cluster.version, offered) if config.cluster.version else default
    return channel, match or (default if config.cluster.version_fallback else None), offered
