"""What each job did in a window: its attempts, and how the time of each was spent."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import pairwise
from math import gcd
from typing import Literal

from pydantic import BaseModel

from hightide.state.jobs import Attempt, Ending, JobRecord
from hightide.state.windows import SILENT_AFTER, WindowRecord

Use = Literal["training", "starting", "lost_progress", "idle", "not_measured"]


class Phase(BaseModel):
    use: Use
    start: datetime
    end: datetime


class AttemptLedger(BaseModel):
    number: int
    """Counts the job's attempts on record from 1, through all windows."""
    slices: list[str]
    start: datetime
    end: datetime
    """When it ended, or else when it was last seen."""
    ending: Ending | Literal["running", "continued", "unknown"]
    """`continued`: its pods ran on, as another window's. `unknown`: nobody saw why it ended."""
    steps: list[tuple[datetime, int]]
    checkpoint: int | None
    """The latest committed step: -1 if there was none, and None if that is not known."""
    kept_step: int | None
    """The last step that survived its interruption: -1 if none did, and None if unknown or it was not interrupted."""
    lost_steps: int | None
    """None if that is not known."""
    phases: list[Phase]
    """From its start to its end, whether or not its slices were usable."""


class JobLedger(BaseModel):
    name: str
    """Of its Job or JobSet."""
    job: str
    """Its name in the configuration."""
    attempts: list[AttemptLedger]

    @property
    def steps(self) -> list[int]:
        return [step for attempt in self.attempts for _, step in attempt.steps]


def jobs_of(window: WindowRecord, jobs: Mapping[str, JobRecord]) -> list[JobLedger]:
    """Return the jobs that ran in a window."""
    return [
        JobLedger(name=name, job=job.job, attempts=attempts)
        for name, job in jobs.items()
        if (attempts := _attempts_in(window, job.attempts))
    ]


def time_of(steps: Sequence[tuple[datetime, int]], step: int) -> datetime:
    """Return when a step was made, by a straight line between the samples, and never outside them."""
    for (before, low), (after, high) in pairwise(steps):
        if step < high:
            return before if step <= low else before + (after - before) * ((step - low) / (high - low))
    return steps[-1][0]


def _attempts_in(window: WindowRecord, attempts: Sequence[Attempt]) -> list[AttemptLedger]:
    steps = [step for attempt in attempts for _, step in attempt.steps]
    # Many programs log only every so many steps.
    stride = gcd(*(after - before for before, after in pairwise(steps)))
    return [
        _attempt_ledger(window, number, attempt, attempts[number:], bool(steps), stride)
        for number, attempt in enumerate(attempts, 1)
        if attempt.window == window.id
    ]


def _attempt_ledger(
    window: WindowRecord, number: int, attempt: Attempt, later: Sequence[Attempt], logs_steps: bool, stride: int
) -> AttemptLedger:
    ledger = AttemptLedger(
        number=number,
        slices=attempt.slices,
        start=attempt.began,
        end=max(attempt.ended or attempt.seen, attempt.began),
        ending=attempt.ending or "unknown",
        steps=attempt.steps,
        checkpoint=attempt.checkpoint,
        kept_step=None,
        lost_steps=None,
        phases=[],
    )
    if later and later[0].pod == attempt.pod:
        ledger.ending = "continued"
    elif window.is_unfinished and not (later or attempt.ended or attempt.ending):
        ledger.ending = "running"
    if not attempt.steps:
        is_starting = logs_steps and not attempt.first_step_unread
        ledger.lost_steps = 0 if is_starting else None
        ledger.phases = _phases(ledger, [("starting" if is_starting else "not_measured", ledger.end)])
        return ledger

    turns: list[tuple[Use, datetime]] = [
        ("not_measured" if attempt.first_step_unread else "starting", attempt.steps[0][0])
    ]
    if ledger.ending in ("finished", "running", "continued"):
        ledger.lost_steps = 0
        turns += [("training", _followed_until(attempt, ledger)), ("not_measured", ledger.end)]
    elif (kept := _kept_step(attempt, later, stride)) is None:
        turns += [("not_measured", ledger.end)]
    else:
        first, last = attempt.steps[0][1], attempt.steps[-1][1]
        ledger.kept_step, ledger.lost_steps = kept, max(last - max(kept, first - 1), 0)
        # A pod's last lines may never be read. Those of one that hung were, or the hang would not have been seen.
        kept_until = ledger.end if kept > last and ledger.ending != "hung" else time_of(attempt.steps, kept)
        turns += [("training", kept_until), ("lost_progress", ledger.end)]
    ledger.phases = _phases(ledger, turns)
    return ledger


def _followed_until(attempt: Attempt, ledger: AttemptLedger) -> datetime:
    """Return an attempt's end, or the last reading of its log if it runs and that has long been unreadable."""
    if ledger.ending == "running" and attempt.read and ledger.end - attempt.read > SILENT_AFTER:
        return attempt.read
    return ledger.end


def _kept_step(attempt: Attempt, later: Sequence[Attempt], stride: int) -> int | None:
    """Return the step that the job went on from, or else the one that it can go on from."""
    following = next((one for one in later if one.steps or one.first_step_unread), None)
    if following is None or following.first_step_unread:
        return attempt.checkpoint
    first = following.steps[0][1]
    if attempt.checkpoint is not None and first - stride <= attempt.checkpoint < first:
        return attempt.checkpoint
    return first - 1


def _phases(ledger: AttemptLedger, turns: Sequence[tuple[Use, datetime]]) -> list[Phase]:
    """Lay uses end to end, each until its time. A node's clock may put a step outside its attempt."""
    phases, start = [], ledger.start
    for use, until in turns:
        if (end := min(until, ledger.end)) > start:
            phases.append(Phase(use=use, start=start, end=end))
            start = end
    return phases
