"""Teardown always works."""

import json
import socket

import pytest

from hightide.spec.loading import as_data, to_yaml
from tests import rig
from tests.sandbox.reliability.harness import empty, finish, losses, save_checkpoints, stored_data

CONFIG = rig.config_of(
    pools=[rig.SLICE | {"reservation": "block"}],
    storage=[rig.BUCKET],
    access=[{"members": ["user:ada@example.com"], "role": "view"}],
)
DAMAGED = {
    "cut short": b'{"format": 1, "created": {"clus',
    "not text": b"\xff\xfe\x00",
    "another shape": b'{"format": 1, "created": [1, 2]}',
    "an unknown kind": json.dumps({"created": {"x/y": {"kind": "x", "name": "y"}}}).encode(),
}


@pytest.fixture
def leaves_only_data(google):
    """Brings the cluster up, and checks afterwards that nothing is left but its data."""
    empty(google)
    finish(CONFIG, "up")
    save_checkpoints(CONFIG)
    data = stored_data(google)
    yield
    assert rig.kinds(google) == {"bucket"}
    assert f"projects/{CONFIG.project}" not in google.snapshot(), "the project's policy still has a binding"
    assert not losses(google, data)


@pytest.mark.soak
def test_with_the_prefect_server_down(leaves_only_data, cli, tmp_path):
    (tmp_path / "c.yaml").write_text(to_yaml(as_data(CONFIG)))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/api"
        done = cli("down", "c.yaml", "--sandbox", "--yes", "--evict", "--json", env={"PREFECT_API_URL": url})
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["status"] == "down"


def test_with_the_reservation_gone(google, leaves_only_data):
    google.play({"reservations": [{"gone": True}]})
    finish(CONFIG, "down")


def test_with_nothing_of_the_configuration_left_but_its_name_and_project(leaves_only_data):
    changed = {"zone": "europe-west4-a", "cluster": {"name": "other"}, "network": {"name": "other"}, "pools": [rig.CPU]}
    finish(rig.config_of(**changed), "down")


@pytest.mark.parametrize("content", DAMAGED.values(), ids=DAMAGED)
def test_with_the_record_the_lock_and_a_booking_damaged(leaves_only_data, monkeypatch, content):
    monkeypatch.setattr("hightide.state.store.SHORTEST_LEASE_SECONDS", 0.1)
    session = rig.session_of(CONFIG)
    for name in "record.json", "lock.json", "bookings/night.json":
        session.cloud.storage.write(session.state.bucket, f"{session.state.folder}/{name}", content)
    rig.eventually(lambda: is_free(session))
    finish(CONFIG, "down")


def is_free(session):
    """Google's clock is read in whole seconds."""
    lock = session.cloud.storage.read(session.state.bucket, f"{session.state.folder}/lock.json")
    return (session.cloud.storage.server_time - lock.updated).total_seconds() > 0.1


@pytest.mark.parametrize("lost", ["record", "bucket"])
def test_with_the_record_missing(leaves_only_data, lost):
    session = rig.session_of(CONFIG)
    while session.cloud.storage.empty_bucket_partly(session.state.bucket):
        pass
    if lost == "bucket":
        session.cloud.storage.delete_bucket(session.state.bucket)
    finish(rig.config_of(), "down")


def test_where_little_may_be_listed(google, leaves_only_data):
    google.play({"denied_permissions": ["compute.r*.list", "*.instances.list", "storage.buckets.list"]})
    summary = rig.down(CONFIG, evict=True)
    assert summary.status == "down", summary.problems
    assert any("Could not list each router" in note for note in summary.notes)


def test_what_cannot_be_read_is_not_called_gone(google):
    empty(google)
    finish(CONFIG, "up")
    google.play({"denied_permissions": ["compute.resourcePolicies.*"]})
    summary = rig.down(CONFIG, evict=True)
    assert (summary.status, [line.kind for line in summary.remaining]) == ("incomplete", ["resource_policy"])
    assert rig.kinds(google) == {"bucket", "resource_policy"}


@pytest.mark.soak
@pytest.mark.parametrize("trouble", ["finalizer", "unreachable"])
def test_when_the_cluster_does_not_cooperate(sandbox, trouble):
    config = rig.config_of(addons={"kueue": trouble == "finalizer"})
    rig.must_be_up(config, skip_preflight=True)
    kubernetes, stuck = rig.kubernetes_of(config), {"finalizers": ["kueue.x-k8s.io/resource-in-use"]}
    if trouble == "finalizer":
        for queue in kubernetes.items("kueue.x-k8s.io/v1beta2", "ClusterQueue"):
            kubernetes.patch(queue, {"metadata": stuck})
    metadata, spec = {"name": "web", "namespace": "default"} | stuck, {"type": "LoadBalancer", "ports": [{"port": 80}]}
    kubernetes.create({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
    sandbox.play({"api_unreachable": trouble == "unreachable"})
    assert rig.down(config, evict=trouble == "unreachable").status == "down"
    assert rig.kinds(sandbox) == {"bucket"}
