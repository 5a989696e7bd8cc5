"""Compute Engine shows a network, subnet, router or rule that it is deleting as if all were well."""

from hightide.cloud.apis import compute
from hightide.cloud.cloud import Cloud
from hightide.cloud.errors import Denied, Invalid
from hightide.resources.fields import last_part
from hightide.spec.values import Json


def is_being_deleted(cloud: Cloud, seen: Json) -> bool:
    """Only its operations tell. One that has just ended counts too, as `seen` may be from before."""
    if not str(seen.get("kind")).startswith("compute#"):
        return False
    scope = {key: last_part(seen[key]) for key in ("region", "zone") if key in seen}
    api = compute(f"{next(iter(scope), 'global').capitalize()}Operations")
    wanted = f'(targetId = {seen["id"]}) AND (operationType = "delete")'
    try:
        return any(
            "error" not in one for one in cloud.google.items(api, "list", project=cloud.project, filter=wanted, **scope)
        )
    except (Denied, Invalid):
        # The question guards against a rare race, and must not stop every run if it cannot be asked.
        return False
