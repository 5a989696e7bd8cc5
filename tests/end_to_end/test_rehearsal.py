"""A user's own configuration against a named scenario, and shrunk to a trial."""

import json

import pytest

from hightide.planning.trial import shrunk
from hightide.resources.graph import GraphInputs, build_graph
from hightide.sandbox import client, scenario
from hightide.spec.loading import as_data, bundled, to_yaml
from hightide.spec.slices import Naming, slices
from tests import rig
from tests.sandbox.reliability.harness import contents, damage, empty, finish

TWO_SLICES = rig.config_of(pools=[rig.SLICE | {"count": 2, "reservation": "block"}], storage=[rig.BUCKET])
# How `up` ends, and what it says.
OUTCOMES = {
    "stockout": ("degraded", "STOCKOUT"),
    "lost-chip": ("degraded", "has 6 of its 8 devices"),
    "dead-host": ("degraded", "is not Ready"),
    "slow-upgrade": ("ready", ""),
    "flaky-api": ("ready", ""),
    "leftover-firewall": ("ready", ""),
}


@pytest.mark.soak
@pytest.mark.parametrize("name", [name for name in client.named_scenarios() if name != "stockout"])
def test_a_named_scenario(sandbox, name):
    sandbox.play(scenario.load(client.named_scenarios()[name]).model_dump(exclude_unset=True))
    summary, (status, said) = rig.up(rig.config_of(pools=TWO_SLICES.pools)), OUTCOMES[name]
    assert summary.status == status, summary.problems
    assert said in "".join(summary.problems)
    assert rig.down(TWO_SLICES).status == "down"
    assert rig.kinds(sandbox) == {"bucket"}


@pytest.mark.soak
def test_rehearse_shows_a_stockout_and_leaves_the_users_own_sandbox_alone(google, cli, tmp_path):
    (tmp_path / "c.yaml").write_text(to_yaml(as_data(TWO_SLICES)))
    done = cli("rehearse", "c.yaml", "--scenario", "stockout", "--speed", 200, "--json")
    assert done.returncode == 3, done.stderr
    outcome = json.loads(done.stdout)
    (failed,) = [one for one in outcome["resources"] if one["state"] == "failed"]
    status, said = OUTCOMES["stockout"]
    assert (outcome["status"], failed["kind"], said in failed["detail"]) == (status, "node_pool", True)
    assert [one["status"] for one in outcome["checks"] if one["kind"] == "device-count"].count("passed") == 1
    assert ({one["kind"] for one in outcome["kept"]}, outcome["remaining"]) == ({"bucket"}, [])
    assert google.requests() == []


def test_an_unknown_scenario_is_refused_with_the_names_before_anything_starts(cli):
    done = cli("rehearse", "tpu7x", "--scenario", "stock-out")
    assert done.returncode == 2
    assert all(name in done.stderr for name in OUTCOMES)
    assert "Starting" not in done.stderr


@pytest.mark.parametrize("name", bundled())
def test_a_trial_is_one_spot_machine_and_owns_nothing_of_the_original(name):
    def owned(config):
        graph = build_graph(config, GraphInputs()).values()
        return {
            one.key for one in graph if not (one.attached or one.in_cluster or one.kind in ("node_pool", "iam_grant"))
        }

    config = rig.bundled(name)
    small, _ = shrunk(config)
    (only,) = slices(small, Naming())
    assert (only.pool.capacity, only.pool.max_nodes, only.reservation) == ("spot", 1, None)
    assert small.mark != config.mark
    assert owned(small) & owned(config) == set()


@pytest.mark.soak
def test_a_trial_beside_the_real_cluster_leaves_nothing_and_changes_nothing(sandbox, prefect, cli, tmp_path):
    config = rig.bundled("tpu7x-advanced")
    (tmp_path / "c.yaml").write_text(to_yaml(as_data(config)))
    empty(sandbox)
    finish(config, "up")
    sandbox.play({"kubernetes": True, "real_pods": 0})
    before = contents(sandbox)
    assert cli("trial", "c.yaml", "--sandbox", input="n\n").returncode != 0
    assert contents(sandbox) == before

    done = cli("trial", "c.yaml", "--sandbox", "--yes", "--json")
    assert done.returncode == 0, done.stderr
    passed = {
        (one["kind"], one["target"]): one for one in json.loads(done.stdout)["checks"] if one["status"] == "passed"
    }
    assert passed["device-count", "train"]["found"] == 8
    assert {("fio", "data"), ("fio", "ckpt"), ("fio", "disk")} <= passed.keys()
    assert "volume lustre" in done.stderr
    assert not damage(contents(sandbox), before)
