"""On TPU7x 4x4x4, only 128 TPU devices on all 16 hosts pass."""

import json

import pytest

from hightide.checks.devices import judge_tpus
from hightide.checks.runner import RESULT_MARK, Ending, Host
from tests import rig

CUBE = rig.SLICE | {"topology": "4x4x4"}
SOUND = {"platform": "tpu", "devices": 128, "local_devices": 8, "hosts": 16, "sum": sum(range(128))}


@pytest.mark.parametrize(
    ("answers", "said"),
    [
        ([{}] * 16, None),
        ([{}] * 15, "15 of 16 hosts ran"),
        ([{}] * 15 + [{"platform": "cpu"}], "host 15 (node-15) runs on cpu, not tpu"),
        ([{"devices": 64, "local_devices": 4, "sum": sum(range(64))}] * 16, "has 4 of its 8 devices"),
        ([{"devices": 64, "hosts": 8, "sum": sum(range(64))}] * 16, "sees 8 of 16 hosts"),
    ],
    ids=["sound", "a host missing", "a host on CPU", "chips counted for devices", "two halves"],
)
def test_what_the_hosts_answer(answers, said):
    logs = [RESULT_MARK + json.dumps(SOUND | {"host": index} | one) for index, one in enumerate(answers)]
    ending = Ending("device-count", "train", [Host(index, f"node-{index}", log) for index, log in enumerate(logs)])
    _, failures = judge_tpus(ending, rig.config_of(pools=[CUBE]).pools[0], 16, "tpu")
    assert said in failures[0].message if said else failures == []


@pytest.mark.soak
def test_a_fallback_fails_and_a_hang_ends_at_the_deadline_names_its_host_and_frees_the_chips(sandbox):
    config = rig.config_of(pools=[CUBE | {"count": 2}])
    sandbox.play({"hosts": [{"pool": "train-1", "host": 11, "fault": "cpu-fallback"}]})
    counts = rig.checks_of(rig.up(config, skip_preflight=True), "device-count")
    assert (counts["train-0"].status, counts["train-0"].found) == ("passed", 128)
    assert counts["train-1"].status == "failed"
    assert list(rig.record_of(config).released) == ["train-0"]

    sandbox.play({"hosts": [{"pool": "train-1", "host": 5, "fault": "hang"}]})
    hurried = rig.config_of(pools=[CUBE | {"count": 2}], checks={"timeout": "15s"})
    hung = rig.checks_of(rig.up(hurried, skip_preflight=True), "device-count")["train-1"]
    assert (hung.status, hung.cause) == ("failed", "timeout")
    assert "did not start within 15 s" in hung.reason
    assert hung.reason.count("(gke-test-train-1-") == 1
    rig.eventually(lambda: not rig.kubernetes_of(config).items("v1", "Pod", config.namespace))
