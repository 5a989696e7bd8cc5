"""Storage as Google Cloud sees it."""

import asyncio
from datetime import timedelta

import pytest

from hightide.cloud.errors import Invalid
from hightide.flows.schedule import staging_warnings
from hightide.resources.filestore import Filestore
from hightide.resources.graph import GraphInputs, build_graph
from hightide.state.stored import now
from hightide.windows.scheduling import Occasion, draft
from tests import rig
from tests.sandbox.emulator.rest import NEVER

BUCKET = {"name": "data", "kind": "bucket", "bucket": "test-data"}
FILESTORE = {"name": "data", "kind": "filestore"}
LUSTRE = {"name": "data", "kind": "lustre"}
DISK = {"name": "data", "kind": "hyperdisk"}
KINDS = {"bucket": BUCKET, "filestore": FILESTORE, "lustre": LUSTRE, "disk": DISK}
KEY = "projects/keys/locations/us-central1/keyRings/ml/cryptoKeys/cluster"


def with_storage(*volumes, **keys):
    return rig.config_of(**{"pools": [], "storage": list(volumes)} | keys)


def up(config):
    return rig.up(config, cloud_only=True, skip_preflight=True)


def line(lines, kind):
    (found,) = [one for one in lines if (one.kind, one.name) == (kind, "test-data")]
    return found


def stored(sandbox, kind):
    (found,) = [one for one in sandbox.snapshot().values() if (one["kind"], one["name"]) == (kind, "test-data")]
    return found["body"]


@pytest.mark.parametrize("kind", [pytest.param(one, marks=[pytest.mark.soak] * (one != "bucket")) for one in KINDS])
def test_it_is_kept_until_data_is_deleted_and_for_ever_if_protected(google, kind):
    config = with_storage(KINDS[kind])
    assert line(up(config).resources, kind).state == "created"
    assert "billing" in line(rig.down(config).kept, kind).detail

    assert line(up(with_storage(KINDS[kind] | {"protect": True})).resources, kind).state == "updated"
    assert "protect" in line(rig.down(config, delete_data=True).kept, kind).detail

    up(config)
    assert rig.down(config, delete_data=True).status == "down"
    assert google.inventory() == []


@pytest.mark.parametrize("kind", KINDS)
def test_someone_elses_is_used_only_when_attached_and_never_changed(google, kind):
    attached = with_storage(KINDS[kind] | {"existing": True})
    rig.session_of(attached)
    before = stored(google, kind)

    assert "set `existing: true`" in line(up(with_storage(KINDS[kind])).resources, kind).detail
    assert line(up(attached).resources, kind).state == "attached"
    assert rig.down(attached, delete_data=True).status == "down"
    assert stored(google, kind) == before


@pytest.mark.parametrize(
    ("kind", "grown", "expected"),
    [
        ("filestore", {"size_gib": 3000}, {"fileShares": [{"name": "share", "capacityGb": "3000"}]}),
        ("lustre", {"size_gib": 36000}, {"capacityGib": "36000"}),
        ("disk", {"size_gib": 200, "iops": 9000}, {"sizeGb": "200", "provisionedIops": "9000"}),
    ],
)
def test_it_grows_and_never_shrinks(google, kind, grown, expected):
    up(with_storage(KINDS[kind]))
    assert line(up(with_storage(KINDS[kind] | grown)).resources, kind).state == "updated"
    assert "it holds data" in line(up(with_storage(KINDS[kind])).resources, kind).detail
    assert {key: stored(google, kind)[key] for key in expected} == expected


def test_a_hierarchical_bucket_stays_so_and_goes_with_its_folders(google):
    google.play({"unconfirmed_rules": True})
    config = with_storage(BUCKET | {"hierarchical": True})
    up(config)
    storage = rig.session_of(config).cloud.storage
    for index in range(40):
        storage.write("test-data", f"run {index % 3}/step/{index}", "weights")

    flat = with_storage(BUCKET | {"hierarchical": False})
    assert "cannot be changed in place" in line(up(flat).resources, "bucket").detail
    assert rig.down(config, delete_data=True).status == "down"
    assert google.inventory() == []


