"""Windows that close early or start now. Times are minutes from the start; two slices cost 1.44 a minute."""

import pytest

from hightide.cloud.errors import Refused
from hightide.planning.workloads import units_of
from hightide.reporting.ends import notes_on_ends
from hightide.spec.fallback import Source
from hightide.spec.slices import Naming, slices
from hightide.state.jobs import JobAlert, JobRecord
from hightide.state.record import Record
from hightide.state.windows import Choice
from hightide.windows import commands, turns
from hightide.windows.bill import estimate
from hightide.windows.booking import finish
from hightide.windows.decide import Observed
from hightide.windows.early import Work
from hightide.windows.timetable import OVERDUE, wanted_runs
from tests.unit.windows.records import (
    FIRST,
    NEXT_NIGHT,
    NIGHTLY,
    at,
    book,
    carry_out,
    config,
    facts,
    labels,
    look,
    make_ready,
    once,
    opened,
    told,
    verdict,
)

SOUND = [facts("tpu-0"), facts("tpu-1")]
ABSENT = {"pool": "absent", "nodes": 0, "has_capacity": False}
JOB = {"name": "learn", "run": "workload", "pool": "tpu", "image": "trainer", "slices": "all"}
DONE, IDLE, CAPPED = once() | {"close_when_done": True}, once() | {"idle_timeout": "30m"}, once() | {"max_cost": 144}
NOW = {"start": "now", "duration": "8h"}


def units(*jobs):
    asked = config(once(), jobs=list(jobs))
    return units_of(asked, slices(asked, Naming()))


def watch(record, minutes, seen=SOUND, work=None, window_id=FIRST):
    """Look once a minute, and return when the window was ended early, if it was."""
    window = record.windows[window_id]
    for minute in minutes:
        observed = Observed(labels(record), slices={window_id: seen}, work={window_id: work} if work else {})
        actions = turns.due(record, observed, at(minute), window_id)
        turns.note(record, [one for one in actions if isinstance(one, turns.WITHOUT_LOCK)], window.model_copy())
        if window.early_end:
            return minute
    return None


def job(state, **fields):
    return JobRecord(**{"job": "learn", "state": state, "since": at(0), "windows": [FIRST]} | fields)


@pytest.mark.parametrize(
    ("recorded", "busy", "closes"),
    [
        (job("succeeded"), (), 1),
        (job("cancelled"), (), 1),
        (job("failed"), (), 1),
        (job("failed", recheck="begun"), (), None),
        (job("failed", alert=JobAlert(kind="job failed", text="", due=at(3))), (), 6),
        (job("succeeded"), ["tpu-1"], None),
        (job("succeeded"), ["another-windows"], 1),
        (job("suspended"), (), None),
        (job("waiting"), (), None),
        (None, (), None),
        (job("succeeded", windows=["earlier"]), (), 1),
        (job("succeeded", windows=["earlier"], settings="before an edit"), (), None),
        (job("failed", windows=["earlier"]), (), None),
    ],
)
def test_when_the_work_is_done(recorded, busy, closes):
    record = opened(DONE, jobs=[JOB])
    record.jobs = {"learn": recorded} if recorded else {}
    assert watch(record, range(10), work=Work(units(JOB), busy)) == closes


def test_a_job_on_each_slice_runs_again_in_a_new_window_and_after_a_repair():
    each = units(JOB | {"slices": None})
    record = opened(DONE, jobs=[JOB])
    record.jobs = {unit.name: job("succeeded", windows=["earlier"]) for unit in each}
    assert watch(record, range(3), work=Work(each, ())) is None
    record.jobs = {unit.name: job("failed", slices={unit.slices[0].name: "uids"}) for unit in each}
    assert watch(record, range(3, 6), [facts(missing="a host"), SOUND[1]], Work(each, ())) is None


