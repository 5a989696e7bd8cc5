"""The one judge of a slice's health, for `up`, `validate`, `status`, the watch, alerts and the ledger."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from hightide.spec.fallback import Source
from hightide.spec.maintenance import LONGEST_MAINTENANCE
from hightide.state.checks import Verdict
from hightide.state.maintenance import Maintenance
from hightide.state.windows import Choice, Event
from hightide.windows.words import in_utc

NOT_THE_NODES = ("image", "job", "mount", "queue", "admission", "unschedulable", "logs")
"""Causes of a failed check that new nodes would not cure."""
TIME_TO_START = timedelta(minutes=15)
"""How long new nodes may take to become Ready once GKE has created their pool."""
STARTING_STATES = ("starting", "repairing", "validating")
HOLD = timedelta(minutes=15)
"""How long jobs stay off a slice whose maintenance window has opened, if Google does not take its hosts."""


@dataclass(frozen=True)
class Facts:
    """What has been seen of one slice."""

    name: str
    is_paid: bool = True
    scales: bool = False
    is_multi_host: bool = True
    unreadable: str = ""
    """Why GKE or Kubernetes could not be read. The fields below then say nothing."""
    pool: Literal["absent", "empty", "busy", "there"] = "absent"
    """`empty`: no node has been asked for. `busy`: GKE is creating, changing or deleting it."""
    fault: str = ""
    """What GKE says is wrong with the pool."""
    is_stockout: bool = False
    """Whether that fault is a lack of capacity."""
    has_capacity: bool = True
    """False if its reservation is seen to have too few free hosts."""
    awaited: str = ""
    """The source that it is waiting for, if it has a fallback and a search is under way."""
    fallen_back_to: str = ""
    """The source of its machines, if that is not its pool's own."""
    is_preemptible: bool = False
    """Whether Google takes its machines back, at will or when their time is up."""
    nodes: int = 0
    missing: str = ""
    """Why its nodes are not all there and Ready."""
    basis: str = ""
    """A digest of its nodes' UIDs."""
    cordon: Literal["", "ours", "other"] = ""
    chips_in_use: bool = False
    has_live_pods: bool = False
    """Whether users' pods run on its Ready nodes."""
    maintenance_starts: tuple[datetime, ...] = ()
    """When its nodes' labels say that a maintenance window opens."""
    is_in_maintenance: bool = False
    """Whether a node shows that GKE is stopping it, or has stopped it, for host maintenance."""
    maintenance: Maintenance | None = None
    """What its window's record says."""


@dataclass(frozen=True)
class Health:
    facts: Facts
    state: Literal["waiting", "starting", "unchecked", "ready", "dead", "draining", "maintenance", "unknown"]
    cause: str = ""
    """A word for the kind of trouble, which is the same on every slice that has the same trouble."""
    reason: str = ""

    @property
    def name(self) -> str:
        return self.facts.name

    @property
    def is_taken(self) -> bool:
        """Whether users' pods took it before its check."""
        return self.state == "unchecked" and self.facts.chips_in_use

    @property
    def is_ready(self) -> bool:
        """A pool that scales gets nodes because a pod waits for them, so it is normal that they are unchecked."""
        return self.state == "ready" or (self.state == "unchecked" and self.facts.scales)

    @property
    def is_preempted(self) -> bool:
        """Whether it has lost nodes of a kind that Google takes back. Nothing in Kubernetes tells that from a fault."""
        return self.state == "dead" and self.cause == "nodes" and self.facts.is_preemptible

    @property
    def is_in_maintenance(self) -> bool:
        """Whether its hosts are being taken or are away, rather than only expected to be."""
        return self.state == "maintenance" and self.cause == "begun"

    @property
    def failed_its_check(self) -> bool:
        return self.state == "dead" and self.cause not in ("nodes", "error", "cordon")


def with_choice(facts: Facts, choice: Choice | None, own: Source) -> Facts:
    """Add what the record says of a slice with a fallback, given its pool's own source."""
    if choice is None:
        return facts
    if not choice.is_filled and (facts.missing or not facts.nodes):
        return replace(facts, awaited=str(choice.source))
    return replace(facts, fallen_back_to=str(choice.source)) if facts.nodes and choice.source != own else facts


