"""Tables of the decisions on jobs. Times are minutes from the first window's start."""

from dataclasses import replace

import pytest

from hightide.planning.workloads import units_of
from hightide.spec.config import Config
from hightide.spec.loading import as_data
from hightide.spec.slices import Naming, slices
from hightide.state.checks import Check, Verdict
from hightide.state.record import USER, Release
from hightide.windows.health import judge
from hightide.workloads import supervision
from hightide.workloads.attempts import Progress
from hightide.workloads.seen import Live, Look, Seen
from tests.unit.windows.records import FIRST, at, book, config, facts, make_ready, once, opened

ON_EACH, ON_ALL = {}, {"slices": "all"}
ELASTIC = ON_ALL | {"min_slices": 1, "checkpoints": "gs://example-bucket/run"}
LOST, NEW_NODES = {"missing": "3 of 4 nodes"}, {"basis": "new"}


class Rig:
    """A job that has been running since minute 10 of an open window, which has two slices."""

    def __init__(self, kind=ON_ALL, collectives_pass=True, **keys):
        job = {"name": "train", "run": "workload", "image": "trainer", "pool": "tpu", "restarts": 1} | kind | keys
        self.config = Config.model_validate(as_data(config(once())) | {"jobs": [job]})
        self.record, self.live, self.facts = opened(), None, {}
        self.collectives_pass = collectives_pass
        self.enter(FIRST)
        if self.look(9) == ["create"]:
            self.create()
            self.look(10)

    @property
    def job(self):
        return self.record.jobs[self.unit.name]

    def enter(self, window_id):
        self.window = self.record.windows[window_id]
        self.unit = units_of(self.config, slices(self.config, Naming(self.window.suffix)))[0]

    def open_another(self, start, end):
        change = book(self.record, once(start, end))
        self.record = make_ready(change.record, change.windows[0].id)
        self.enter(change.windows[0].id)

    def create(self):
        job, left = self.job, self.unit.job.restarts - len(self.job.failures)
        self.live = Live(f"uid{job.launch}", job.launch, "running", job.slices, job.settings, self.window.id)
        self.see(restarts_left=left, has_pods=True)

    def see(self, phase=None, **fields):
        if phase:
            fields = {"phase": phase, "has_pods": phase == "running"} | fields
        self.live = replace(self.live, **fields)

    def repair(self, name="tpu-0"):
        self.facts[name] = NEW_NODES
        self.check(name)

    def check(self, name, cause=None):
        """Check a slice, as the watch does when it has no result."""
        checks = [Check(kind="device-count", target=name, status="failed", cause=cause)] if cause else []
        basis = facts(name, **self.facts.get(name, {})).basis
        self.record.verdicts[f"slice/{name}"] = Verdict(basis=basis, checks=checks)
        self.record.released |= {} if cause else {name: Release(flavor="tpu", quota={})}

    def look(self, now, progress=None, stopping=0, checkpoint=None, **options):
        record, unit = self.record, self.unit
        seen = [facts(one.name, **self.facts.get(one.name, {})) for one in unit.slices]
        healths = {one.name: judge(one, record.verdicts.get(f"slice/{one.name}"), None, at(now)) for one in seen}
        look = Look(at(now), self.window, healths, [unit.name], **options)
        sight = Seen(self.live, stopping=stopping, progress=progress, checkpoint=checkpoint)
        supervision.advance(record, unit, sight, look)
        if self.collectives_pass and supervision.orders(record, unit, sight, look) == ["check"]:
            self.job.collective.state = "passed"
            supervision.advance(record, unit, sight, look)
        return supervision.orders(record, unit, sight, look)

    def fail_for_good(self, now=20):
        self.see("failed", failures=2)
        self.look(now)


def first_pod(ended=None, step_at=None):
    return Progress("pod", at(10), ended and at(ended), [(at(step_at), 5)] if step_at else [])


