"""Starts that have failed for other people: short quota, a wrong reservation, a busy cluster, a strict organisation."""

import pytest

from hightide.flows.open import open_at_start
from hightide.resources import loop
from hightide.tasks import graph
from tests import rig
from tests.sandbox.emulator.rest import INSTANT
from tests.sandbox.windows.rig import Window, window_config

GPUS = {"name": "gpu", "machine_type": "a2-highgpu-1g", "nodes": 2, "local_ssd": {"count": 1}, "reservation": "block"}
STRICT = {
    "iam.disableServiceAccountCreation": True,
    "compute.requireShieldedVm": True,
    "compute.vmExternalIpAccess": {"allowed": []},
    "compute.restrictCloudNATUsage": {"allowed": []},
    "compute.restrictVpcPeering": {"allowed": []},
    "gcp.resourceLocations": {"allowed": ["in:us-central1-locations"]},
    "gcp.restrictNonCmekServices": {"denied": ["container.googleapis.com", "storage.googleapis.com"]},
}


def refusals(sandbox, config):
    """What stopped `up`, which wrote nothing, not even its state bucket."""
    summary = rig.up(config)
    assert (summary.status, summary.exit_status) == ("failed", 1)
    assert (rig.writes(sandbox.requests()), sandbox.inventory()) == ([], [])
    return {one.target: (one.expected, one.found) for one in summary.preflight if one.status == "failed"}


def test_the_network_quota_is_one_short(google):
    config = rig.bundled("a3-mega")
    google.play({"durations": INSTANT, "quotas": {"NETWORKS": 8}})
    assert refusals(google, config) == {"NETWORKS": (9, 8)}
    # Google agrees with preflight on both sides of the limit.
    (problem,) = rig.up(config, cloud_only=True, skip_preflight=True).problems
    assert "NETWORKS" in problem
    google.play({"quotas": {"NETWORKS": 9}})
    rig.must_be_up(config, cloud_only=True)


@pytest.mark.parametrize(
    ("change", "field", "values"),
    [
        ({"machine_type": "a2-highgpu-2g"}, "machine type", ("a2-highgpu-1g", "a2-highgpu-2g")),
        ({"local_ssds": 2}, "local SSDs", (1, 2)),
        ({"zone": "us-central1-a"}, "zone", ("us-central1-c", "us-central1-a")),
        ({"project": "other-project"}, "owner", ("example-project", "no such reservation")),
        ({"in_use": 1}, "free hosts", (2, 1)),
    ],
)
def test_a_reservation_that_differs_stops_up_before_any_write(google, change, field, values):
    google.play({"reservations": [change]})
    assert refusals(google, rig.config_of(pools=[GPUS]))[f"reservation/block {field}"] == values


def test_a_shared_reservation_that_cannot_be_read_is_unverified_and_stops_nothing(google):
    google.play({"durations": INSTANT, "reservations": [{"unreadable": True}]})
    config = rig.config_of(pools=[GPUS | {"reservation": "projects/other-project/reservations/block"}])
    summary = rig.must_be_up(config, cloud_only=True)
    assert [one.status for one in summary.preflight if one.kind == "reservation"] == ["unverified"]


@pytest.mark.soak
def test_sixteen_pools_pass_an_upgrade_and_a_cap_of_five_operations_and_the_invalid_one_fails_at_once(
    sandbox, monkeypatch
):
    pool = {"name": "train", "machine_type": "tpu7x-standard-4t", "count": 16, "capacity": "spot"}
    window = Window(config := window_config(starts_in=3600, pools=[pool]))
    assert window.stage().status == "staged"
    cluster = sandbox.snapshot()[config.cluster_path]["body"]
    (exclusion,) = cluster["maintenancePolicy"]["window"]["maintenanceExclusions"].values()
    assert exclusion["startTime"] <= f"{config.window.start:%Y-%m-%dT%H:%M:%SZ}"
    assert exclusion["endTime"] == f"{config.window.end:%Y-%m-%dT%H:%M:%SZ}"

    # With no retry to be had, only waiting can get a pool through.
    monkeypatch.setattr(graph, "_at_speed", lambda task, speed: task.with_options(retries=0))
    monkeypatch.setattr(loop, "TRANSIENT_ERRORS_IN_A_ROW", 1)
    window.move(start=-1)
    # A second try of the invalid pool would succeed.
    invalid = {"name": "train-7", "fault": "invalid", "times": 1}
    sandbox.play({"operation_cap": 5, "pools": [invalid], "durations": {"node_pool_create": 1200}})
    upgrading, waits = [], set()

    def report(key, state, detail):
        if state == "creating" and not upgrading:
            upgrading.append(key)
            sandbox.play({"upgrade": {"seconds": 1200}})
            rig.eventually(lambda: sandbox.snapshot()[config.cluster_path]["body"]["status"] == "RECONCILING", pause=0)
        if state == "waiting":
            waits.add(detail)

    summary = window.run(open_at_start, report)
    assert summary.status == "degraded"
    assert window.states == {f"train-{n}": "dead" if n == 7 else "usable" for n in range(16)}
    (problem,) = summary.problems
    assert "invalid value" in problem
    assert any("incompatible operation" in reason for reason in waits)
    assert any("Too many operations" in reason for reason in waits)


def test_a_locked_down_organisation_refuses_the_defaults_and_takes_the_bundled_configuration(google):
    google.play({"durations": INSTANT, "org_policies": STRICT})
    assert set(refusals(google, rig.bundled("tpu7x"))) == {
        "iam.disableServiceAccountCreation",
        "compute.restrictCloudNATUsage",
        "gcp.restrictNonCmekServices",
    }
    config = rig.bundled("locked-down", storage=[rig.BUCKET], checks={"fio_image": "us-docker.pkg.dev/p/tools/fio"})
    summary = rig.must_be_up(config, cloud_only=True)
    assert {one.status for one in summary.preflight if one.kind == "org-policy"} == {"passed"}
    assert rig.kinds(google) == {"bucket", "cluster", "node_pool", "resource_policy"}
    assert rig.down(config, evict=True, delete_data=True).status == "down"
    assert not [one for one in rig.writes(google.requests()) if "host-project" in one["path"]]
