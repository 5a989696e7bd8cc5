"""Judging measured speeds against their peers and the user's floors. These functions read nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median, median_high
from typing import Self

from hightide.spec.performance import Performance
from hightide.spec.values import Json
from hightide.state.checks import Check


@dataclass(frozen=True)
class Measure:
    key: str
    """Its name in a check's `found`. With `min_` before it, the name of its floor."""
    title: str
    unit: str
    is_of_hosts: bool = True
    """Otherwise it is the whole slice's, and depends on its topology."""

    def text(self, figure: float) -> str:
        return f"{figure:,.0f} {self.unit}" if figure >= 100 else f"{figure:.3g} {self.unit}"


KIND = "performance"
MATMUL = Measure("tflops", "matrix multiply", "TFLOP/s")
MEMORY = Measure("memory_gbps", "memory", "GB/s")
ALL_REDUCE = Measure("all_reduce_gbps", "all-reduce", "GB/s", is_of_hosts=False)
ALL_GATHER = Measure("all_gather_gbps", "all-gather", "GB/s")
MEASURES = {measure.key: measure for measure in (MATMUL, MEMORY, ALL_REDUCE, ALL_GATHER)}

Figures = dict[Measure, dict[str, float]]
"""By node, or by the slice's name."""


@dataclass(frozen=True)
class Spread:
    """What the record keeps of one measure on one slice, whatever its size."""

    median: float
    lowest: float
    slowest: list[str]
    """Who had the lowest figure. The nodes of a pair share theirs."""
    zone: str
    """Of the slowest."""
    count: int

    @classmethod
    def of(cls, figures: Mapping[str, float], zones: Mapping[str, str]) -> Self:
        lowest = min(figures.values())
        slowest = sorted(name for name, figure in figures.items() if figure == lowest)[:2]
        return cls(median_high(figures.values()), lowest, slowest, zones.get(slowest[0], ""), len(figures))

    @property
    def figures(self) -> list[float]:
        """A figure for each host, the lowest first. The median stands for all the others."""
        return [self.lowest, *[self.median] * (self.count - 1)]


def spreads_in(found: object) -> dict[Measure, Spread]:
    """Read the `found` of a performance check."""
    kept: Json = found if isinstance(found, dict) else {}
    return {measure: Spread(**kept[key]) for key, measure in MEASURES.items() if key in kept}


@dataclass(frozen=True)
class Slow:
    measure: Measure
    subject: str
    figure: float
    against: float
    is_floor: bool

    def __str__(self) -> str:
        measure = self.measure
        against = f"the floor `min_{measure.key}` of" if self.is_floor else "its peers' median of"
        return f"{measure.title} at {measure.text(self.figure)}, against {against} {measure.text(self.against)}"


@dataclass(frozen=True)
class Standard:
    """What a slice's figures are held to."""

    settings: Performance
    peers: Mapping[Measure, Sequence[float]]
    """The figures of the other slices that are like it."""

    def judge(self, measure: Measure, subject: str, figure: float, beside: Iterable[float] = ()) -> Slow | None:
        """Say how a figure falls short, if it does. `beside` are those of the slice's other hosts."""
        floor: float | None = getattr(self.settings, f"min_{measure.key}")
        if floor and figure < floor:
            return Slow(measure, subject, figure, floor, is_floor=True)
        peers = [*beside, *self.peers.get(measure, ())]
        if peers and figure < self.settings.min_share_of_median * median(peers):
            return Slow(measure, subject, figure, median(peers), is_floor=False)
        return None

    def slow(self, figures: Figures) -> Iterator[Slow]:
        for measure, by_subject in figures.items():
            for subject, figure in sorted(by_subject.items(), key=lambda item: item[1]):
                beside = (other for name, other in by_subject.items() if name != subject)
                if (found := self.judge(measure, subject, figure, beside)) is None:
                    break
                yield found


def in_words(checks: Iterable[Check]) -> str:
    """Give the median of each measure over these slices, and the lowest figure where that differs."""
    figures: dict[Measure, list[float]] = {}
    for check in checks:
        for measure, spread in spreads_in(check.found).items():
            figures.setdefault(measure, []).extend(spread.figures)
    words = []
    for measure, found in figures.items():
        middle, lowest = measure.text(median_high(found)), measure.text(min(found))
        words.append(f"{measure.title} {middle}" + f" (lowest {lowest})" * (lowest != middle))
    return ", ".join(words)


def warnings_in(checks: Iterable[Check]) -> list[str]:
    """Say what the checks that passed have to remark, such as a figure under a published one."""
    warned = [check for check in checks if check.kind == KIND and check.status == "passed" and check.reason]
    more = f" {len(warned) - 1} more slice(s) have a warning." * (len(warned) > 1)
    return [f"Warning: in {check.target}, {check.reason}.{more}" for check in warned[:1]]
