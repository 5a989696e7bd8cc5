"""The state machine with which Hypothesis makes up histories."""

from collections import Counter

from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.simulation.history import MOVES, History

MOST_MOVES = 14


class Found(BaseException):
    """Carries a failure past Hypothesis, which would play it again. The history's own seed does that."""


class Windows(RuleBasedStateMachine):
    """Hypothesis chooses the moves. Their details follow from one number, as drawing them would double the time."""

    history = None

    def __init__(self, counts, played):
        super().__init__()
        self.counts, self.played = counts, played

    @initialize(number=st.binary(min_size=4, max_size=4))
    def begin(self, number):
        self.history = History(int.from_bytes(number))

    def attempt(self, function, *arguments):
        try:
            function(*arguments)
        except Exception as error:
            history, self.history = self.history, None
            error.add_note(f"Seed {history.seed}. To replay it: python -m tests.simulation.history {history.seed}")
            raise Found from error

    def teardown(self):
        if self.history and self.history.seed not in self.played:
            history = self.history
            self.attempt(history.settle)
            self.played.add(history.seed)
            self.counts.update(history.world.counts)


def _rule(name):
    def play(self):
        self.attempt(self.history.play, name)

    play.__name__ = name
    return rule()(play)


for _name in MOVES:
    setattr(Windows, _name, _rule(_name))


def simulate(histories, first_seed):
    """Play at least this many different histories, and count what happened in them."""
    counts, played, number = Counter(), set(), first_seed
    while missing := max(histories - len(played), 0):
        options = settings(
            max_examples=min(missing + 1, 100),
            stateful_step_count=MOST_MOVES + 1,
            phases=[Phase.generate],
            database=None,
            deadline=None,
            derandomize=False,
            verbosity=Verbosity.quiet,
            suppress_health_check=list(HealthCheck),
        )
        try:
            run_state_machine_as_test(seed(number)(lambda: Windows(counts, played)), settings=options)
        except Found as found:
            raise found.__cause__ from None
        number += 1
    return counts
