"""Chip-hours lost to failing hosts in 30 simulated days. `python -m benchmarks.goodput` runs this case alone."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache, partial
from statistics import fmean, stdev

from benchmarks.fleet import (
    CHIPS_PER_HOST,
    HOSTS,
    MINUTE,
    Assumptions,
    Fleet,
    failures,
    with_auto_repair,
    with_ideal_operator,
)
from benchmarks.targets import Measured, Target
from benchmarks.watch import Watch
from hightide.spec.values import Json
from hightide.spec.window import Repair

MOST_OF_IDEAL = 1.15
MONTHS = {4: 50, 64: 3}
"""By the number of slices."""
GRACES = (0, 1, 2, 5, 10, 20)
USUAL = Assumptions()
RETURNS = {
    "none returns": replace(USUAL, share_that_returns=0),
    "25% within 5 min": USUAL,
    "25% within 2 min": replace(USUAL, returns_within=2 * MINUTE),
    "50% within 5 min": replace(USUAL, share_that_returns=0.5),
    "50% within 2 min": replace(USUAL, share_that_returns=0.5, returns_within=2 * MINUTE),
}
OTHER_TIMES = {
    "a job that starts in 1 min and saves every minute": replace(USUAL, start=MINUTE, checkpoint_every=MINUTE),
    "pools that take 10 min to delete and to create": replace(USUAL, deletion=10 * MINUTE, creation=10 * MINUTE),
    "a check that takes no time": replace(USUAL, check=0),
    "a check of 3 min": replace(USUAL, check=3 * MINUTE),
}

Contender = Callable[[Fleet], object]


@dataclass(frozen=True)
class Hightide:
    grace: timedelta = Repair().grace
    min_slices: int | None = None

    def __call__(self, fleet: Fleet) -> Watch:
        return Watch(fleet, self.grace, self.min_slices)


def goodput() -> Measured:
    fleets = {f"{slices} slices": _compare(slices, months) for slices, months in MONTHS.items()}
    sweep = {
        name: {f"{grace}m": _of_ideal(Hightide(timedelta(minutes=grace)), assumed) for grace in GRACES}
        for name, assumed in RETURNS.items()
    }
    others = {name: _of_ideal(Hightide(), assumed) for name, assumed in OTHER_TIMES.items()}
    targets = [
        Target(f"loss on {name}, as a multiple of the ideal's", fleet["hightide"]["of_ideal"], MOST_OF_IDEAL)
        for name, fleet in fleets.items()
    ]
    return {"simulated": True, **fleets, "by_grace": sweep, "with_other_times": others}, targets


@cache
def lost(contender: Contender, assumed: Assumptions, slices: int, seed: int) -> float:
    fleet = Fleet(assumed, slices)
    contender(fleet)
    return fleet.lost_chip_hours(failures(assumed, slices, seed))


def _compare(slices: int, months: int) -> Json:
    contenders: dict[str, Contender] = {
        "ideal": with_ideal_operator,
        "ideal without foresight": partial(with_ideal_operator, has_foresight=False),
        "hightide": Hightide(),
        "hightide with min_slices": Hightide(min_slices=slices * 3 // 4),
        "auto-repair": with_auto_repair,
    }
    paid = slices * HOSTS * CHIPS_PER_HOST * USUAL.days * 24
    losses = {name: [lost(one, USUAL, slices, seed) for seed in range(months)] for name, one in contenders.items()}
    rows = {name: _row(loss, losses["ideal"], paid) for name, loss in losses.items()}
    count = fmean(len(failures(USUAL, slices, seed)) for seed in range(months))
    return {"months": months, "failures_a_month": count, **rows}


def _row(losses: list[float], ideals: list[float], paid: float) -> Json:
    ratio = sum(losses) / sum(ideals)
    spread = stdev(loss - ratio * ideal for loss, ideal in zip(losses, ideals, strict=True))
    return {
        "chip_hours": fmean(losses),
        "percent_of_paid": 100 * fmean(losses) / paid,
        "of_ideal": ratio,
        "standard_error_percent": 100 * spread / len(losses) ** 0.5 / fmean(losses),
    }


def _of_ideal(contender: Contender, assumed: Assumptions) -> float:
    """Return the loss on four slices, as a multiple of the ideal operator's."""
    seeds = range(MONTHS[4])
    loss, ideal = (sum(lost(one, assumed, 4, seed) for seed in seeds) for one in (contender, with_ideal_operator))
    return loss / ideal


if __name__ == "__main__":
    figures, targets = goodput()
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 3))
    print(json.dumps(rounded, indent=2), *(target.verdict("goodput") for target in targets), sep="\n")
