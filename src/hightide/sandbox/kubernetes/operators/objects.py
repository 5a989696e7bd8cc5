"""Paths, owners and conditions of the objects that the stand-in controllers handle."""

from collections.abc import Awaitable, Iterable

from hightide.sandbox.kubernetes.api import Json, now

JOBS = "/apis/batch/v1/jobs"
JOBSETS = "/apis/jobset.x-k8s.io/v1alpha2/jobsets"


def beside(collection: str, neighbour: Json) -> str:
    """The path of a cluster-wide collection's part in the namespace of `neighbour`."""
    group, _, plural = collection.rpartition("/")
    return f"{group}/namespaces/{neighbour['metadata']['namespace']}/{plural}"


def path_of(collection: str, item: Json) -> str:
    return f"{beside(collection, item)}/{item['metadata']['name']}"


def owned_by(owner: Json, api_version: str, kind: str) -> list[Json]:
    """The `ownerReferences` of an object that `owner` controls."""
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": api_version, "kind": kind, **identity, "controller": True, "blockOwnerDeletion": True}]


def owner_uid(item: Json, *kinds: str) -> str | None:
    """The UID of the object's owner, if that is of one of these kinds."""
    owners = item["metadata"].get("ownerReferences", [])
    return next((owner["uid"] for owner in owners if owner["kind"] in kinds), None)


def is_deleted(item: Json) -> bool:
    return "deletionTimestamp" in item["metadata"]


def true_condition(item: Json, *kinds: str) -> Json:
    """The object's first true condition of these kinds, or an empty one."""
    conditions = item.get("status", {}).get("conditions") or []
    return next((found for found in conditions if found["type"] in kinds and found["status"] == "True"), {})


def set_condition(item: Json, kind: str, holds: bool, reason: str, message: str) -> None:
    """Set a condition in place. Its time changes only with its status."""
    conditions = item.setdefault("status", {}).setdefault("conditions", [])
    condition = next((found for found in conditions if found["type"] == kind), None)
    if condition is None:
        conditions.append(condition := {"type": kind})
    if condition.get("status") != str(holds):
        condition["lastTransitionTime"] = now()
    condition.update(status=str(holds), reason=reason, message=message)


async def each(steps: Iterable[Awaitable[object]]) -> None:
    """Take the steps in turn and raise their first error at the end, so that one bad object holds up no other."""
    errors = []
    for step in steps:
        try:
            await step
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
