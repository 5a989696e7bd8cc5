import pytest

from hightide.checks.volumes import pool_for
from tests import inside, rig

N4 = {"name": "cpu", "machine_type": "n4-standard-8"}


def volume(name, kind="bucket", **limits):
    return {"name": name, "kind": kind, "fio": {"size_mib": 4, **limits}}


def test_each_way_that_a_volume_can_be_bad_fails_its_own_check_and_leaves_no_file(sandbox):
    storage = [
        volume("good", min_read_mibps=0.001, min_write_mibps=0.001, min_iops=0.001, max_latency_ms=10**6),
        volume("slow", min_read_mibps=10**6, min_write_mibps=10**6, min_iops=10**9, max_latency_ms=10**-6),
        volume("corrupt-files", "lustre"),
        volume("corrupt-blocks", "hyperdisk"),
        volume("unshared", "filestore"),
        volume("frozen"),
    ]
    faults = {"corrupt-*": "corrupt", "unshared": "unshared", "frozen": "read-only"}
    sandbox.play({"volumes": [{"volume": name, "fault": fault} for name, fault in faults.items()]})
    config = rig.config_of(pools=[N4], storage=storage, checks={"unschedulable_after": "8s"})
    summary = rig.up(config)

    fio = rig.checks_of(summary, "fio")
    assert summary.status == "failed"
    assert {name for name, check in fio.items() if check.status == "passed"} == {"good", "unshared"}
    assert all(limit in fio["slow"].reason for limit in ("min_read", "min_write", "min_iops", "max_latency"))
    assert fio["slow"].found["read_mibps"] > 0
    assert "verify" in fio["corrupt-files"].reason
    assert "verify" in fio["corrupt-blocks"].reason
    assert "Read-only" in fio["frozen"].reason
    assert "did not see what" in rig.checks_of(summary, "shared-write")["unshared"].reason

    sandbox.play({"volumes": []})
    assert inside.shell(config, [one["name"] for one in storage], "ls -A") == ""


@pytest.mark.soak
def test_a_volume_that_cannot_be_mounted_is_named_and_checked_again_by_the_next_run(sandbox):
    sandbox.play({"volumes": [{"fault": "mount-fails"}]})
    config = rig.config_of(pools=[], storage=[rig.BUCKET], checks={"unschedulable_after": "5s"})
    check = rig.checks_of(rig.up(config), "fio")["data"]
    assert (check.status, check.cause) == ("failed", "mount")
    assert "default-data" in check.reason

    sandbox.play({"volumes": []})
    rig.must_be_up(config)


@pytest.mark.parametrize(
    ("keys", "pools", "chosen"),
    [
        ({"kind": "bucket"}, [rig.SLICE], "system"),
        ({"kind": "hyperdisk"}, [rig.SLICE, N4], "cpu"),
        ({"kind": "hyperdisk"}, [rig.SLICE], "train"),
        ({"kind": "hyperdisk", "type": "pd-ssd"}, [N4], "system"),
        ({"kind": "hyperdisk", "zone": "us-central1-a"}, [N4], None),
        ({"kind": "hyperdisk", "zone": "us-central1-a", "scratch": True}, [N4], None),
    ],
)
def test_the_check_runs_on_the_cheapest_node_that_can_attach_the_volume(keys, pools, chosen):
    config = rig.config_of(pools=pools, storage=[{"name": "data"} | keys])
    pool = pool_for(config, config.storage[0])
    assert (pool and pool.name) == chosen
