"""One history: the moves that are played on a world. `python -m tests.simulation.history SEED` replays one."""

import sys
from string import ascii_lowercase

from tests.simulation import user
from tests.simulation.clock import DAY, EPOCH, HOUR, MINUTE, SECOND
from tests.simulation.kubernetes import Kubernetes, Program
from tests.simulation.mishaps import Mishaps
from tests.simulation.oracle import DRAIN_BEFORE, REPAIR_WITHIN, STAGE_BEFORE
from tests.simulation.plans import FALLBACKS, JOBS, SHAPES, SHAPES_WITH_A_JOB
from tests.simulation.users_moves import UsersMoves
from tests.simulation.world import World

LONGEST = 90 * DAY
TIME_TO_SETTLE = REPAIR_WITHIN + 5 * MINUTE
FATES = [
    ("goes on", "goes on", "loses a host", "finishes"),
    ("goes on", "loses a host", "loses a host", "crashes"),
    ("goes on", "loses a host", "crashes", "crashes", "hangs", "hangs", "finishes"),
    ("crashes", "crashes", "crashes", "hangs"),
]
MOVES = [
    *("schedule", "replace", "unschedule", "up", "down", "backstop", "pause_or_resume_repairs", "start_jobs"),
    *("lose_host", "meddle", "spoil_new_nodes", "break_an_api", "move_reservation", "stop_worker", "kill"),
    *("lose_or_repeat_run", "lose_record", "wait"),
]
"""A seed names each by its place, as a letter."""


class History(UsersMoves, Mishaps):
    def __init__(self, number):
        self.seed, self.world = f"{number}-", World(number)
        self.clock, self.cloud, self.oracle = self.world.clock, self.world.cloud, self.world.oracle
        self.pick, self.chance = self.world.random.choice, lambda share: self.world.random.random() < share
        self.budget, self.last_up = self.pick((1, 3)), None
        self.job, self.shapes, self.is_settling = None, SHAPES, False
        self.ends_early, self.last_schedule = number % 3 == 0, None
        self.fallback = self.world.random.randrange(len(FALLBACKS)) if number % 5 == 0 else None
        self.has_maintenance = number % 7 == 3
        if number % 2:
            self._choose_job()

    def begin(self):
        if self.chance(0.2):
            self._up_for_user()
            self._wait(20 * MINUTE)
        self.schedule()

    def _choose_job(self):
        self.job = (
            self.pick(list(JOBS) + ["on all slices"] * 3 * (self.fallback is not None)),
            self.pick((0, 1, 2)),
            self.pick((None, "15m", "15m")),
        )
        program = Program(
            on_notice=self.pick(("goes on", "goes on", "exits 0", "exits 0", "crashes")),
            time_to_exit=self.pick((5, 40, 999)) * SECOND,
            exits_0_on_signal=self.chance(0.4),
            fates=self.pick(FATES),
        )
        self.clock.say("the job:", *self.job, program)
        self.shapes, self.world.kubernetes = SHAPES_WITH_A_JOB, Kubernetes(self.world, program, self._strike)

    def play(self, name):
        self.seed += ascii_lowercase[MOVES.index(name)]
        self._wait(self._pause())
        self.clock.say("MOVE", name)
        if self.chance(0.2):
            self.command_job() if self.job else self.start_jobs()
        if self.chance(0.1):
            self.lose_host()
        if self.ends_early and self.chance(0.15):
            self._schedule_again()
        if self.fallback is not None and self.chance(0.4):
            self._dry_up()
        if self.has_maintenance and self.chance(0.5):
            self._maintain()
            self._wait(self.pick((0, 0, 40, 120)) * MINUTE)
        getattr(self, name)()
        self.world.after_step()
        user.status(self.world)

    def settle(self):
        """End the faults, and see that everything comes right."""
        self._wait(self._pause())
        self.clock.say("SETTLE")
        self.is_settling = True
        self.world.fuses.clear()
        for process in self.clock.processes:
            process.fuse = None
        for kind, until in list(self.cloud.faults.items()):
            self.world.end_fault(kind, until)
        self.clock.run_until(self.clock.now + TIME_TO_SETTLE)
        user.status(self.world)
        self.oracle.check_settled()
        self.oracle.check_runs(self.world.runs.values())
        self.world.counts.update({"histories": 1, "simulated days": (self.clock.now - EPOCH).days})
        self.world.counts["histories of more than 60 days"] += self.clock.now - EPOCH > 60 * DAY

    def story(self):
        return "\n".join(f"{time:%m-%d %H:%M:%S} {' '.join(map(str, words))}" for time, words in self.clock.log)

    def _wait(self, pause):
        self.clock.run_until(min(self.clock.now + pause, EPOCH + LONGEST - TIME_TO_SETTLE))

    def _pause(self):
        """Most trouble is in how things meet, so go to just before or after something that is about to happen."""
        now, bookings = self.clock.now, self.oracle.bookings.values()
        is_busy = any(one.start <= now for one in bookings)
        if self.chance(0.7 if is_busy else 0.25):
            return self.pick((2, 10, 45, 100, 200, 400, 700, 1500)) * SECOND
        times = [
            time
            for one in bookings
            for time in (one.start - STAGE_BEFORE, one.start, one.start + 20 * MINUTE, one.end - DRAIN_BEFORE, one.end)
            if time > now
        ]
        near = self.pick(sorted(times)[:3] or [now + HOUR])
        return max(near - now + self.pick((-300, -280, -30, -1, 1, 3, 60, 240, 500)) * SECOND, SECOND)

    def wait(self):
        if self.chance(0.04):
            # A worker that lived through months of nights would only repeat what shorter histories do.
            length = self.pick((10, 40, 85)) * DAY
            if any(series.period == DAY for series in self.oracle.series):
                self.world.begin_fault("worker", length - DAY)
            self._wait(length)
        else:
            self._wait(self._pause())


def replay(seed):
    number, _, letters = seed.partition("-")
    history = History(int(number))
    try:
        history.begin()
        for letter in letters:
            history.play(MOVES[ascii_lowercase.index(letter)])
        history.settle()
    finally:
        print(history.story())


if __name__ == "__main__":
    replay(sys.argv[1])
