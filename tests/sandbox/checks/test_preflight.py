import asyncio
import json
import subprocess
import sys

import pytest

from hightide.checks.preflight import run
from hightide.cloud.cloud import Cloud
from hightide.cloud.errors import HightideError
from hightide.local.sandbox import to_sandbox
from hightide.resources.graph import GraphInputs, build_graph
from hightide.resources.loop import Reconciler
from hightide.spec.loading import Source, load
from hightide.spec.slices import Naming, slices
from tests.sandbox.emulator.rest import INSTANT, PROJECT, ZONE, Rest, pool_request

TPU = {"name": "train", "machine_type": "tpu7x-standard-4t", "topology": "2x2x4", "reservation": "block"}
CPU = {"name": "cpu", "machine_type": "n2-standard-8", "nodes": 2}
RESERVED = {"name": "block", "zone": ZONE, "machine_type": "tpu7x-standard-4t", "hosts": 4}
BUCKET = {"name": "data", "kind": "bucket"}
LUSTRE = {"name": "fast", "kind": "lustre"}
READS = (":testIamPermissions", ":getEffectiveOrgPolicy")


def only(monkeypatch, *topics):
    """Spares a test the calls of the other topics."""
    monkeypatch.setattr(run, "TOPICS", {topic: run.TOPICS[topic] for topic in topics})


class Findings(list):
    def with_status(self, status):
        return [(one.kind, one.target) for one in self if one.status == status]

    @property
    def failed(self):
        return self.with_status("failed")

    @property
    def failure(self):
        (single,) = (one for one in self if one.status == "failed")
        return single

    def on(self, kind, target):
        (single,) = (one for one in self if (one.kind, one.target) == (kind, target))
        return single


class Rig:
    """A configuration in a sandbox without Kubernetes. Every preflight through it is shown to write nothing."""

    def __init__(self, sandbox, pools=(CPU,), **settings):
        self.sandbox = sandbox
        self.play(kubernetes=False, durations=INSTANT)
        data = {"name": "llm", "project": PROJECT, "zone": ZONE, "pools": list(pools)} | settings
        self.config = load(Source(json.dumps(data))).config
        self.cloud = Cloud(to_sandbox(), self.config)

    def play(self, **scenario):
        self.sandbox.play(scenario)
        return self

    def given(self, *existing):
        self.sandbox.supply(PROJECT, [], existing=existing)
        return self

    def check(self, times=None, naming=None, cloud_only=False):
        naming, before = naming or Naming(), len(self.sandbox.requests())
        graph, parts = build_graph(self.config, GraphInputs(naming)), slices(self.config, naming)
        found = Findings(asyncio.run(run.preflight(self.cloud, self.config, graph, parts, times, cloud_only)))
        self.calls = self.sandbox.requests()[before:]
        assert [one for one in self.calls if one["method"] != "GET" and not one["path"].endswith(READS)] == []
        assert [one for one in found if one.status != "passed" and not one.reason] == []
        assert [one for one in found if "not understood" in one.reason] == []
        return found

    def up(self, *kinds, naming=None):
        """Creates what lives outside Kubernetes, or only these kinds of it."""

        async def create():
            reconciler = Reconciler(self.cloud, lambda *_: None, lambda _: None, 1)
            for one in build_graph(self.config, GraphInputs(naming or Naming())).values():
                if one.kind in kinds if kinds else not one.in_cluster and one.kind != "iam_grant":
                    await reconciler.ensure(one)

        asyncio.run(create())
        return self


def test_a_sound_plan_passes_every_topic(sandbox):
    rig = Rig(sandbox, [TPU, CPU], storage=[BUCKET, LUSTRE], addons={"ray": "managed"})
    found = rig.play(reservations=[RESERVED]).check()
    assert {one.status for one in found} == {"passed"}
    topics = {"api", "permission", "place", "version", "reservation", "quota", "name", "org-policy", "egress"}
    assert {one.kind for one in found} == topics | {"host-maintenance"}


