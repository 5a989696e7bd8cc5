"""The one loop: observe, wait while busy, make one change, observe again."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal

from hightide.cloud.cloud import Cloud, in_thread
from hightide.cloud.errors import (
    Blocked,
    Broken,
    Busy,
    Denied,
    HightideError,
    Invalid,
    NoCapacity,
    NotFound,
    Refused,
    Transient,
    is_stockout,
)
from hightide.cloud.operations import Operation
from hightide.cloud.sharing import NoSlot
from hightide.resources.base import OWNER_LABEL, Change, Resource
from hightide.resources.deletions import is_being_deleted
from hightide.resources.losses import Loss, listed
from hightide.spec.problems import option
from hightide.spec.values import Json
from hightide.state.checks import Check

TRANSIENT_ERRORS_IN_A_ROW = 8
BLOCKED_MINUTES = 8
SAME_WRITE_TIMES = 6


@dataclass(frozen=True)
class Assessment:
    state: Literal["absent", "missing", "elsewhere", "foreign", "busy", "broken", "drifted", "ready"]
    seen: Json | None = None
    changes: Sequence[Change] = ()
    detail: str = ""


class Outcome:
    """How a step ended, and what a task returns.

    It is a plain class: Prefect links each field of a dataclass to its task, and draws an edge for an equal string.
    """

    def __init__(
        self, state: str, detail: str = "", checks: Sequence[Check] = (), left_out: Sequence[str] = ()
    ) -> None:
        self.state = state
        self.detail = detail
        self.checks = checks
        self.left_out = left_out
        """Changes that an unattended run did not make, each with its reason."""

    def __repr__(self) -> str:
        return f"Outcome({self.state!r}, {self.detail!r})"

    @property
    def ok(self) -> bool:
        return self.state not in ("failed", "blocked")


def assess(resource: Resource, cloud: Cloud) -> Assessment:
    """Compare a resource with the cloud. `plan` shows the result, and `ensure` acts on it."""
    seen = resource.observe(cloud)
    if seen is None:
        if resource.attached:
            return Assessment("missing", detail=resource.why_missing(cloud))
        reason = resource.why_not_here(cloud)
        return Assessment("elsewhere", detail=reason) if reason else Assessment("absent")
    if resource.attached:
        reason = resource.why_unusable(cloud, seen)
        return Assessment("foreign", seen, detail=reason) if reason else Assessment("ready", seen)
    if not resource.is_ours(cloud, seen):
        remedy = "set `existing: true` to use it, or pick another name" if resource.holds_data else "pick another name"
        return Assessment(
            "foreign", seen, detail=f"it already exists, without this cluster's `{OWNER_LABEL}` label; {remedy}"
        )
    if resource.is_busy(seen):
        return Assessment("busy", seen)
    if fault := resource.fault(seen):
        return Assessment("broken", seen, detail=fault)
    changes = resource.changes(cloud, seen)
    return Assessment("drifted" if changes else "ready", seen, changes)


def describe(change: Change) -> str:
    return ", ".join(f"{one.path} is {one.found!r}, not {one.wanted!r}" for one in change.differences)


def fixed_at_creation(resource: Resource) -> str:
    """Say what to do about a field that cannot be updated."""
    if resource.holds_data:
        return "cannot be changed in place; it holds data, so undo the change or use another name"
    return f"cannot be changed in place; to re-create it, give {option('replace', resource.name)}"


def kept_for_its_claims(loss: Loss) -> str:
    return f"the data in {listed(loss.claims)} would go with it; `hightide up --delete-data` deletes it"


@dataclass
class Reconciler:
    cloud: Cloud
    report: Callable[[str, str, str], None]
    permit: Callable[[Sequence[str]], None]
    """Raises Refused unless pods on these node pools may be stopped."""
    kubernetes_patience: float
    """Real seconds to wait for a webhook, a CRD or a finalizer."""
    unattended: bool = False
    """With nobody to ask, a change that needs permission or that Google refuses is left out, and the run goes on."""
    evict: bool = False
    delete_data: bool = False

    def permit_change(self, change: Change) -> None:
        """Raise Refused unless the user has allowed all that the change would stop or delete."""
        if change.restarts:
            self.permit(change.restarts)
        if refusal := change.loss().refusal(self.evict, self.delete_data):
            raise Refused(refusal)

    async def ensure(self, resource: Resource) -> Outcome:
        writes: Counter[str] = Counter()
        declined: dict[str, str] = {}

        async def step() -> Outcome | None:
            found = await in_thread(assess, resource, self.cloud)
            match found.state:
                case "missing":
                    raise NotFound(found.detail)
                case "elsewhere" | "foreign":
                    raise Refused(found.detail)
                case "broken":
                    raise (NoCapacity if is_stockout(found.seen or {}) else Broken)(found.detail)
                case "busy":
                    raise Busy("another operation is running on it")
                case "absent":
                    await self._write(resource, writes, "creating", "", lambda: resource.create(self.cloud))
                    return None
            if not (writes or resource.attached) and await in_thread(is_being_deleted, self.cloud, found.seen or {}):
                raise Busy("an earlier run's deletion is still under way")
            changes = [change for change in found.changes if change.fields not in declined]
            due, refusals = await in_thread(self._permitted, resource, changes, "creating" in writes)
            if due and due.apply:
                try:
                    await self._write(resource, writes, "updating", due.fields, due.apply)
                except (Invalid, Denied, Broken, NoCapacity) as refusal:
                    if due.essential or not self.unattended:
                        raise
                    declined[due.fields] = f"{due.fields} could not be updated: {refusal}"
                return None
            refusals += declined.values()
            remark = await in_thread(resource.confirm, self.cloud)
            state = "created" if "creating" in writes else "updated" if writes else "unchanged"
            detail = "; ".join(filter(None, [remark, *refusals]))
            return Outcome("attached" if resource.attached else state, detail, left_out=refusals)

        return await self._persist(resource, step)

    async def remove(self, resource: Resource, wait: bool = True) -> Outcome:
        """Delete a resource, if it is ours. Without `wait`, return once Google has accepted the request."""
        writes: Counter[str] = Counter()

        async def step() -> Outcome | None:
            seen = await in_thread(resource.observe, self.cloud)
            if seen is None:
                return Outcome("deleted" if writes else "absent")
            if resource.attached or not await in_thread(resource.is_ours, self.cloud, seen):
                return Outcome("untouched", "hightide did not create it for this cluster")
            if reason := await in_thread(resource.reason_to_keep, self.cloud, seen):
                return Outcome("kept", reason)
            if resource.is_busy(seen):
                raise Busy("another operation is running on it")
            loss = await in_thread(resource.lost_by_deleting, self.cloud, seen)
            if loss.claims and not self.delete_data:
                return Outcome("kept", kept_for_its_claims(loss))
            if refusal := loss.refusal(self.evict, self.delete_data):
                raise Refused(refusal)
            if resource.stops_pods_on:
                await in_thread(self.permit, resource.stops_pods_on)
            try:
                await self._write(resource, writes, "deleting", "", lambda: resource.delete(self.cloud, seen), wait)
            except NotFound:
                raise Blocked("Google lists it, but answers its deletion with 404") from None
            return None if wait else Outcome("deleting")

        return await self._persist(resource, step)

    def _permitted(self, resource: Resource, changes: Sequence[Change], new: bool) -> tuple[Change | None, list[str]]:
        refusals: list[str] = []
        for change in sorted(changes, key=lambda change: change.apply is not None):
            try:
                if change.apply is None:
                    raise Refused(f"{describe(change)}, which {fixed_at_creation(resource)}")
                self.permit_change(change)
                return change, refusals
            except Refused as refusal:
                # What Google has just made of our own request is no reason to stop.
                if not (self.unattended or new):
                    raise
                refusals.append(str(refusal))
        return None, refusals

    async def _write(
        self,
        resource: Resource,
        writes: Counter[str],
        verb: str,
        fields: str,
        write: Callable[[], Operation | None],
        wait: bool = True,
    ) -> None:
        what = f"{verb} {fields}".strip()
        if writes[what] >= SAME_WRITE_TIMES:
            raise Invalid(f"it still differs after {what} {SAME_WRITE_TIMES} times")
        # Reads can lag behind a write.
        await asyncio.sleep(self.cloud.connection.scaled(5) * writes[what] ** 2)
        slot = self.cloud.pool_operations.slot() if resource.kind == "node_pool" else nullcontext(lambda: None)
        with slot as accepted:
            self.report(resource.key, verb, fields)
            operation = await in_thread(write)
            accepted()
            began = time.monotonic()
            while wait and operation and not await in_thread(operation):
                pause = self._pause(began, self._deadline(resource), "its operation is still running", 0.25)
                await asyncio.sleep(pause)
        writes[what] += 1

    async def _persist(self, resource: Resource, step: Callable[[], Awaitable[Outcome | None]]) -> Outcome:
        errors, waiting = 0, dict[bool, float]()
        while True:
            try:
                if outcome := await step():
                    return outcome
                errors = 0
                waiting.clear()
            except Transient:
                errors += 1
                if errors >= TRANSIENT_ERRORS_IN_A_ROW:
                    raise
                await asyncio.sleep(self.cloud.connection.scaled(min(0.5 * 2**errors, 30)))
            except (Busy, Blocked) as obstacle:
                self.report(resource.key, "waiting", str(obstacle))
                errors, busy = 0, isinstance(obstacle, Busy)
                since = waiting.setdefault(busy, time.monotonic())
                patience = self._deadline(resource) if busy else self.cloud.connection.scaled(BLOCKED_MINUTES * 60, 5)
                patience = self.kubernetes_patience if resource.in_cluster else patience
                sleep = self.cloud.pool_operations.turn if isinstance(obstacle, NoSlot) else asyncio.sleep
                await sleep(self._pause(since, patience, str(obstacle), 2))

    def _deadline(self, resource: Resource) -> float:
        return self.cloud.connection.scaled(resource.timeout_minutes * 60, at_least=300)

    def _pause(self, since: float, patience: float, reason: str, shortest: float) -> float:
        waited = time.monotonic() - since
        if waited > patience:
            raise HightideError(f"gave up after {waited:.0f} s: {reason}")
        # Slower as the wait grows, so that noticing its end is less than a percent late.
        return min(max(waited / 160, self.cloud.connection.scaled(shortest, 0.03)), 5)
