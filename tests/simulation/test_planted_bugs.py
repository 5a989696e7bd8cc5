"""Each invariant has a bug that breaks it, to show that the simulation would notice."""

import re
from dataclasses import replace

import pytest

from hightide.planning import sources
from hightide.spec.maintenance import LONGEST_MAINTENANCE
from hightide.spec.prices import Tariff
from hightide.state.jobs import JobRecord
from hightide.state.record import Record
from hightide.state.windows import Meter
from hightide.windows import again, booking, cap, decide, early, health, scheduling, timetable, upkeep
from hightide.windows import maintenance as windows_maintenance
from hightide.windows.actions import Alert
from hightide.workloads import attempts, first_start, maintenance, placement, supervision
from tests.simulation.history import replay
from tests.simulation.machine import simulate
from tests.simulation.oracle import DRAIN_BEFORE, Violation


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
    monkeypatch.setattr(placement, "loss_of", lambda job, unit, look, **_: loss_of(job, unit, look, True))
    monkeypatch.setattr(
        placement, "is_validated", lambda _, name, unit, look: look.healths[name].state in ("ready", "unchecked")
    )


def a_job_starts_while_its_collective_runs(monkeypatch):
    holds = first_start.holds
    monkeypatch.setattr(first_start, "holds", lambda job, *rest: not job.collective and holds(job, *rest))


def a_job_starts_while_its_old_pods_are_saving(monkeypatch):
    orders = supervision.orders
    monkeypatch.setattr(
        supervision, "orders", lambda record, unit, seen, look: orders(record, unit, replace(seen, stopping=0), look)
    )


def a_finished_job_is_started_again(monkeypatch):
    monkeypatch.setattr(JobRecord, "is_over", property(lambda job: job.state in ("failed", "cancelled")))


def a_hang_is_counted_from_the_start_and_not_from_the_last_step(monkeypatch):
    monkeypatch.setattr(attempts, "_add_steps", lambda attempt, _, now: setattr(attempt, "read", now))


def the_drain_begins_only_once_the_cap_is_spent(monkeypatch):
    monkeypatch.setattr(cap, "TIME_TO_DELETE", -DRAIN_BEFORE)


def a_replaced_window_forgets_what_it_has_spent(monkeypatch):
    def forgetful(window, old, now):
        window.meter = Meter(time=max(now, window.start))

    monkeypatch.setattr(again, "carry_costs", forgetful)


def the_cap_counts_slices_that_have_no_machines(monkeypatch):
    monkeypatch.setattr(early, "read_meter", lambda *_: [])


def waiting_for_a_repair_counts_as_idle(monkeypatch):
    monkeypatch.setattr(early, "_is_at_rest", lambda *_: True)


def a_suspended_job_counts_as_done(monkeypatch):
    monkeypatch.setattr(early, "_is_over_for_good", lambda window, unit, job, *_: job.is_over or not job.is_on)


def idle_chips_never_close_a_window(monkeypatch):
    monkeypatch.setattr(early, "_is_idle", lambda *_: False)


def an_early_close_sends_no_alert(monkeypatch):
    announce = early.announce
    monkeypatch.setattr(early, "announce", lambda *args: (one for one in announce(*args) if not isinstance(one, Alert)))


def an_empty_cluster_waits_out_its_drain(monkeypatch):
    monkeypatch.setattr(early, "close_now", lambda *_: ())


def schedule_reopens_a_window_that_closed_itself(monkeypatch):
    monkeypatch.setattr(again, "check", lambda *_: [])


def start_now_books_a_window_each_time(monkeypatch):
    monkeypatch.setattr(scheduling, "NOW", "never")


def the_cap_overlooks_a_dearer_fallback(monkeypatch):
    monkeypatch.setattr(Tariff, "price_on", lambda tariff, _: tariff.own)
    monkeypatch.setattr(Tariff, "most_per_hour", property(lambda tariff: tariff.per_hour(tariff.own)))


def each_slice_of_a_job_takes_whatever_zone_has_machines(monkeypatch):
    monkeypatch.setattr(sources, "slices_needed", lambda *_: 0)


def a_preemption_is_charged_as_a_repair(monkeypatch):
    monkeypatch.setattr(health.Health, "is_preempted", False)


