"""How a run ended, for the terminal, `--json` and Prefect's artifact alike."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from pydantic import BaseModel, Field

from hightide.checks import speeds
from hightide.cloud.errors import HightideError
from hightide.planning.changes import NO_SUB_BLOCK
from hightide.planning.steps import Plan, PoolStep, SliceStep
from hightide.reporting.cost import Cost, cost_of
from hightide.resources.inventory import KINDS
from hightide.resources.loop import Outcome
from hightide.resources.volumes import StaticVolume
from hightide.session import Session
from hightide.state.checks import Check
from hightide.windows.facts import read_health
from hightide.windows.health import Health
from hightide.windows.words import some

_EXIT_STATUS = {"failed": 1, "degraded": 3, "incomplete": 3}


class Line(BaseModel):
    kind: str
    name: str
    state: str
    detail: str = ""

    @classmethod
    def of(cls, key: str, state: str, detail: str = "") -> "Line":
        kind, _, name = key.partition("/")
        return cls(kind=kind, name=name, state=state, detail=detail)


class Summary(BaseModel):
    status: str
    checks: list[Check] = Field(default_factory=list)
    resources: list[Line] = Field(default_factory=list)
    preflight: list[Check] = Field(default_factory=list)
    kept: list[Line] = Field(default_factory=list)
    remaining: list[Line] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    cost: Cost | None = None
    """What the accelerators will cost, from the runs that create or book them."""
    did_nothing: bool = Field(default=False, exclude=True)
    """Such a run does not replace the summary of an earlier one."""

    @property
    def costs(self) -> dict[str, Cost]:
        """By title."""
        return {"Cost": self.cost} if self.cost else {}

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS.get(self.status, 0)

    @property
    def problems(self) -> list[str]:
        failed = [f"{line.kind}/{line.name}: {line.detail}" for line in self.resources if line.state == "failed"]
        failed += [
            f"{check.kind} of {check.target}: {check.reason}"
            for check in self.preflight + self.checks
            if check.status == "failed"
        ]
        return failed or [f"{line.kind}/{line.name} remains: {line.detail}" for line in self.remaining]


class Phase(BaseModel):
    name: str
    flow: str
    time: datetime


class Booked(BaseModel):
    id: str
    pools: list[str]
    phases: list[Phase]
    cost: Cost | None = None

    @property
    def timetable(self) -> list[tuple[str, str]]:
        daily = [phase for phase in self.phases if phase.flow == "preflight"]
        rows = [(phase.name, f"{phase.time:%a %Y-%m-%d %H:%M:%S} UTC") for phase in self.phases if phase not in daily]
        return [("preflight", f"daily from {daily[0].time:%a %Y-%m-%d %H:%M} UTC"), *rows] if daily else rows


class Schedule(Summary):
    windows: list[Booked] = Field(default_factory=list)
    no_worker: str = ""
    """Why no worker will start the runs, if none will."""

    @property
    def costs(self) -> dict[str, Cost]:
        """Windows that cost the same share one."""
        found = {f"Cost of window {window.id}": window.cost for window in self.windows if window.cost}
        if self.cost and all(cost == self.cost for cost in found.values()):
            return {"Cost" + " of each window" * (len(found) > 1): self.cost}
        return found

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS["degraded"] if self.no_worker else super().exit_status

    @property
    def problems(self) -> list[str]:
        return (
            [f"The window is booked, but nothing will run it. {self.no_worker}"] if self.no_worker else super().problems
        )


class CheckFailed(HightideError):
    """Fails the task of a check, and carries what it found."""

    def __init__(self, checks: Sequence[Check]) -> None:
        super().__init__(checks)
        self.checks = list(checks)

    def __str__(self) -> str:
        return next(check.reason for check in self.checks if check.status == "failed")


class RunFailed(HightideError):
    """What a flow raises when its summary says failed, degraded or incomplete."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        return "\n".join(self.summary.problems) or " ".join(self.summary.notes) or self.summary.status


def figures(check: Check) -> str:
    """Say what a check found, in a few words."""
    if check.kind == speeds.KIND:
        return speeds.in_words([check])
    if isinstance(found := check.found, dict) and check.kind == "fio":
        return (
            "read {read_mibps:,.0f} MiB/s, write {write_mibps:,.0f} MiB/s, {iops:,} IOPS, p99 {latency_ms:g} ms".format(
                **found
            )
        )
    return "" if found is None else f"{found} of {check.expected}{' devices' * (check.kind == 'device-count')}"


