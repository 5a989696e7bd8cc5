"""Goodput: what a slice's usable chip-hours were spent on."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from pydantic import BaseModel

from hightide.reporting.attempts import JobLedger, Use
from hightide.state.windows import WindowRecord
from hightide.windows.spans import USABLE, Span

USES: dict[Use, str] = {
    "training": "training",
    "starting": "starting or restoring",
    "lost_progress": "progress lost",
    "idle": "idle",
    "not_measured": "not measured",
}
_PRECEDENCE: tuple[Use, ...] = ("training", "lost_progress", "starting", "not_measured", "idle")
"""Where jobs overlap, the first of these counts. Idle is last, as it is seen only once a minute."""


class Goodput(BaseModel):
    """Chip-hours that add up to the usable ones."""

    training: float = 0
    starting: float = 0
    lost_progress: float = 0
    idle: float = 0
    not_measured: float = 0

    @property
    def parts(self) -> dict[Use, float]:
        return {use: getattr(self, use) for use in USES}

    @property
    def measured(self) -> float:
        return self.training + self.starting + self.lost_progress + self.idle


def total_of(goodputs: Sequence[Goodput]) -> Goodput:
    return Goodput(**{use: sum(goodput.parts[use] for goodput in goodputs) for use in USES})


def goodput_of(
    window: WindowRecord, name: str, spans: Sequence[Span], jobs: Sequence[JobLedger]
) -> tuple[Goodput, float]:
    """Return how a slice's usable chip-hours were spent, and its chip-hours of training during the drain."""
    attempts = (attempt for job in jobs for attempt in job.attempts if name in attempt.slices)
    claims = [(phase.use, phase.start, phase.end) for attempt in attempts for phase in attempt.phases]
    claims += [("idle", idle.start, idle.end) for idle in window.idle.get(name, [])]

    def chip_hours(*states: str) -> dict[str, float]:
        times = _time_by_use([span for span in spans if span.state in states], claims)
        return {use: window.slices[name] * (time / timedelta(hours=1)) for use, time in times.items()}

    return Goodput(**chip_hours(*USABLE)), chip_hours("draining")["training"]


def _time_by_use(spans: Sequence[Span], claims: Sequence[tuple[Use, datetime, datetime]]) -> dict[Use, timedelta]:
    """Give each moment of the spans to exactly one use."""
    changes = defaultdict[datetime, list[tuple[str, int]]](list)
    for key, start, end in [*claims, *(("span", span.start, span.end) for span in spans)]:
        if start < end:
            changes[start].append((key, 1))
            changes[end].append((key, -1))
    times, active = dict.fromkeys(USES, timedelta()), Counter[str]()
    for start, end in pairwise(sorted(changes)):
        for key, change in changes[start]:
            active[key] += change
        if active["span"]:
            times[next((use for use in _PRECEDENCE if active[use]), "not_measured")] += end - start
    return times
