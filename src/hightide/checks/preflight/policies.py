"""Organisation policies that would refuse something that is still to be created."""

from collections.abc import Awaitable

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.findings import each, finding, judge, unverified
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Denied
from hightide.resources.fields import at
from hightide.spec.values import Json, region_of
from hightide.state.checks import Check

_SERVICE_PRODUCERS = "under:organizations/433637338589"
_DOMAINS = "iam.allowedPolicyMemberDomains"
_PRIVATE_POOLS = "give each pool `extra: {networkConfig: {enablePrivateNodes: true}}`"
_KEYS = {
    "bucket": ("storage", "encryption.defaultKmsKeyName"),
    "disk": ("compute", "diskEncryptionKey.kmsKeyName"),
    "filestore": ("file", "kmsKeyName"),
    "lustre": ("lustre", "kmsKey"),
}
_AREAS = ("us", "europe", "asia", "australia", "northamerica", "southamerica", "me", "africa")
_LOCATED = ("bucket", "subnetwork", "router", "resource_policy", "cluster", "disk", "filestore", "lustre")


Looks = dict[str, Awaitable[list[Check]]]


async def check(context: PreflightContext) -> list[Check]:
    live = await context.our_pools
    system = [] if context.config.cluster.existing else context.cluster.body["nodePools"]
    requests = [*system, *(one.body for one in context.of_kind("node_pool"))]
    pools = [one for one in requests if one["name"] not in live]
    return await each(
        await _of_identities(context) | await _of_resources(context, pools) | await _of_networks(context, pools)
    )


async def _of_identities(context: PreflightContext) -> Looks:
    looks: Looks = {}
    if await context.to_create("service_account"):
        remedy = "set `existing` in `accounts.nodes` and `accounts.workload`"
        looks |= _forbids(context, "iam.disableServiceAccountCreation", "new accounts", remedy)
    if context.config.access:
        looks[_DOMAINS] = _members(context)
    return looks


async def _of_resources(context: PreflightContext, pools: list[Json]) -> Looks:
    places = [one.location or one.body["location"].lower() for one in await context.to_create(*_LOCATED)]
    names = {one: _location_names(one) for one in [*places, *(zone for pool in pools for zone in pool["locations"])]}
    looks = _lists(context, "gcp.resourceLocations", names, "use a zone that it allows", ("in:",))
    unkeyed = [_KEYS[one.kind][0] for one in await context.to_create(*_KEYS) if not at(one.body, _KEYS[one.kind][1])]
    if any(not at(one, "config.bootDiskKmsKey") for one in pools):
        unkeyed += ["container", "compute"]
    names = {f"{one} without a key": [f"{one}.googleapis.com"] for one in unkeyed}
    looks |= _lists(context, "gcp.restrictNonCmekServices", names, "set `encryption_key`")
    if open_boot := [one["name"] for one in pools if not at(one, "config.shieldedInstanceConfig.enableSecureBoot")]:
        remedy = "set `secure_boot: true`, and do not use a manual GPU driver"
        looks |= _forbids(context, "compute.requireShieldedVm", f"{open_boot[0]} without secure boot", remedy)
    return looks


async def _of_networks(context: PreflightContext, pools: list[Json]) -> Looks:
    config = context.config
    routed = {router.network for router in await context.to_create("router")}
    home = f"projects/{config.project}"
    names = {
        f"NAT for {one.name}": [f"{home}/regions/{config.region}/subnetworks/{one.name}", f"under:{home}"]
        for one in context.of_kind("subnetwork")
        if one.network in routed
    }
    looks = _lists(
        context, "compute.restrictCloudNATUsage", names, "set `network.nat: false` and a `mirror`", ("under:",)
    )
    if not all([await context.has_private_nodes(pool) for pool in pools]):
        remedy = _PRIVATE_POOLS if config.cluster.existing else "set `cluster.private_nodes: true`"
        # The policy lists single machines, and the names of GKE's cannot be known ahead.
        looks |= _lists(context, "compute.vmExternalIpAccess", {"public nodes": []}, remedy)
    modes = [one.body["networks"][0]["connectMode"] for one in await context.to_create("filestore")]
    if "DIRECT_PEERING" in modes or await context.to_create("peering"):
        names = {"peering with Google's services": [_SERVICE_PRODUCERS]}
        looks |= _lists(context, "compute.restrictVpcPeering", names, f"change it to allow {_SERVICE_PRODUCERS}")
    return looks


