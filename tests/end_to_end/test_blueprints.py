"""Blueprints through the commands themselves, in this process."""

import json
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from hightide.cli.main import app
from hightide.spec.loading import load
from hightide.spec.problems import InputError
from hightide.state.stored import now
from tests import rig, toolkit
from tests.unit.spec.blueprints import BLUEPRINTS
from tests.unit.spec.minimal import blueprint, module, pool, read
from tests.unit.spec.test_modules import A4X, RDMA, SHARING, SPECIFIC

EXAMPLES = toolkit.examples()
SMALL_RANGE = EXAMPLES.pop("v1.75.0/examples/gke-managed-lustre.yaml", None)
OUTLIVE_DOWN = {"bucket", "filestore", "lustre", "network", "address", "peering"}


def command(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def answer(*arguments, status=0):
    return json.loads(command(*arguments, "--sandbox", "--json", status=status))


def arguments_of(source):
    deployment = ["-d", source.deployment] if source.deployment else []
    return [source.config, *deployment, "--vars", ",".join(f"{key}={value}" for key, value in source.variables.items())]


@pytest.mark.parametrize("name", BLUEPRINTS)
def test_the_imported_configuration_renders_the_same_resources(name, tmp_path):
    given = arguments_of(BLUEPRINTS[name](tmp_path))
    command("import", *given, "--output", tmp_path / "imported.yaml")
    rendered = command("render", *given)
    assert command("render", tmp_path / "imported.yaml") == rendered
    assert {"network", "cluster", "node_pool"} <= {one["kind"] for one in json.loads(rendered)["resources"]}


@pytest.mark.soak
@pytest.mark.parametrize(
    "name", [*BLUEPRINTS, *EXAMPLES], ids=lambda name: name.replace("gke-consumption-options/", "")
)
def test_it_goes_up_and_down(sandbox, prefect_server, name, tmp_path):
    source = BLUEPRINTS[name](tmp_path) if name in BLUEPRINTS else toolkit.source_of(EXAMPLES[name])
    given, config = arguments_of(source), load(source).config

    checks = answer("up", *given, "--yes")["checks"]
    passed = [(one["kind"], one["target"]) for one in checks if one["status"] == "passed"]
    assert {target for kind, target in passed if kind == "fio"} == {one.name for one in config.storage}
    assert sum(kind == "device-count" for kind, _ in passed) == sum(
        one.node_pools for one in config.pools if one.resource and one.initial_nodes
    )
    assert answer("plan", *given)["changes"] == []

    assert answer("down", *given, "--yes")["status"] == "down"
    assert rig.kinds(sandbox) <= OUTLIVE_DOWN
    assert answer("down", *given, "--yes", "--delete-data", "--no-prefect")["status"] == "down"
    # The backend's bucket holds Terraform's state too.
    assert [one["name"] for one in sandbox.inventory()] == ([config.state_bucket] if config.state_bucket else [])


@pytest.mark.skipif(not SMALL_RANGE, reason="CLUSTER_TOOLKIT names no folder with the Toolkit's releases")
def test_the_example_whose_range_cannot_hold_lustre_is_refused():
    with pytest.raises(InputError, match="takes a /23"):
        load(toolkit.source_of(SMALL_RANGE))


@pytest.mark.soak
def test_a_window_comes_from_flags_or_from_a_file_that_points_at_the_blueprint(google, prefect, tmp_path):
    (tmp_path / "cluster.yaml").write_text(blueprint(pool("machine_type: a2-highgpu-1g\nstatic_node_count: 1")))
    start = now().replace(microsecond=0) + timedelta(days=2)
    times = [(start + timedelta(hours=hours)).isoformat() for hours in (0, 8, 48, 56)]
    pointer = {"blueprint": "cluster.yaml", "window": {"start": times[2], "end": times[3]}}
    (tmp_path / "window.json").write_text(json.dumps(pointer))

    # No worker runs here.
    answer("schedule", tmp_path / "cluster.yaml", "--start", times[0], "--end", times[1], "--yes", status=3)
    answer("schedule", tmp_path / "window.json", "--yes", status=3)

    state = rig.session_of(load(rig.Source(str(tmp_path / "window.json"))).config).state
    windows = sorted(state.read().windows.values(), key=lambda one: one.start)
    assert [moment.isoformat() for one in windows for moment in (one.start, one.end)] == times
    # Workers need neither file.
    assert [state.frozen(one.config).pools[0].machine_type for one in windows] == ["a2-highgpu-1g"] * 2


def test_what_gke_turns_on_by_default_can_be_turned_off(google):
    config = read(blueprint(cluster="enable_shielded_nodes: false, enable_persistent_disk_csi: false")).config
    rig.must_be_up(config, cloud_only=True, skip_preflight=True)
    assert rig.plan(config, cloud_only=True).changes == []


def one_node_each(**pools):
    return "".join(pool(f"name: {name}\nstatic_node_count: 1\n{more}", name=name) for name, more in pools.items())


A100 = "machine_type: a2-highgpu-1g\n"
T4 = "machine_type: n1-standard-16\nguest_accelerator: [{type: nvidia-tesla-t4, count: 2, %s}]"
EIGHT_VPCS = "network_name_prefix: many\nnetwork_count: 8\nglobal_ip_address_range: 172.16.0.0/12"
MODULES = {
    "pools": (
        one_node_each(
            ssd="machine_type: n2d-standard-2\nlocal_ssd_count_ephemeral_storage: 1",
            raw="machine_type: n2d-standard-2\nlocal_ssd_count_nvme_block: 2",
            any=A100 + "reservation_affinity: {consume_reservation_type: ANY_RESERVATION}",
            mig=A100 + "guest_accelerator: [gpu_partition_size: 1g.5gb]\n" + SPECIFIC % "name: own",
            both=A100 + f"guest_accelerator: [{{gpu_partition_size: 1g.5gb, {SHARING}}}]",
            t4=T4 % "" + "\n" + SPECIFIC % "name: lent, project: owner-project",
            shared=T4 % SHARING,
        ),
        "network",
    ),
    "several VPCs": (
        module("network/multivpc", EIGHT_VPCS, "", "multi")
        + pool("machine_type: a3-megagpu-8g\nstatic_node_count: 1", "gke_cluster, multi"),
        "network, multi",
    ),
    "sub-blocks": (pool(A4X + SPECIFIC % "name: r, pin_to_subblocks: true, reservation_subblocks: {}"), "network"),
    "an RDMA VPC": (module("network/gpu-rdma-vpc", RDMA, ""), "network"),
}


@pytest.mark.soak
@pytest.mark.parametrize("name", MODULES)
def test_modules_as_their_manuals_use_them(sandbox, name):
    modules, use = MODULES[name]
    config = read(blueprint(modules, use=use)).config
    counts = rig.checks_of(rig.must_be_up(config), "device-count")
    assert [one.status for one in counts.values()] == ["passed"] * sum(
        one.node_pools for one in config.pools if one.gpus
    )
    assert rig.plan(config).changes == []
    assert rig.down(config, delete_data=True).status == "down"
    assert sandbox.inventory() == []