@pytest.mark.soak
def test_kept_lustre_keeps_its_way_in_and_a_stubborn_connection_holds_up_nothing_else(google):
    config = with_storage(LUSTRE, pools=[rig.SLICE])
    up(config)
    rule = rig.bodies(config, "firewall")["test-net-lustre"]
    assert (rule["allowed"], rule["sourceRanges"]) == (
        [{"IPProtocol": "tcp", "ports": ["988"]}],
        [config.service_access.cidr],
    )
    kept = rig.down(config, evict=True).kept
    assert {one.kind for one in kept if one.detail == "lustre/test-data needs it"} == {"peering", "address", "network"}

    up(config)
    google.play({"connection_in_use": True})
    stuck = rig.down(config, delete_data=True, evict=True)
    assert (stuck.status, stuck.exit_status) == ("incomplete", 3)
    assert "still using this connection" in next(one.detail for one in stuck.remaining if one.kind == "peering")
    assert rig.kinds(google) == {"peering", "address", "network", "bucket"}

    google.play({"connection_in_use": False})
    assert rig.down(config, delete_data=True).status == "down"
    assert google.inventory() == []


def test_scheduling_warns_when_lustre_may_not_be_ready_in_time():
    def warnings(ahead, volume=LUSTRE):
        start = now() + timedelta(days=1)
        times = {"start": start, "end": start + timedelta(hours=8), "stage_before": ahead}
        config = with_storage(volume, window=times)
        return staging_warnings(config, draft(Occasion(config, times["start"], times["end"]), now()))

    assert "Lustre can take" in warnings("30m")[0]
    assert warnings("3h") == warnings("1h", LUSTRE | {"existing": True}) == []


def test_pools_do_not_wait_for_lustre_and_a_later_run_does_not_create_it_again(google):
    google.play({"durations": {"lustre_create": NEVER}})
    config = with_storage(LUSTRE, pools=[rig.SLICE])

    async def interrupted(*awaited):
        said = set()
        session = rig.session_of(config, listener=lambda key, state, detail: said.add((key, state)))
        going = asyncio.ensure_future(rig.bring_up(session, cloud_only=True, skip_preflight=True))
        await asyncio.to_thread(rig.eventually, lambda: said >= set(awaited) and rig.names(google, "lustre"))
        going.cancel()
        await asyncio.wait([going])

    asyncio.run(interrupted(("node_pool/train", "created")))
    asyncio.run(interrupted(("node_pool/train", "unchanged"), ("lustre/test-data", "waiting")))
    assert len([one for one in rig.writes(google.requests()) if "/lustre/" in one["path"]]) == 1


def test_a_basic_share_takes_no_key():
    with pytest.raises(ValueError, match="use zonal or regional"):
        with_storage(FILESTORE, encryption_key=KEY)
    zonal = with_storage(FILESTORE | {"tier": "zonal"}, encryption_key=KEY)
    assert rig.bodies(zonal, "filestore")["test-data"]["kmsKeyName"] == KEY


def deleting(*conditions):
    rules = [{"action": {"type": "Delete"}, "condition": condition} for condition in conditions]
    return {"extra": {"lifecycle": {"rule": rules}}}


def conditions(sandbox):
    return [rule["condition"] for rule in stored(sandbox, "bucket").get("lifecycle", {}).get("rule", [])]


def ensure(config, key="bucket/test-data"):
    """Creates or updates one resource, without a cluster."""
    resource = build_graph(config, GraphInputs())[key]
    return asyncio.run(rig.session_of(config).reconciler.ensure(resource))


@pytest.mark.parametrize("zero", [{"daysSinceNoncurrentTime": 0}, {"daysSinceCustomTime": 0}, {"isLive": False}])
def test_a_lifecycle_rule_that_lacks_its_zero_is_corrected(google, zero):
    ensure(with_storage(BUCKET | deleting({"age": 14})))
    right = with_storage(BUCKET | deleting({"age": 14} | zero))
    assert [ensure(right).state, ensure(right).state] == ["updated", "unchanged"]
    assert conditions(google) == [{"age": 14} | zero]


def test_a_window_that_was_booked_without_the_zero_does_not_bring_the_wrong_rule_back(google):
    ensure(with_storage(BUCKET | deleting({"age": 14, "daysSinceNoncurrentTime": 0})))
    assert "keeps the zero" in ensure(with_storage(BUCKET | deleting({"age": 14}))).detail
    assert conditions(google) == [{"age": 14, "daysSinceNoncurrentTime": 0}]