def test_a_cluster_that_is_up_passes_with_nothing_to_spare(sandbox):
    rig = Rig(sandbox, [TPU, CPU], storage=[BUCKET, LUSTRE]).play(reservations=[RESERVED]).up()
    rig.play(
        quotas={"NETWORKS": 1, "SUBNETWORKS": 1, "FIREWALLS": 0, "ROUTERS": 1, "CPUS": 16, "N2_CPUS": 16},
        denied_permissions=["compute.networks.create", "storage.buckets.create"],
        org_policies={"iam.disableServiceAccountCreation": True, "gcp.resourceLocations": {"allowed": []}},
    )
    found = rig.check()
    # This sandbox has no Kubernetes to read them from.
    unread = [("host-maintenance", "graceful termination"), ("host-maintenance", "nodes")]
    assert [(one.kind, one.target) for one in found if one.status != "passed"] == unread
    assert found.on("name", "cluster/llm").found == "ours"


def test_calls_do_not_grow_with_the_slices(sandbox):
    counts = []
    for count in 2, 64:
        rig = Rig(sandbox, [TPU | {"count": count}]).play(reservations=[RESERVED | {"hosts": 256}])
        assert rig.check().failed == []
        counts.append(len(rig.calls))
    assert counts[0] == counts[1]


def test_calls_do_not_grow_with_the_slices_that_are_up(sandbox):
    counts = []
    for count in 1, 3:
        rig = Rig(sandbox, [TPU | {"count": count}]).play(reservations=[RESERVED | {"hosts": 12}]).up()
        assert rig.check().failed == []
        counts.append(len(rig.calls))
    assert counts[0] == counts[1]


def test_fallbacks_repeat_no_read(sandbox):
    fallback = [{"reservation": "spare"}, {"capacity": "spot", "zone": "us-central1-a"}]
    rig = Rig(sandbox, [TPU | {"fallback": fallback}]).play(reservations=[RESERVED, RESERVED | {"name": "spare"}])
    assert rig.check().on("place", "train on spot in us-central1-a: zone/us-central1-a").status == "passed"
    reads = [one["path"] for one in rig.calls if one["path"].startswith(("/compute/", "/v1/"))]
    assert sorted(reads) == sorted(set(reads))


def test_what_cannot_be_read_is_never_passed(sandbox):
    found = Rig(sandbox, [TPU], storage=[BUCKET]).play(denied_permissions=["*"]).check()
    assert found.with_status("passed") == [("egress", "nodes")]
    assert {kind for kind, _ in found.failed} == {"permission"}


def test_a_cloud_that_only_errs_leaves_all_unverified(sandbox):
    found = Rig(sandbox).play(faults={"rate": 1, "kinds": ["5xx"]}).check()
    assert {one.status for one in found if one.kind != "egress"} == {"unverified"}


def test_googles_libraries_are_not_imported_with_it():
    code = "import sys, hightide.checks.preflight.run; sys.exit(any(m.startswith('google.') for m in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("service", ["container", "storage", "lustre", "servicenetworking"])
def test_a_disabled_api_fails_with_the_command(sandbox, service):
    name = f"{service}.googleapis.com"
    failure = Rig(sandbox, storage=[LUSTRE]).play(disabled_apis=[name]).check().failure
    assert (failure.kind, failure.target, failure.expected, failure.found) == ("api", name, "ENABLED", "DISABLED")
    assert f"gcloud services enable {name} --project {PROJECT}" in failure.reason


def test_an_api_that_the_plan_does_not_use_may_be_off(sandbox):
    assert Rig(sandbox).play(disabled_apis=["lustre.googleapis.com", "file.googleapis.com"]).check().failed == []


def test_a_zone_that_does_not_exist(sandbox):
    assert Rig(sandbox, zone="us-central1-z").check().on("place", "zone/us-central1-z").status == "failed"


def test_a_machine_type_that_the_zone_lacks(sandbox):
    assert Rig(sandbox).play(absent_machine_types=["n2-*"]).check().failed == [("place", f"{ZONE}/n2-standard-8")]


@pytest.mark.parametrize("cluster", [{"version": "1.36"}, {"version": "1.3"}, {"version": "1.35", "channel": "stable"}])
def test_a_version_that_the_channel_lacks(sandbox, monkeypatch, cluster):
    only(monkeypatch, "version")
    failure = Rig(sandbox, cluster=cluster).check().failure
    assert (failure.kind, failure.expected) == ("version", cluster["version"])
    assert "1.34.9-gke.1131000" in failure.found


