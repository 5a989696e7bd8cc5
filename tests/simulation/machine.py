"""The state machine with which Hypothesis makes up histories."""

from collections import Counter
from itertools import count

from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from tests.simulation.history import MOVES, History

MOST_MOVES = 10


class Found(BaseException):
    """Carries a failure past Hypothesis, which would play it again. The history's own seed does that."""


class Windows(RuleBasedStateMachine):
    """Hypothesis chooses the moves. Their details follow from the history's number, so no two histories are alike."""

    def __init__(self, number, counts):
        super().__init__()
        self.history, self.counts = History(number), counts

    def attempt(self, function, *arguments):
        try:
            function(*arguments)
        except Exception as error:
            history, self.history = self.history, None
            error.add_note(f"Seed {history.seed}. To replay it: python -m tests.simulation.history {history.seed}")
            raise Found from error

    def teardown(self):
        if self.history:
            self.attempt(self.history.settle)
            self.counts.update(self.history.world.counts)


def _rule(name):
    def play(self):
        self.attempt(self.history.play, name)

    play.__name__ = name
    return rule()(play)


for _name in MOVES:
    setattr(Windows, _name, _rule(_name))


def simulate(histories, first_number):
    """Play at least this many histories, and count what happened in them."""
    counts, numbers = Counter(), count(first_number)
    while (missing := histories - counts["histories"]) > 0:
        options = settings(
            max_examples=min(missing, 100),
            stateful_step_count=MOST_MOVES,
            phases=[Phase.generate],
            database=None,
            deadline=None,
            derandomize=False,
            verbosity=Verbosity.quiet,
            suppress_health_check=list(HealthCheck),
        )
        try:
            run_state_machine_as_test(seed(next(numbers))(lambda: Windows(next(numbers), counts)), settings=options)
        except Found as found:
            raise found.__cause__ from None
    return counts
