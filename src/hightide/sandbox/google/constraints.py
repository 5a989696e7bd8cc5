"""Organisation policies: what the scenario sets, and the refusals that follow."""

from hightide.sandbox.google.cloud import Cloud
from hightide.sandbox.google.errors import ApiError
from hightide.sandbox.google.values import Json, region_of
from hightide.sandbox.scenario import ListPolicy


def effective(cloud: Cloud, constraint: str) -> Json:
    policy = _policy(cloud, constraint)
    if isinstance(policy, bool):
        return {"booleanPolicy": {"enforced": True} if policy else {}}
    if policy is None:
        is_boolean = constraint.partition(".")[2].startswith(("require", "disable", "skip", "uniform", "publicAccess"))
        return {"booleanPolicy": {}} if is_boolean else {"listPolicy": {"allValues": "ALLOW"}}
    if policy.allowed == []:
        return {"listPolicy": {"allValues": "DENY"}}
    values = {"allowedValues": policy.allowed, "deniedValues": policy.denied}
    return {"listPolicy": {key: value for key, value in values.items() if value} or {"allValues": "ALLOW"}}


def enforce(cloud: Cloud, constraint: str, *names: str) -> None:
    """Refuse if a boolean constraint is on, or if a list constraint excludes the value that goes by these names."""
    policy = _policy(cloud, constraint)
    if isinstance(policy, ListPolicy):
        allowed = policy.allowed is None or set(names) & set(policy.allowed)
        policy = not allowed or bool(set(names) & set(policy.denied))
    if policy:
        raise ApiError(412, f"Constraint constraints/{constraint} violated{f' by {names[0]}' if names else ''}.")


def enforce_location(cloud: Cloud, location: str) -> None:
    region = region_of(location)
    groups = [f"{prefix}{area}-locations" for area in (region, region.partition("-")[0]) for prefix in ("in:", "")]
    enforce(cloud, "gcp.resourceLocations", location, region, *groups)


def _policy(cloud: Cloud, constraint: str) -> bool | ListPolicy | None:
    policies, name = cloud.scenario.org_policies, constraint.removeprefix("constraints/")
    return policies.get(name, policies.get(f"constraints/{name}"))