def maintenance_is_forgotten_once_its_nodes_have_gone(monkeypatch):
    in_maintenance = health._in_maintenance
    monkeypatch.setattr(
        health, "_in_maintenance", lambda facts, *rest: facts.is_in_maintenance and in_maintenance(facts, *rest)
    )


def a_job_gets_no_notice_of_maintenance(monkeypatch):
    monkeypatch.setattr(maintenance, "notices", lambda *_: {})


def maintenance_is_announced_at_every_look(monkeypatch):
    alerts = windows_maintenance._alerts
    monkeypatch.setattr(
        windows_maintenance, "_alerts", lambda window, *rest: alerts(window.model_copy(update={"alerted": {}}), *rest)
    )


def a_job_stays_off_a_slice_until_google_takes_it(monkeypatch):
    monkeypatch.setattr(maintenance, "hold_at", lambda _: LONGEST_MAINTENANCE)


FIRST_ON_JOBS, FIRST_ON_COST = 8, 15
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
    a_job_starts_while_its_collective_runs: 12,
    a_job_starts_while_its_old_pods_are_saving: 12,
    a_finished_job_is_started_again: 13,
    a_hang_is_counted_from_the_start_and_not_from_the_last_step: 14,
    the_drain_begins_only_once_the_cap_is_spent: 15,
    a_replaced_window_forgets_what_it_has_spent: 15,
    the_cap_counts_slices_that_have_no_machines: 16,
    waiting_for_a_repair_counts_as_idle: 16,
    a_suspended_job_counts_as_done: 16,
    idle_chips_never_close_a_window: 17,
    an_early_close_sends_no_alert: 17,
    an_empty_cluster_waits_out_its_drain: 17,
    schedule_reopens_a_window_that_closed_itself: 18,
    start_now_books_a_window_each_time: 18,
    the_cap_overlooks_a_dearer_fallback: 15,
    each_slice_of_a_job_takes_whatever_zone_has_machines: 19,
    a_preemption_is_charged_as_a_repair: 20,
    maintenance_is_forgotten_once_its_nodes_have_gone: 21,
    a_job_gets_no_notice_of_maintenance: 22,
    maintenance_is_announced_at_every_look: 22,
    a_job_stays_off_a_slice_until_google_takes_it: 8,
}
IN_FEW_HISTORIES = {
    the_cap_overlooks_a_dearer_fallback: (0, 15),
    each_slice_of_a_job_takes_whatever_zone_has_machines: (5, 10),
    a_preemption_is_charged_as_a_repair: (0, 5),
    maintenance_is_forgotten_once_its_nodes_have_gone: (3, 7),
    a_job_gets_no_notice_of_maintenance: (3, 14),
    maintenance_is_announced_at_every_look: (3, 7),
    a_job_stays_off_a_slice_until_google_takes_it: (3, 14),
}
"""The first history in which each could show, and the step to the next."""

SLOW_TO_CATCH = {
    a_replaced_window_forgets_what_it_has_spent,
    the_cap_counts_slices_that_have_no_machines,
    waiting_for_a_repair_counts_as_idle,
    schedule_reopens_a_window_that_closed_itself,
    a_job_stays_off_a_slice_until_google_takes_it,
}


@pytest.mark.parametrize(
    "plant",
    [pytest.param(plant, marks=[pytest.mark.soak] * (plant in SLOW_TO_CATCH)) for plant in BUGS],
    ids=lambda plant: f"{BUGS[plant]}-{plant.__name__}",
)
def test_a_planted_bug_is_caught_and_its_seed_replays_it(plant, monkeypatch, record_property):
    invariant = BUGS[plant]
    with monkeypatch.context() as patch:
        plant(patch)
        # A bug can break another invariant first, and must be seen to break its own.
        first, step = (0, 3) if invariant >= FIRST_ON_COST else (invariant >= FIRST_ON_JOBS, 2)
        first, step = IN_FEW_HISTORIES.get(plant, (first, step))
        for first_number in range(first, 12_000, 1200 if step % 7 else 1260):
            with pytest.raises(Violation) as caught:
                simulate(1000, first_number, step)
            if caught.value.invariant == invariant:
                break
        assert caught.value.invariant == invariant
        seed = re.search(r"tests\.simulation\.history (\S+)", caught.value.__notes__[0])[1]
        with pytest.raises(Violation) as again:
            replay(seed)
        assert str(again.value) == str(caught.value)
    replay(seed)
    record_property("simulation: planted bugs caught", 1)
