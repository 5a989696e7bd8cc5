import pytest

from hightide.state.record import Record
from hightide.windows.timetable import OVERDUE, SILENT, Existing, run_changes, wanted_runs
from tests.unit.windows.records import at, book, facts, look, once, opened

CASES = {
    "missing": ("close", None, ("create", 475)),
    "as it should be": ("close", Existing("scheduled", at(475)), None),
    "at an old time": ("close", Existing("scheduled", at(300)), ("move", 475)),
    "in an old work pool": ("close", Existing("scheduled", at(475), is_outdated=True), ("recreate", 475)),
    "cancelled by hand": ("close", Existing("ended", at(475)), ("move", 475)),
    "missing, with nothing left to do": ("open", None, None),
    "done": ("open", Existing("ended", at(0)), None),
    "running": ("watch", Existing("active", at(0)), None),
    "late for want of a worker": ("watch", Existing("scheduled", at(0)), None),
    "failed": ("watch", Existing("ended", at(0)), ("restart", 60)),
    "failed for the fortieth time": ("watch", Existing("ended", at(0), restarts=40), ("restart", 65)),
    "waiting out its pause": ("watch", Existing("restarting", at(63)), None),
    "a deadline that was met": ("hightide-not-ready", Existing("scheduled", at(90)), ("cancel", 60)),
    "a deadline that was cancelled": (OVERDUE, Existing("ended", at(495)), ("move", 495)),
}


@pytest.mark.parametrize(("phase", "there", "expected"), CASES.values(), ids=CASES)
def test_run_changes(phase, there, expected):
    record = opened()
    key = f"{record.unfinished[0].booking}-{phase}"
    changes = run_changes(wanted_runs(record, at(60)), {key: there} if there else {}, at(60))
    found = [(change.verb, change.time) for change in changes if change.key == key]
    assert found == ([(expected[0], at(expected[1]))] if expected else [])


def test_closes_are_created_first():
    changes = run_changes(wanted_runs(book(Record(), once()).record, at(-600)), {}, at(-600))
    assert changes[0].key.endswith("-close")


@pytest.mark.parametrize(("seen", "deadline"), [({}, 71), ({"basis": "new"}, 69), ({"missing": "a node"}, 71)])
def test_the_server_alerts_unless_the_watch_lives_and_has_told_of_every_unusable_slice(seen, deadline):
    record = opened()
    for now in (60, 64):
        look(record, now, [facts(**seen), facts("tpu-1")])
    assert [run.phase.time for run in wanted_runs(record, at(64)).values() if run.phase.name == SILENT] == [
        at(deadline)
    ]
