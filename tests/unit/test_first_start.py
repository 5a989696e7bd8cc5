"""A job's first start waits for a collective across its slices. Times are minutes from the window's start."""

import pytest

from hightide.workloads import supervision
from tests.unit.test_supervision import ELASTIC, LOST, ON_ALL, ON_EACH, Rig
from tests.unit.windows.records import at


def ended(state):
    rig = Rig(collectives_pass=False)
    rig.job.collective.state, rig.job.collective.time = state, at(10)
    return rig


@pytest.mark.parametrize(("kind", "is_on"), [(ON_ALL, False), (ELASTIC, False), ({"slices": 1}, True), (ON_EACH, True)])
def test_only_a_job_on_several_slices_waits(kind, is_on):
    assert Rig(kind, collectives_pass=False).job.is_on is is_on


def test_it_starts_once_the_collective_has_passed_and_never_waits_for_another():
    rig = ended("passed")
    assert rig.look(10) == ["create"]
    supervision.submit(rig.record, rig.unit, at(11), restart=True)
    rig.repair()
    assert rig.look(11) == ["create"]


def test_a_pass_on_other_nodes_does_not_count():
    rig = ended("passed")
    rig.repair()
    assert rig.look(10) == ["check"]


def test_a_failure_alerts_once_and_is_tried_again_after_five_minutes():
    rig = ended("failed")
    assert (rig.look(10), rig.job.alert.due, rig.job.restarts) == ([], at(12), 0)
    rig.job.alert = None
    assert (rig.look(14), rig.look(15)) == ([], ["check"])
    rig.job.collective.state = "failed"
    assert (rig.look(16), rig.job.alert, bool(rig.job.problem)) == ([], None, True)


def test_a_failure_that_a_lost_host_explains_is_forgotten():
    rig = ended("failed")
    rig.look(10)
    rig.facts["tpu-0"] = LOST
    assert (rig.look(11), rig.job.alert, rig.job.problem) == ([], None, "")


@pytest.mark.parametrize(("state", "orders"), [("failed", ["create"]), ("running", ["check"])])
def test_submitting_it_overrides_only_a_failure(state, orders):
    rig = ended(state)
    rig.look(10)
    supervision.submit(rig.record, rig.unit, at(11))
    assert rig.look(11) == orders


def test_a_cancelled_job_holds_no_chips_for_its_collective():
    rig = ended("running")
    supervision.cancel(rig.record, rig.unit.name, "train", rig.window.id, at(11))
    assert (rig.look(11), rig.job.collective) == ([], None)
