"""What GKE's labels and taints say of a node's host maintenance."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from hightide.checks.view import is_ready
from hightide.resources.fields import at
from hightide.spec.values import Json

SCHEDULED_LABEL = "cloud.google.com/scheduled-maintenance-time"
ACTIVE_LABEL = "cloud.google.com/active-node-maintenance"
TERMINATION_TAINT = "cloud.google.com/impending-node-termination"
WINDOW_TAINT = "cloud.google.com/maintenance-window-started"


def scheduled_starts(nodes: Sequence[Json]) -> tuple[datetime, ...]:
    """Return the times at which these nodes' maintenance windows open, the earliest first. Some may be past."""
    starts = set()
    for node in nodes:
        with suppress(KeyError, ValueError, OverflowError, OSError):
            starts.add(datetime.fromtimestamp(int(node["metadata"]["labels"][SCHEDULED_LABEL]), UTC))
    return tuple(sorted(starts))


def is_in_maintenance(node: Json) -> bool:
    """Return whether GKE is stopping the node's pods for maintenance, or the node is down in a maintenance window.

    A node can work for hours after its window has opened, so that alone is not enough.
    """
    active = at(node, "metadata.labels", {}).get(ACTIVE_LABEL, "").lower()
    taints = {taint["key"] for taint in at(node, "spec.taints", [])}
    has_opened = bool(active) or WINDOW_TAINT in taints
    return active in ("ongoing", "terminating") or TERMINATION_TAINT in taints or (has_opened and not is_ready(node))
