"""`hightide serve`, used from `prefect`."""

import json
import re
from itertools import pairwise

import pytest

from hightide.spec.loading import as_data, to_yaml
from tests.rig import CPU, config_of, eventually, kinds, session_of, up
from tests.served import ENDED

WATCH = ["--watch", "--watch-interval=1"]


def run_up(prefect, *options):
    return prefect.run("prefect", "deployment", "run", "up/hightide", *options)


def as_text(config):
    return "--params", json.dumps({"config": to_yaml(as_data(config)), "sandbox": True, "cloud_only": True})


def edges_of(prefect, run):
    nodes = dict(prefect.http.get(f"/flow_runs/{run['id']}/graph-v2").json()["nodes"])
    name = {key: node["label"].rpartition(" - ")[2] for key, node in nodes.items()}
    return {(name.get(parent["id"]), name[key]) for key, node in nodes.items() for parent in node["parents"]}


def test_a_deployment_run_completes_with_its_graph(sandbox, prefect):
    with prefect.serving():
        exports = dict(re.findall(r"^export (\w+)=(.*)", next(prefect.folder.glob("*.log")).read_text(), re.M))
        assert exports == {name: prefect.environment[name] for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")}
        done = run_up(prefect, "--param", "config=tpu7x", "--param", "sandbox=true", *WATCH)
        assert done.returncode == 0, done.stdout
        chain = ["network/tpu7x-net", "subnetwork/tpu7x-subnet", "cluster/tpu7x", "node_pool/train-0", "slice/train-0"]
        run = prefect.latest_run("up")
        eventually(lambda: set(pairwise(chain)) <= edges_of(prefect, run), pause=1)


@pytest.mark.soak
def test_a_failed_task_fails_the_run(google, prefect):
    google.play({"pools": [{"name": "cpu", "fault": "invalid"}]})
    with prefect.serving():
        assert run_up(prefect, *as_text(config_of(pools=[CPU])), *WATCH).returncode == 1
    state = prefect.latest_run("up")["state"]
    assert state["name"] == "Failed"
    assert "node_pool/cpu" in state["message"]


@pytest.mark.soak
def test_cancelling_a_run_stops_it_and_frees_the_lock(google, prefect):
    google.play({"durations": {"cluster_create": 600 * google.speed}})
    config = config_of()
    state = session_of(config).state
    with prefect.serving():
        run_up(prefect, *as_text(config))
        eventually(lambda: "cluster" in kinds(google))
        prefect.force(prefect.latest_run("up"), "CANCELLING")
        eventually(lambda: prefect.latest_run("up")["state_type"] in ENDED)
        eventually(lambda: session_of(config).cloud.storage.read(state.bucket, f"{state.folder}/lock.json") is None, 10)
    assert prefect.latest_run("up")["state_name"] == "Cancelled"
    google.reset()
    google.play({"kubernetes": False})
    assert up(config, cloud_only=True).status == "ready"
