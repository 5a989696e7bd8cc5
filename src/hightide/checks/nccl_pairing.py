"""Decides which nodes run an all-gather together, and which node is to blame. These functions read nothing."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from hightide.checks.runner import Failure
from hightide.checks.speeds import ALL_GATHER, Slow, Standard

WRONG = "wrong-result"
RETRIED = ("crash", "sockets", "logs", "job", WRONG)
"""Causes that another run may clear, or trace to one node. The others have had their time in the Runner."""
_ROUNDS_ONCE_FAILED = 4

Pair = tuple[str, str]


@dataclass(frozen=True)
class Trial:
    """One run of one pair. It has either a figure or a failure."""

    pair: Pair
    figure: float | None = None
    failure: Failure | None = None

    def partner_of(self, node: str) -> str:
        return self.pair[self.pair[0] == node]


class Pairing:
    """What the trials so far say of each node. A pair is as slow as its slower node, so one good trial clears both."""

    def __init__(self, zones: Collection[Sequence[str]], trials: Sequence[Trial], standard: Standard) -> None:
        """`zones` has the nodes of each zone. A node that is alone in its zone has no partner."""
        self._zones = [zone for zone in zones if len(zone) > 1]
        self._all, self._standard = trials, standard
        self._trials: dict[str, list[Trial]] = {node: [] for zone in self._zones for node in zone}
        self.figures: dict[str, float] = {}
        for trial in trials:
            for node in (node for node in trial.pair if node in self._trials):
                self._trials[node].append(trial)
                if trial.figure is not None:
                    self.figures[node] = max(trial.figure, self.figures.get(node, 0))
        self._good = set(self._fast_nodes())

    def _fast_nodes(self) -> Iterator[str]:
        """One slow node in four lowers half of the figures, so these are held to the upper quartile, not the median."""
        ordered = sorted(self.figures.values())
        for node, figure in self.figures.items():
            least = self._standard.settings.min_share_of_median * ordered[math.ceil(0.75 * (len(ordered) - 1))]
            if figure >= least and not self._standard.judge(ALL_GATHER, node, figure):
                yield node

    def next_round(self, rounds: int) -> list[Pair]:
        """Return the pairs to run at once after so many rounds; none when the verdict is in."""
        if self._final_failures() or (rounds >= _ROUNDS_ONCE_FAILED and any(self.verdict())):
            return []
        return [pair for zone in self._zones for pair in self._pairs_in(zone)]

    def _pairs_in(self, zone: Sequence[str]) -> Iterator[Pair]:
        good = [node for node in zone if node in self._good]
        waiting = [node for node in zone if node not in self._good and not self._is_settled(node, bool(good))]
        waiting.sort(key=lambda node: len(self._trials[node]))
        if not waiting:
            yield from self._third_side(zone)
        elif good:
            good.sort(key=lambda node: -self.figures[node])
            for node in waiting[: len(good)]:
                yield node, self._take_partner(node, good)
        else:
            others = [node for node in zone if node not in waiting]
            while waiting:
                node = waiting.pop(0)
                if partners := waiting or others:
                    yield node, self._take_partner(node, partners)

    def _third_side(self, zone: Sequence[str]) -> Iterator[Pair]:
        """Any two pairs of three nodes share a node. If it is slow, and there are no peers, only the third shows it."""
        if len(zone) == len(self._trials) == 3 and not self._standard.peers.get(ALL_GATHER):
            sides = [(zone[0], zone[1]), (zone[0], zone[2]), (zone[1], zone[2])]
            unmet = [pair for pair in sides if pair[1] not in self._partners(pair[0])]
            yield from unmet[:1] if self._good == set(zone) else []

    def _take_partner(self, node: str, free: list[str]) -> str:
        """Remove and return the first of `free` that the node has not met, or else the first."""
        met = self._partners(node)
        return free.pop(next((index for index, other in enumerate(free) if other not in met), 0))

    def _partners(self, node: str) -> list[str]:
        return [trial.partner_of(node) for trial in self._trials[node]]

    def _is_settled(self, node: str, has_good: bool) -> bool:
        """Return whether the node did badly twice in the same way, the last time beside a good node if there is one."""
        trials = self._trials[node]
        alike = [trial for trial in trials if (trial.failure is None) == (trials[-1].failure is None)]
        return len(alike) > 1 and (not has_good or trials[-1].partner_of(node) in self._good)

    def _final_failures(self) -> list[Failure]:
        return [trial.failure for trial in self._all if trial.failure and trial.failure.cause not in RETRIED]

    def verdict(self) -> tuple[list[Slow], list[Failure]]:
        slow: list[Slow] = []
        failures = self._final_failures()
        blamed = set()
        for node, is_singled_out in self._settled():
            last = self._trials[node][-1]
            if last.failure:
                blamed.add(node)
                again = f"{node} failed twice, the second time beside the good node {last.partner_of(node)}: "
                failures.append(replace(last.failure, message=again * is_singled_out + last.failure.message))
                continue
            beside = (figure for other, figure in self.figures.items() if other != node)
            if found := self._standard.judge(ALL_GATHER, node, self.figures[node], beside):
                slow.append(found)
        # Wrong values come and go, so a good run afterwards does not clear them.
        unexplained = (trial.failure for trial in self._all if not blamed.intersection(trial.pair))
        failures += [failure for failure in unexplained if failure and failure.cause == WRONG]
        return slow, list(dict.fromkeys(failures))

    def _settled(self) -> Iterator[tuple[str, bool]]:
        """Yield the bad nodes that need no more runs, each with whether it was last beside a good one."""
        for zone in self._zones:
            has_good = not self._good.isdisjoint(zone)
            yield from ((n, has_good) for n in zone if n not in self._good and self._is_settled(n, has_good))

    @property
    def unsettled(self) -> list[str]:
        """The nodes that are neither cleared nor blamed, as the slice failed before their turn."""
        known = self._good | {node for node, _ in self._settled()}
        return [node for node in self._trials if node not in known]
