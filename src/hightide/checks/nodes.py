"""Whether a slice has its nodes, and whether they are the ones that were checked."""

from collections.abc import Sequence
from typing import Literal

from hightide.checks.view import is_ready, name_of
from hightide.resources.fields import at
from hightide.spec.config import digest
from hightide.spec.slices import Slice
from hightide.spec.values import Json
from hightide.state.windows import Event

CORDON_ANNOTATION = "hightide/cordoned"


def shortfall(slice_: Slice, nodes: list[Json]) -> str | None:
    """Say why the slice's nodes are not all there and Ready, if they are not."""
    if unready := [name_of(node) for node in nodes if not is_ready(node)]:
        return f"node {', '.join(sorted(unready)[:8])} is not Ready"
    pool = slice_.pool
    per_zone = pool.autoscale.min if pool.autoscale and not pool.waits_for_pods else 0
    wanted = max(per_zone * len(slice_.zones) if pool.scales else slice_.nodes, pool.hosts if nodes else 0)
    return f"{len(nodes)} of its {wanted} nodes are there" if len(nodes) < wanted else None


def cordon_of(nodes: Sequence[Json], latest: Event | None) -> Literal["", "ours", "other"]:
    """Say who has cordoned any of these nodes: a window's drain, or someone else."""
    cordoned = [node for node in nodes if at(node, "spec.unschedulable")]
    if not cordoned:
        return ""
    is_marked = all(CORDON_ANNOTATION in at(node, "metadata.annotations", {}) for node in cordoned)
    return "ours" if is_marked or (latest and latest.state == "draining") else "other"


def digest_of(nodes: Sequence[Json]) -> str:
    """Return a digest of the nodes' UIDs, against which a slice's checks are recorded."""
    return digest(",".join(sorted(node["metadata"]["uid"] for node in nodes)), 16)
