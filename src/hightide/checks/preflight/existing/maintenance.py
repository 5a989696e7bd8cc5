"""A maintenance exclusion keeps GKE from upgrading nodes during the window. Only the cluster's owner can add one."""

from datetime import UTC, datetime

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.existing.owner import ask_owner
from hightide.checks.preflight.findings import finding
from hightide.resources.fields import at
from hightide.spec.config import Config
from hightide.spec.maintenance import LONGEST_NO_UPGRADES, MOST_EXCLUSIONS, Span
from hightide.spec.values import Json
from hightide.state.checks import Check
from hightide.state.stored import now

_STOP_NODE_UPGRADES = ("NO_UPGRADES", "NO_MINOR_OR_NODE_UPGRADES")


async def check(context: PreflightContext) -> list[Check]:
    if not (context.config.cluster.existing and context.times and (cluster := await context.live_cluster())):
        return []
    return [exclusion_for(context.config, cluster, context.times, now())]


def exclusion_for(config: Config, cluster: Json, window: Span, moment: datetime) -> Check:
    """Judge whether the cluster's exclusions, together, cover all that is left of the window."""
    exclusions = at(cluster, "maintenancePolicy.window.maintenanceExclusions", {})
    start, end = max(window[0], moment), window[1].replace(microsecond=0)
    gap = start
    for first, last in sorted(_span(one, end) for one in exclusions.values() if _stops_node_upgrades(one)):
        if first <= gap:
            gap = max(gap, last)
    expected = f"until {_stamp(end)}"
    if gap >= end:
        return finding("exclusion", "passed", expected, "covered")
    has_channel = at(cluster, "releaseChannel.channel", "UNSPECIFIED") != "UNSPECIFIED"
    values = {
        "name": f"window-{config.name}-{window[0].astimezone(UTC):%Y%m%d-%H%M}",
        "start": _stamp(window[0]),
        "end": _stamp(end),
        # GKE has the milder scope only on a release channel.
        "scope": "no_minor_or_node_upgrades" if has_channel else "no_upgrades",
    }
    flags = " ".join(f"--add-maintenance-exclusion-{key}={value}" for key, value in values.items())
    reason = (
        f"GKE may upgrade the nodes during the window, which stops their jobs; {ask_owner(config, 'update', flags)}"
    )
    if len(exclusions) >= MOST_EXCLUSIONS:
        reason += f". A cluster has at most {MOST_EXCLUSIONS} exclusions, so one must be removed first"
    if not has_channel and end - window[0] > LONGEST_NO_UPGRADES:
        reason += f". That scope lasts at most {LONGEST_NO_UPGRADES.days} days; a longer one needs a release channel"
    return finding("exclusion", "warning", expected, "none" if gap == start else f"until {_stamp(gap)}", reason)


def _stops_node_upgrades(exclusion: Json) -> bool:
    return at(exclusion, "maintenanceExclusionOptions.scope", "NO_UPGRADES") in _STOP_NODE_UPGRADES


def _span(exclusion: Json, otherwise: datetime) -> Span:
    """One that lasts until the end of support may state no end."""
    end = datetime.fromisoformat(exclusion["endTime"]) if "endTime" in exclusion else otherwise
    return datetime.fromisoformat(exclusion["startTime"]), end


def _stamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
