"""Slow TPU hosts are found, named and repaired."""

import asyncio

from hightide.checks.speeds import MATMUL, spreads_in
from hightide.reporting import markdown
from hightide.reporting.ledger import read_report
from hightide.reporting.page import as_html
from hightide.workloads.release import release_by_hand
from tests import rig
from tests.sandbox.windows.rig import AT_ONCE, RESERVED, Window, deleted_pools, window_config

ONE_HOST = {"name": "train", "machine_type": "ct6e-standard-4t", "topology": "2x2"}


def slow(pool, host=1, **keys):
    return {"hosts": [{"pool": pool, "host": host, "fault": "slow", **keys}]}


def node_names(config, pool):
    return sorted(node["metadata"]["name"] for node in rig.session_of(config).view.nodes(pool))


def statuses(found):
    return {name: check.status for name, check in rig.checks_of(found, "performance").items()}


def test_a_slow_host_among_four_slices_is_named_and_its_slice_repaired(sandbox):
    window = Window(window_config(pools=[RESERVED | {"count": 4}], window={"repair": AT_ONCE}))
    config, (*others, bad) = window.config, sorted(window.record.slices)
    sandbox.play(slow(bad, times=1))
    summary = window.open()
    assert (summary.status, statuses(summary)) == ("degraded", {**dict.fromkeys(others, "passed"), bad: "failed"})
    sound, culprit = node_names(config, bad)
    reason = rig.checks_of(summary, "performance")[bad].reason
    assert reason == (
        f"node {culprit} was slow twice in a row: memory at 3,200 GB/s, against its peers' median of 6,400 GB/s. "
        f"To report its host to Google: `gcloud compute instances report-host-as-faulty {culprit} "
        "--project=example-project --zone=us-central1-c --disruption-schedule=IMMEDIATE "
        "--fault-reasons=behavior=PERFORMANCE,description=slow`"
    )
    assert [(kind, reason in text, sound in text) for kind, text in window.alerts] == [("degraded", True, False)]
    assert sorted(rig.record_of(config).released) == others
    assert "1,800 TFLOP/s (lowest 900 TFLOP/s)" in rig.status(config).speed_rows[0][1]

    window.look_until(lambda: set(window.states.values()) == {"usable"})
    assert (deleted_pools(sandbox), window.record.repairs, window.alert_kinds[-1]) == ([bad], {bad: 1}, "repaired")
    assert not [one for one in sandbox.requests() if "reportHostAsFaulty" in one["path"]]
    figures = "matrix multiply 1,800 TFLOP/s, memory 6,400 GB/s, all-reduce 180 GB/s"
    status = rig.status(config)
    assert (status.status, [text for _, text in status.speed_rows]) == ("ready", [f"{figures}; simulated"])
    assert markdown.plain(figures) in markdown.of_status("test", status)

    # The figures outlast the machines.
    window.close()
    report = asyncio.run(read_report(rig.session_of(config)))
    assert as_html(report).count(figures) == markdown.of_report(report).count(markdown.plain(figures)) == 4
    assert culprit in as_html(report)


def test_a_slice_that_passed_with_no_peers_fails_once_it_has_some(sandbox):
    sandbox.play(slow("first", host=0))
    first, later = ONE_HOST | {"name": "first"}, ONE_HOST | {"count": 2}
    alone = rig.must_be_up(rig.config_of(pools=[first], addons={"kueue": True}))
    assert statuses(alone) == {"first": "passed"}
    assert any("at 395 TFLOP/s, is under 60% of Google's published peak of 918" in note for note in alone.notes)

    config = rig.config_of(pools=[first, later], addons={"kueue": True})
    summary = rig.up(config)
    assert (summary.status, statuses(summary)) == (
        "degraded",
        {"first": "failed", "train-0": "passed", "train-1": "passed"},
    )
    assert f"node {node_names(config, 'first')[0]} was slow" in summary.problems[0]
    assert rig.plan(config).changes == []
    assert [(one.name, one.health) for one in rig.status(config).slices if not one.is_ready] == [("first", "dead")]

    assert rig.up(config).status == "degraded"
    asyncio.run(release_by_hand(rig.session_of(config), "first"))
    assert statuses(rig.validate(config))["first"] == "failed"
    unmeasured = rig.config_of(pools=[first, later], addons={"kueue": True}, checks={"performance": False})
    assert "first" not in statuses(rig.must_be_up(unmeasured))


def test_the_script_runs_for_real_and_the_verdict_is_simulated(sandbox):
    sandbox.play({"real_pods": 2})
    config = rig.config_of(checks={"performance": {"min_tflops": 1801}})
    summary = rig.up(config)
    count, speed = (rig.checks_of(summary, kind)["train"] for kind in ("device-count", "performance"))
    assert (count.status, count.simulated, speed.status, speed.simulated) == ("passed", False, "failed", True)
    assert "matrix multiply at 1,800 TFLOP/s, against the floor `min_tflops` of 1,801 TFLOP/s" in speed.reason
    assert spreads_in(speed.found)[MATMUL].count == 2
