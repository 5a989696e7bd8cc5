"""A slice's health in words: why it is not ready, since when, and what happens next."""

from datetime import datetime

from pydantic import BaseModel, Field

from hightide.checks.view import is_ready
from hightide.reporting.maintenance import next_in_maintenance, next_on_nodes
from hightide.resources.fields import at
from hightide.spec.problems import option
from hightide.spec.values import Json
from hightide.state.checks import Verdict
from hightide.state.stored import now
from hightide.state.windows import SILENT_AFTER, WindowRecord
from hightide.windows.health import STARTING_STATES, Health
from hightide.windows.upkeep import is_budget_spent, repair_time, would_new_nodes_help
from hightide.windows.words import in_utc

UNKNOWN = "unknown"


class SliceStatus(BaseModel):
    name: str
    ready_nodes: int
    nodes: int
    state: str
    health: str
    """`waiting`, `starting`, `unchecked`, `ready`, `dead`, `draining`, `maintenance` or `unknown`."""
    cause: str = ""
    since: datetime | None = None
    next: str = ""
    fallback: str = ""
    """Where its machines are from, if that is an entry of its pool's `fallback`."""
    maintenance_at: datetime | None = None
    """When the host maintenance that its nodes announce may begin."""
    is_ready: bool = Field(default=False, exclude=True)


def slice_status(
    health: Health, wanted: int, nodes: list[Json], verdict: Verdict | None, window: WindowRecord | None
) -> SliceStatus:
    """Put the judge's word on a slice as `status` shows it."""
    facts, since = health.facts, None
    match health.state:
        case "ready":
            state = "released" if facts.is_paid else "ready"
        case "unchecked":
            state = "not validated"
        case "dead" if health.failed_its_check:
            state, since = "failed its check", verdict.time if verdict else None
        case _:
            state = facts.missing or (f"0 of its {wanted} nodes are there" if facts.pool == "absent" else health.state)
            since = min((changed for node in nodes if (changed := _not_ready_since(node))), default=None)
    latest = window and window.latest(health.name)
    if latest and latest.state not in ("usable", "unchecked") and not health.is_ready:
        since = min(since or latest.time, latest.time)
    return SliceStatus(
        name=health.name,
        ready_nodes=sum(map(is_ready, nodes)),
        nodes=max(wanted, len(nodes)),
        state=UNKNOWN if health.state == UNKNOWN else state,
        health=health.state,
        cause=(facts.fault if facts.missing else "") or health.reason,
        since=since,
        fallback=facts.fallen_back_to,
        maintenance_at=next_on_nodes(facts, now()),
        is_ready=health.is_ready,
    )


def _not_ready_since(node: Json) -> datetime | None:
    for condition in at(node, "status.conditions", []):
        if condition["type"] == "Ready" and condition["status"] != "True" and condition.get("lastTransitionTime"):
            return datetime.fromisoformat(condition["lastTransitionTime"])
    return None


def next_step(health: Health, window: WindowRecord | None, is_alike: bool, now: datetime, speed: float = 1) -> str:
    """Say what will happen to a slice that is not ready, or what its user can do."""
    if health.state == UNKNOWN:
        return "`status` reads it again."
    if health.cause == "cordon":
        return "Nothing, until whoever cordoned the node runs `kubectl uncordon`."
    return _in_a_window(health, window, is_alike, now, speed) if window else _outside_a_window(health)


def _outside_a_window(health: Health) -> str:
    match health.state:
        case "unchecked":
            return "`up` or `validate` checks it" + " once no user's pod is on it" * health.is_taken + "."
        case "waiting" | "starting":
            return "`up` tries to fill it."
        case "maintenance":
            return "Once its hosts are back, `up` checks it and resumes its jobs."
        case "draining":
            return "`up` or `validate` uncordons it."
    return (
        f"No window repairs it. `validate` checks it again, and `up` with {option('replace', 'SLICE')} re-creates it."
    )


def _in_a_window(health: Health, window: WindowRecord, is_alike: bool, now: datetime, speed: float) -> str:
    latest, terms = window.latest(health.name), window.terms
    if window.state == "closing" or now >= window.actual_end:
        return "It is deleted by the window's close, which is due. `down --overdue` needs no worker for that."
    if now < window.start:
        return f"It is filled when the window opens, at {in_utc(window.start)}."
    if now >= window.drain_time:
        return f"It is deleted when the window closes, at {in_utc(window.close_time)}."
    if now - (last_look := window.watched or window.open_time) > SILENT_AFTER:
        return f"Nothing, until a worker runs: no run has looked at it since {in_utc(last_look)}."
    if health.state == "maintenance":
        return next_in_maintenance(health, speed)
    if latest and latest.state in STARTING_STATES:
        doing = {"starting": "created", "validating": "checked", "repairing": "re-created"}
        return f"It is being {doing[latest.state]}."
    if health.state in ("unchecked", "draining"):
        return "The watch checks it once no user's pod is on it."
    if window.repairs_paused:
        return "Nothing: repairs are paused until `hightide repairs --resume`."
    if health.state != "dead":
        return "It is filled once there is capacity, while a worker runs."
    if not would_new_nodes_help(health, is_alike):
        return "It is not re-created, as new nodes would fail the same way. Fix the cause; its check is repeated."
    if is_budget_spent(window, health):
        return f"Nothing: its repair budget of {terms.budget} is spent. `hightide repairs --resume` renews them."
    due = repair_time(window, health, is_alike, speed) or now + terms.grace / speed
    is_spared_in_use = not (health.facts.is_multi_host and health.cause == "nodes")
    cost = (
        "at no cost to its repair budget"
        if health.is_preempted
        else f"repair {window.repairs.get(health.name, 0) + 1} of {terms.budget}"
    )
    return f"Unless it recovers{' or is in use' * is_spared_in_use}, it is re-created at {in_utc(due)} ({cost})."
