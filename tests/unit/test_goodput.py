from collections import Counter
from typing import get_args

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from hightide.reporting.chart import chart_of
from hightide.reporting.job_text import job_row
from hightide.reporting.ledger_text import headline, notes, tables
from hightide.reporting.page import as_html
from hightide.state.jobs import Ending
from hightide.state.windows import SliceState, WindowState
from tests.ledgers import HOSTILE, at, attempt, in_artifact, in_terminal, ledger, parsed, report, trained

WELL = {"a": [(0, "usable")]}
STEPS = [(1, 1), (2, 101), (5, 201)]
"""Step 151 is at 3.5 h."""


def hours(goodput):
    """Training, starting, progress lost, idle and not measured, in hours of one slice."""
    return pytest.approx([chip_hours / 8 for chip_hours in goodput.parts.values()])


def later(*steps, **keys):
    """An attempt in another window."""
    return attempt(20, 30, [(21 + index, step) for index, step in enumerate(steps)], window="next", **keys)


ATTEMPTS = {
    "finished": ([attempt(0, 6, STEPS, "finished", 101)], [5, 1, 0, 0, 4], 0),
    "back to its checkpoint": ([attempt(0, 6, STEPS, "lost", 151)], [2.5, 1, 2.5, 0, 4], 50),
    "no checkpoint": ([attempt(0, 6, STEPS, "failed", -1)], [0, 1, 5, 0, 4], 201),
    "unknown checkpoint": ([attempt(0, 6, STEPS, "notice")], [0, 1, 0, 0, 9], None),
    "only an earlier attempt's checkpoint": (
        [attempt(0, 6, [(1, 51), (5, 60)], "lost", 50)],
        [0, 1, 5, 0, 4],
        10,
    ),
    "the next window shows what survived": ([attempt(0, 6, STEPS, "notice"), later(152)], [2.5, 1, 2.5, 0, 4], 50),
    "the checkpoint was not restored": ([attempt(0, 6, STEPS, "lost", 151), later(1)], [0, 1, 5, 0, 4], 201),
    "a later checkpoint went unseen": ([attempt(0, 6, STEPS, "lost", 101), later(152)], [2.5, 1, 2.5, 0, 4], 50),
    "the next attempt made no step": ([attempt(0, 6, STEPS, "lost"), later(), later(152)], [2.5, 1, 2.5, 0, 4], 50),
    "the next attempt's first step is unread": (
        [attempt(0, 6, STEPS, "lost", 151), later(900, first_step_unread=True)],
        [2.5, 1, 2.5, 0, 4],
        50,
    ),
    "only every hundredth step is logged": (
        [attempt(0, 6, [(1, 100), (2, 200), (5, 500)], "lost", 300), later(400, 500)],
        [2, 1, 3, 0, 4],
        200,
    ),
    "its last steps were never read": ([attempt(0, 6, STEPS, "notice", 205)], [5, 1, 0, 0, 4], 0),
    "a hang after a checkpoint": ([attempt(0, 6, STEPS, "hung", 201)], [4, 1, 1, 0, 4], 0),
    "a hang, where checkpoints count one ahead": ([attempt(0, 6, STEPS, "hung", 202)], [4, 1, 1, 0, 4], 0),
    "nobody saw it end": ([attempt(0, 6, STEPS, None, 151)], [2.5, 1, 2.5, 0, 4], 50),
    "its pods ran on in another window": (
        [attempt(0, 6, STEPS, None, -1, pod="same", ended=at(6)), later(201, pod="same")],
        [5, 1, 0, 0, 4],
        0,
    ),
    "its first step is unread": ([attempt(0, 6, STEPS, "finished", first_step_unread=True)], [5, 0, 0, 0, 5], 0),
    "a job that logs no steps": ([attempt(0, 6, [], "finished")], [0, 0, 0, 0, 10], None),
    "an attempt that never got to a step": ([attempt(0, 6, [], "failed"), later(1)], [0, 6, 0, 0, 4], 0),
    "an attempt whose steps may be unread": (
        [attempt(0, 6, [], "failed", first_step_unread=True), later(1)],
        [0, 0, 0, 0, 10],
        None,
    ),
    "steps outside the attempt": ([attempt(2, 4, STEPS, "finished")], [2, 0, 0, 0, 8], 0),
}


