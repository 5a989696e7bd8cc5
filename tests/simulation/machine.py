"""The state machine with which Hypothesis makes up histories."""

from collections import Counter
from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis.internal.conjecture import providers
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from tests.simulation.history import MOVES, History

MOST_MOVES = 10


class Windows(RuleBasedStateMachine):
    """Hypothesis chooses the moves. Their details follow from the history's number, so no two histories are alike."""

    def __init__(self, number, counts, failures):
        super().__init__()
        self.history, self.counts, self.failures = History(number), counts, failures
        self.attempt(self.history.begin)

    def attempt(self, function, *arguments):
        """Keep a failure from Hypothesis, which would try to repeat it under another number. Its seed repeats it."""
        try:
            if not self.failures:
                function(*arguments)
        except Exception as error:
            name = self.history.seed
            error.add_note(f"Seed {name}. To replay it: python -m tests.simulation.history {name}")
            self.failures.append(error)

    def teardown(self):
        self.attempt(self.history.settle)
        self.counts.update(self.history.world.counts)


def _rule(name):
    def play(self):
        self.attempt(self.history.play, name)

    play.__name__ = name
    return rule()(play)


for _name in MOVES:
    setattr(Windows, _name, _rule(_name))


@contextmanager
def _same_moves_everywhere():
    """Hypothesis mixes in the numbers that it finds in loaded modules, so any edit would change every history."""
    with patch.object(providers.HypothesisProvider, "_maybe_draw_constant", lambda *_, **__: None):
        yield


@_same_moves_everywhere()
def simulate(histories, first_number, step=1):
    """Play at least this many histories, and count what happened in them.

    Odd ones have a job, every third has windows that close early or start now, every fifth has a fallback, and
    every seventh, from number 3, has host maintenance.
    """
    counts, failures, numbers = Counter(), [], count(first_number, step)
    while (missing := histories - counts["histories"]) > 0:
        options = settings(
            max_examples=min(missing, 25),
            stateful_step_count=MOST_MOVES,
            phases=[Phase.generate],
            database=None,
            deadline=None,
            derandomize=False,
            verbosity=Verbosity.quiet,
            suppress_health_check=list(HealthCheck),
        )
        machine = seed(next(numbers))(lambda: Windows(next(numbers), counts, failures))
        run_state_machine_as_test(machine, settings=options)
        if failures:
            raise failures[0]
    return counts
