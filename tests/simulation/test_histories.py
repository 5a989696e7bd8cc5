import pytest

from tests.simulation.history import replay
from tests.simulation.machine import simulate

AT_LEAST_IN_100_HISTORIES = {
    "windows opened": 100,
    "windows closed": 60,
    "windows replaced": 5,
    "windows that followed their reservation": 2,
    "occurrences booked by a run": 10,
    "edits in mid-window": 2,
    "takeovers": 5,
    "pools kept by the user": 2,
    "closes that left the cluster to another owner": 10,
    "overdue windows closed by the backstop": 2,
    "commands refused": 10,
    "repairs": 3,
    "failed checks": 2,
    "stockouts waited out": 0.5,
    "slices taken before their check": 0.5,
    "pods stopped after a notice": 5,
    "alerts from the server": 10,
    "processes killed": 20,
    "locks taken away": 3,
    "runs lost": 3,
    "runs repeated": 3,
    "records lost": 10,
    "collectives that passed": 10,
    "collectives that failed": 2,
    "jobs finished": 3,
    "jobs resumed": 1,
    "jobs cancelled": 3,
    "jobs submitted or restarted": 10,
    "jobs that exited 0 when stopped": 3,
    "jobs stopped for its notice": 2,
    "jobs stopped for more slices": 1,
    "failures that must cost no restart": 10,
    "alerts: job failed": 5,
    "alerts: job hung": 1,
    "races between supervisors": 3,
    "windows that start now": 5,
    "windows closed by close_when_done": 1,
    "windows closed by idle_timeout": 3,
    "windows closed by max_cost": 5,
    "caps that held": 5,
    "drains cut short": 5,
    "slices that fell back": 3,
    "searches that gave way": 3,
    "preempted slices refilled": 2,
    "maintenances waited out": 1,
    "alerts: maintenance announced": 2,
}


def play(histories, first_number, record_property):
    counts = simulate(histories, first_number)
    for name, number in counts.items():
        record_property(f"simulation: {name}", number)
    assert counts["histories"] >= histories
    rare = {
        name: counts[name]
        for name, least in AT_LEAST_IN_100_HISTORIES.items()
        if counts[name] < least * histories / 100
    }
    assert not rare, "the histories no longer reach these states often enough"
    return counts


def test_the_invariants_hold(record_property):
    play(200, 0, record_property)


@pytest.mark.parametrize("seed", ["10999-kmbdace", "71158-rmeggaifco"])
def test_skipping_an_occurrence_leaves_that_of_another_recurrence_with_the_same_start(seed):
    replay(seed)


@pytest.mark.parametrize("seed", ["668-danfbf", "12883-prbienbhh", "26813-hdm", "72733-hq"])
def test_histories_in_which_maintenance_once_cost_a_repair_or_a_job(seed):
    replay(seed)


@pytest.mark.parametrize("seed", ["40521-cgqmmmdjmc", "60301-ffffdddddf"])
def test_a_window_takes_a_job_that_exited_0_when_it_was_evicted_from_the_users_pools(seed):
    replay(seed)


def test_a_cap_counts_what_was_spent_before_an_earlier_replacement_moved_the_start():
    replay("120543-pppbbn")


def test_the_heartbeats_that_the_model_skips_move_the_deadline_of_a_silent_watch():
    replay("50606-ddqaqddq")


@pytest.mark.soak
@pytest.mark.parametrize("shard", range(1, 21))
def test_the_invariants_hold_in_many_more_histories(shard, record_property):
    assert play(1000, shard * 10_000, record_property)["histories of more than 60 days"]
