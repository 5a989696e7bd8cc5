"""Which figures count as slow, and how they are read from a TPU host's log."""

import json
from dataclasses import asdict

import pytest

from hightide.checks.performance import fail_the_slow, tpu_figures
from hightide.checks.runner import Ending, Host
from hightide.checks.speeds import ALL_GATHER, ALL_REDUCE, MATMUL, MEMORY, Spread, Standard, in_words
from hightide.spec.performance import Performance
from hightide.spec.slices import Naming, slices
from hightide.state.checks import Check, Verdict
from hightide.state.record import Record, Release
from tests.rig import SLICE, config_of


@pytest.mark.parametrize(
    ("figures", "peers", "settings", "slow"),
    [
        ({"a": 50}, [], {}, {}),
        ({"a": 50}, [], {"min_tflops": 51}, {"a": 51}),
        ({"a": 50}, [], {"min_tflops": 50, "min_memory_gbps": 900}, {}),
        ({"a": 50, "b": 100}, [], {}, {"a": 100}),
        ({"a": 80, "b": 100}, [], {}, {}),
        ({"a": 80, "b": 100}, [], {"min_share_of_median": 0.9}, {"a": 100}),
        ({"a": 100, "b": 50, "c": 100, "d": 40, "e": 100}, [], {}, {"b": 100, "d": 100}),
        ({"a": 50, "b": 50}, [], {}, {}),
        ({"a": 50, "b": 50}, [100] * 4, {}, {"a": 100, "b": 100}),
        ({"a": 100}, [100, 100, 300], {}, {}),
    ],
)
def test_a_host_is_slow_beside_its_peers_or_under_a_floor(figures, peers, settings, slow):
    standard = Standard(Performance(**settings), {MATMUL: peers})
    assert {one.subject: one.against for one in standard.slow({MATMUL: figures})} == slow


def log(**rounds):
    return f"I0000 00:00:1 tpu_runtime.cc:1] started\n\nHIGHTIDE_SPEED {json.dumps(rounds)}\nW0000 shutting down\n"


def figures_of(*logs):
    hosts = [Host(index, f"node-{index}", text) for index, text in enumerate(logs)]
    return tpu_figures(Ending("device-count", "train", hosts), slices(config_of(), Naming())[0])


def test_a_host_counts_with_its_better_round_and_by_the_chip():
    once = log(tflops=[400, 900], memory_gbps=[3200, 1000], all_reduce_gbps=[90, 180])
    twice = log(tflops=[400, 450], memory_gbps=[3200, 3100], all_reduce_gbps=[90, 180])
    assert figures_of(once, twice) == (
        {
            MATMUL: {"node-0": 1800, "node-1": 900},
            MEMORY: {"node-0": 6400, "node-1": 6400},
            ALL_REDUCE: {"train": 180},
        },
        [],
    )


@pytest.mark.parametrize("text", ["", log(tflops=[900]), log(tflops=[], memory_gbps=[1], all_reduce_gbps=[1])])
def test_a_host_with_no_figures_does_not_pass(text):
    _, failures = figures_of(log(tflops=[900], memory_gbps=[3200], all_reduce_gbps=[180]), text)
    assert [failure.message.partition(":")[0] for failure in failures] == ["host 1 (node-1) printed no speeds"]


def measured(name, measure, *figures, **hardware):
    subjects = {f"{name}{index}" if measure.is_of_hosts else name: figure for index, figure in enumerate(figures)}
    found = {measure.key: asdict(Spread.of(subjects, dict.fromkeys(subjects, "us-east5-b")))}
    expected = {"machine_type": SLICE["machine_type"], "topology": "2x2x2", "method": "1"} | hardware
    return Check(kind="performance", target=name, status="passed", expected=expected, found=found)


@pytest.mark.parametrize(
    ("checks", "reasons"),
    [
        (
            [measured("a", MATMUL, 50), measured("b", MATMUL, 100)],
            {"a": "a0 --project=example-project --zone=us-east5-b"},
        ),
        ([measured("a", MATMUL, 50), measured("b", MATMUL, 100, topology="4x4x4")], {"a": "node a0 was slow"}),
        ([measured("a", MATMUL, 50), measured("b", MATMUL, 100, machine_type="other")], {}),
        ([measured("a", MATMUL, 50), measured("b", MATMUL, 100, method="2")], {}),
        ([measured("a", MATMUL, 100, 100), measured("b", MATMUL, 100), measured("c", MATMUL, 200)], {}),
        ([measured("a", ALL_REDUCE, 50), measured("b", ALL_REDUCE, 100)], {"a": "the slice was slow twice in a row"}),
        ([measured("a", ALL_REDUCE, 50), measured("b", ALL_REDUCE, 100, topology="4x4x4")], {}),
        (
            [measured("a", ALL_GATHER, 50, 50), measured("b", ALL_GATHER, 100, 100)],
            {"a": "`kubectl label nodes a1 cloud.google.com/fault-behavior=PERFORMANCE`"},
        ),
    ],
)
def test_slices_that_have_passed_are_compared_with_later_ones_like_them(checks, reasons):
    record = Record(
        verdicts={f"slice/{check.target}": Verdict(basis="", checks=[check]) for check in checks},
        released={check.target: Release(flavor="train", quota={}) for check in checks},
    )
    fail_the_slow(record, config_of(checks={"performance": {"min_tflops": 1000}}))
    failed = {one.checks[0].target: one.checks[0].reason for one in record.verdicts.values() if one.failed}
    assert failed.keys() == reasons.keys() == {check.target for check in checks} - record.released.keys()
    assert all(words in failed[name] for name, words in reasons.items()), failed


def test_figures_are_summed_up_by_their_median_and_their_lowest():
    checks = [measured("a", MATMUL, 1800, 1810, 900), measured("b", MATMUL, 1790), measured("b", ALL_REDUCE, 4.128)]
    assert in_words(checks) == "matrix multiply 1,800 TFLOP/s (lowest 900 TFLOP/s), all-reduce 4.13 GB/s"


@pytest.mark.parametrize(("given", "enabled"), [(False, False), ("off", False), (True, True), ({}, True)])
def test_the_check_can_be_turned_off_with_one_word(given, enabled):
    assert config_of(checks={"performance": given}).checks.performance.enabled is enabled