CHANGES = {
    "nothing": ({}, {}, "running", 0, []),
    "a host is lost": ({}, LOST, "suspended", 0, ["suspend"]),
    "the survivors have aborted": ({"phase": "pending", "failures": 1}, LOST, "suspended", 0, ["suspend"]),
    "its nodes are replaced": ({}, NEW_NODES, "suspended", 0, ["suspend"]),
    "a cordon under running pods": ({}, {"cordon": "other"}, "running", 0, []),
    "GKE cannot be read": ({}, {"unreadable": "403"}, "running", 0, []),
    "a crash": ({"phase": "pending", "failures": 1}, {}, "waiting", 1, []),
    "a crash too many": ({"phase": "failed", "failures": 2}, {}, "failed", 1, []),
    "it finishes": ({"phase": "complete"}, {}, "succeeded", 0, []),
    "a notice": ({"evict_at": at(70)}, {"cordon": "ours"}, "running", 0, []),
    "its notice is up": ({"evict_at": at(60)}, {"cordon": "ours"}, "suspended", 0, ["suspend"]),
    "it exits 0 on its notice": ({"phase": "complete", "evict_at": at(70)}, {"cordon": "ours"}, "suspended", 0, []),
    "it exits 0 as its pool is deleted": ({"phase": "complete"}, LOST, "suspended", 0, []),
    "it exits 0, and its pool cannot be read": ({"phase": "complete"}, {"unreadable": "403"}, "running", 0, []),
}


@pytest.mark.parametrize(("live", "slice_", "state", "restarts", "orders"), CHANGES.values(), ids=CHANGES)
def test_what_becomes_of_a_running_job(live, slice_, state, restarts, orders):
    rig = Rig()
    rig.see(**live)
    rig.facts["tpu-0"] = slice_
    assert (rig.look(60), rig.job.state, rig.job.restarts) == (orders, state, restarts)


@pytest.mark.parametrize(
    ("phase", "circumstances", "is_replaced"),
    [
        ("running", "attended evict new_window", False),
        ("running", "edited attended", False),
        ("running", "edited attended evict", True),
        ("running", "edited evict new_window", False),
        ("pending", "attended", False),
        ("pending", "edited", False),
        ("pending", "edited attended", True),
        ("pending", "edited new_window", True),
        ("pending", "new_nodes", True),
        ("failed", "", False),
        ("failed", "attended", True),
        ("failed", "new_nodes", True),
        ("failed", "new_window", True),
        ("complete", "attended new_nodes", False),
        ("complete", "edited attended", True),
        ("complete", "new_window", True),
    ],
)
def test_when_the_job_of_one_slice_is_made_anew(phase, circumstances, is_replaced):
    rig, given = Rig(ON_EACH), circumstances.split()
    rig.see(phase, failures=2 * (phase == "failed"))
    rig.look(20)
    rig.check("tpu-0")
    if "new_nodes" in given:
        rig.repair()
    if "new_window" in given:
        rig.job.windows = ["yesterday's"]
    edited = [rig.unit.name] * ("edited" in given)
    orders = rig.look(60, attended="attended" in given, evict="evict" in given, edited=edited)
    assert (orders, rig.job.is_on and rig.job.launch) == (["delete"], 2) if is_replaced else orders == []


def test_a_job_is_resumed_after_a_repair_once_its_pods_have_ended():
    rig = Rig()
    rig.facts["tpu-0"] = LOST
    assert rig.look(60) == ["suspend"]
    rig.see("suspended")
    assert [rig.look(60, stopping=grace) for grace in (300, 10, 0)] == [["hurry"], [], []]
    rig.facts["tpu-0"] = NEW_NODES
    assert rig.look(69) == []
    rig.repair()
    assert [rig.look(70, stopping=grace) for grace in (10, 0)] == [["wait"], ["resume"]]


@pytest.mark.parametrize(("not_ready", "state"), [(61, "suspended"), (63, "failed")])
def test_a_failure_just_before_a_node_is_not_ready_costs_nothing(not_ready, state):
    rig = Rig(restarts=0)
    rig.see("failed", failures=1)
    rig.look(60)
    for name in rig.job.slices:
        rig.check(name)
    rig.look(60.5)
    assert rig.job.alert.due == at(62)
    rig.facts["tpu-0"] = LOST
    rig.look(not_ready)
    assert (rig.job.state, bool(rig.job.failures), bool(rig.job.alert)) == (state, *[state == "failed"] * 2)


@pytest.mark.parametrize(("cause", "state"), [(None, "failed"), ("count", "suspended"), ("image", "failed")])
def test_the_slices_of_a_job_that_fails_for_good_are_checked_and_a_broken_chip_costs_no_restart(cause, state):
    rig = Rig()
    rig.see("failed", failures=2)
    rig.look(60, stopping=300)
    assert len(rig.record.verdicts) == 2
    rig.look(61)
    rig.look(61.5)
    assert (rig.record.verdicts, rig.job.state, rig.job.alert.due) == ({}, "failed", at(68))
    rig.check("tpu-0")
    rig.check("tpu-1", cause)
    rig.look(63)
    assert (rig.job.state, len(rig.job.failures), rig.job.recheck) == (state, 2 * (state == "failed"), None)
    assert (rig.job.alert and rig.job.alert.due) == (at(62) if state == "failed" else None)


