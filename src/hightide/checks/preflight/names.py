"""Names are free or ours, and what is marked `existing` exists."""

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.findings import each, finding, judge, unverified
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Denied
from hightide.resources.base import OWNER_LABEL, Resource
from hightide.resources.bucket import StateBucket
from hightide.state.checks import Check

_FREE = "free or ours"
_OTHERS = "someone else's"


async def check(context: PreflightContext) -> list[Check]:
    # The topic `cluster` has more to say of an existing one.
    named = [one for one in context.named if not (one.attached and one is context.cluster)]
    looks = {one.key: _existing(context, one) if one.attached else _own(context, one) for one in named}
    return await each(looks | {"node pools": _pools(context)})


async def _existing(context: PreflightContext, resource: Resource) -> list[Check]:
    seen = await context.observe(resource)
    if seen == {}:
        return [
            unverified(
                resource.key, "it cannot be read; grant the caller roles/iam.serviceAccountViewer on it", "exists"
            )
        ]
    if seen is None:
        where = f" in {resource.location}" if resource.location else ""
        reason = f"it was not found{where}, but is configured as existing; correct its name, or let hightide create it"
        return [finding(resource.key, "failed", "exists", "missing", reason)]
    fault = None if resource.is_busy(seen) else resource.fault(seen)
    return [judge(resource.key, not fault, "exists", "does not work" if fault else "exists", fault or "")]


async def _own(context: PreflightContext, resource: Resource) -> list[Check]:
    try:
        seen = await context.observe(resource)
    except Denied as denial:
        if resource.kind != "bucket" or await _is_projects_bucket(context, resource.name):
            raise
        return [finding(resource.key, "failed", _FREE, _OTHERS, f"{denial} To continue, {_remedy(resource)}.")]
    if seen is None:
        elsewhere = await in_thread(resource.why_not_here, context.cloud)
        return [judge(resource.key, not elsewhere, _FREE, "elsewhere" if elsewhere else "free", elsewhere or "")]
    ours = await in_thread(resource.is_ours, context.cloud, seen)
    reason = f"it already exists, without this cluster's `{OWNER_LABEL}` label; {_remedy(resource)}"
    return [judge(resource.key, ours, _FREE, "ours" if ours else _OTHERS, reason)]


async def _is_projects_bucket(context: PreflightContext, name: str) -> bool:
    return any(one["name"] == name for one in await context.once(context.cloud.storage.buckets))


def _remedy(resource: Resource) -> str:
    if isinstance(resource, StateBucket):
        return "set `state_bucket` to another name"
    if resource.kind == "peering":
        return "set `network.service_access.existing: true` to use it"
    can_attach = resource.holds_data or resource.kind in ("network", "subnetwork", "service_account")
    return "pick another name, or set `existing` to use it" if can_attach else "pick another name"


async def _pools(context: PreflightContext) -> list[Check]:
    listed = {one["name"] for one in (await context.live_cluster() or {}).get("nodePools", [])}
    taken = listed - (await context.our_pools).keys()
    reason = (
        f"a node pool of this name already exists, without this cluster's `{OWNER_LABEL}` label; "
        "rename the pool in the configuration"
    )
    reason += "" if context.config.cluster.existing else ", or delete the existing one"
    return [
        finding(f"node_pool/{one.name}", "failed", _FREE, _OTHERS, reason)
        for one in context.slices
        if one.name in taken
    ]