def test_lifecycle_rules_leave_with_the_configuration_unless_they_were_set_by_hand(google):
    ensure(with_storage(BUCKET | deleting({"age": 14, "matchesPrefix": ["tmp/"]})))
    ensure(with_storage(BUCKET | deleting({"age": 14})))
    assert conditions(google) == [{"age": 14}]
    ensure(with_storage(BUCKET))
    assert conditions(google) == []

    rig.session_of(with_storage()).cloud.storage.patch_bucket("test-data", deleting({"age": 9})["extra"])
    assert ensure(with_storage(BUCKET)).state == "unchanged"


def test_the_sandbox_refuses_a_rule_without_a_condition(google):
    with pytest.raises(Invalid, match="needs a condition"):
        rig.session_of(with_storage()).cloud.storage.create_bucket({"name": "test-data"} | deleting({})["extra"])


def test_a_new_checkpoint_bucket_is_hierarchical_and_a_flat_one_goes_on_with_a_warning(google):
    config = with_storage(
        BUCKET | {"profile": "checkpointing"}, {"name": "new", "kind": "bucket", "profile": "checkpointing"}
    )
    ensure(with_storage(BUCKET))
    summary = up(config)
    assert (summary.status, line(summary.resources, "bucket").state) == ("ready", "unchanged")
    (warning,) = summary.notes
    assert warning.startswith("Warning: bucket/test-data: it has no hierarchical namespace")
    new = rig.session_of(config).cloud.storage.bucket(config.storage_name(config.storage[1]))
    assert new["hierarchicalNamespace"] == {"enabled": True}
    assert rig.plan(config, cloud_only=True).status == "unchanged"


def test_down_says_for_how_long_deleted_objects_are_billed(google):
    config = with_storage(BUCKET, {"name": "brief", "kind": "bucket", "bucket": "brief", "soft_delete": 0})
    ensure(config)
    ensure(config, "bucket/brief")
    assert rig.down(config, delete_data=True).notes == [
        "Soft delete keeps the objects of gs://test-data restorable, and billed, for 7d more."
    ]


def test_a_zonal_share_is_rounded_up_to_a_size_that_google_takes_either_way(google):
    google.play({"unconfirmed_rules": True})
    config = with_storage(FILESTORE | {"tier": "zonal", "size_gib": 1100})
    assert up(config).notes == ["Warning: filestore/test-data: its size is rounded up from 1100 to 1280 GiB."]
    share, cloud = build_graph(config, GraphInputs())["filestore/test-data"], rig.session_of(config).cloud
    assert (
        share.changes(cloud, stored(google, "filestore") | {"fileShares": [{"name": "share", "capacityGb": "1100"}]})
        == []
    )
    with pytest.raises(Invalid, match="multiple of 256"):
        Filestore("odd", share.body | {"fileShares": [{"name": "odd", "capacityGb": "1100"}]}, config.zone).create(
            cloud
        )


def test_filestores_own_protection_ends_with_protect(google):
    up(with_storage(FILESTORE | {"protect": True, "extra": {"deletionProtectionEnabled": True}}))
    ensure(with_storage(FILESTORE), "filestore/test-data")
    assert not stored(google, "filestore").get("deletionProtectionEnabled")


def test_a_second_lustre_instance_gets_a_name_of_its_own_and_the_first_keeps_its_name(google):
    up(with_storage(LUSTRE))
    both = with_storage({"name": "more", "kind": "lustre"}, LUSTRE)
    assert [ensure(both, f"lustre/test-{name}").state for name in ("data", "more")] == ["unchanged", "created"]
    names = {one["name"]: one["body"]["filesystem"] for one in google.snapshot().values() if one["kind"] == "lustre"}
    assert names["test-data"] == "lustrefs" != names["test-more"]


def test_a_bucket_that_is_mounted_again_as_existing_is_still_ours(google):
    config = with_storage(BUCKET | {"name": "again", "existing": True}, BUCKET)
    assert ensure(config).state == "created"
    assert rig.down(config, delete_data=True).status == "down"
    assert google.inventory() == []
