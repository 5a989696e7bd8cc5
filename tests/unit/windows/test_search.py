"""Which source is tried next, for slices by themselves and for those that must share a zone."""

from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hightide.spec.fallback import Source
from hightide.state.windows import Choice
from hightide.windows.search import Ask, Search
from tests.unit.windows.records import FIRST, at, carry_out, facts, look, opened, told, verdict

SOURCES = {"own": Source("on-demand", "a"), "spot": Source("spot", "a"), "far": Source("spot", "b")}
NAMES = {source: name for name, source in SOURCES.items()}
WAIT = timedelta(minutes=10)


def search_of(slices="xyz", needed=3, order=SOURCES):
    return Search(list(slices), needed, [(SOURCES[name], WAIT) for name in order])


def play(search, stock, filled=None, in_use=""):
    """Return the steps in words, and where each slice ends. `stock` is how many slices each source has left."""
    stock, steps = Counter(stock), []
    filled = {name: SOURCES[source] for name, source in (filled or {}).items()}
    while step := search.next_step(filled, in_use, at(0)):
        assert len(steps) < 30, steps
        steps.append(f"{NAMES[step.source] if isinstance(step, Ask) else 'give up'} {''.join(step.slices)}")
        for name in step.slices:
            if not isinstance(step, Ask):
                stock[NAMES[filled.pop(name)]] += 1
            elif stock.get(NAMES[step.source]):
                stock[NAMES[step.source]] -= 1
                filled[name] = step.source
    return steps, {name: NAMES[source] for name, source in sorted(filled.items())}


TWO = {"x": "own", "y": "own"}
CASES = {
    "the pool's own": ({}, {"own": 3}, {}, "", ["own xyz"], "own own own"),
    "nothing to do": ({}, {}, TWO | {"z": "spot"}, "", [], "own own spot"),
    "kinds mix in a zone": ({}, {"own": 1, "spot": 9}, {}, "", ["own xyz", "spot yz"], "own spot spot"),
    "all go elsewhere": ({}, {"far": 9}, {}, "", ["own xyz", "spot xyz", "far xyz"], "far far far"),
    "nowhere": ({}, {}, {}, "", ["own xyz", "spot xyz", "far xyz"], ""),
    "the others follow": (
        {},
        {"far": 9},
        TWO,
        "",
        ["own z", "spot z", "far z", "give up xy", "far xy"],
        "far far far",
    ),
    "and stay if there is nothing to follow": ({}, {}, TWO, "", ["own z", "spot z", "far z"], "own own"),
    "or too little": ({}, {"far": 1}, {"x": "own"}, "", ["own yz", "spot yz", "far yz", "give up y"], "own"),
    "pods hold them": ({}, {"far": 9}, TWO, "x", ["own z", "spot z"], "own own"),
    "their job can run on two": ({"needed": 2}, {"far": 9}, TWO, "", ["own z", "spot z"], "own own"),
    "a refill starts at the top": ({"slices": "x", "needed": 0}, {"own": 1, "far": 1}, {}, "", ["own x"], "own"),
    "a split that a crash left": ({}, {"own": 1}, TWO | {"z": "far"}, "", ["give up z", "own z"], "own own own"),
    "a split with pods in the other zone": (
        {},
        {"far": 9},
        TWO | {"z": "far"},
        "z",
        ["give up xy", "far xy"],
        "far far far",
    ),
}


@pytest.mark.parametrize(("settings", "stock", "filled", "in_use", "steps", "ends"), CASES.values(), ids=CASES)
def test_the_order(settings, stock, filled, in_use, steps, ends):
    taken, where = play(search_of(**settings), stock, filled, in_use)
    assert (taken, " ".join(where.values())) == (steps, ends)


@given(
    order=st.permutations(list(SOURCES)),
    needed=st.integers(1, 4),
    stock=st.fixed_dictionaries(dict.fromkeys(SOURCES, st.integers(0, 4))),
    filled=st.dictionaries(st.sampled_from("wxyz"), st.sampled_from(list(SOURCES))),
    in_use=st.sets(st.sampled_from("wxyz")),
)
def test_any_search_ends_in_one_zone_and_stops_no_pod(order, needed, stock, filled, in_use):
    in_use &= filled.keys()
    steps, where = play(search_of("wxyz", needed, order), stock, filled, in_use)
    assert not any(in_use & set(step.split()[-1]) for step in steps)
    zones_with_pods = {SOURCES[filled[name]].zone for name in in_use}
    assert len({SOURCES[source].zone for source in where.values()}) <= max(len(zones_with_pods), 1)


@pytest.mark.parametrize(
    ("minutes", "is_filled", "source", "until"),
    [(5, False, "spot", 10), (69, False, "spot", 10), (71, False, "own", 81), (5, True, "own", 15)],
)
def test_a_later_run_goes_on_where_one_stopped_unless_that_is_long_ago(minutes, is_filled, source, until):
    earlier = Choice(source=SOURCES["spot"], since=at(0), is_filled=is_filled)
    step = search_of("x").resume([earlier], at(minutes)).next_step({}, (), at(minutes))
    assert (NAMES[step.source], step.until) == (source, at(until))


LOST, SPOT = {"missing": "a node is missing"}, {"is_preemptible": True}


@pytest.mark.parametrize(
    ("seen", "checks", "spent"),
    [(LOST | SPOT, verdict(), 0), (LOST | SPOT, None, 0), (SPOT, verdict("count"), 1), (LOST, verdict(), 1)],
    ids=["preempted", "after its failed job had it checked again", "a bad chip on Spot", "on-demand"],
)
def test_only_a_fault_of_its_own_spends_a_slices_budget(seen, checks, spent):
    record, slices = opened(), [facts(**seen), facts("tpu-1")]
    record.verdicts.update({"slice/tpu-0": checks}) if checks else record.verdicts.pop("slice/tpu-0")
    carry_out(record, look(record, 10, slices))
    assert "Repair tpu-0" in told(carry_out(record, look(record, 12, slices)))
    assert record.windows[FIRST].repairs.get("tpu-0", 0) == spent


def test_a_preempted_slice_is_refilled_when_the_budget_is_spent():
    record, slices = opened(), [facts(**LOST, **SPOT), facts("tpu-1")]
    record.windows[FIRST].repairs["tpu-0"] = 3
    said = told(look(record, 10, slices)) + told(look(record, 12, slices))
    assert "Repair tpu-0" in said and "alert repairs stopped" not in said


def test_a_search_that_gave_way_goes_on_without_a_growing_pause():
    record, slices = opened(), [facts(pool="empty", nodes=0, awaited="flex-start in a"), facts("tpu-1")]
    for minute in range(10, 20, 2):
        assert "Fill tpu-0" in told(carry_out(record, look(record, minute, slices)))


def test_a_slice_that_fell_back_alerts_once():
    record, slices = opened(), [facts(fallen_back_to="spot in b"), facts("tpu-1")]
    assert [told(look(record, minute, slices)) for minute in (10, 11)] == [["alert fell back"], []]
