"""GKE's limits on maintenance exclusions, and how long host maintenance may take."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta

from hightide.spec.values import Json

WINDOW_EXCLUSION = "hightide-"
"""The start of the names of the exclusions that windows add."""
MOST_EXCLUSIONS = 20
MOST_NO_UPGRADES = 3
LONGEST_NO_UPGRADES = timedelta(days=90)
LONGEST_MAINTENANCE = timedelta(hours=6)
"""Host maintenance can take over four hours. A slice that it has kept for this long counts as dead."""

_PERIOD = timedelta(days=92)
_TIME_FOR_MAINTENANCE = timedelta(hours=48)
_SHORTEST_SLOT = timedelta(hours=4)
_DAY = timedelta(days=1)

Span = tuple[datetime, datetime]


def falls_between(start: datetime, end: datetime | None, since: datetime, until: datetime | None = None) -> bool:
    """Return whether a host maintenance window overlaps a period. A node's label does not give the window's end."""
    return since < (end or start + LONGEST_MAINTENANCE) and (until is None or start < until)


def open_share(window: Json) -> float:
    """Return the part of all time that a maintenance policy's `window` leaves open for maintenance."""
    if window.get("dailyMaintenanceWindow"):
        return _SHORTEST_SLOT / _DAY
    try:
        recurring = window["recurringWindow"]
        start, end = (datetime.fromisoformat(recurring["window"][key]) for key in ("startTime", "endTime"))
        days = re.search(r"BYDAY=([^;]+)", recurring["recurrence"])
        each_week = len(days[1].split(",")) if days else 7 if "DAILY" in recurring["recurrence"] else 1
        return min((end - start) * each_week / (7 * _DAY), 1)
    except (KeyError, TypeError, ValueError):
        return 1


def leaves_time_for_maintenance(no_upgrades: Iterable[Span], share: float) -> bool:
    """Return whether every 92 days keep 48 hours for maintenance, in slots of four hours or more."""
    blocked: list[Span] = []
    for start, end in sorted(no_upgrades):
        if blocked and start - blocked[-1][1] < _SHORTEST_SLOT:
            blocked[-1] = blocked[-1][0], max(end, blocked[-1][1])
        else:
            blocked.append((start, end))

    def free(first: datetime) -> timedelta:
        overlaps = (min(end - first, _PERIOD) - max(start - first, timedelta()) for start, end in blocked)
        return _PERIOD - sum((overlap for overlap in overlaps if overlap > timedelta()), timedelta())

    return all(free(start) * share >= _TIME_FOR_MAINTENANCE for start, _ in blocked)
