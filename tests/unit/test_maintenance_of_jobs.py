"""Tables of what host maintenance does to a job. Times are minutes from the window's start."""

from datetime import timedelta

import pytest

from hightide.state.maintenance import Maintenance
from hightide.workloads.maintenance import notices
from tests.unit.test_supervision import ELASTIC, LOST, Rig, first_pod
from tests.unit.windows.records import at

TAINTED, TOLD = {"is_in_maintenance": True}, {"evict_at": at(94), "is_notice_of_maintenance": True}
FAILED = {"phase": "failed", "failures": 1}


def announced(**keys):
    rig = Rig(restarts=0, **keys)
    rig.window.maintenance["tpu-0"] = Maintenance(start=at(100))
    return rig


CHANGES = {
    "it has its notice": (90, TOLD, {}, "running", []),
    "its notice is up": (94, TOLD, {}, "suspended", ["suspend"]),
    "it exits 0 on its notice": (90, TOLD | {"phase": "complete"}, {}, "suspended", []),
    "it exits 1 on its notice": (90, TOLD | FAILED, {}, "suspended", []),
    "it exits 1, and its pods have gone with their notice": (90, FAILED, {}, "suspended", []),
    "it finishes before any notice": (60, {"phase": "complete"}, {}, "succeeded", []),
    "it crashes long before": (60, FAILED, {}, "failed", []),
    "the taint comes with no word": (60, {}, TAINTED, "suspended", ["suspend"]),
    "it exits 0 on GKE's signal": (60, {"phase": "complete"}, TAINTED, "suspended", []),
    "it exits 143 on GKE's signal": (60, FAILED, TAINTED, "suspended", []),
    "another node of its GPU pool is taken": (60, {}, TAINTED | {"is_multi_host": False}, "running", []),
    "its own GPU node is": (60, {"is_disrupted": True}, TAINTED | {"is_multi_host": False}, "suspended", ["suspend"]),
}


@pytest.mark.parametrize(("now", "live", "slice_", "state", "orders"), CHANGES.values(), ids=CHANGES)
def test_what_becomes_of_a_running_job(now, live, slice_, state, orders):
    rig = announced()
    rig.look(now - 1, first_pod())
    rig.see(**live)
    rig.facts["tpu-0"] = slice_
    assert (rig.look(now, first_pod()), rig.job.state) == (orders, state)
    if state == "suspended":
        assert (rig.job.failures, rig.job.hurry, rig.job.attempts[-1].ending) == ([], False, "maintenance")


def test_it_stays_off_for_a_quarter_of_an_hour_and_no_longer():
    rig = announced()
    rig.see(**TOLD)
    rig.look(94)
    rig.see("suspended", evict_at=None)
    assert [rig.look(now) for now in (95, 114, 115)] == [[], [], ["resume"]]


def test_with_min_slices_it_goes_on_without_the_slice():
    rig = announced(kind=ELASTIC)
    rig.see(**TOLD)
    assert (rig.look(94), list(rig.job.slices)) == (["delete"], ["tpu-1"])


def test_pods_are_hurried_only_once_a_host_has_gone():
    rig = announced()
    rig.facts["tpu-0"] = TAINTED | LOST
    rig.look(60)
    assert rig.job.hurry


@pytest.mark.parametrize("live", [FAILED, {"phase": "complete"}])
def test_an_announced_one_that_passed_with_no_worker_alive_is_free(live):
    rig = announced()
    rig.look(20, first_pod())
    rig.see(**live)
    assert (rig.look(400), rig.job.is_on, rig.job.launch, rig.job.failures) == (["delete"], True, 2, [])


def test_a_job_that_exited_0_when_its_pods_were_evicted_unseen_is_run_again():
    rig = Rig()
    rig.see("complete", has_lost_pods=True)
    assert (rig.look(400), rig.job.is_on, rig.job.launch) == (["delete"], True, 2)


def test_the_notice_leaves_the_checkpoint_period_and_then_the_whole_grace_period():
    window, graces = announced().window, {"ours": timedelta(minutes=5)}
    pods = {"ours": {"tpu-0", "tpu-1"}, "theirs": {"tpu-0"}, "elsewhere": {"tpu-1"}}
    assert [notices(window, pods, graces, at(now), 1) for now in (83, 84, 89, 98, 115)] == [
        {},
        {"ours": at(94)},
        {"ours": at(94), "theirs": at(99)},
        {"ours": at(100), "theirs": at(100)},
        {},
    ]


def test_a_job_that_ran_a_moment_ago_has_finished_though_kubernetes_has_collected_its_pods():
    rig = Rig()
    rig.look(59, first_pod())
    rig.see("complete", has_lost_pods=True)
    rig.look(60)
    assert rig.job.state == "succeeded"
