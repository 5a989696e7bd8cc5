import pytest
from google.api_core import exceptions
from google.cloud import storage

from tests.sandbox.emulator.rest import PROJECT, REGION, ZONE, Refused

UNIFORM = {"iamConfiguration": {"uniformBucketLevelAccess": {"enabled": True}}}
HIERARCHICAL = {"hierarchicalNamespace": {"enabled": True}}
ZONAL = {"location": REGION, "storageClass": "RAPID", "customPlacementConfig": {"dataLocations": [ZONE]}}


@pytest.fixture
def bucket(connect):
    bucket = connect(storage.Client, project=PROJECT).bucket("state")
    bucket.versioning_enabled = True
    bucket.create(location=REGION)
    return bucket


def test_generations_make_a_lock(bucket):
    lock = bucket.blob("locks/run")
    lock.upload_from_string(b"one\r\n--\xff\r\n", if_generation_match=0)
    first = lock.generation
    with pytest.raises(exceptions.PreconditionFailed):
        bucket.blob("locks/run").upload_from_string("rival", if_generation_match=0)
    lock.upload_from_string("two", if_generation_match=first)
    with pytest.raises(exceptions.PreconditionFailed):
        bucket.delete_blob("locks/run", if_generation_match=first)
    assert bucket.blob("locks/run").download_as_text() == "two"
    assert bucket.blob("locks/run", generation=first).download_as_bytes() == b"one\r\n--\xff\r\n"


def test_old_versions_keep_a_bucket_from_deletion(bucket):
    for text in "abc":
        bucket.blob("record").upload_from_string(text)
    bucket.delete_blob("record")
    assert list(bucket.list_blobs()) == []
    with pytest.raises(exceptions.Conflict, match="not empty"):
        bucket.delete()
    versions = list(bucket.list_blobs(versions=True, page_size=2))
    assert [version.download_as_text() for version in versions] == list("abc")
    bucket.delete_blobs(versions, preserve_generation=True)
    bucket.delete()
    assert not bucket.exists()


def test_objects_and_the_mounted_folder_mirror_each_other(rest, bucket):
    (folder,) = rest.sandbox.folder.glob("cloud-*/volumes/bucket-*")
    for name in ("data/in", "../outside"):
        bucket.blob(name).upload_from_string("input")
    assert (folder / "data" / "in").read_text() == "input"
    assert list(folder.parent.iterdir()) == [folder]
    (folder / "checkpoint").write_text("weights")
    (folder / "data" / "in").unlink()
    assert rest.sandbox.snapshot()["b/state"]["objects"] == ["../outside", "checkpoint"]
    assert bucket.blob("checkpoint").download_as_text() == "weights"
    listing = bucket.list_blobs(delimiter="/")
    assert ([blob.name for blob in listing], listing.prefixes) == (["checkpoint"], {"../"})
    bucket.delete_blobs(list(bucket.list_blobs(versions=True)), preserve_generation=True)
    bucket.delete()
    assert not folder.exists()


def test_labels_and_policies_change_under_their_etags(bucket):
    bucket.labels = {"a": "1", "b": "2"}
    bucket.patch()
    bucket.labels = {"a": "1"}
    bucket.patch()
    assert [found.labels for found in bucket.client.list_buckets()] == [{"a": "1"}]
    policy = bucket.get_iam_policy(requested_policy_version=3)
    policy.bindings.append({"role": "roles/storage.objectUser", "members": {"user:a@example.com"}})
    assert bucket.set_iam_policy(policy)["roles/storage.objectUser"] == {"user:a@example.com"}
    with pytest.raises(exceptions.PreconditionFailed):
        bucket.set_iam_policy(policy)


def test_a_taken_name_conflicts_whoever_holds_it(rest, bucket):
    rest.sandbox.play({"foreign_buckets": ["theirs"]})
    for name, text in (("state", "you already own it"), ("theirs", "not available")):
        with pytest.raises(exceptions.Conflict, match=text):
            bucket.client.create_bucket(name)
    with pytest.raises(exceptions.Forbidden):
        bucket.client.get_bucket("theirs")


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"name": "Upper"}, "Invalid bucket name"),
        ({"name": "my-google-data"}, "Invalid bucket name"),
        ({"labels": {"Key": "v"}}, "Invalid label"),
        ({"versionning": {}}, "Unknown name"),
        (HIERARCHICAL, "requires uniform"),
        (HIERARCHICAL | UNIFORM | {"versioning": {"enabled": True}}, "excludes object versioning"),
        (ZONAL | UNIFORM, "hierarchical namespace"),
        (ZONAL | UNIFORM | HIERARCHICAL | {"location": "us-east1"}, "one zone of its region"),
    ],
)
def test_bad_buckets_are_refused(rest, fields, text):
    with pytest.raises(Refused, match=text):
        rest.send("POST", "/storage/v1/b", {"name": "data"} | fields, project=PROJECT)


def test_the_namespace_is_fixed_at_creation(rest):
    body = {"name": "data"} | ZONAL | UNIFORM | HIERARCHICAL
    assert rest.send("POST", "/storage/v1/b", body, project=PROJECT)["locationType"] == "zone"
    with pytest.raises(Refused, match="cannot be changed"):
        rest.send("PATCH", "/storage/v1/b/data", {"hierarchicalNamespace": {"enabled": False}})


@pytest.mark.parametrize(
    ("glob", "found"),
    [
        ("run/*/done", ["run/1/done", "run/2.tmp/done"]),
        ("run/[0-9]/**/done", ["run/1/done", "run/1/item/done"]),
        ("**/?/{done,meta}", ["run/1/done", "run/1/meta"]),
        ("run/[!1]**", ["run/2.tmp/done"]),
    ],
)
def test_a_glob_filters_a_list(bucket, glob, found):
    for name in ("run/1/done", "run/1/item/done", "run/1/meta", "run/2.tmp/done"):
        bucket.blob(name).upload_from_string("")
    assert [blob.name for blob in bucket.list_blobs(match_glob=glob)] == found