def lines(outcomes: Mapping[str, Outcome]) -> list[Line]:
    """List the resources, and any other step that failed for a reason that is not among the checks."""
    found = ((Line.of(key, outcome.state, outcome.detail), outcome) for key, outcome in outcomes.items())
    return [line for line, outcome in found if line.kind in KINDS or (line.state == "failed" and not outcome.checks)]


async def summarize_run(session: Session, plan: Plan, outcomes: Mapping[str, Outcome]) -> Summary:
    """Sum up a plan's run, with the judge's word on each paid slice that no step has failed."""
    paid = [step for step in plan.device_counts if outcomes[step.key].ok and step.slice.pool.is_paid_capacity]
    empty = [step.slice.name for step in paid if not (step.slice.nodes or step.slice.pool.scales)]
    summary = await _judged(session, plan, outcomes, [step for step in paid if step.slice.name not in empty])
    if empty:
        summary.status = "failed" if summary.status == "failed" else "degraded"
        summary.notes.append(f"No machine runs in {some(empty)}, whose size is 0 nodes, so nothing was checked there.")
    summary.notes += speeds.warnings_in(summary.checks)
    summary.cost = cost_of(session.config, session.window)
    return summary


async def _judged(session: Session, plan: Plan, outcomes: Mapping[str, Outcome], passed: list[SliceStep]) -> Summary:
    if not passed:
        return summarize(plan, outcomes)
    verdicts = (await session.save()).verdicts
    # A slice that passed early may since have been found slow, beside those that came later.
    for step in passed:
        if outcomes[step.key].state == "passed" and (verdict := verdicts.get(step.key)) and verdict.failed:
            outcome = Outcome("failed", str(CheckFailed(verdict.checks)), verdict.checks)
            session.report(step.key, outcome.state, outcome.detail)
            outcomes = {**outcomes, step.key: outcome}
    passed = [step for step in passed if outcomes[step.key].ok]
    healths = await read_health(session, [step.slice for step in passed])
    not_ready = {
        step.key: health
        for step, health in zip(passed, healths, strict=True)
        if not (health.is_ready or (health.facts.scales and health.state == "starting"))
    }
    failures = {key: Outcome("failed", _why_not_ready(health)) for key, health in not_ready.items()}
    summary = summarize(plan, {**outcomes, **failures})
    summary.checks = [check for outcome in outcomes.values() for check in outcome.checks]
    is_passing = any(health.is_taken or health.state == "maintenance" for health in not_ready.values())
    if is_passing and summarize(plan, outcomes).status != "failed":
        summary.status = "degraded"
    return summary


def _why_not_ready(health: Health) -> str:
    return health.reason if health.state == "maintenance" else f"it is {health.state}: {health.reason}"


def _storage_warnings(plan: Plan, outcomes: Mapping[str, Outcome]) -> list[str]:
    """List the remarks on storage that works, but not as well as new storage would."""
    keys = [one.key for one in plan.resources if one.subject == "storage" or isinstance(one, StaticVolume)]
    remarked = {key: outcomes[key] for key in keys if key in outcomes and outcomes[key].detail}
    return [f"Warning: {key}: {one.detail}." for key, one in remarked.items() if one.ok and not one.left_out]


def summarize(plan: Plan, outcomes: Mapping[str, Outcome]) -> Summary:
    """Sum up a plan's run. It is `degraded` when some slices are good, and all that failed is other slices."""
    on_slices = (step for step in plan.steps if isinstance(step, PoolStep | SliceStep))
    slice_of = {step.key: step.slice.name for step in on_slices if step.slice.pool.is_paid_capacity}
    unplaced = {f"node_pool/{slice_.name}": slice_.name for slice_ in plan.unplaced}
    slice_of |= unplaced
    outcomes = {**outcomes, **dict.fromkeys(unplaced, Outcome("failed", NO_SUB_BLOCK))}
    failed = {slice_of.get(key) for key, outcome in outcomes.items() if not outcome.ok}
    return Summary(
        status="ready" if not failed else "degraded" if failed < {*slice_of.values()} else "failed",
        checks=[check for outcome in outcomes.values() for check in outcome.checks],
        resources=lines(outcomes),
        kept=[
            Line.of(resource.key, "kept", "no longer configured; it holds data and goes on billing")
            for resource in plan.kept
        ],
        notes=[
            *(f"Left as it is: {key}: {text}" for key, outcome in outcomes.items() for text in outcome.left_out),
            *_storage_warnings(plan, outcomes),
        ],
        did_nothing=all(outcome.state in ("unchanged", "attached") for outcome in outcomes.values()),
    )