def test_each_feature_has_its_floor(sandbox, monkeypatch):
    only(monkeypatch, "version")

    def versions(version):
        pool = {"name": "t", "machine_type": "tpu7x-standard-4t", "networks": "auto"}
        cluster = {"version": version, "channel": "none"}
        storage, addons = [BUCKET | {"managed_profile": True}], {"ray": "managed"}
        return Rig(sandbox, [pool], cluster=cluster, storage=storage, addons=addons).check()

    old = versions("1.33")
    assert [target for _, target in old.failed] == ["TPU 7x", "networks: auto", "managed_profile"]
    assert old.on("version", "ray: managed").status == "passed"
    assert versions("1.34").failure.expected == "1.35.1-gke.1616000"
    assert versions("1.35").failed == []


def test_a_running_cluster_is_judged_by_its_own_version(sandbox, monkeypatch):
    only(monkeypatch, "version")
    Rig(sandbox, [], cluster={"version": "1.33"}).up()
    failure = Rig(sandbox, [TPU]).play(reservations=[RESERVED]).check().failure
    assert failure.found == "1.33.12-gke.1208000"
    assert "gcloud container clusters upgrade llm" in failure.reason


def test_a_running_cluster_moves_only_to_a_channel_that_has_its_version(sandbox, monkeypatch):
    only(monkeypatch, "version")
    Rig(sandbox, []).up()
    for channel, status in ("rapid", "passed"), ("stable", "warning"):
        assert Rig(sandbox, [], cluster={"channel": channel}).check().on("version", "channel").status == status


def test_the_network_quota_is_one_short(sandbox):
    extra = [{"name": "fast", "count": 4, "cidr": "192.168.0.0/16"}]
    rig = Rig(sandbox, extra_networks=extra).given({"kind": "network", "name": "default"})
    failure = rig.play(quotas={"NETWORKS": 5}).check().failure
    assert (failure.kind, failure.target, failure.expected, failure.found) == ("quota", "NETWORKS", 5, 4)
    assert "1 short" in failure.reason
    assert rig.play(quotas={"NETWORKS": 6}).check().failed == []


@pytest.mark.parametrize("metric", ["SUBNETWORKS", "FIREWALLS", "ROUTERS"])
def test_each_counted_quota(sandbox, monkeypatch, metric):
    only(monkeypatch, "quota")
    assert Rig(sandbox).play(quotas={metric: 0}).check().failed == [("quota", metric)]


def test_a_partly_built_cluster_needs_quota_only_for_the_rest(sandbox, monkeypatch):
    only(monkeypatch, "quota")
    assert Rig(sandbox).up("network").play(quotas={"NETWORKS": 1, "ROUTERS": 0}).check().failure.target == "ROUTERS"


def test_no_room_for_gkes_own_firewall_rules_warns(sandbox, monkeypatch):
    only(monkeypatch, "quota")
    assert Rig(sandbox).play(quotas={"FIREWALLS": 1}).check().on("quota", "FIREWALLS").status == "warning"


L4 = {"name": "gpu", "machine_type": "g2-standard-24", "nodes": 2}
V5E = {"name": "tpu", "machine_type": "ct5lp-hightpu-4t"}


@pytest.mark.parametrize(
    ("pool", "metric", "limit", "status"),
    [
        (CPU, "N2_CPUS", 15, "failed"),
        (CPU, "N2_CPUS", 16, "passed"),
        (CPU | {"autoscale": {"max": 3}}, "N2_CPUS", 16, "warning"),
        (L4, "NVIDIA_L4_GPUS", 3, "failed"),
        (L4, "NVIDIA_L4_GPUS", 4, "passed"),
        (L4 | {"capacity": "spot"}, "PREEMPTIBLE_NVIDIA_L4_GPUS", 3, "warning"),
        (V5E, "TPU_LITE_PODSLICE_V5", 0, "warning"),
    ],
)
def test_machine_quota(sandbox, monkeypatch, pool, metric, limit, status):
    only(monkeypatch, "quota")
    found = Rig(sandbox, [pool]).play(quotas={metric: limit}).check()
    assert found.on("quota", f"us-central1/{metric}").status == status


