"""What cannot be seen is never called down, and no surprise keeps the pools running."""

import pytest

from hightide.cloud.kubernetes import Kubernetes
from hightide.resources.bucket import Bucket
from hightide.resources.cluster import Cluster
from hightide.resources.router import Router
from tests import rig

CONFIG = rig.config_of(storage=[rig.BUCKET])


def up(config=CONFIG):
    rig.must_be_up(config, cloud_only=True, skip_preflight=True)


def lose_the_record():
    session = rig.session_of(CONFIG)
    while session.cloud.storage.empty_bucket_partly(session.state.bucket):
        pass
    session.cloud.storage.delete_bucket(session.state.bucket)


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize(
    "trouble",
    [
        {"disabled_apis": ["container.googleapis.com", "compute.googleapis.com"]},
        {"denied_permissions": ["container.*"]},
    ],
    ids=["disabled", "denied"],
)
def test_a_cluster_that_cannot_be_read_is_not_down_and_keeps_what_it_needs(google, trouble, has_record):
    up()
    if not has_record:
        lose_the_record()
    before = rig.kinds(google)
    google.play(trouble)
    summary = rig.down(CONFIG, evict=True)
    assert summary.status == "incomplete"
    assert {("cluster", "test"), ("node_pool", "train")} <= {(line.kind, line.name) for line in summary.remaining}
    assert rig.status(CONFIG).status == "unknown"
    assert rig.kinds(google) == before
    assert not has_record or "node_pool/train" in rig.record_of(CONFIG).created


def test_with_compute_disabled_the_pools_go_and_the_rest_is_not_called_down(google):
    up()
    google.play({"disabled_apis": ["compute.googleapis.com"]})
    assert rig.down(CONFIG, evict=True).status == "incomplete"
    assert "node_pool" not in rig.kinds(google)


def test_a_cluster_of_another_name_may_hide_behind_a_denied_list(google):
    up(rig.config_of(cluster={"name": "other"}))
    lose_the_record()
    google.play({"denied_permissions": ["container.clusters.list", "*.delete"]})
    assert "container.googleapis.com" in [line.name for line in rig.down(CONFIG, evict=True).remaining]


def test_an_api_that_is_off_matters_only_if_the_cluster_uses_it(google):
    up()
    google.play({"disabled_apis": ["lustre.googleapis.com", "file.googleapis.com"]})
    summary = rig.down(CONFIG, evict=True)
    assert (summary.status, summary.notes) == ("down", [])
    with_filestore = rig.config_of(storage=[{"name": "home", "kind": "filestore"}])
    assert rig.down(with_filestore, evict=True, delete_data=True).status == "incomplete"


@pytest.mark.parametrize(
    ("kind", "method"),
    [(Router, "discover"), (Cluster, "discover"), (Bucket, "reason_to_keep"), (Kubernetes, "items")],
)
def test_an_unexpected_exception_does_not_keep_the_pools(google, monkeypatch, kind, method):
    def surprise(*_):
        raise KeyError("surprise")

    up()
    monkeypatch.setattr(kind, method, surprise)
    summary = rig.down(CONFIG, evict=True)
    assert "train" not in rig.names(google, "node_pool")
    assert "KeyError: 'surprise'" in summary.model_dump_json()
