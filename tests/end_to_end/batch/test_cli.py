"""The commands, run in this process, but for those that need a process of their own."""

import asyncio
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from hightide.cli.batch import app
from hightide.spec.problems import InputError
from tests.sandbox.batch.jobs import NEVER, PROJECT, creations, job, request

WHERE = ("--project", PROJECT, "--location", "us-central1", "--sandbox")
RENDER = """
import sys
from hightide.cli.main import app
app(["batch", "render", "spot-container"], standalone_mode=False)
assert not [name for name in sys.modules if name.startswith(("prefect", "google."))]
"""


def run(*arguments, status=0):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "job.json").write_text(json.dumps(request(), indent=2))
    return tmp_path / "job.json"


def test_render_imports_neither_prefect_nor_googles_clients():
    done = subprocess.run([sys.executable, "-c", RENDER], capture_output=True, check=True)
    assert json.loads(done.stdout)["taskGroups"][0]["taskCount"] == 8


def test_submit_follows_the_job_and_logs_prints_its_output(batch, prefect_server, cli, file):
    done = cli("batch", "submit", file, *WHERE, "--json")
    assert done.returncode == 0, done.stderr
    assert "task 2: [simulated]" in done.stderr
    result = json.loads(done.stdout)
    assert (result["status"], result["tasks"], result["simulated"]) == ("succeeded", {"succeeded": 3}, True)
    assert [line["task"] for line in run("logs", result["job"], "--task", 2, "--follow", "--sandbox")["lines"]] == [2]


def test_a_failed_task_gives_status_1(batch, sandbox, prefect_server, file):
    sandbox.play({"batch": [{"fault": "exit", "task": 1, "exit_code": 9}]})
    assert run("submit", file, *WHERE, status=1)["failed_tasks"] == [{"task": 1, "exit_code": 9}]


def test_submit_without_waiting_then_cancel(batch, sandbox, file):
    sandbox.play({"durations": {"batch_job_create": NEVER, "batch_job": 0}})
    assert run("submit", file, *WHERE, "--name", "mine", "--no-wait")["status"] == "queued"
    assert run("cancel", "mine", *WHERE)["status"] == run("status", "mine", *WHERE)["status"] == "cancelled"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "give `--project`"),
        ([*WHERE, "--at", "2020-01-01T00:00:00Z"], "has passed"),
        ([*WHERE, "--at", "2099-01-01 09:00"], "no UTC offset"),
        ([*WHERE, "--start-within", "30"], "with a unit"),
    ],
)
def test_bad_options_are_refused_before_any_call(sandbox, file, monkeypatch, options, message):
    monkeypatch.delenv("CLOUDSDK_CORE_PROJECT", raising=False)
    with pytest.raises(InputError, match=message):
        run("submit", file, *options)
    assert sandbox.requests() == []


@pytest.mark.soak
def test_a_job_is_scheduled_once_for_a_windows_start(batch, sandbox, prefect_server, file, tmp_path):
    from prefect import get_client
    from prefect.states import Cancelled

    from hightide.flows.batch import batch as flow

    start = datetime.now(UTC).replace(microsecond=0) + timedelta(days=30)
    end = start + timedelta(hours=8)
    config = {"name": "lab", "project": PROJECT, "zone": "us-central1-a"}
    config["pools"] = [{"name": "cpu", "machine_type": "n2-standard-8", "nodes": 1}]
    config["window"] = {"start": start.isoformat(), "end": end.isoformat()}
    (tmp_path / "lab.yaml").write_text(json.dumps(config))
    with get_client(sync_client=True) as client:
        first = run("submit", file, *WHERE, "--window", tmp_path / "lab.yaml")
        client.set_flow_run_state(first["run"], Cancelled(), force=True)
        assert run("submit", file, *WHERE, "--window", tmp_path / "lab.yaml") == first
        later = run("submit", file, *WHERE, "--at", end.isoformat())
        scheduled = client.read_flow_run(first["run"])
        for result in first, later:
            client.delete_flow_run(result["run"])
    assert (scheduled.state.name, scheduled.next_scheduled_start_time) == ("Scheduled", start)
    assert scheduled.parameters["not_after"] == end.isoformat()
    assert len({first["job"], later["job"], str(job().path)}) == 3
    assert not creations(sandbox)
    report = asyncio.run(flow(**scheduled.parameters))
    assert (report.job, report.status) == (first["job"], "succeeded")
