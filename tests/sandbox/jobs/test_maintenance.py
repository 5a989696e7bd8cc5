"""Host maintenance in mid-window costs a job no restart and no step, and its slice no repair."""

from datetime import timedelta

import pytest

from hightide.reporting.ledger import ledger_of
from hightide.reporting.ledger_text import total_rows
from hightide.state.stored import now
from tests.rig import eventually, record_of
from tests.sandbox.jobs import rig
from tests.sandbox.jobs.rig import JOB, PER_SLICE, becomes, jobset_of, pods_of, tell, training, trains
from tests.sandbox.windows.rig import AT_ONCE, ONE, accelerator_nodes, opened

# It saves only when it is told to, and one failure would be its end.
FRAGILE = {"restarts": 0, "extra": {"terminationGracePeriodSeconds": 6}}
WINDOW = {"repair": AT_ONCE, "checkpoint_period": "3s"}


def maintain(sandbox, pool="train-1", in_seconds=None, **keys):
    at = {"at": (now() + timedelta(seconds=in_seconds)).isoformat()} if in_seconds else {}
    sandbox.play({"maintenance": [{"pool": pool} | at | keys]})


def end_maintenance(sandbox, window, pool="train-1"):
    eventually(lambda: (known := window.record.maintenance.get(pool)) and known.began)
    sandbox.play({"maintenance": []})


def assert_nothing_was_lost(window, job):
    first, second = job.attempts[:2]
    assert (job.restarts, first.ending) == (0, "maintenance")
    assert first.steps[-1][1] <= first.checkpoint == second.steps[0][1] - 1
    assert window.record.repairs == {}
    assert not {"dead", "repairing"} & {event.state for event in window.record.timeline}
    assert not {"job failed", "degraded", "failed"} & set(window.alert_kinds)


def test_an_announced_one_costs_no_restart_and_no_unsaved_step(sandbox):
    config = training(sandbox, JOB | FRAGILE, WINDOW)
    window = opened(config)
    with rig.watching(window):
        trains(config)
        jobset = jobset_of(config)["metadata"]["uid"]
        nodes = {one["metadata"]["uid"] for one in accelerator_nodes(config)}
        maintain(sandbox, in_seconds=15, delay=5)
        assert "train-1: host maintenance is due" in becomes(config, "suspended").detail
        eventually(lambda: len(accelerator_nodes(config)) == 2)
        assert pods_of(config) == []
        end_maintenance(sandbox, window)
        job = trains(config, attempts=2)
        eventually(lambda: window.alert_kinds[-1] == "ready")
    assert_nothing_was_lost(window, job)
    assert (jobset_of(config)["metadata"]["uid"], jobset_of(config)["status"].get("restarts", 0)) == (jobset, 0)
    assert len(nodes - {one["metadata"]["uid"] for one in accelerator_nodes(config)}) == 2
    assert window.alert_kinds == ["ready", "maintenance announced", "maintenance", "ready"]
    ledger = ledger_of(window.record, now(), record_of(config).jobs)
    assert [one.name for one in ledger.slices if one.lost_chip_hours.get("maintenance")] == ["train-1"]
    assert "lost: host maintenance" in [row[0] for row in total_rows(ledger)]
    assert [incident.cause for incident in ledger.incidents][-1] == "maintenance"
    assert ledger.jobs[0].attempts[0].lost_steps == 0


def test_one_that_comes_only_as_a_signal_costs_none_either_and_the_same_nodes_are_checked_again(sandbox):
    config = training(sandbox, JOB | FRAGILE, WINDOW, pools=ONE)
    window = opened(config)
    checked = record_of(config).verdicts["slice/train-0"]
    with rig.watching(window):
        trains(config)
        maintain(sandbox, "train-0", recreates=False)
        becomes(config, "suspended")
        eventually(lambda: not pods_of(config) or all(pod["status"]["phase"] != "Running" for pod in pods_of(config)))
        end_maintenance(sandbox, window, "train-0")
        job = trains(config, attempts=2)
    assert_nothing_was_lost(window, job)
    again = record_of(config).verdicts["slice/train-0"]
    assert again.basis == checked.basis
    assert checked.time < again.time < job.attempts[1].began + timedelta(seconds=1)


@pytest.mark.soak
def test_a_program_that_watches_its_notice_and_exits_0_has_not_finished(sandbox):
    config = training(sandbox, PER_SLICE | FRAGILE | {"checkpoints": "/ckpt/run"}, WINDOW, pools=ONE)
    window = opened(config)
    tell(config, "watch-the-notice")
    with rig.watching(window):
        trains(config, "learn-train-0")
        maintain(sandbox, "train-0", in_seconds=16)
        becomes(config, "suspended", "learn-train-0")
        end_maintenance(sandbox, window, "train-0")
        assert_nothing_was_lost(window, trains(config, "learn-train-0", attempts=2))


@pytest.mark.soak
def test_with_min_slices_it_goes_on_without_the_slice(sandbox):
    config = training(sandbox, JOB | FRAGILE | {"min_slices": 1}, WINDOW)
    window = opened(config)
    with rig.watching(window):
        trains(config)
        maintain(sandbox, in_seconds=15, delay=5)
        job = trains(config, attempts=2)
        assert list(job.slices) == ["train-0"]
        assert_nothing_was_lost(window, job)
        end_maintenance(sandbox, window)
        tell(config, "save")
        job = trains(config, attempts=3)
    assert (sorted(job.slices), job.restarts) == (["train-0", "train-1"], 0)


@pytest.mark.soak
def test_it_trains_on_while_the_hosts_are_not_taken_and_saves_again_when_they_are(sandbox):
    config = training(sandbox, JOB | FRAGILE, WINDOW, pools=ONE)
    window = opened(config)
    with rig.watching(window):
        trains(config)
        maintain(sandbox, "train-0", in_seconds=15, delay=30)
        trains(config, attempts=2)
        assert window.record.maintenance["train-0"].began is None
        end_maintenance(sandbox, window, "train-0")
        job = trains(config, attempts=3)
    assert_nothing_was_lost(window, job)
    assert job.attempts[1].checkpoint == job.attempts[2].steps[0][1] - 1 >= job.attempts[1].steps[-1][1]
