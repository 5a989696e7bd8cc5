"""A slice's health in words: why it is not ready, since when, and what happens next."""

from datetime import datetime, timedelta

from pydantic import BaseModel, Field

from hightide.checks.nodes import digest_of, shortfall
from hightide.checks.view import is_ready
from hightide.resources.fields import at
from hightide.spec.problems import option
from hightide.spec.slices import Slice
from hightide.spec.values import Json
from hightide.spec.window import Window
from hightide.state.record import Event, Verdict, WindowRecord, now
from hightide.windows.health import NOT_THE_NODES

NOT_VALIDATED, UNKNOWN = "not validated", "unknown"


class SliceStatus(BaseModel):
    name: str
    ready_nodes: int
    nodes: int
    state: str
    cause: str = ""
    since: datetime | None = None
    next: str = ""
    failure: str = Field(default="", exclude=True)
    """A word for the kind of failure, if the slice is dead."""

    @property
    def is_ready(self) -> bool:
        return self.state in ("released", "ready")


def in_utc(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def slice_status(
    slice_: Slice, nodes: list[Json], verdict: Verdict | None, fault: str, latest: Event | None
) -> SliceStatus:
    """Describe a slice by its nodes, its last checks, GKE's word on its pool, and its last event in a window."""
    status = SliceStatus(
        name=slice_.name, ready_nodes=sum(map(is_ready, nodes)), nodes=max(slice_.nodes, len(nodes)), state="ready"
    )
    checks = verdict.checks if verdict and verdict.basis == digest_of(nodes) else None
    if missing := shortfall(slice_, nodes):
        status.state, status.cause, status.failure = missing, fault or missing, "nodes"
        status.since = min((changed for node in nodes if (changed := _not_ready_since(node))), default=None)
    elif verdict and (failed := next((check for check in checks or [] if check.status == "failed"), None)):
        status.state, status.cause, status.failure = "failed its check", failed.reason, failed.cause
        status.since = verdict.time
    elif slice_.pool.is_paid_capacity:
        status.state, status.cause = (
            (NOT_VALIDATED, "its nodes have not been checked") if checks is None else ("released", "")
        )
    if latest and latest.state != "usable" and not status.is_ready:
        status.since = min(status.since or latest.time, latest.time)
        status.cause = latest.detail if latest.state == "waiting" and latest.detail else status.cause
    return status


def _not_ready_since(node: Json) -> datetime | None:
    for condition in at(node, "status.conditions", []):
        if condition["type"] == "Ready" and condition["status"] != "True" and condition.get("lastTransitionTime"):
            return datetime.fromisoformat(condition["lastTransitionTime"])
    return None


def next_outside_a_window(status: SliceStatus) -> str:
    if status.state == NOT_VALIDATED:
        return "`up` or `validate` checks it."
    if not status.ready_nodes and not status.since:
        return "`up` tries to fill it."
    return (
        f"No window repairs it. `validate` checks it again, and `up` with {option('replace', 'SLICE')} re-creates it."
    )


def next_in_a_window(
    status: SliceStatus, slice_: Slice, window: WindowRecord, settings: Window, grace: timedelta, all_alike: bool
) -> str:
    """Say what the window's phases will do about a slice that is not ready."""
    latest, repairs, budget = window.latest(slice_.name), window.repairs.get(slice_.name, 0), settings.repair.budget
    if now() < window.start:
        return f"It is filled when the window opens, at {in_utc(window.start)}."
    if window.state == "draining":
        return f"It is deleted when the window closes, at {in_utc(window.end - settings.close_before)}."
    if latest and latest.state in ("starting", "validating", "repairing"):
        return {"starting": "It is being created.", "validating": "It is being checked."}.get(
            latest.state, "It is being re-created."
        )
    if status.state == NOT_VALIDATED:
        return "The watch checks it once no user's pod is on it."
    if window.repairs_paused:
        return "Nothing: repairs are paused until `hightide repairs --resume`."
    if latest is None or latest.state == "waiting":
        return "It is filled once there is capacity, while a worker runs."
    if status.failure in NOT_THE_NODES or all_alike:
        return "It is not re-created, as new nodes would fail the same way. Fix the cause, then run `validate`."
    if repairs >= budget:
        return f"Nothing: its {budget} repairs are spent. `hightide repairs --resume` renews them."
    due = (latest.time if latest.state == "dead" else now()) + grace
    unless = (
        "Unless it recovers"
        if slice_.pool.is_multi_host and status.failure == "nodes"
        else "Unless it recovers or is in use"
    )
    return f"{unless}, it is re-created at {in_utc(due)} (repair {repairs + 1} of {budget})."
