"""One cluster's life through the real command line, with real JAX and real fio."""

import json

import pytest

from tests.rig import SLICE, checks_of, config_of, kinds, names, record_of, up, validate, writes


def answer(done, status=0):
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def test_a_tpu_cluster_goes_up_is_proved_and_comes_down(sandbox, prefect, cli):
    sandbox.play({"real_pods": 8})
    done = cli("up", "tpu7x", "--sandbox", "--json", input="y\n")
    checks = {(one["kind"], one["target"]): one for one in answer(done)["checks"]}
    count = checks["device-count", "train-0"]
    assert (count["status"], count["expected"], count["found"], count["simulated"]) == ("passed", 32, 32, False)
    for volume in "data", "ckpt":
        assert checks["fio", volume]["status"] == "passed"
        assert min(checks["fio", volume]["found"].values()) > 0
    assert "created   node_pool/train-0" in done.stderr
    assert "To reach the cluster" in done.stderr
    assert "\x1b" not in done.stderr
    assert "32 of 32 devices" in prefect.http.get("/artifacts/tpu7x-up/latest").json()["data"]

    before = len(sandbox.requests())
    assert answer(cli("up", "tpu7x", "--sandbox", "--json", "--yes"))["status"] == "ready"
    assert not writes(sandbox.requests()[before:])
    assert answer(cli("status", "tpu7x", "--sandbox", "--json"))["slices"][0]["ready_nodes"] == 4

    unanswered = cli("down", "tpu7x", "--sandbox")
    assert (unanswered.returncode, "cluster" in kinds(sandbox)) == (2, True)
    for _ in range(2):
        kept = answer(cli("down", "tpu7x", "--sandbox", "--json", "--yes"))["kept"]
        assert kinds(sandbox) == {"bucket"}
        assert sorted(one["name"] for one in kept) == names(sandbox, "bucket")
        assert len(kept) == 3


def test_each_way_for_a_slice_to_fail_names_slice_host_and_cause_and_spares_the_rest(sandbox):
    faults = {"not-ready": "is not Ready", "missing-chip": "has 6 of its 8 devices", "wrong-sum": "all-reduce"}
    hosts = [{"pool": f"train-{index}", "host": 1, "fault": fault} for index, fault in enumerate(faults)]
    sandbox.play({"hosts": hosts, "pools": [{"name": "train-3", "fault": "stockout"}]})
    summary = up(config := config_of(pools=[SLICE | {"count": 5}]))
    counts = checks_of(summary, "device-count")
    assert (summary.status, summary.exit_status) == ("degraded", 3)
    for index, words in enumerate(faults.values()):
        assert counts[f"train-{index}"].status == "failed"
        assert words in counts[f"train-{index}"].reason
        assert f"gke-test-train-{index}-" in counts[f"train-{index}"].reason
    assert any("node_pool/train-3" in problem and "STOCKOUT" in problem for problem in summary.problems)
    assert list(record_of(config).released) == ["train-4"]


@pytest.mark.soak
def test_validate_checks_again_where_up_lets_a_verdict_stand(sandbox):
    assert up(config := config_of()).status == "ready"
    sandbox.play({"hosts": [{"fault": "wrong-sum"}]})
    assert up(config).status == "ready"
    assert validate(config).status == "failed"
    assert not record_of(config).released


@pytest.mark.soak
def test_the_demo_cleans_up_after_itself(cli, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    done = cli("demo", "--json", env={"TMPDIR": str(scratch)})
    assert [one["found"] for one in answer(done)["checks"] if one["kind"] == "device-count"] == [32]
    assert "Error" not in done.stderr
    assert not list(scratch.glob("hightide-*"))
