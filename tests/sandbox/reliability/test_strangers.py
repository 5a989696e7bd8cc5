"""Only ours is touched."""

import json
from contextlib import suppress
from dataclasses import replace

import pytest

from hightide.cloud.errors import Refused
from hightide.planning.changes import without_kubernetes
from hightide.resources.base import Resource
from hightide.resources.firewall import Firewall
from hightide.resources.graph import GraphInputs, build_graph
from hightide.resources.node_pool import NodePool
from tests import rig
from tests.sandbox.reliability.harness import COMMANDS, Wire, contents, crash, damage, empty, finish

KINDS = "network subnetwork firewall router address peering service_account resource_policy cluster node_pool".split()  # noqa: SIM905
KINDS += ["bucket", "disk", "filestore", "lustre"]
EXISTING_VPC = {"existing": True, "name": "corporate", "subnet": "ml"}


def graph_of(config):
    return without_kubernetes(build_graph(config, GraphInputs()))


def make(config, resource):
    if operation := resource.create(rig.session_of(config).cloud):
        rig.eventually(operation, 90)


def plant(config, keys, mark):
    """A stranger makes these resources of the configuration, and what they need, under another mark."""
    graph, wanted = graph_of(config), set(keys)
    for key in reversed(graph):
        wanted |= set(graph[key].needs) if key in wanted else set()
    for one in (one for key, one in graph.items() if key in wanted):
        make(config, replace(one, body=json.loads(json.dumps(one.body).replace(config.mark, mark))))


def assert_untouched(sandbox, config):
    """Takes the configuration through its whole life, however well that goes."""
    before, clean, statuses = sandbox.snapshot(), contents(sandbox), []
    for name, command in COMMANDS.items():
        with suppress(Refused):
            statuses.append(Wire(rig.session_of(config)).play(command).status)
        after = sandbox.snapshot()
        for path, entry in before.items():
            assert path in after, f"{name} deleted {path}"
            assert entry["kind"] == "project" or after[path] == entry, f"{name} changed {path}"
            assert grants(entry) <= grants(after[path]), f"{name} revoked a grant"
    assert not damage(contents(sandbox), clean)
    return statuses


def grants(entry):
    return {(one["role"], member) for one in entry.get("policy", {}).get("bindings", []) for member in one["members"]}


def stranger_holds(sandbox, kind):
    config = rig.bundled("tpu7x-advanced")
    empty(sandbox)
    key = next(key for key, one in reversed(graph_of(config).items()) if one.kind == kind and "hightide" not in key)
    plant(config, [key], f"{config.mark}0")
    return config


@pytest.mark.parametrize(
    "kind", [kind if kind in ("bucket", "cluster") else pytest.param(kind, marks=pytest.mark.soak) for kind in KINDS]
)
def test_a_strangers_resource_with_our_name(google, record_property, kind):
    assert assert_untouched(google, stranger_holds(google, kind)) == ["failed", "down", "down"]
    record_property("lives beside a stranger with our name", 1)


def test_without_the_ownership_check_that_test_fails(google, monkeypatch):
    config = stranger_holds(google, "bucket")
    monkeypatch.setattr(Resource, "is_ours", lambda *_: True)
    with pytest.raises(AssertionError, match=r"(changed|deleted) b/"):
        assert_untouched(google, config)


def test_a_strangers_bucket_with_the_state_buckets_name_gets_no_lock(google):
    config = rig.config_of()
    plant(config, [f"bucket/{config.state_bucket_name}"], "another")
    assert assert_untouched(google, config) == ["down", "down"]
    google.play({"foreign_buckets": [config.state_bucket_name]})
    assert rig.down(config, delete_data=True).status == "down"


def test_near_misses_and_a_second_cluster(google):
    def config(name):
        access = [{"members": ["user:ada@example.com"], "role": "view"}]
        return rig.config_of(name=name, storage=[rig.BUCKET, {"name": "disk", "kind": "hyperdisk"}], access=access)

    empty(google)
    plant(config("test-old"), [f"cluster/{config('test-old').cluster_name}", "disk/test-old-disk"], "none")
    finish(config("test-2"), "up")
    assert assert_untouched(google, config("test")) == ["ready", "down", "down"]
    assert rig.plan(config("test-2"), cloud_only=True).status == "unchanged"


def test_a_state_bucket_that_another_cluster_uses_outlives_delete_data(google):
    first = rig.config_of()
    second = rig.config_of(name="second", state_bucket=first.state_bucket_name)
    empty(google)
    for config, command in (first, "up"), (second, "up"), (first, "delete"):
        finish(config, command)
    assert "cluster/second" in rig.record_of(second).created


def test_a_strangers_pool_keeps_our_cluster_but_not_our_machines(google):
    config = rig.config_of()
    empty(google)
    finish(config, "up")
    body = {"name": "notebooks", "initialNodeCount": 1}
    make(config, NodePool("notebooks", body, config.cluster_path))
    summary = rig.down(config, evict=True, delete_data=True)
    assert summary.status == "incomplete"
    assert "notebooks" in "".join(summary.problems)
    assert set(rig.names(google, "node_pool")) - {"system"} == {"notebooks"}


def add_rule(config, name):
    body = {"name": name, "network": f"global/networks/{config.network_name}", "allowed": [{"IPProtocol": "tcp"}]}
    make(config, Firewall(name, body))


def test_what_gke_leaves_on_our_vpc_goes_and_then_the_vpc(google):
    config = rig.config_of()
    empty(google, leftovers=["firewall", "network_endpoint_group"])
    finish(config, "up")
    finish(config, "down")
    deleted = [one["path"] for one in rig.writes(google.requests()) if one["method"] == "DELETE"]
    assert sum("/k8s" in path for path in deleted) == 2
    assert rig.kinds(google) == {"bucket"}


@pytest.mark.soak
def test_a_persons_rule_on_our_vpc_stays_whatever_its_name(google):
    config = rig.config_of()
    empty(google)
    finish(config, "up")
    add_rule(config, "gke-allow-ssh")
    summary = rig.down(config, evict=True)
    assert [line.kind for line in summary.remaining] == ["network"]
    assert "gke-allow-ssh" in summary.remaining[0].detail
    assert rig.names(google, "firewall") == ["gke-allow-ssh"]


def test_on_anothers_vpc_only_rules_tied_to_our_cluster_go_even_after_a_crash(google):
    config = rig.config_of(network=EXISTING_VPC)
    empty(google, leftovers=["firewall"])
    others = ["gke-other-0a1b2c3d-all", "k8s-0a1b2c3d4e5f6a7b-node-http-hc"]
    for name in others:
        add_rule(config, name)
    finish(config, "up")
    point = next(one for one in finish(config, "down").points() if one.write.endswith("clusters/test"))
    assert rig.names(google, "firewall") == others

    finish(config, "up")
    session = rig.session_of(config)
    session.cloud.storage.delete(session.state.bucket, f"{session.state.folder}/record.json")
    crash(config, "down", replace(point, when="after"))
    rig.eventually(lambda: len(rig.names(google, "firewall")) == 3)
    finish(config, "down")
    assert rig.names(google, "firewall") == others
