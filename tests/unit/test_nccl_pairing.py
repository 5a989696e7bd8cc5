"""Pairing and blame, played on pools whose faults are known. A pair is as slow as its slower node."""

import itertools
import random

import pytest

from hightide.checks.nccl_pairing import WRONG, Pairing, Trial
from hightide.checks.runner import Failure
from hightide.checks.speeds import ALL_GATHER, Standard
from hightide.spec.performance import Performance

FULL, HALF = 330.0, 165.0


def play(zones, faults, peers=(), **settings):
    """A fault is a figure or a cause, or a list of them for the node's runs in turn. Returns the rounds too."""
    standard, trials, rounds = Standard(Performance(**settings), {ALL_GATHER: peers}), [], []

    def now(node):
        fault = faults.get(node, FULL)
        return (fault.pop(0) if fault else FULL) if isinstance(fault, list) else fault

    while pairs := (pairing := Pairing(zones, trials, standard)).next_round(len(rounds)):
        busy = [node for pair in pairs for node in pair]
        assert len(set(busy)) == len(busy)
        assert all(any(set(pair) <= set(zone) for zone in zones) for pair in pairs)
        rounds.append(pairs)
        assert len(rounds) < 15
        for pair in pairs:
            states = [now(node) for node in pair]
            cause = next((state for state in states if isinstance(state, str)), None)
            failure = cause and Failure(cause, "+".join(sorted(pair)))
            trials.append(Trial(pair, None if cause else min(states), failure))
    return pairing, rounds


def slow_in(pairing):
    slow, failures = pairing.verdict()
    assert not failures
    return {one.subject for one in slow}


@pytest.mark.parametrize(("size", "rounds"), [(1, 0), (2, 1), (3, 3), (4, 1), (5, 2), (18, 1), (501, 2)])
def test_a_healthy_pool_takes_few_rounds(size, rounds):
    nodes = [f"n{number}" for number in range(size)]
    pairing, played = play([nodes], {})
    assert (len(played), slow_in(pairing)) == (rounds, set())
    assert pairing.figures == (dict.fromkeys(nodes, FULL) if size > 1 else {})


@pytest.mark.parametrize("nodes", ["abc", "abcd", "abcde", "abcdefgh"])
def test_one_bad_node_is_singled_out_wherever_it_is(nodes):
    for bad in nodes:
        pairing, _ = play([nodes], {bad: HALF})
        (slow,), failures = pairing.verdict()
        assert (slow.subject, slow.figure, slow.against, failures) == (bad, HALF, FULL, [])
        assert pairing.figures == dict.fromkeys(nodes, FULL) | {bad: HALF}
        slow, (failure,) = play([nodes], {bad: "sockets"})[0].verdict()
        assert (slow, failure.cause) == ([], "sockets")
        assert failure.message.startswith(f"{bad} failed twice, the second time beside the good node")


def test_slow_nodes_that_lower_most_pairs_are_found():
    for bad in itertools.combinations("abcdefgh", 3):
        assert slow_in(play(["abcdefgh"], dict.fromkeys(bad, HALF))[0]) == set(bad)


def test_two_nodes_need_a_floor_or_peers_and_are_both_named_after_a_second_run():
    assert slow_in(play(["ab"], {"a": HALF})[0]) == set()
    for held_to in {"min_all_gather_gbps": 250}, {"peers": [FULL] * 2}:
        pairing, rounds = play(["ab"], {"a": HALF}, **held_to)
        assert (slow_in(pairing), len(rounds)) == ({"a", "b"}, 2)
    assert play(["ab"], {"a": "sockets"})[0].verdict() == ([], [Failure("sockets", "a+b")])


@pytest.mark.parametrize("runs", [[HALF], ["crash"], ["sockets"], ["logs"], ["crash", HALF], [HALF, "crash"]], ids=str)
@pytest.mark.parametrize("nodes", ["ab", "abcd"])
def test_what_happens_once_is_forgiven(nodes, runs):
    pairing, _ = play([nodes], {"a": list(runs)}, min_all_gather_gbps=250)
    assert (slow_in(pairing), pairing.figures["a"]) == (set(), FULL)


def test_wrong_values_are_not_forgiven():
    assert play(["abcd"], {"a": [WRONG]})[0].verdict() == ([], [Failure(WRONG, "a+b")])
    (failure,) = play(["abcd"], {"a": WRONG})[0].verdict()[1]
    assert failure.message.startswith("a failed twice")


def test_what_the_runner_has_waited_for_is_not_tried_again():
    pairing, rounds = play(["abcd"], {"a": "image"})
    assert (pairing.verdict(), len(rounds), pairing.unsettled) == (([], [Failure("image", "a+b")]), 1, ["a", "b"])


def test_zones_are_paired_apart_and_judged_together():
    pairing, _ = play(["abcd", "ef", "g"], {"e": HALF})
    assert (slow_in(pairing), "g" in pairing.figures) == ({"e", "f"}, False)


def test_a_pool_with_few_good_nodes_fails_without_a_round_for_each_bad_one():
    nodes = [f"n{number}" for number in range(200)]
    pairing, rounds = play([nodes], dict.fromkeys(nodes[2:], "crash"))
    assert len(rounds) == 4
    assert len(pairing.verdict()[1]) + len(pairing.unsettled) == 198


@pytest.mark.parametrize("seed", range(40))
def test_exactly_the_bad_nodes_of_a_noisy_pool_are_named(seed):
    chance = random.Random(seed)
    nodes = [f"n{number}" for number in range(chance.randint(6, 120))]
    bad = {node: chance.choice([HALF, 20.0, "crash", "sockets"]) for node in chance.sample(nodes, len(nodes) // 6)}
    noise = {node: FULL * chance.uniform(0.9, 1.05) for node in nodes}
    pairing, _ = play([nodes], noise | bad)
    slow, failures = pairing.verdict()
    assert {one.subject for one in slow} | {one.message.split()[0] for one in failures} == set(bad)
    assert not pairing.unsettled