def test_a_jobset_whose_slice_other_pods_took_first_gives_way_and_takes_what_is_free():
    rig = Rig(ELASTIC)
    rig.see("pending")
    assert (rig.look(11, busy=["tpu-1"]), list(rig.job.slices), rig.job.failures) == (["delete"], ["tpu-0"], [])


def test_a_job_that_is_cancelled_before_its_window_has_started_it_stays_cancelled():
    rig = Rig(ON_EACH)
    rig.job.windows, rig.live = ["yesterday's"], None
    supervision.cancel(rig.record, rig.unit.name, "train", rig.window.id, at(11))
    assert (rig.look(12), rig.job.state) == ([], "cancelled")


def test_a_slice_that_other_pods_have_taken_is_not_checked_again():
    rig = Rig()
    rig.see("failed", failures=2)
    rig.look(60, busy=["tpu-1"])
    assert list(rig.record.verdicts) == ["slice/tpu-1"]


def test_a_pod_that_starts_and_finishes_between_two_looks_is_an_attempt():
    rig = Rig()
    rig.see("complete")
    rig.look(60, Progress("pod", at(11), at(50), [(at(12), 0), (at(50), 99)]))
    assert [(one.ended, one.ending, one.steps[-1][1]) for one in rig.job.attempts] == [(at(50), "finished", 99)]


def test_a_lost_host_also_costs_nothing_if_the_job_could_not_be_started_again_in_between():
    rig = Rig(ON_EACH)
    rig.see("pending", failures=1)
    rig.look(60, may_start=False)
    assert (rig.job.is_on, rig.job.restarts) == (False, 1)
    rig.facts["tpu-0"] = LOST
    rig.look(61)
    assert rig.job.restarts == 0


@pytest.mark.parametrize(("now", "orders", "alert"), [(34, [], None), (35, ["delete"], "job hung")])
def test_a_job_that_makes_no_step_is_restarted(now, orders, alert):
    rig = Rig(stall_after="15m")
    rig.look(20, first_pod(step_at=20))
    assert (rig.look(now, first_pod()), rig.job.alert and rig.job.alert.kind) == (orders, alert)


def test_a_job_goes_on_with_fewer_slices_and_grows_after_a_checkpoint():
    rig = Rig(ELASTIC)
    rig.facts["tpu-0"] = LOST
    assert (rig.look(60), list(rig.job.slices)) == (["delete"], ["tpu-1"])
    rig.create()
    rig.repair()
    assert [rig.look(now, checkpoint=step) for now, step in [(70, 5), (75, 5), (80, 6)]] == [[], [], ["delete"]]
    assert (len(rig.job.slices), rig.job.restarts) == (2, 0)


@pytest.mark.parametrize(
    ("end", "runs_again"), [("complete", False), ("cancel", False), ("failed", True), ("notice", True)]
)
def test_what_a_later_window_runs_again(end, runs_again):
    rig = Rig()
    if end == "cancel":
        supervision.cancel(rig.record, "train", "train", rig.window.id, at(20))
    else:
        rig.see(end.replace("notice", "complete"), failures=2 * (end == "failed"))
        rig.see(evict_at=at(470) if end == "notice" else None)
    rig.look(465, may_start=False)
    rig.live = None
    rig.open_another(600, 900)
    assert (rig.look(610), rig.job.restarts) == (["create"] * runs_again, 0)


@pytest.mark.parametrize(("restart", "orders"), [(False, []), (True, ["delete"])])
def test_only_a_restart_stops_a_job_that_is_under_way(restart, orders):
    rig = Rig()
    supervision.submit(rig.record, rig.unit, at(60), restart)
    assert rig.look(60) == orders


def test_a_manual_job_waits_to_be_submitted():
    rig = Rig(run="manual")
    assert (rig.look(60), rig.record.jobs) == ([], {})
    supervision.submit(rig.record, rig.unit, at(61))
    assert rig.look(61) == ["create"]


