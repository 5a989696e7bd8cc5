"""Organisation policies that would refuse something that is still to be created."""

from collections.abc import Awaitable, Collection

from hightide.checks.preflight.findings import each, finding, judge, unverified
from hightide.checks.preflight.scene import Scene
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Denied
from hightide.cloud.record import Check
from hightide.resources.fields import at
from hightide.spec.config import region_of
from hightide.spec.values import Json

_SERVICE_PRODUCERS = "under:organizations/433637338589"
_KEYS = {
    "bucket": ("storage", "encryption.defaultKmsKeyName"),
    "disk": ("compute", "diskEncryptionKey.kmsKeyName"),
    "filestore": ("file", "kmsKeyName"),
    "lustre": ("lustre", "kmsKey"),
}
_AREAS = ("us", "europe", "asia", "australia", "northamerica", "southamerica", "me", "africa")
_LOCATED = ("bucket", "subnetwork", "router", "resource_policy", "cluster", "disk", "filestore", "lustre")


async def check(scene: Scene) -> list[Check]:
    config, live = scene.config, await scene.our_pools()
    requests = [*scene.cluster.body["nodePools"], *(one.body for one in scene.of_kind("node_pool"))]
    pools = [one for one in requests if one["name"] not in live]
    looks: dict[str, Awaitable[list[Check]]] = {}

    def forbid(constraint: str, planned: str, remedy: str) -> None:
        looks[constraint] = _boolean(scene, constraint, planned, remedy)

    def allow(constraint: str, values: dict[str, Collection[str]], remedy: str, opaque: tuple[str, ...] = ()) -> None:
        if values:
            looks[constraint] = _listed(scene, constraint, values, remedy, opaque)

    if await scene.to_create("service_account"):
        forbid(
            "iam.disableServiceAccountCreation",
            "new accounts",
            "set `existing` in `accounts.nodes` and `accounts.workload`",
        )
    if open_boot := [one["name"] for one in pools if not at(one, "config.shieldedInstanceConfig.enableSecureBoot")]:
        remedy = "set `secure_boot: true`, which a manual GPU driver rules out"
        forbid("compute.requireShieldedVm", f"no secure boot on {open_boot[0]}", remedy)
    places = [one.location or one.body["location"].lower() for one in await scene.to_create(*_LOCATED)]
    places += [zone for one in pools for zone in one["locations"]]
    allow("gcp.resourceLocations", {one: _location_names(one) for one in places}, "use a zone that it allows", ("in:",))
    unkeyed = [_KEYS[one.kind][0] for one in await scene.to_create(*_KEYS) if not at(one.body, _KEYS[one.kind][1])]
    if any(not at(one, "config.bootDiskKmsKey") for one in pools):
        unkeyed += ["container", "compute"]
    services = [f"{one}.googleapis.com" for one in unkeyed]
    allow("gcp.restrictNonCmekServices", {one: [one] for one in services}, "set `encryption_key`")
    if pools and not config.cluster.private_nodes:
        # The policy lists single machines, and GKE's names cannot be known ahead.
        allow("compute.vmExternalIpAccess", {"public nodes": ["nodes"]}, "set `cluster.private_nodes: true`")
    nats = {}
    for router in await scene.to_create("router"):
        subnets = [one.name for one in scene.of_kind("subnetwork") if one.network == router.network]
        for name in subnets:
            path = f"projects/{config.project}/regions/{config.region}/subnetworks/{name}"
            nats[f"NAT for {name}"] = [path, f"under:projects/{config.project}"]
    allow(
        "compute.restrictCloudNATUsage",
        dict(nats),
        "set `network.nat: false` and a `mirror`",
        ("under:folders/", "under:organizations/"),
    )
    direct = [
        one for one in await scene.to_create("filestore") if one.body["networks"][0]["connectMode"] == "DIRECT_PEERING"
    ]
    if direct or await scene.to_create("peering"):
        remedy = f"have it allow {_SERVICE_PRODUCERS}, which holds Google's services"
        allow("compute.restrictVpcPeering", {"peering with Google's services": [_SERVICE_PRODUCERS]}, remedy)
    if config.access:
        looks["iam.allowedPolicyMemberDomains"] = _members(scene)
    return await each(looks)


def _location_names(location: str) -> list[str]:
    region = region_of(location) if location.count("-") > 1 else location
    groups = [f"{area}-locations" for area in (region, region.partition("-")[0])]
    return [location, region, *groups, *(f"in:{group}" for group in groups)]


def _is_elsewhere(value: str) -> bool:
    """A group that goes by a region's or a continent's prefix holds nothing beyond it. `in:eu-locations` does."""
    return value.removeprefix("in:").partition("-")[0] in _AREAS and value != "in:northamerica-locations"


async def _effective(scene: Scene, constraint: str) -> Json:
    path, body = (
        f"v1/projects/{scene.config.project}:getEffectiveOrgPolicy",
        {"constraint": f"constraints/{constraint}"},
    )
    try:
        return await in_thread(scene.cloud.google.http_read, "cloudresourcemanager", "POST", path, body)
    except Denied as denial:
        raise Denied(f"{denial} It takes roles/orgpolicy.policyViewer.") from None


async def _boolean(scene: Scene, constraint: str, planned: str, remedy: str) -> list[Check]:
    enforced = at(await _effective(scene, constraint), "booleanPolicy.enforced", False)
    found = "enforced" if enforced else "not enforced"
    return [judge(constraint, not enforced, "not enforced", found, f"it refuses {planned}; {remedy}")]


def _values(policy: Json, field: str) -> set[str]:
    return {value.removeprefix("is:") for value in policy.get(field, [])}


async def _listed(
    scene: Scene, constraint: str, values: dict[str, Collection[str]], remedy: str, opaque: tuple[str, ...]
) -> list[Check]:
    """Each value comes with all the names that it goes by. `opaque` starts the groups that may hold it unseen."""
    policy = (await _effective(scene, constraint)).get("listPolicy", {})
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


async def _members(scene: Scene) -> list[Check]:
    constraint = "iam.allowedPolicyMemberDomains"
    policy = (await _effective(scene, constraint)).get("listPolicy", {})
    domains = ", ".join(sorted({member.partition("@")[2] for one in scene.config.access for member in one.members}))
    if allowed := _values(policy, "allowedValues"):
        reason = f"it allows only the customers {', '.join(sorted(allowed))}; make sure that `access` has no one else"
        return [unverified(constraint, reason, domains)]
    denies_all = policy.get("allValues") == "DENY"
    found = "denies all" if denies_all else "allows all"
    return [judge(constraint, not denies_all, domains, found, "it refuses every new member; remove `access`")]