@pytest.mark.parametrize(("attempts", "expected", "lost_steps"), ATTEMPTS.values(), ids=ATTEMPTS)
def test_how_an_attempt_spent_its_time(attempts, expected, lost_steps):
    found = ledger(WELL, jobs={"j": attempts})
    assert hours(found.goodput) == expected
    assert [one.lost_steps for one in found.jobs[0].attempts] == [lost_steps]


@pytest.mark.parametrize(("read", "expected"), [(6, [5, 1, 0, 0, 1]), (5.95, [5, 1, 0, 0, 1]), (5, [4, 1, 0, 0, 2])])
def test_a_running_attempt_has_lost_nothing_and_trains_while_its_log_is_read(read, expected):
    found = ledger(WELL, 7, state="open", jobs={"j": [attempt(0, 6, STEPS, None, -1, read=at(read))]})
    assert (hours(found.goodput), found.jobs[0].attempts[0].ending) == (expected, "running")


def test_overlapping_jobs_count_once_and_outweigh_idle_time():
    jobs = {
        "trains": [attempt(1, 3, [(2, 1)], "finished")],
        "loses": [attempt(0, 5, [(1.5, 1)], "lost", -1)],
        "silent": [attempt(0, 7, [], "finished")],
        "elsewhere": [attempt(0, 10, [(0, 1)], "finished", slices=["cpu"])],
        "another window's": [later(1)],
    }
    found = ledger(WELL, jobs=jobs, idle={"a": [(6, 9)]})
    assert hours(found.goodput) == [1, 1.5, 2.5, 2, 3]
    assert [job.name for job in found.jobs] == ["trains", "loses", "silent", "elsewhere"]


def test_two_slices_that_were_usable_far_longer_than_they_trained():
    found = trained()
    assert [hours(one.goodput) for one in found.slices] == [[4, 1.15, 1.25, 1.75, 0.25], [4, 1.15, 1.25, 0, 0]]
    assert headline(found) == (
        "At least 40.0% of 160.00 paid chip-hours went to training. 74.0% were usable, including 1.2% not measured."
    )
    assert found.drain_training_chip_hours == pytest.approx(0.4 * 16)
    endings = "a host was lost, hung, the window ended"
    assert job_row(found.jobs[0]) == ("pretrain", "3", "1 to 4,310", "4,310", "1,000", endings)


@pytest.mark.parametrize(
    ("attempts", "idle", "expected", "note"),
    [
        (
            [attempt(0, 10, STEPS, "finished")],
            [],
            "90.0% of 80.00 paid chip-hours went to training. 100.0% were usable.",
            "",
        ),
        ([], [(0, 9)], "0.0% of 80.00 paid chip-hours went to training.", "of 8.00 usable chip-hours"),
        ([attempt(0, 9, [], "finished")], [(9, 10)], "were usable. Training was not measured.", "in the log of j."),
        ([attempt(0, 10, STEPS, "notice")], [], "were usable. Training was not measured.", "steps of j survived."),
    ],
)
def test_the_headline_claims_only_what_was_measured(attempts, idle, expected, note):
    found = ledger(WELL, jobs={"j": attempts}, idle={"a": idle})
    assert expected in headline(found)
    assert note in " ".join(notes(found)) if note else not notes(found)


def test_a_record_without_jobs_has_its_usable_time_not_measured():
    found = ledger({"a": [(2, "usable")]})
    assert (hours(found.goodput), found.jobs) == ([0, 0, 0, 0, 8], [])
    assert headline(found) == "80.0% of 80.00 paid chip-hours were usable."
    assert "64.00 usable chip-hours was not measured" in notes(found)[0]
    assert [title for title, _, _ in tables(found)] == ["Ledger", "Loss by slice", "Incidents"]
    assert "svg" not in parsed(as_html(report(found)))[0]