@pytest.mark.parametrize(("pod", "state"), [(first_pod(ended=300), "succeeded"), (None, "suspended")])
def test_a_job_that_is_first_seen_complete_after_the_eviction_has_finished_if_its_pod_had_no_notice(pod, state):
    rig = Rig()
    rig.window.evict_at = at(470)
    rig.see("complete")
    rig.look(471, pod)
    assert rig.job.state == state


def test_a_job_whose_pods_went_with_an_earlier_window_is_not_taken_for_finished():
    rig = Rig()
    rig.see("complete")
    rig.record.forget_slice("tpu-0")
    rig.record.owners = {}
    rig.open_another(480, 900)
    assert (rig.look(490), rig.job.state) == (["delete"], "waiting")


@pytest.mark.parametrize(("ended", "state"), [(463, "waiting"), (500, "succeeded")])
def test_a_job_that_exits_0_just_after_its_notice_was_taken_back_goes_on(ended, state):
    rig = Rig()
    rig.window.end, rig.window.wanted_since = at(900), {"tpu-0": at(462)}
    rig.see("complete")
    rig.look(ended, first_pod(ended))
    assert rig.job.state == state


def test_a_job_that_was_resumed_on_new_nodes_runs_on_when_the_record_is_lost():
    rig = Rig()
    rig.repair()
    rig.record.jobs, rig.record.verdicts = {}, {}
    assert (rig.look(60), rig.job.state, rig.job.slices["tpu-0"]) == ([], "running", "new")


def test_a_job_that_exited_0_as_its_nodes_went_is_not_finished_when_the_record_is_lost():
    rig = Rig()
    rig.see("complete")
    rig.repair()
    rig.record.jobs = {}
    rig.look(60)
    assert rig.job.state != "succeeded"


def test_a_cancelled_job_stays_so_until_a_later_window_can_run_it():
    rig = Rig({})
    supervision.cancel(rig.record, rig.unit.name, "train", FIRST, at(20))
    rig.window.state, rig.live, rig.record.owners = "closed", None, {}
    rig.open_another(600, 900)
    rig.facts = {"tpu-0": LOST}
    assert (rig.look(610), rig.job.state) == ([], "cancelled")
    rig.facts = {}
    assert rig.look(620) == ["create"]


@pytest.mark.parametrize("failed_at", [20, 99])
def test_a_window_that_cannot_run_a_failed_job_gives_it_no_restarts_in_an_overlapping_one(failed_at):
    rig = Rig()
    rig.fail_for_good(failed_at)
    rig.open_another(100, 900)
    rig.facts = {rig.unit.slices[0].name: LOST}
    assert (rig.look(100), rig.job.state) == ([], "failed")
    rig.facts = {}
    assert (rig.look(110), rig.job.restarts) == (["delete"], 0)


def test_a_window_that_takes_over_a_running_job_has_restarts_of_its_own():
    rig = Rig()
    rig.job.windows = [""]
    rig.see(failures=1, restarts_left=0)
    assert (rig.look(20), rig.job.restarts) == ([], 0)
    rig.see("failed", failures=2)
    assert (rig.look(60), rig.job.state, rig.job.restarts) == (["delete"], "waiting", 1)


ELSEWHERE = {
    "it trains on the user's pools": (USER, {"phase": "running"}, 109, False),
    "it has finished there": (USER, {"phase": "complete"}, None, False),
    "it exited 0 when its pods were deleted": (USER, {"phase": "complete", "has_lost_pods": True}, None, True),
    "it exited 0 when its node shut down": (USER, {"phase": "complete", "is_disrupted": True}, None, True),
    "it hangs there": (USER, {"phase": "running"}, 20, True),
    "it has failed there": (USER, {"phase": "failed"}, None, True),
    "it cannot start there": (USER, {"phase": "pending"}, None, True),
    "another window looks after it": (FIRST, {"phase": "pending"}, None, False),
}


@pytest.mark.parametrize(("owner", "live", "step_at", "moves"), ELSEWHERE.values(), ids=ELSEWHERE)
def test_a_window_takes_a_job_that_is_stuck_on_pools_that_nobody_watches(owner, live, step_at, moves):
    rig = Rig(stall_after="15m")
    rig.open_another(100, 900)
    rig.record.owners |= {"tpu-0": owner, "tpu-1": owner}
    rig.see(**live)
    assert rig.look(110, first_pod(step_at=step_at)) == ["delete"] * moves
    assert ("tpu-0" not in rig.job.slices) == moves