def judge(facts: Facts, verdict: Verdict | None, latest: Event | None, now: datetime, speed: float = 1) -> Health:
    """Judge a slice by what is seen, by its last checks, and by its last event in a window."""
    if facts.unreadable:
        return Health(facts, "unknown", "unreadable", facts.unreadable)
    if facts.awaited:
        return Health(facts, "waiting", "empty", f"it is waiting for {facts.awaited}")
    if facts.pool in ("absent", "empty"):
        if not facts.has_capacity:
            return Health(facts, "waiting", "capacity", "its reservation has too few free hosts")
        return Health(facts, "waiting", "empty", "it has no node pool" if facts.pool == "absent" else "it has no nodes")
    if maintained := _in_maintenance(facts, verdict, latest, now, speed):
        return maintained
    if facts.fault and not facts.nodes:
        if facts.is_stockout:
            return Health(facts, "waiting", "stockout", facts.fault)
        return Health(facts, "dead", "error", facts.fault)
    if facts.missing and facts.is_stockout and verdict is None:
        return Health(facts, "waiting", "stockout", facts.fault)
    if facts.missing:
        if _is_new(facts, verdict, latest, now, speed):
            return Health(facts, "starting", "nodes", facts.missing)
        why = "it may have been preempted or have expired: " * facts.is_preemptible
        return Health(facts, "dead", "nodes", why + facts.missing)
    if facts.cordon == "ours":
        return Health(facts, "draining", "drain", "a window's drain has cordoned its nodes")
    if facts.cordon:
        return Health(facts, "dead", "cordon", "a node of it is cordoned")
    checks = verdict.checks if verdict and verdict.basis == facts.basis else None
    failed = next((check for check in checks or [] if check.status == "failed"), None)
    if failed and failed.cause != "nodes":
        return Health(facts, "dead", failed.cause, failed.reason)
    if facts.is_paid and (failed or checks is None):
        taken = "users' pods took it before its check"
        return Health(
            facts, "unchecked", "unchecked", taken if facts.chips_in_use else "its nodes have not been checked"
        )
    known = facts.maintenance
    is_due = known and not (known.began or known.is_over) and known.start <= now < known.start + hold_at(speed)
    if known and is_due and not facts.chips_in_use:
        return Health(facts, "maintenance", "due", f"host maintenance is due since {in_utc(known.start)}")
    return Health(facts, "ready")


def hold_at(speed: float) -> timedelta:
    return max(HOLD / speed, timedelta(seconds=10))


def limit_at(speed: float) -> timedelta:
    return max(LONGEST_MAINTENANCE / speed, timedelta(minutes=5))


def _in_maintenance(
    facts: Facts, verdict: Verdict | None, latest: Event | None, now: datetime, speed: float
) -> Health | None:
    """Judge a slice whose hosts Google has taken. The record tells so where the nodes that showed it have gone."""
    known = facts.maintenance if facts.maintenance and not facts.maintenance.is_over else None
    # A preemption can show the same signs, and what is preempted is refilled at once and for free.
    if facts.is_preemptible and facts.missing:
        return None
    if facts.pool == "busy" and latest and latest.state == "repairing":
        return None
    limit = limit_at(speed)
    state = latest.state if latest else None
    was_well = state in ("usable", "unchecked", "validating") or (verdict is not None and state != "dead")
    is_expected = known and (known.began or (was_well and known.start <= now < known.start + limit))
    if not (facts.is_in_maintenance or (facts.missing and is_expected)):
        return None
    if known and known.began and now - known.began >= limit:
        reason = f"the host maintenance that began at {in_utc(known.began)} has not ended"
        return Health(facts, "dead", "nodes" if facts.missing else "error", reason)
    return Health(
        facts,
        "maintenance",
        "begun",
        "Google has taken its hosts for maintenance" + ", or is preempting them" * facts.is_preemptible,
    )


def _is_new(facts: Facts, verdict: Verdict | None, latest: Event | None, now: datetime, speed: float) -> bool:
    """Return whether missing nodes are still to come, rather than lost."""
    has_scaled = facts.scales and verdict is not None and verdict.basis != facts.basis
    if verdict and not has_scaled:
        return False
    if facts.pool == "busy":
        return True
    if latest and latest.state in STARTING_STATES:
        return now - latest.time < max(TIME_TO_START / speed, timedelta(seconds=30))
    return has_scaled and latest is not None and latest.state != "dead"


def all_fail_alike(healths: list[Health]) -> bool:
    """Return whether several slices all failed their check in the same way, which new nodes would not cure."""
    causes = {health.cause for health in healths}
    return len(healths) > 1 and len(causes) == 1 and all(health.failed_its_check for health in healths)
