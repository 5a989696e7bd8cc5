"""Each invariant has a bug that breaks it, to show that the simulation would notice."""

import re
from dataclasses import replace

import pytest

from hightide.state.jobs import JobRecord
from hightide.state.record import Record
from hightide.windows import booking, decide, health, timetable, upkeep
from hightide.workloads import attempts, placement, supervision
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


def a_suspended_job_is_never_resumed(monkeypatch):
    orders = supervision.orders
    monkeypatch.setattr(supervision, "orders", lambda *args: [one for one in orders(*args) if one != "resume"])


def a_job_that_exits_0_has_finished_whatever_its_notice(monkeypatch):
    follow = supervision._follow

    def trusting(job, unit, live, *rest):
        return follow(job, unit, replace(live, evict_at=None) if live and live.phase == "complete" else live, *rest)

    monkeypatch.setattr(supervision, "_follow", trusting)


def a_failure_that_a_dead_host_caused_is_charged(monkeypatch):
    monkeypatch.setattr(supervision, "_refund", lambda *_: False)


def a_hang_costs_no_restart(monkeypatch):
    monkeypatch.setattr(supervision, "_hang", lambda job, unit, look: supervision._fail(job, unit, "", look, "hung"))


def a_job_fails_with_no_alert(monkeypatch):
    monkeypatch.setattr(supervision, "JobAlert", lambda **_: None)


def a_job_takes_a_slice_that_is_still_being_checked(monkeypatch):
    loss_of = placement.loss_of
    monkeypatch.setattr(placement, "loss_of", lambda job, unit, look, *_: loss_of(job, unit, look, True))
    monkeypatch.setattr(
        placement, "is_validated", lambda _, name, unit, look: look.healths[name].state in ("ready", "unchecked")
    )


def a_job_starts_while_its_old_pods_are_saving(monkeypatch):
    orders = supervision.orders
    monkeypatch.setattr(
        supervision, "orders", lambda record, unit, seen, look: orders(record, unit, replace(seen, stopping=0), look)
    )


def a_finished_job_is_started_again(monkeypatch):
    monkeypatch.setattr(JobRecord, "is_over", property(lambda job: job.state in ("failed", "cancelled")))


def a_hang_is_counted_from_the_start_and_not_from_the_last_step(monkeypatch):
    monkeypatch.setattr(attempts, "_add_steps", lambda attempt, _, now: setattr(attempt, "read", now))


FIRST_ON_JOBS = 8
BUGS = {
    a_close_takes_a_requested_deletion_for_done: 1,
    a_close_overlooks_the_users_pools: 2,
    a_repair_overlooks_the_pods_on_the_other_nodes: 3,
    the_server_has_no_deadline_for_a_silent_watch: 4,
    a_verdict_counts_for_other_nodes: 5,
    a_command_edits_a_shallow_copy_of_the_record: 6,
    a_recurrence_goes_on_only_while_it_has_a_window: 7,
    a_suspended_job_is_never_resumed: 8,
    a_job_that_exits_0_has_finished_whatever_its_notice: 9,
    a_failure_that_a_dead_host_caused_is_charged: 10,
    a_hang_costs_no_restart: 11,
    a_job_fails_with_no_alert: 11,
    a_job_takes_a_slice_that_is_still_being_checked: 12,
    a_job_starts_while_its_old_pods_are_saving: 12,
    a_finished_job_is_started_again: 13,
    a_hang_is_counted_from_the_start_and_not_from_the_last_step: 14,
}


@pytest.mark.parametrize("plant", BUGS, ids=lambda plant: f"{BUGS[plant]}-{plant.__name__}")
def test_a_planted_bug_is_caught_and_its_seed_replays_it(plant, monkeypatch, record_property):
    invariant = BUGS[plant]
    with monkeypatch.context() as patch:
        plant(patch)
        # A bug can break another invariant first, and must be seen to break its own.
        for first_number in range(invariant >= FIRST_ON_JOBS, 10_000, 1000):
            with pytest.raises(Violation) as caught:
                simulate(1000, first_number, step=2)
            if caught.value.invariant == invariant:
                break
        assert caught.value.invariant == invariant
        seed = re.search(r"tests\.simulation\.history (\S+)", caught.value.__notes__[0])[1]
        with pytest.raises(Violation) as again:
            replay(seed)
        assert str(again.value) == str(caught.value)
    replay(seed)
    record_property("simulation: planted bugs caught", 1)
