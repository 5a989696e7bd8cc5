"""Data is kept: nothing but `down --delete-data` deletes it."""

import pytest

from hightide.spec.config import Config
from hightide.spec.loading import as_data
from hightide.spec.problems import InputError
from tests import rig
from tests.sandbox.reliability.harness import (
    DATA,
    contents,
    damage,
    empty,
    finish,
    losses,
    save_checkpoints,
    stored_data,
)
from tests.sandbox.windows.rig import Window, window_config


@pytest.fixture
def config(google):
    """Up, with a volume of every kind."""
    config = rig.bundled("tpu7x-advanced")
    empty(google)
    finish(config, "up")
    save_checkpoints(config)
    assert rig.kinds(google) >= set(DATA)
    return config


def with_storage(config, storage):
    return Config.model_validate(as_data(config) | {"storage": storage})


def apply(config, **options):
    return rig.up(config, cloud_only=True, skip_preflight=True, evict=True, **options)


@pytest.mark.parametrize("edit", ["removed", "renamed"])
def test_entries_that_are_removed_or_renamed_keep_their_data(google, config, edit):
    data = stored_data(google)
    renamed = [volume | {"name": f"{volume['name']}2"} for volume in as_data(config)["storage"]]
    edited = with_storage(config, renamed if edit == "renamed" else [])
    summary = apply(edited)
    assert summary.status == "ready", summary.problems
    assert len([line for line in summary.kept if line.kind in DATA]) == len(data)
    assert not losses(google, data)
    finish(edited, "down")
    assert not losses(google, data)
    assert "peering" in rig.kinds(google)
    finish(edited, "delete")
    assert google.inventory() == []


def test_replace_never_reaches_data(google, config):
    data = stored_data(google)
    for key in [key for key in rig.record_of(config).created if key.startswith((*DATA, "network", "peering"))]:
        with pytest.raises(InputError, match="would delete the data"):
            apply(config, replacing=[key])
    for key in f"cluster/{config.cluster_name}", f"service_account/{config.workload_email}":
        summary = apply(config, replacing=[key])
        assert summary.status == "ready", summary.problems
    assert not losses(google, data)


def test_a_change_that_needs_a_new_volume_is_refused(google, config):
    data, storage = stored_data(google), as_data(config)["storage"]
    changes = {"bucket": {"hierarchical": False}, "hyperdisk": {"size_gib": 50}, "lustre": {"filesystem": "other"}}
    summary = apply(with_storage(config, [one | changes.get(one["kind"], {}) for one in storage]))
    assert summary.status == "failed"
    assert sum("it holds data" in problem for problem in summary.problems) == 4
    assert not losses(google, data)


def test_a_disk_that_becomes_scratch_keeps_the_old_one(google, config):
    data, storage = stored_data(google), as_data(config)["storage"]
    edited = with_storage(config, [one | {"scratch": True} if one["kind"] == "hyperdisk" else one for one in storage])
    assert apply(edited).status == "ready"
    finish(edited, "down")
    assert not losses(google, data)


@pytest.mark.parametrize("known_from", ["label", "configuration"])
def test_delete_data_spares_what_is_protected(google, config, known_from):
    data = stored_data(google)
    protected = with_storage(config, [one | {"protect": True} for one in as_data(config)["storage"]])
    if known_from == "label":
        finish(protected, "up")
    finish(with_storage(config, []) if known_from == "label" else protected, "delete")
    assert not losses(google, data)


def test_a_scheduled_close_keeps_every_kind_of_data(google):
    booked = window_config(storage=as_data(rig.bundled("tpu7x-advanced"))["storage"])
    empty(google)
    window = Window(booked)
    finish(booked, "up")
    save_checkpoints(booked)
    data = stored_data(google)
    assert window.close().status == "down"
    assert (len(data), "cluster" in rig.kinds(google)) == (5, False)
    assert not losses(google, data)


def test_the_comparisons_notice_a_lost_object_a_leak_and_a_change(google, config):
    data, clean, storage = stored_data(google), contents(google), rig.session_of(config).cloud.storage
    bucket = config.storage_name(config.storage[0])
    storage.delete(bucket, "step-1000/weights")
    storage.patch_bucket(bucket, {"storageClass": "NEARLINE"})
    storage.create_bucket({"name": "leaked"})
    found = damage(contents(google), clean)
    assert (losses(google, data), found["leaks"]) == ([f"b/{bucket}"], ["b/leaked"])
    assert "NEARLINE" in found["differences"][0]