def test_a_manual_job_keeps_the_window_open_only_once_it_is_submitted():
    work = Work(units(JOB, JOB | {"name": "extra", "run": "manual"}), ())
    record = opened(DONE, jobs=[JOB])
    record.jobs = {"learn": job("succeeded"), "extra": job("waiting")}
    assert watch(record, range(3), work=work) is None
    del record.jobs["extra"]
    watch(record, [3], work=work)
    decided = turns.due(record, Observed(labels(record), slices={FIRST: SOUND}, work={FIRST: work}), at(4), FIRST)
    assert told(decided) == ["EndEarly"]
    record.jobs["extra"] = job("waiting")
    carry_out(record, decided)
    assert record.windows[FIRST].early_end is None


def test_a_recurrence_buys_no_machines_for_work_that_is_done():
    record = Record(jobs={"learn": job("succeeded", windows=["earlier"])})
    change = book(record, NIGHTLY | {"close_when_done": True}, jobs=[JOB])
    assert "Every workload has already ended" in change.notes[0]
    nothing = [facts(name, pool="absent", nodes=0) for name in change.windows[0].slices]
    assert told(look(change.record, 0, nothing, work={FIRST: Work(units(JOB), ())})) == ["EndEarly"]


@pytest.mark.parametrize(
    ("seen", "work", "closes"),
    [
        (SOUND, Work([], ()), 30),
        (SOUND, Work([], ["tpu-0"]), 51),
        (SOUND, Work([], (), has_pending_pods=True), 51),
        (SOUND, None, 51),
        ([facts(**ABSENT), SOUND[1]], Work([], ()), 52),
        ([facts(missing="a host"), SOUND[1]], Work([], ()), 52),
        ([facts(basis="new nodes"), SOUND[1]], Work([], ()), 52),
        ([facts(unreadable="no answer"), SOUND[1]], Work([], ()), 52),
    ],
)
def test_idle_time_starts_again_after_anything_else(seen, work, closes):
    record, idle = opened(IDLE), Work([], ())
    assert (watch(record, range(20), work=idle), watch(record, [20], seen, work)) == (None, None)
    assert watch(record, range(21, 99), work=idle) == closes


def test_time_in_which_nobody_looked_is_not_idle():
    assert watch(opened(IDLE), [*range(20), *range(40, 99)], work=Work([], ())) == 70


def test_a_job_that_waits_for_its_repair_keeps_the_window_open_until_the_budget_is_spent():
    record, work = opened(IDLE, jobs=[JOB]), Work(units(JOB), ())
    record.jobs["learn"] = job("suspended")
    assert watch(record, range(40), work=work) is None
    record.verdicts["slice/tpu-0"] = verdict("count")
    assert watch(record, range(40, 80), work=work) is None
    record.windows[FIRST].repairs["tpu-0"] = 3
    assert watch(record, range(80, 199), work=work) == 110


def test_an_early_end_drains_alerts_once_and_closes_when_the_last_pod_has_gone():
    record = opened(IDLE)
    window, used = record.windows[FIRST], {"in_use": ["(cluster)"]}
    watch(record, range(99), work=Work([], ()))
    times = {run.phase.name: run.phase.time for run in wanted_runs(record, at(30)).values()}
    assert (times["drain"], times["close"], times[OVERDUE]) == (at(30), at(45), at(65))
    assert told(carry_out(record, look(record, 30, **used))) == [
        "alert closing early",
        "GiveNotice tpu-0 tpu-1 (cluster)",
    ]
    assert told(look(record, 39, **used)) == []
    assert told(carry_out(record, look(record, 40, **used))) == ["Evict tpu-0 tpu-1"]
    assert (told(look(record, 41, **used)), told(look(record, 41, in_use=None)), window.close_time) == ([], [], at(45))
    look(record, 42, in_use=())
    assert told(look(record, 42, in_use=())) == ["Delete (cluster) tpu-0 tpu-1"]
    assert notes_on_ends(record, at(42)) == [
        f"Window {FIRST} is closing early, because no pod has used its chips for 30m."
    ]


