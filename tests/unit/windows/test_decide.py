import pytest

from hightide.state.record import CLUSTER, USER, Record
from hightide.windows import commands, turns
from tests.unit.windows.records import (
    FIRST,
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

EVERYTHING = "(cluster) tpu-0 tpu-1"
LOST = {"missing": "3 of 4 nodes"}


@pytest.mark.parametrize(
    ("now", "expected"), [(-181, []), (-180, ["Stage"]), (0, ["Open"]), (470, []), (475, ["Close"]), (9000, ["Close"])]
)
def test_what_is_due_in_a_window_that_no_run_has_touched(now, expected):
    absent = [facts(name, pool="absent") for name in ("tpu-0", "tpu-1")]
    assert told(look(book(Record(), once()).record, now, absent)) == expected


ENDINGS = {
    "on time": [(460, f"GiveNotice tpu-0 tpu-1 {CLUSTER}"), (469, ""), (470, "Evict tpu-0 tpu-1"), (474, "")],
    "a late drain": [(468, f"GiveNotice tpu-0 tpu-1 {CLUSTER}"), (474, ""), (475, f"Delete {EVERYTHING}")],
    "a close is retried": [(475, f"Delete {EVERYTHING}"), (485, f"Delete {EVERYTHING}"), (999, f"Delete {EVERYTHING}")],
}


@pytest.mark.parametrize("steps", ENDINGS.values(), ids=ENDINGS)
def test_the_end_of_a_window_with_a_job(steps):
    record = opened()
    assert [(now, "".join(told(carry_out(record, look(record, now, in_use=["tpu-0"]))))) for now, _ in steps] == steps


@pytest.mark.parametrize(("pools", "state"), [(None, "closing"), ({"tpu-0": FIRST}, "closing"), ({}, "closed")])
def test_a_window_is_closed_only_when_its_machines_are_seen_to_be_gone(pools, state):
    record = opened()
    carry_out(record, look(record, 475))
    carry_out(record, look(record, 485, pools=pools))
    assert record.windows[FIRST].state == state


def test_a_close_leaves_the_users_pool_and_the_cluster():
    record = opened()
    record = commands.up(record, config(None, "gpu"), True, labels(record), at(60)).record
    assert told(look(record, 460, in_use=["gpu"])) == ["GiveNotice tpu-0 tpu-1"]
    assert told(look(record, 475, in_use=["gpu"])) == ["Delete tpu-0 tpu-1"]


def test_a_close_leaves_the_cluster_and_the_shared_pools_to_the_next_window():
    change = book(opened(pools="tpu cpu"), once(480, 600), "tpu cpu")
    record = make_ready(change.record, change.windows[0].id)
    assert told(look(record, 480)) == ["Delete tpu-0 tpu-1"]
    carry_out(record, look(record, 485, pools={CLUSTER: FIRST, "cpu": FIRST}))
    assert record.owner_of("cpu") == record.owner_of(CLUSTER) == change.windows[0].id


def test_missed_occurrences_do_not_take_a_cluster_made_since():
    record, now = book(Record(), NIGHTLY).record, 4 * 1440 - 600
    record = commands.up(record, config(None), True, {}, at(now)).record
    missed = turns.overdue(record, at(now + 10))
    assert [told(carry_out(record, look(record, now + 10, window_id=one))) for one in missed] == [["Close"]] * 3
    assert record.pools_of(USER) == [CLUSTER, "tpu-0", "tpu-1"]


TROUBLES = {
    "one loses a host": ([LOST, {}], None, ["alert degraded", "Withdraw tpu-0"], ["Repair tpu-0"]),
    "both lose a host": (
        [LOST, LOST],
        None,
        ["alert failed", "Withdraw tpu-0", "Withdraw tpu-1"],
        ["Repair tpu-0", "Repair tpu-1"],
    ),
    "other nodes' pods live on": (
        [LOST | {"is_multi_host": False, "has_live_pods": True}, {}],
        None,
        ["alert degraded", "Withdraw tpu-0"],
        [],
    ),
    "a chip is missing": ([{}, {}], "count", ["alert degraded", "Withdraw tpu-0"], ["Repair tpu-0"]),
    "an image": ([{}, {}], "image", ["alert degraded", "Withdraw tpu-0", "Check tpu-0"], ["Check tpu-0"]),
    "unreadable logs": ([{}, {}], "logs", ["alert degraded", "Withdraw tpu-0", "Check tpu-0"], ["Check tpu-0"]),
    "blind": ([{"unreadable": "403"}] * 2, None, [], ["alert cannot be read"]),
    "taken before its check": ([{"basis": "new", "chips_in_use": True}, {}], None, ["alert unchecked"], []),
}


@pytest.mark.parametrize(("seen", "cause", "at_once", "after_grace"), TROUBLES.values(), ids=TROUBLES)
def test_trouble_in_an_open_window(seen, cause, at_once, after_grace):
    record, slices = opened(), [facts(f"tpu-{index}", **fields) for index, fields in enumerate(seen)]
    if cause:
        record.verdicts["slice/tpu-0"] = verdict(cause)
    assert told(carry_out(record, look(record, 60, slices))) == at_once
    assert told(look(record, 80, slices)) == after_grace


def test_repairs_stop_with_the_budget_and_go_on_when_resumed():
    record, slices = opened(), [facts(**LOST), facts("tpu-1")]
    record.windows[FIRST].repairs["tpu-0"] = 3
    assert "alert repairs stopped" in told(carry_out(record, look(record, 60, slices)))
    assert told(look(record, 80, slices)) == told(look(record, 450, slices)) == []
    assert told(look(commands.pause_repairs(record, None, False).record, 451, slices)) == ["Repair tpu-0"]


@pytest.mark.parametrize(("dies", "due"), [(359, []), (360, ["Repair tpu-0"])])
def test_a_slice_that_was_usable_for_six_hours_has_its_budget_back(dies, due):
    record, slices = opened(), [facts(**LOST), facts("tpu-1")]
    record.windows[FIRST].repairs["tpu-0"] = 3
    carry_out(record, look(record, dies, slices))
    assert told(look(record, dies + 20, slices)) == due


def test_the_eviction_reaches_the_unpaid_pools_that_the_close_deletes():
    record = opened(pools="tpu cpu")
    carry_out(record, look(record, 460))
    [evict] = look(record, 470)
    assert (evict.pools, evict.others) == (("tpu-0", "tpu-1"), (CLUSTER, "cpu"))


def test_a_pod_on_a_pool_that_an_earlier_window_leaves_behind_gets_its_whole_notice():
    change = book(opened(pools="tpu cpu"), once(450, 495))
    record, later = make_ready(change.record, change.windows[0].id), change.windows[0].id
    carry_out(record, look(record, 475, window_id=later, in_use=["cpu"]))
    evictions = [len(look(record, now, window_id=later, in_use=["cpu"])) for now in (476, 485)]
    assert evictions == [0, 1]


def test_a_draining_window_that_is_extended_is_uncordoned():
    record = opened()
    carry_out(record, look(record, 460))
    record = book(record, once(0, 600), now=465, replace=FIRST).record
    slices = [facts(name, cordon="ours") for name in ("tpu-0", "tpu-1")]
    assert told(look(record, 466, slices)) == ["Open"]
    assert record.windows[FIRST].evict_at is None
