"""The model behind the benchmark of lost chip-hours, against sums that can be done by hand."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from benchmarks.fleet import MINUTE, Assumptions, Failure, Fleet, failures, with_auto_repair, with_ideal_operator
from benchmarks.watch import Watch
from hightide.workloads.keeper import NODE_POLL_SECONDS

A_DAY = Assumptions(days=1)
NO_GRACE = partial(Watch, grace=timedelta(0))


def lost_seconds(contender, drawn, assumed=A_DAY):
    fleet = Fleet(assumed, 4)
    contender(fleet)
    return fleet.lost_chip_hours(drawn) * 3600 / (4 * 64)


UNSAVED, NOT_READY, RECREATION, START, CHECK = 100, 50, 480, 300, 60
LOSSES = {
    "ideal": (with_ideal_operator, None, RECREATION, 0),
    "ideal, and the host returns": (with_ideal_operator, 90, 90, 0),
    "auto-repair": (with_auto_repair, None, 600 + RECREATION, 0),
    "hightide": (NO_GRACE, None, RECREATION + CHECK + 15, 42),
    "hightide waits": (partial(Watch, grace=timedelta(minutes=5)), None, 300 + RECREATION + CHECK + 15, 42),
    "hightide, and the host returns": (partial(Watch, grace=timedelta(minutes=5)), 90, 90 + 5, 21),
}


@pytest.mark.parametrize(("contender", "returns_after", "outage", "looks"), LOSSES.values(), ids=LOSSES)
def test_what_one_failure_costs(contender, returns_after, outage, looks):
    lost = lost_seconds(contender, [Failure(60 * MINUTE, 2, returns_after, UNSAVED)])
    assert -0.01 < lost - (UNSAVED + NOT_READY + outage + START) < looks + 0.01


def test_a_slice_that_dies_during_anothers_repair_waits_for_the_next_batch():
    first, second = Failure(0, 0, None, 0), Failure(6 * MINUTE, 1, None, 0)
    assert lost_seconds(NO_GRACE, [first, second]) > second.time + lost_seconds(NO_GRACE, [first]) + 2 * MINUTE


@pytest.mark.parametrize("min_slices", [None, 3])
def test_the_looks_that_are_left_out_change_no_more_than_the_polling_of_nodes(min_slices):
    assumed = replace(A_DAY, failures_per_1000_host_days=300)
    drawn = failures(assumed, 4, seed=0)
    few, every = (
        lost_seconds(partial(Watch, min_slices=min_slices, every_look=one), drawn, assumed) for one in (False, True)
    )
    assert few == pytest.approx(every, abs=NODE_POLL_SECONDS * len(drawn))
