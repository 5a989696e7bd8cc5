"""Jobs are safe: no command stops a user's running pod without `--evict`."""

from contextlib import suppress

import pytest

from hightide.cloud.errors import Refused
from hightide.spec.loading import as_data, to_yaml
from tests import rig

TRAIN, CPU = rig.SLICE | {"count": 2}, rig.CPU | {"nodes": 2}


def cluster(train=TRAIN, cpu=CPU, **keys):
    return rig.config_of(pools=[pool for pool in (train, cpu) if pool], **keys)


def up(config, **options):
    return lambda: rig.up(config, skip_preflight=True, **options)


THREATS = {
    "down": lambda: rig.down(cluster()),
    "down --delete-data": lambda: rig.down(cluster(), delete_data=True),
    "down under another cluster name": lambda: rig.down(cluster(cluster={"name": "other"})),
    "fewer slices": up(cluster(TRAIN | {"count": 1})),
    "the pool removed": up(cluster(train=None)),
    "the pool renamed": up(cluster(TRAIN | {"name": "renamed"})),
    "--replace of the pool": up(cluster(), replacing=["train-1"]),
    "--replace of the cluster": up(cluster(), replacing=["cluster/test"]),
    "--replace of the subnet": up(cluster(), replacing=["subnetwork/test-subnet"]),
    "fewer nodes": up(cluster(cpu=CPU | {"nodes": 1}), cloud_only=True),
    "another machine type": up(cluster(cpu=CPU | {"machine_type": "n2-standard-16"}), cloud_only=True),
}


def refusal_of(command):
    try:
        return " ".join(command().problems)
    except Refused as refusal:
        return str(refusal)


def test_no_command_stops_a_running_pod_without_evict(sandbox, cli, tmp_path):
    config = cluster()
    rig.must_be_up(config)
    pods = [rig.start_pod(config, "train-1"), rig.start_pod(config, "cpu", "notebook", chips=0)]
    earlier = len(rig.writes(sandbox.requests()))
    for name, command in THREATS.items():
        assert "--evict" in refusal_of(command), name
        assert rig.writes(sandbox.requests())[earlier:] == [], name

    assert "neither renamed nor moved" in refusal_of(up(cluster(cluster={"name": "other"})))

    (tmp_path / "c.yaml").write_text(to_yaml(as_data(config)))
    refused = cli("down", "c.yaml", "--sandbox", "--yes", "--no-prefect")
    assert refused.returncode == 1
    assert "default/training" in refused.stderr

    checks = rig.checks_of(rig.validate(config), "device-count")
    assert (checks["train-0"].status, checks["train-1"].status) == ("passed", "skipped")
    rig.must_be_up(config, replacing=["train-0"], skip_preflight=True)

    sandbox.play({"api_unreachable": True})
    with pytest.raises(Refused, match="pods could not be listed"):
        rig.down(config)
    with suppress(Refused):
        rig.up(config, replacing=["train-1"], skip_preflight=True, cloud_only=True)
    sandbox.play({"api_unreachable": False})

    for pod in pods:
        now = rig.kubernetes_of(config).get(pod)
        assert (now["metadata"]["uid"], now["status"]["phase"]) == (pod["metadata"]["uid"], "Running")
    assert rig.down(config, evict=True).status == "down"
