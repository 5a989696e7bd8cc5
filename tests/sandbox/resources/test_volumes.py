"""Storage as pods see it."""

import pytest

from hightide.cloud.errors import Blocked
from hightide.resources.disk import Disk
from hightide.resources.graph import GraphInputs, build_graph
from hightide.resources.kubernetes_object import manifest
from hightide.resources.pods import pod_template
from tests import inside, rig

SMALL = {"fio": {"size_mib": 4}}
N4 = {"name": "cpu", "machine_type": "n4-standard-8"}
DISK = {"name": "disk", "kind": "hyperdisk", **SMALL}
SCRATCH = {"name": "scratch", "kind": "hyperdisk", "scratch": True, **SMALL}
PROFILES = ("training", "checkpointing", "serving")


def every_disk(sandbox):
    return sorted(one["name"] for one in sandbox.snapshot().values() if one["kind"] == "disk")


@pytest.mark.soak
def test_only_scratch_goes_with_the_cluster(sandbox):
    config = rig.config_of(pools=[N4], storage=[DISK, SCRATCH])
    sandbox.supply(config.project, [], existing=[{"kind": "disk", "name": "strangers", "zone": config.zone}])
    assert {one.name for one in rig.plan(config).changes if one.detail.startswith("scratch")} == {
        "StorageClass/scratch-scratch",
        "PersistentVolumeClaim/default/scratch",
    }
    rig.must_be_up(config)
    (scratch,) = set(rig.names(sandbox, "disk")) - {"test-disk"}

    # A user's claim on our class gets our labels, and is theirs all the same.
    session = rig.session_of(config)
    theirs = session.cloud.kubernetes.get(manifest("v1", "PersistentVolumeClaim", "scratch", "default"))["spec"]
    session.cloud.kubernetes.create(
        manifest("v1", "PersistentVolumeClaim", "own", "default", spec=theirs | {"volumeName": ""})
    )
    volumes = [*config.storage, config.storage[1].model_copy(update={"name": "own"})]
    template = pod_template(config, {"image": "trainer"}, config.pools[0], volumes=volumes)
    session.cloud.kubernetes.create(manifest("v1", "Pod", "trainer", "default", spec=template["spec"]))
    inside.running(config, "", 1)
    (own,) = set(rig.names(sandbox, "disk")) - {"test-disk", scratch}

    with pytest.raises(Blocked, match="already being used"):
        Disk(scratch, location=config.zone).delete(session.cloud, {})
    assert "has it attached" in rig.checks_of(rig.validate(config), "fio")["disk"].reason

    gone = rig.down(config, evict=True)
    assert gone.status == "down", gone.problems
    assert {one.name for one in gone.kept if one.kind == "disk" and "billing" in one.detail} == {"test-disk", own}
    assert every_disk(sandbox) == [own, "strangers", "test-disk"]
    rig.down(config, delete_data=True)
    assert every_disk(sandbox) == [own, "strangers"]


@pytest.mark.soak
def test_a_deleted_claim_is_bound_to_its_data_again(sandbox):
    config = rig.config_of(pools=[], storage=[rig.BUCKET])
    rig.must_be_up(config)
    inside.shell(config, ["data"], "echo weights >step-1")
    kubernetes = rig.kubernetes_of(config)
    kubernetes.delete(manifest("v1", "PersistentVolumeClaim", "data", "default"))
    volume = manifest("v1", "PersistentVolume", "default-data")
    rig.eventually(lambda: kubernetes.get(volume)["status"]["phase"] == "Released")

    rig.must_be_up(config)
    assert inside.shell(config, ["data"], "cat step-1") == "weights\n"


@pytest.mark.soak
def test_gkes_profiles_need_their_grants(sandbox):
    storage = [{"name": name, "kind": "bucket", "profile": name, "managed_profile": True, **SMALL} for name in PROFILES]
    config = rig.config_of(pools=[], storage=storage, cluster={"version": "1.35"})
    rig.must_be_up(config)
    claims = rig.kubernetes_of(config).items("v1", "PersistentVolumeClaim", "default")
    assert {one["spec"]["storageClassName"] for one in claims} == {f"gcsfusecsi-{name}" for name in PROFILES}

    for grant in (one for key, one in build_graph(config, GraphInputs()).items() if ":gke:" in key):
        grant.delete(rig.session_of(config).cloud, {})
    impatient = rig.config_of(**rig.as_data(config), checks={"timeout": "6s"})
    checks = rig.checks_of(rig.validate(impatient), "fio")
    assert [name for name in PROFILES if "may not scan" in checks[name].reason] == list(PROFILES)


def test_gkes_profiles_need_a_recent_version(google):
    summary = rig.up(rig.config_of(storage=[rig.BUCKET | {"managed_profile": True}], cluster={"version": "1.34"}))
    assert "1.35.1-gke.1616000" in " ".join(summary.problems)
    assert google.inventory() == []


def test_mounts_are_tuned_by_profile_unless_gke_or_the_user_does_it():
    def options(**keys):
        objects = rig.bodies(rig.config_of(storage=[rig.BUCKET | keys]), "kubernetes_object")
        return objects["PersistentVolume/default-data"]["spec"].get("mountOptions")

    assert "write:enable-streaming-writes:true" in set(options(profile="checkpointing")) - set(options())
    assert options(managed_profile=True) is None
    assert options(mount_options=["implicit-dirs"]) == ["implicit-dirs"]


def test_scratch_stays_in_the_zone_that_it_names():
    objects = rig.bodies(rig.config_of(storage=[SCRATCH | {"zone": "us-central1-a"}]), "kubernetes_object")
    (term,) = objects["StorageClass/scratch-scratch"]["allowedTopologies"]
    assert term["matchLabelExpressions"] == [{"key": "topology.gke.io/zone", "values": ["us-central1-a"]}]
