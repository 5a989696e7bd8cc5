"""Where the lines and marks of a job's steps over time go, as SVG paths in a box of 1000 by 100."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from hightide.reporting.attempts import AttemptLedger, JobLedger, time_of
from hightide.reporting.ledger import Ledger

WIDTH, HEIGHT = 1000, 100
_TOP, _BOTTOM = 5, 88
"""Of the steps. Restarts are marked below them."""

Point = tuple[datetime, float]


@dataclass(frozen=True)
class Chart:
    lowest: int
    highest: int
    bands: dict[str, str]
    """The areas of incidents and of the drain, by their cause."""
    lines: dict[str, str]
    """By their class in the page, in the order in which they are drawn. None is empty."""


def chart_of(ledger: Ledger, job: JobLedger) -> Chart | None:
    """Draw the counted part of the window. Return None if there is nothing to draw."""
    if not job.steps or ledger.counted_until <= ledger.start:
        return None
    kept = [max(attempt.kept_step, 0) for attempt in job.attempts if attempt.kept_step is not None]
    lowest, highest = min(job.steps + kept), max(job.steps + [step for _, step in _checkpoints(job)])

    def x(time: datetime) -> str:
        return f"{WIDTH * ((time - ledger.start) / (ledger.counted_until - ledger.start)):.2f}"

    def path(points: Sequence[Point]) -> str:
        heights = (_BOTTOM - (_BOTTOM - _TOP) * (step - lowest) / max(highest - lowest, 1) for _, step in points)
        # The line of no length at the end makes a single point show as a dot.
        return "M" + " ".join(f"{x(time)},{y:.2f}" for (time, _), y in zip(points, heights, strict=True)) + "h0"

    bands: dict[str, str] = {}
    for cause, start, end in sorted(set(_bands(ledger, job))):
        bands[cause] = bands.get(cause, "") + f"M{x(start)},0H{x(end)}V{HEIGHT}H{x(start)}z"
    lines = dict.fromkeys(("notice", "restart", "fall", "not_measured", "training", "checkpoint", "lost_progress"), "")
    if ledger.evict_at and ledger.start <= ledger.evict_at <= ledger.counted_until:
        lines["notice"] = f"M{x(ledger.evict_at)},0V{HEIGHT}"
    lines["restart"] = "".join(f"M{x(one.start)},{_BOTTOM + 5}V{HEIGHT}" for one in job.attempts[1:])
    lines["checkpoint"] = "".join(path([point]) for point in _checkpoints(job))
    with_steps = [attempt for attempt in job.attempts if attempt.steps]
    for attempt, following in zip(with_steps, [*with_steps[1:], None], strict=True):
        for kind, points in _lines(attempt, following):
            lines[kind] += path(points)
    return Chart(lowest, highest, bands, {kind: line for kind, line in lines.items() if line})


def _lines(attempt: AttemptLedger, following: AttemptLedger | None) -> Iterator[tuple[str, Sequence[Point]]]:
    """Yield the steps that an attempt kept, those that it lost, and the way back to where the job went on."""
    steps, kept, last = attempt.steps, attempt.kept_step, attempt.steps[-1][1]
    if kept is None:
        yield "not_measured" if attempt.lost_steps is None else "training", steps
        return
    if kept >= last and all(phase.use != "lost_progress" for phase in attempt.phases):
        yield "training", [*steps, (attempt.end, max(min(attempt.checkpoint or 0, kept), last))]
        return
    kept = min(kept, last)
    turn = time_of(steps, kept), max(kept, steps[0][1])
    if kept >= steps[0][1]:
        yield "training", [*(point for point in steps if point[1] < kept), turn]
    yield "lost_progress", [turn, *(point for point in steps if point[1] > kept), (attempt.end, last)]
    if following or kept < last:
        yield "fall", [(attempt.end, last), (attempt.end, max(kept, 0)), *(following.steps[:1] if following else [])]


def _checkpoints(job: JobLedger) -> Iterator[tuple[datetime, int]]:
    """Yield the last checkpoint that each attempt committed itself. The record does not hold the others."""
    for attempt in job.attempts:
        step, steps = attempt.checkpoint, attempt.steps
        if step is not None and steps and step >= steps[0][1]:
            yield attempt.end if step > steps[-1][1] else time_of(steps, step), step


def _bands(ledger: Ledger, job: JobLedger) -> Iterator[tuple[str, datetime, datetime]]:
    names = {name for attempt in job.attempts for name in attempt.slices}
    for incident in ledger.incidents:
        if names.intersection(incident.slices):
            yield incident.cause, incident.start, incident.end or ledger.counted_until
    for slice_ in ledger.slices:
        if slice_.name in names:
            yield from ((span.state, span.start, span.end) for span in slice_.spans if span.state == "draining")
