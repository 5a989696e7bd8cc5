"""Each invariant has a bug that breaks it, to show that the simulation would notice."""

import re
from dataclasses import replace

import pytest

from hightide.state.record import Record
from hightide.windows import booking, decide, health, timetable, upkeep
from tests.simulation.history import replay
from tests.simulation.machine import simulate
from tests.simulation.oracle import Violation


def a_close_takes_a_requested_deletion_for_done(monkeypatch):
    end = decide._end

    def hasty(record, window, observed, now):
        left = observed.pools and {name: one for name, one in observed.pools.items() if name not in observed.deleting}
        return end(record, window, replace(observed, pools=left), now)

    monkeypatch.setattr(decide, "_end", hasty)


def a_close_overlooks_the_users_pools(monkeypatch):
    heir = decide._heir
    monkeypatch.setattr(decide, "_heir", lambda *args, **kw: None if (one := heir(*args, **kw)) == "user" else one)


def a_repair_overlooks_the_pods_on_the_other_nodes(monkeypatch):
    repair_time = upkeep.repair_time

    def blind(window, one, *rest):
        return repair_time(window, replace(one, facts=replace(one.facts, has_live_pods=False)), *rest)

    monkeypatch.setattr(upkeep, "repair_time", blind)


def the_server_has_no_deadline_for_a_silent_watch(monkeypatch):
    runs_of = timetable._runs_of
    monkeypatch.setattr(
        timetable, "_runs_of", lambda *args: (run for run in runs_of(*args) if run.phase.name != timetable.SILENT)
    )


def a_verdict_counts_for_other_nodes(monkeypatch):
    def trusting(facts, verdict, *rest):
        return health.judge(facts, verdict and verdict.model_copy(update={"basis": facts.basis}), *rest)

    monkeypatch.setattr(decide, "judge", trusting)


def a_command_edits_a_shallow_copy_of_the_record(monkeypatch):
    model_copy = Record.model_copy
    monkeypatch.setattr(Record, "model_copy", lambda record, deep: model_copy(record))


def a_recurrence_goes_on_only_while_it_has_a_window(monkeypatch):
    book_ahead = booking._book_ahead

    def chained(record, key, *rest):
        if any(window.recurrence == key for window in record.unfinished):
            book_ahead(record, key, *rest)

    monkeypatch.setattr(booking, "_book_ahead", chained)


BUGS = {
    1: a_close_takes_a_requested_deletion_for_done,
    2: a_close_overlooks_the_users_pools,
    3: a_repair_overlooks_the_pods_on_the_other_nodes,
    4: the_server_has_no_deadline_for_a_silent_watch,
    5: a_verdict_counts_for_other_nodes,
    6: a_command_edits_a_shallow_copy_of_the_record,
    7: a_recurrence_goes_on_only_while_it_has_a_window,
}


@pytest.mark.parametrize("invariant", BUGS, ids=lambda number: f"{number}-{BUGS[number].__name__}")
def test_a_planted_bug_is_caught_and_its_seed_replays_it(invariant, monkeypatch, record_property):
    with monkeypatch.context() as patch:
        BUGS[invariant](patch)
        # A bug can break another invariant first, and must be seen to break its own.
        for first_number in range(0, 10_000, 1000):
            with pytest.raises(Violation) as caught:
                simulate(1000, first_number)
            if caught.value.invariant == invariant:
                break
        assert caught.value.invariant == invariant
        seed = re.search(r"tests\.simulation\.history (\S+)", caught.value.__notes__[0])[1]
        with pytest.raises(Violation) as again:
            replay(seed)
        assert str(again.value) == str(caught.value)
    replay(seed)
    record_property("simulation: planted bugs caught", 1)
