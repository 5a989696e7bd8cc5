"""How looks at a job's first host become its attempts. Times are hours from the start."""

from datetime import timedelta
from itertools import pairwise

import pytest

from hightide.state.jobs import JobRecord
from hightide.workloads.attempts import ATTEMPTS_KEPT, STEPS_KEPT, Progress, begin, end, follow, is_stalled
from tests.ledgers import START, at, attempt

MINUTE = 1 / 60


def job_with(*attempts):
    return JobRecord(job="j", since=START, slices={"a": "nodes"}, attempts=list(attempts))


def running(steps=((0.5, 10),), **keys):
    """A job whose pod `p` was last seen after one hour."""
    return job_with(attempt(0, 1, steps, checkpoint=5, pod="p", **keys))


def pod(name="p", began=0, steps=(), **keys):
    return Progress(name, at(began), steps=steps and [(at(hour), step) for hour, step in steps], **keys)


ENDS = {
    "it runs on": (pod(), 2, None),
    "its pod has ended": (pod(ended=at(1.5)), 2, 1.5),
    "its pod has just gone": (None, 1 + MINUTE, 1 + MINUTE),
    "its pod went while nobody looked": (None, 2, 1),
    "another pod has begun": (pod("q", 1 + MINUTE), 1 + 2 * MINUTE, 1 + MINUTE),
    "another pod, on a node whose clock is behind": (pod("q", -1), 1 + MINUTE, 0),
}


@pytest.mark.parametrize(("progress", "now", "ended"), ENDS.values(), ids=ENDS)
def test_when_an_attempt_ends(progress, now, ended):
    follow(job := running(), progress, None, at(now))
    assert job.attempts[0].ended == (None if ended is None else at(ended))


CHECKPOINTS = {
    "its own": (pod(), 9, 9, 9),
    "one that shows after its pod has gone": (None, 9, 9, 9),
    "one that shows before the next pod's first step": (pod("q", 1), 9, 9, 9),
    "one that the next pod may have made": (pod("q", 1, [(1, 8)]), 9, 5, 9),
    "an unreadable bucket": (pod(), None, 5, None),
    "an empty bucket": (pod(), -1, -1, None),
}


@pytest.mark.parametrize(("progress", "seen", "of_attempt", "of_job"), CHECKPOINTS.values(), ids=CHECKPOINTS)
def test_whose_checkpoint_it_is(progress, seen, of_attempt, of_job):
    follow(job := running(), progress, seen, at(1))
    assert (job.attempts[0].checkpoint, job.checkpoint) == (of_attempt, of_job)


def test_steps_that_are_read_twice_or_go_back_are_left_out():
    follow(job := running(), pod(steps=[(0.4, 9), (0.5, 10), (0.6, 11), (0.7, 3), (0.8, 12)]), None, at(1))
    assert [step for _, step in job.attempts[0].steps] == [10, 11, 12]


def test_few_steps_are_kept_with_the_first_the_last_and_no_wide_gap():
    follow(job := running([]), pod(steps=[(step / 1000, step) for step in range(1001)]), None, at(1))
    steps = [step for _, step in job.attempts[0].steps]
    assert (len(steps), steps[0], steps[-1]) == (STEPS_KEPT, 0, 1000)
    assert max(after - before for before, after in pairwise(steps)) < 150


@pytest.mark.parametrize(("before", "is_unread"), [([], True), ([(0.5, 10)], False)])
def test_a_gap_in_the_log_hides_the_first_step_only_if_none_was_seen(before, is_unread):
    follow(job := running(before), pod(steps=[(1.9, 99)], unread_until=at(1.8)), None, at(2))
    assert job.attempts[0].first_step_unread == is_unread


BEGINNINGS = {
    "the same pod": (pod(), "w", []),
    "no pod": (None, "w", []),
    "a pod that is being stopped": (pod("q", 1.5, is_stopping=True), "w", []),
    "a new pod": (pod("q", 1.5, [(1.75, 6)]), "w", [("w", at(1.5), [(at(1.75), 6)])]),
    "the same pod in another window": (pod(), "next", [("next", at(2), [(at(2), 10)])]),
}


@pytest.mark.parametrize(("progress", "window", "added"), BEGINNINGS.values(), ids=BEGINNINGS)
def test_when_an_attempt_begins(progress, window, added):
    begin(job := running(), progress, 5, window, at(2))
    assert [(one.window, one.began, one.steps) for one in job.attempts[1:]] == added


def test_the_oldest_attempts_are_dropped():
    job = job_with(*(attempt(0, 1, ending="lost", pod=str(index)) for index in range(ATTEMPTS_KEPT)))
    begin(job, pod("new"), None, "w", at(2))
    assert (len(job.attempts), job.attempts[0].pod, job.attempts[-1].pod) == (ATTEMPTS_KEPT, "1", "new")


def test_the_first_reason_for_an_end_is_kept():
    end(job := running(), "lost")
    end(job, "notice")
    assert job.attempts[0].ending == "lost"


STALLS = {
    "no step for the limit": (pod(), 1.5, True),
    "not yet": (pod(), 1.4, False),
    "a new step": (pod(steps=[(1.2, 11)]), 1.5, False),
    "an unreadable log": (pod(steps=None), 1.5, False),
    "a log that was read only in part": (pod(unread_until=at(1.2)), 1.5, False),
    "a pod that has ended": (pod(ended=at(1.5)), 1.5, False),
}


@pytest.mark.parametrize(("progress", "now", "expected"), STALLS.values(), ids=STALLS)
def test_when_a_job_hangs(progress, now, expected):
    follow(job := running(), progress, None, at(now))
    assert is_stalled(job, timedelta(hours=1), at(now)) == expected