def test_the_deadline_of_the_cap_is_booked_ahead_and_leaves_time_to_drain_and_delete():
    record = book(Record(), CAPPED).record
    window = record.windows[FIRST]
    assert (window.drain_time, window.close_time, window.cap_end) == (at(65), at(80), at(100 - 15))
    assert (turns.overdue(record, at(84)), turns.overdue(record, at(85))) == ([], [FIRST])
    assert book(Record(), CAPPED | {"max_cost": 9999}).windows[0].cap_end is None
    nights = book(Record(), NIGHTLY | {"max_cost": 144}).windows
    assert [one.cap_end - one.start for one in nights] == [at(85) - at(0)] * 3


def test_only_time_that_was_seen_without_machines_is_free():
    record = book(Record(), CAPPED).record
    window, waiting = record.windows[FIRST], [facts("tpu-0", **ABSENT), facts("tpu-1", **ABSENT)]
    watch(record, range(21), waiting)
    assert window.cap_end == at(105)
    watch(record, [30], waiting)
    assert window.cap_end == at(105)
    watch(record, range(31, 42), waiting)
    assert window.cap_end == at(116)
    partly = {"nodes": 1, "missing": "a node", "fault": "no capacity", "is_stockout": True}
    watch(record, range(42, 50), [facts("tpu-0", **partly), facts("tpu-1", **partly)])
    assert window.cap_end == at(116)


def test_the_past_counts_at_what_it_ran_on_and_the_future_at_the_dearest_fallback():
    record = opened(once() | {"max_cost": 72}, "spare")
    window = record.windows[FIRST]
    assert window.cap_end == at(85)
    watch(record, range(41), [facts("spare")])
    assert (window.cap_end, window.meter.spent) == (at(105), pytest.approx(estimate(window, at(40))))
    window.choose("spare", Choice(source=Source("on-demand", "us-east5-b"), since=at(40), is_filled=True))
    watch(record, range(41, 80), [facts("spare")])
    assert abs(window.cap_end - at(105)).total_seconds() <= 1
    assert told(look(record, 85, in_use=["spare"]))[:2] == ["EndEarly", "alert closing early"]


def test_a_pool_that_is_taken_over_counts_at_the_fallback_that_it_is_on():
    on_demand = Choice(source=Source("on-demand", "us-east5-b"), since=at(-99), is_filled=True)
    record = Record(owners={"spare": "user"}, choices={"spare": on_demand})
    record = make_ready(book(record, once() | {"max_cost": 72}, "spare", now=-9).record)
    watch(record, range(41), [facts("spare")])
    assert estimate(record.windows[FIRST], at(40)) == pytest.approx(40 * 0.72)
    assert abs(record.windows[FIRST].cap_end - at(85)).total_seconds() <= 1


def without_a_window(**change):
    written = config(None)
    return written.model_copy(update={"pools": [written.pools[0].model_copy(update=change)]})


def test_edits_keep_what_was_spent():
    record = opened(CAPPED)
    window = commands.up(record, without_a_window(capacity="flex-start"), False, labels(record), at(50)).windows[0]
    assert (window.cap_end, estimate(window, at(60))) == (at(85), pytest.approx(50 * 1.44 + 10 * 0.72))
    assert book(record, CAPPED | {"max_cost": 288}, now=50, replace=FIRST).windows[0].cap_end == at(185)
    with pytest.raises(Refused, match=r"has spent up to 72\.00 USD"):
        book(record, CAPPED | {"max_cost": 100}, now=50, replace=FIRST)