@pytest.mark.parametrize(
    "form",
    [in_terminal, lambda found: in_artifact(found)[1], lambda found: parsed(as_html(found))[1]],
    ids=["terminal", "artifact", "page"],
)
def test_every_form_shows_the_split_the_drain_and_the_jobs(form):
    text = " ".join(form(report(trained())).split())
    split = "training 64.00", "starting or restoring 18.40", "progress lost 20.00", "idle 14.00", "not measured 2.00"
    for expected in *split, "6.40 chip-hours during the drain", "1 to 4,310", "a host was lost, hung", "9.20":
        assert expected in text


def test_the_names_of_jobs_stay_text():
    found = report(trained(HOSTILE))
    tags, text = parsed(as_html(found))
    assert "svg" in tags and not tags & {"script", "img", "a"}
    assert HOSTILE in text
    assert not in_artifact(found)[0] & {"script", "img", "a", "strong"}


@pytest.mark.parametrize(
    ("ending", "checkpoint", "lines"),
    [
        ("lost", None, ["not_measured"]),
        ("lost", -1, ["fall", "lost_progress"]),
        ("notice", 202, ["training", "checkpoint"]),
        ("hung", 202, ["training", "checkpoint", "lost_progress"]),
    ],
)
def test_a_chart_shows_as_kept_only_what_the_ledger_does(ending, checkpoint, lines):
    found = ledger(WELL, jobs={"j": [attempt(0, 6, STEPS, ending, checkpoint)]})
    assert list(chart_of(found, found.jobs[0]).lines) == lines


def test_a_chart_shows_the_incidents_of_its_own_slices():
    jobs = {name: [attempt(0, 6, STEPS, "finished", slices=name)] for name in "ab"}
    found = ledger(WELL | {"b": [(0, "usable"), (7, "dead")]}, jobs=jobs)
    assert [list(chart_of(found, job).bands) for job in found.jobs] == [[], ["dead"]]


HOURS = st.integers(-8, 48).map(lambda quarters: quarters / 4)
STATES = st.just("usable") | st.sampled_from(get_args(SliceState))


@st.composite
def any_attempt(draw):
    began, until = sorted(draw(st.tuples(HOURS, HOURS)))
    times, steps = draw(st.lists(HOURS, max_size=4)), draw(st.sets(st.integers(0, 50), min_size=4, max_size=4))
    return attempt(
        began,
        until,
        zip(sorted(times), sorted(steps), strict=False),
        draw(st.sampled_from([None, *get_args(Ending)])),
        draw(st.none() | st.integers(-1, 60)),
        draw(st.sampled_from(["ab", "a", "b", "bx", ""])),
        window=draw(st.sampled_from(["w", "w", "next"])),
        first_step_unread=draw(st.booleans()),
    )


@seed(1)
@settings(max_examples=200, deadline=None, database=None)
@given(
    events=st.fixed_dictionaries(dict.fromkeys("ab", st.lists(st.tuples(HOURS, STATES), min_size=1, max_size=8))),
    jobs=st.fixed_dictionaries(dict.fromkeys("jk", st.lists(any_attempt(), max_size=4))),
    idle=st.fixed_dictionaries(dict.fromkeys("ab", st.lists(st.tuples(HOURS, HOURS), max_size=3))),
    now=HOURS,
    state=st.sampled_from(["open", "closed"]) | st.sampled_from(get_args(WindowState)),
)
def test_the_parts_add_up_to_the_usable_chip_hours(events, jobs, idle, now, state):
    events = {name: sorted(timeline) for name, timeline in events.items()}
    found = ledger(events, now, jobs, idle, state=state, slices={"a": 4, "b": 64})
    for one in found, *found.slices:
        assert sum(one.goodput.parts.values()) == pytest.approx(one.usable_chip_hours, rel=1e-12, abs=0)
        assert min(one.goodput.parts.values()) >= 0
        assert one.drain_training_chip_hours <= one.lost_chip_hours.get("draining", 0) + 1e-9
    assert Counter(found.goodput.parts) == sum((Counter(one.goodput.parts) for one in found.slices), Counter())
    for one in (one for job in found.jobs for one in job.attempts):
        assert [one.start, *(phase.end for phase in one.phases)] == [*(phase.start for phase in one.phases), one.end]
    assert all(chart.lowest <= chart.highest for job in found.jobs if (chart := chart_of(found, job)))
    assert all(len(row) == len(header) for _, header, rows in tables(found) for row in rows)