def _forbids(context: PreflightContext, constraint: str, planned: str, remedy: str) -> Looks:
    return {constraint: _boolean(context, constraint, planned, remedy)}


def _lists(
    context: PreflightContext, constraint: str, values: dict[str, list[str]], remedy: str, opaque: tuple[str, ...] = ()
) -> Looks:
    return {constraint: _listed(context, constraint, values, remedy, opaque)} if values else {}


def _location_names(location: str) -> list[str]:
    region = region_of(location) if location.count("-") > 1 else location
    groups = [f"{area}-locations" for area in (region, region.partition("-")[0])]
    return [location, region, *groups, *(f"in:{group}" for group in groups)]


def _is_elsewhere(value: str) -> bool:
    """A group that goes by a region's or a continent's prefix holds nothing beyond it. `in:eu-locations` does."""
    return value.removeprefix("in:").partition("-")[0] in _AREAS and value != "in:northamerica-locations"


async def _effective(context: PreflightContext, constraint: str) -> Json:
    path = f"v1/projects/{context.config.project}:getEffectiveOrgPolicy"
    body = {"constraint": f"constraints/{constraint}"}
    try:
        return await in_thread(context.cloud.google.http_read, "cloudresourcemanager", "POST", path, body)
    except Denied as denial:
        raise Denied(f"{denial} Grant the caller roles/orgpolicy.policyViewer.") from None


async def _boolean(context: PreflightContext, constraint: str, planned: str, remedy: str) -> list[Check]:
    enforced = at(await _effective(context, constraint), "booleanPolicy.enforced", False)
    found = "enforced" if enforced else "not enforced"
    return [judge(constraint, not enforced, "not enforced", found, f"it refuses {planned}; {remedy}")]


def _values(policy: Json, field: str) -> set[str]:
    return {value.removeprefix("is:") for value in policy.get(field, [])}


async def _listed(
    context: PreflightContext, constraint: str, values: dict[str, list[str]], remedy: str, opaque: tuple[str, ...]
) -> list[Check]:
    """Each value comes with all the names that it goes by. `opaque` starts the groups that may hold it unseen."""
    policy = (await _effective(context, constraint)).get("listPolicy", {})
    allowed, denied = _values(policy, "allowedValues"), _values(policy, "deniedValues")
    rules = [f"{verb} {', '.join(sorted(some))}" for verb, some in (("allows", allowed), ("denies", denied)) if some]
    denies_all = policy.get("allValues") == "DENY"
    found = "denies all" if denies_all else "; ".join(rules) or "allows all"
    may_allow, may_deny = (
        any(one.startswith(opaque) and not _is_elsewhere(one) for one in some) for some in (allowed, denied)
    )
    refused, doubtful = [], []
    for value, names in values.items():
        unlisted = bool(allowed) and allowed.isdisjoint(names)
        if denies_all or not denied.isdisjoint(names) or (unlisted and not may_allow):
            refused.append(value)
        elif unlisted or may_deny:
            doubtful.append(value)
    if refused:
        return [finding(constraint, "failed", ", ".join(refused), found, f"it refuses {', '.join(refused)}; {remedy}")]
    reason = "the policy names a group whose members Google does not list; ask its administrator"
    return [judge(constraint, not doubtful, ", ".join(doubtful or values), found, reason, "unverified")]


async def _members(context: PreflightContext) -> list[Check]:
    constraint = _DOMAINS
    policy = (await _effective(context, constraint)).get("listPolicy", {})
    domains = ", ".join(sorted({member.partition("@")[2] for one in context.config.access for member in one.members}))
    if allowed := _values(policy, "allowedValues"):
        reason = (
            f"it allows only the customers {', '.join(sorted(allowed))}; check that all of `access` belongs to them"
        )
        return [unverified(constraint, reason, domains)]
    denies_all = policy.get("allValues") == "DENY"
    found = "denies all" if denies_all else "allows all"
    return [judge(constraint, not denies_all, domains, found, "it refuses every new member; remove `access`")]