@pytest.mark.parametrize(
    ("metric", "settings", "of_the_slices"),
    [
        ("HDB_TOTAL_GB", {}, 8 * 100),
        ("HDB_TOTAL_GB", {"disk": {"size_gb": 200}}, 8 * 200),
        ("IN_USE_ADDRESSES", {"extra": {"networkConfig": {"enablePrivateNodes": False}}}, 8),
        ("INSTANCES", {}, 8),
        ("INSTANCE_GROUPS", {}, 2),
        ("INSTANCE_GROUP_MANAGERS", {}, 2),
    ],
)
def test_reserved_pools_need_quota_for_all_but_their_chips(sandbox, monkeypatch, metric, settings, of_the_slices):
    only(monkeypatch, "quota")
    cluster = {"system_pool": {"nodes": 1}}
    rig = Rig(sandbox, [TPU | {"count": 2} | settings], cluster=cluster).play(reservations=[RESERVED | {"hosts": 8}])
    needed = of_the_slices + metric.startswith("INSTANCE")
    failure = rig.play(quotas={metric: needed - 1}).check().failure
    assert (failure.target, failure.expected) == (f"us-central1/{metric}", needed)
    with pytest.raises(HightideError, match=metric):
        rig.up()
    assert rig.play(quotas={metric: needed}).check().failed == []
    assert rig.up().check().with_status("warning") == []


def test_the_system_pools_disks_and_each_pools_template_count(sandbox, monkeypatch):
    only(monkeypatch, "quota")
    rig = Rig(sandbox, [TPU | {"count": 2}], cluster={"system_pool": {"nodes": 1}})
    found = rig.play(quotas={"SSD_TOTAL_GB": 99, "INSTANCE_TEMPLATES": 2}).check()
    assert found.failure.target == "us-central1/SSD_TOTAL_GB"
    assert (found.on("quota", "INSTANCE_TEMPLATES").status, found.on("quota", "INSTANCE_TEMPLATES").expected) == (
        "warning",
        3,
    )


def test_a_quota_that_compute_does_not_report_is_unverified(sandbox, monkeypatch):
    only(monkeypatch, "quota")
    found = Rig(sandbox, [{"name": "t", "machine_type": "ct6e-standard-4t"}]).check()
    assert found.with_status("unverified") == [("quota", "us-central1/ct6e")]


@pytest.mark.parametrize(
    "thing",
    [
        {"kind": "network", "name": "llm-net"},
        {"kind": "service_account", "name": f"llm-nodes@{PROJECT}.iam.gserviceaccount.com"},
        {"kind": "bucket", "name": "corpus"},
    ],
)
def test_a_name_that_someone_else_holds(sandbox, monkeypatch, thing):
    only(monkeypatch, "name")
    failure = Rig(sandbox, storage=[BUCKET | {"bucket": "corpus"}]).given(thing).check().failure
    assert (failure.kind, failure.target, failure.found) == ("name", "{kind}/{name}".format(**thing), "someone else's")


def test_a_state_bucket_name_taken_in_another_project(sandbox, monkeypatch):
    only(monkeypatch, "name")
    rig = Rig(sandbox)
    assert "`state_bucket`" in rig.play(foreign_buckets=[rig.config.state_bucket_name]).check().failure.reason


def test_a_node_pool_name_that_someone_else_holds(sandbox):
    rig = Rig(sandbox, []).up()
    Rest(sandbox).do("POST", f"/v1/{rig.config.cluster_path}/nodePools", pool_request("cpu"))
    assert Rig(sandbox).check().failed == [("name", "node_pool/cpu")]


def test_what_is_marked_existing_must_exist(sandbox):
    email = f"nodes1@{PROJECT}.iam.gserviceaccount.com"
    storage = [BUCKET | {"bucket": "corpus", "existing": True}]
    rig = Rig(sandbox, storage=storage, accounts={"nodes": {"existing": email}})
    assert set(rig.check().failed) == {("name", "bucket/corpus"), ("name", f"service_account/{email}")}
    account = {"kind": "service_account", "name": email, "body": {"disabled": True}}
    assert "disabled" in rig.given({"kind": "bucket", "name": "corpus"}, account).check().failure.reason