@pytest.mark.parametrize("first", [once(), CAPPED], ids=["never capped", "capped at first"])
def test_a_cap_counts_what_was_spent_before_a_replacement_without_one_moved_the_start(first):
    moved = book(opened(first), once(40), now=50, replace=FIRST)
    capped = book(moved.record, once(40) | {"max_cost": 288}, now=60, replace=moved.windows[0].id)
    assert (capped.windows[0].meter.spent, capped.windows[0].cap_end) == (pytest.approx(60 * 1.44), at(185))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"count": 4}, "would not cover its drain"),
        ({"capacity": "spot"}, "no spot price"),
        ({"reservation": "r"}, "give up"),
    ],
)
def test_an_up_cannot_get_round_the_cap(change, message):
    record, edited = opened(CAPPED), without_a_window(**change)
    with pytest.raises(Refused, match=message):
        commands.up(record, edited, False, labels(record), at(50))


def closed_by_its_cap(window, now=-600):
    record = make_ready(book(Record(), window, now=now).record)
    carry_out(record, look(record, 65, in_use=()))
    finish(record, record.windows[FIRST], "closed", at(70))
    record.owners = {}
    return record


def test_a_higher_cap_undoes_the_drain():
    record = opened(CAPPED)
    carry_out(record, look(record, 65, in_use=["tpu-0"]))
    assert "To keep it open, give `--replace" in book(record, CAPPED, now=66).notes[0]
    window = book(record, CAPPED | {"max_cost": 288}, now=66, replace=FIRST).windows[0]
    assert (window.state, window.early_end, window.cap_end) == ("open", None, at(185))


def test_a_window_that_closed_itself_is_not_reopened_unasked_and_its_cost_still_counts():
    record = closed_by_its_cap(CAPPED)
    with pytest.raises(Refused, match="closed early, because it would otherwise pass"):
        book(record, CAPPED, now=90)
    with pytest.raises(Refused, match=r"has spent up to 100\.80 USD"):
        book(record, CAPPED, now=90, replace=FIRST)
    assert book(record, CAPPED | {"max_cost": 288}, now=90).windows[0].cap_end == at(90 + 130 - 15)


def test_the_file_that_booked_a_window_does_not_reopen_it_although_up_has_edited_it():
    record = closed_by_its_cap(CAPPED)
    record.windows[FIRST].digest = "that of the edit"
    with pytest.raises(Refused, match="closed early"):
        book(record, CAPPED, now=90)


def test_a_recurrence_goes_on_without_the_night_that_closed_itself():
    nightly = NIGHTLY | {"max_cost": 144, "ahead": 1}
    change = book(closed_by_its_cap(nightly), nightly, now=90)
    assert ([window.id for window in change.record.unfinished], change.windows[0].id) == ([NEXT_NIGHT], NEXT_NIGHT)
    assert "It stays closed" in change.notes[0]


def test_start_now_is_one_window_however_often_it_is_scheduled():
    record = make_ready(book(Record(), NOW, now=0).record)
    again = book(record, NOW, now=30)
    assert (again.record, again.windows[0].end) == (record, at(480))
    assert commands.up(record, config(NOW), False, labels(record), at(30)).windows[0].id == FIRST
    with pytest.raises(Refused, match=f"--replace {FIRST}"):
        book(record, NOW | {"duration": "9h"}, now=30)
    longer = book(record, NOW | {"duration": "9h"}, now=30, replace=FIRST).windows[0]
    assert (longer.id, longer.state, longer.end) == (FIRST, "open", at(540))
    with pytest.raises(Refused, match="counts from that start"):
        book(record, NOW | {"duration": "45m"}, now=30, replace=FIRST)


def test_start_now_after_the_close_is_a_new_window_and_says_so():
    capped = NOW | {"max_cost": 144}
    record = closed_by_its_cap(capped, now=0)
    with pytest.raises(Refused, match="closed early"):
        book(record, capped, now=90)
    for change in book(record, capped, now=90, replace=FIRST), book(record, capped, now=500):
        assert change.windows[0].cap_end - change.windows[0].start == at(85) - at(0)
        assert change.notes == [
            f"Window {FIRST} is over, at an estimated 100.80 USD. "
            "`start: now` makes this a new window, with a `max_cost` of its own."
        ]
