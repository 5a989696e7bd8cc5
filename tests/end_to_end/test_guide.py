"""The programs of docs/python.md, run as they stand."""

import re
import subprocess
import sys

import pytest

from hightide.spec.loading import as_frozen
from tests.rig import REPOSITORY, bundled, config_of, down, eventually, kinds, must_be_up

EXPERIMENT, NETWORKS, EVALUATE = re.findall(
    r"```python\n(.*?)```", (REPOSITORY / "docs" / "python.md").read_text(), re.S
)


def run(folder, program, arguments=("tpu7x",)):
    (folder / "program.py").write_text(program)
    return subprocess.run([sys.executable, "program.py", *arguments], cwd=folder, capture_output=True, text=True)


def test_a_users_flow_goes_up_trains_and_comes_down(sandbox, prefect, tmp_path):
    done = run(tmp_path, EXPERIMENT)
    assert done.returncode == 0, done.stderr
    assert kinds(sandbox) == {"bucket"}
    parent = prefect.latest_run("experiment")
    assert "Training on 8 shards with 32 devices" in [log["message"] for log in prefect.logs(parent)]
    children = prefect.post("/flow_runs/filter", {"flow_runs": {"parent_flow_run_id": {"any_": [parent["id"]]}}})
    assert {(child["name"], child["state_name"]) for child in children} == {
        ("sandbox: tpu7x up", "Completed"),
        ("sandbox: tpu7x down", "Completed"),
    }


@pytest.mark.soak
def test_a_users_flow_comes_down_without_training_when_up_fails(sandbox, prefect, tmp_path):
    sandbox.play({"pools": [{"name": "train-0", "fault": "invalid"}]})
    done = run(tmp_path, EXPERIMENT)
    assert done.returncode == 1
    assert "RunFailed" in done.stderr.splitlines()[-1]
    assert not [log for log in prefect.logs(prefect.latest_run("experiment")) if "Training on" in log["message"]]
    assert kinds(sandbox) == {"bucket"}


def test_a_single_task_takes_options_and_logs_into_its_own_run(google, prefect, tmp_path):
    done = run(tmp_path, NETWORKS)
    assert done.returncode == 0, done.stderr
    assert kinds(google) == {"bucket", "network", "subnetwork", "router", "firewall"}
    parent = prefect.latest_run("networks")
    task_run = eventually(lambda: prefect.task_runs(parent).get("network/tpu7x-net"))
    assert (task_run["tags"], task_run["empirical_policy"]["retries"]) == (["networking"], 10)
    own = {log["message"] for log in prefect.logs(parent) if log["task_run_id"] == task_run["id"]}
    assert "network/tpu7x-net: created" in own
    assert not [message for message in own if "subnet" in message]
    assert down(bundled("tpu7x"), delete_data=True).status == "down"
    assert not kinds(google)


def test_a_users_flow_runs_a_job_and_its_states_become_events(sandbox, prefect, tmp_path):
    job = {"name": "score", "run": "manual", "pool": "train", "slices": 1, "image": "a"}
    config = config_of(jobs=[job | {"command": ["sh", "-c", "sleep 8; echo accuracy 0.9"]}])
    (tmp_path / "cluster.json").write_text(as_frozen(config))
    sandbox.play({"run_jobs": ["score"]})
    must_be_up(config)
    done = run(tmp_path, EVALUATE, ["cluster.json", "score"])
    assert done.returncode == 0, done.stderr
    assert "accuracy 0.9" in [log["message"] for log in prefect.logs(prefect.latest_run("evaluate"))]
    query = {"filter": {"event": {"prefix": ["hightide.job.running"]}, "resource": {"id_prefix": ["hightide.job."]}}}
    event = eventually(lambda: prefect.post("/events/filter", query)["events"])[0]
    assert event["resource"]["prefect.resource.id"] == "hightide.job.example-project/test/score"
    assert event["payload"]["slices"] == ["train"]
