"""No host maintenance is announced for the machines, and GKE would signal pods before one."""

import re
from datetime import datetime, timedelta

from hightide.checks.maintenance import is_in_maintenance, scheduled_starts
from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.findings import each, finding, judge
from hightide.checks.preflight.futures import moment
from hightide.checks.view import ClusterView, pool_of
from hightide.cloud.cloud import in_thread
from hightide.cloud.maintenance import reservations_of, upcoming
from hightide.cloud.reservations import reservation
from hightide.resources.graceful_termination import CONFIG_MAP, FILE, SETTING, settings_in
from hightide.spec.maintenance import falls_between
from hightide.spec.reservations import ReservationPath
from hightide.spec.values import Json
from hightide.state.checks import Check
from hightide.state.stored import now

NODES, GRACEFUL_TERMINATION = "nodes", "graceful termination"
WITHOUT_A_WINDOW = timedelta(days=7)
"""How far ahead to look for a cluster that has no end."""


async def check(context: PreflightContext) -> list[Check]:
    looks = {
        f"reservation/{whole.name}": _of_reservation(context, whole, zone, used)
        for (whole, zone), used in reservations_of(context.slices).items()
    }
    reads_kubernetes = not context.cloud_only and any(pool.resource for pool in context.config.pools)
    cluster = await context.live_cluster() if reads_kubernetes else None
    if cluster:
        looks[GRACEFUL_TERMINATION] = _graceful_termination(context, cluster)
    found = await each(looks)
    # Not at the same time, or both would look up the cluster's endpoint.
    return found + await each({NODES: _of_nodes(context)} if cluster and await context.our_pools else {})


def _period(context: PreflightContext) -> tuple[datetime, datetime]:
    start, end = context.times or (now(), now() + WITHOUT_A_WINDOW)
    return max(start, now()), end


def _found(context: PreflightContext, target: str, events: list[str]) -> list[Check]:
    when = "inside the window" if context.times else f"within {WITHOUT_A_WINDOW.days} days"
    reason = (
        f"Google takes these machines for maintenance {when}, which can last hours. "
        "In a window, hightide has its jobs save first and resumes them afterwards"
    )
    found = "; ".join(events[:3]) + f"; and {len(events) - 3} more" * (len(events) > 3)
    return [judge(target, not events, "none", found or "none", reason, "warning")]


async def _of_reservation(
    context: PreflightContext, whole: ReservationPath, zone: str, used: set[ReservationPath]
) -> list[Check]:
    if (seen := await context.once(reservation, context.cloud.google, whole, zone)) is None:
        return []
    events = [
        f"{one.place.sub_block or one.place.block or one.place.name} from {moment(one.start)}"
        for one in await in_thread(upcoming, context.cloud.google, seen, zone, used)
        if falls_between(one.start, one.end, *_period(context))
    ]
    return _found(context, f"reservation/{whole.name}", events)


async def _of_nodes(context: PreflightContext) -> list[Check]:
    events, names = {}, {slice_.name for slice_ in context.slices}
    for node in await in_thread(ClusterView(context.cloud, context.config).nodes):
        starts = [start for start in scheduled_starts([node]) if falls_between(start, None, *_period(context))]
        if pool_of(node) in names and (starts or is_in_maintenance(node)):
            events[pool_of(node)] = "now" if is_in_maintenance(node) else f"from {moment(starts[0])}"
    return _found(context, NODES, [f"{name} {when}" for name, when in sorted(events.items())])


async def _graceful_termination(context: PreflightContext, cluster: Json) -> list[Check]:
    settings = settings_in(await in_thread(context.cloud.kubernetes.get, CONFIG_MAP))
    is_unset = settings is not None and SETTING not in settings
    if is_unset and not context.config.cluster.existing:
        return [finding(GRACEFUL_TERMINATION, "passed", "on", "to be turned on")]
    is_on = is_on_by_default(cluster["currentMasterVersion"]) if is_unset else (settings or {}).get(SETTING) is True
    who = "the cluster's owner" if context.config.cluster.existing else "you"
    reason = (
        "pods get no SIGTERM before host maintenance, and lose what they have not saved; "
        f"{who} can put `{SETTING}: true` under the key {FILE} of the ConfigMap kube-system/gke-disruption-handling"
    )
    return [judge(GRACEFUL_TERMINATION, is_on, "on", "on" if is_on else "off", reason, "warning")]


def is_on_by_default(version: str) -> bool:
    numbers = tuple(map(int, re.findall(r"\d+", version)))
    return numbers < (1, 33, 5, 2469000) or (1, 34) <= numbers < (1, 34, 1, 2037001)
