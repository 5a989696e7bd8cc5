"""Follows the guides in the sandbox, command by command, and compares what each prints with what the page shows.

tests/pages.py has the conventions. With REFRESH_GUIDES=1, an output that no longer fits is rewritten in its page.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from hightide.sandbox import client
from tests import pages
from tests.rig import eventually, kinds
from tests.served import BIN


class Reader:
    """Types a page's commands in one folder."""

    def __init__(self, page, prefect, running):
        self.page, self.prefect, self.running = page, prefect, running
        self.steps, self.commands_done, self.serve = list(pages.steps(page.read_text())), 0, None

    def follow(self, through=None):
        """Go on until the command that has this text has run, or to the page's end."""
        while self.steps:
            step = self.steps.pop(0)
            if isinstance(step, pages.File):
                self._save(step)
                continue
            if step.says("Ctrl-C"):
                self._stop_serving()
            if step.says("leave it running"):
                self.running.enter_context(self.prefect.process(*step.words, says="# Serving"))
                self.serve = step, self.commands_done
            else:
                self._compare(step, self.commands_done, self._type(step))
            self.commands_done += 1
            if through and through in step.line:
                return
        assert through is None, f"{self.page.name} has no such command"
        assert self.serve is None, f"{self.page.name} leaves `serve` running"

    def _save(self, file):
        if file.is_part:
            assert file.text in (self.prefect.folder / file.name).read_text()
        else:
            (self.prefect.folder / file.name).write_text(file.text)

    def _stop_serving(self):
        self.running.close()
        (log,) = self.prefect.folder.glob("hightide-serve-*.log")
        self._compare(*self.serve, log.read_text())
        self.serve = None

    def _type(self, command):
        if awaited := command.says('repeat until "(.*?)"'):
            # The rest of the output can lag behind the awaited text for a moment.
            for _ in range(3):
                done = eventually(lambda: awaited[1] in (one := self._run(command)).stdout and one, 300, pause=5)
                if command.fits(done.stdout):
                    break
        else:
            done = self._run(command)
        assert done.returncode == 0, f"$ {command.line}\n{done.stdout}"
        return done.stdout

    def _run(self, command):
        program, *arguments = command.words
        # Unbuffered, the two streams come in the order that a terminal shows.
        options = {"env": os.environ | {"PYTHONUNBUFFERED": "1"}, "cwd": self.prefect.folder, "text": True}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run([BIN / program, *arguments], timeout=500, **options, **streams)
        print(f"$ {command.line}\n{done.stdout}")
        return done

    def _compare(self, command, number, output):
        if os.environ.get("REFRESH_GUIDES") and not command.fits(output):
            command = pages.Command(command.line, command.refreshed(output))
            self.page.write_text(pages.with_output(self.page.read_text(), number, command.shown))
        assert command.fits(output), f"$ {command.line}\n{output}\nbut {self.page.name} shows:\n{command.shown}"


@pytest.fixture
def read(home, installed_programs, prefect, monkeypatch):
    """Opens a page. As on a reader's machine, no sandbox runs until one of its commands starts one."""
    # A test that ran the command line in this process has silenced Prefect's log.
    monkeypatch.delenv("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", raising=False)

    def stop_sandbox():
        if sandbox := client.running(home):
            sandbox.stop()

    stop_sandbox()
    with ExitStack() as running:
        yield lambda name, folder=pages.GUIDES: Reader(folder / name, prefect, running)
    stop_sandbox()


@pytest.mark.realtime
@pytest.mark.soak
def test_the_readme(read):
    read("README.md", pages.REPOSITORY).follow()


def test_the_first_window(read, tmp_path):
    read("first-window.md").follow()
    assert (tmp_path / "report.html").exists()


def test_an_existing_cluster(read):
    read("existing-cluster.md").follow()


def test_moving_from_cluster_toolkit(read):
    read("cluster-toolkit.md").follow()


def test_the_alerts(read):
    read("alerts.md").follow()


def test_a_training_run_and_the_other_job_commands(read, cli, tmp_path):
    def job(*words, status=0):
        done = cli("job", words[0], "example-project/pretrain", *words[1:], "--sandbox", "--json")
        assert done.returncode == status, done.stderr
        return [(one["state"], len(one["slices"])) for one in json.loads(done.stdout)["jobs"]]

    reader = read("training.md")
    reader.follow(through="job logs")
    assert job("list") == job("wait", "--timeout", "1s", status=3) == [("running", 4)]
    reader.follow(through="job cancel")
    assert job("wait", status=1) == [("cancelled", 4)]
    reader.follow(through="job submit")
    assert job("list")[0][0] in ("waiting", "running")
    mistyped = cli("job", "restart", "hightide.yaml", "lama", "--sandbox")
    assert (mistyped.returncode, "did you mean `llama`" in mistyped.stderr) == (2, True)
    reader.follow()
    assert (tmp_path / "report.html").exists()


def test_flows_of_your_own(read, home, prefect):
    reader = read("own-flow.md")

    reader.follow(through="experiment.py")
    sandbox, parent = client.running(home), prefect.latest_run("experiment")
    assert kinds(sandbox) == {"bucket"}
    assert "Training on 8 shards with 32 devices" in [log["message"] for log in prefect.logs(parent)]
    children = prefect.post("/flow_runs/filter", {"flow_runs": {"parent_flow_run_id": {"any_": [parent["id"]]}}})
    assert {(child["name"], child["state_name"]) for child in children} == {
        ("sandbox: tpu7x up", "Completed"),
        ("sandbox: tpu7x down", "Completed"),
    }

    reader.follow(through="networks.py")
    assert kinds(sandbox) == {"bucket", "network", "subnetwork", "router", "firewall"}
    parent = prefect.latest_run("networks")
    task_run = eventually(lambda: prefect.task_runs(parent).get("network/tpu7x-net"))
    assert (task_run["tags"], task_run["empirical_policy"]["retries"]) == (["networking"], 10)
    own = {log["message"] for log in prefect.logs(parent) if log["task_run_id"] == task_run["id"]}
    assert "network/tpu7x-net: created" in own
    assert not [message for message in own if "subnet" in message]
    reader.follow(through="--delete-data")
    assert not kinds(sandbox)

    reader.follow(through="evaluate.py")
    assert "accuracy 0.9" in [log["message"] for log in prefect.logs(prefect.latest_run("evaluate"))]
    resource = "hightide.job.example-project/scoring/score"
    query = {"filter": {"event": {"prefix": ["hightide.job.running"]}, "resource": {"id": [resource]}}}
    assert eventually(lambda: prefect.post("/events/filter", query)["events"])[0]["payload"]["slices"] == ["train"]
    reader.follow()


@pytest.mark.soak
def test_a_users_flow_comes_down_without_training_when_up_fails(sandbox, prefect, tmp_path):
    steps = pages.steps((pages.GUIDES / "own-flow.md").read_text())
    (program,) = (one.text for one in steps if isinstance(one, pages.File) and one.name == "experiment.py")
    (tmp_path / "experiment.py").write_text(program)
    sandbox.play({"pools": [{"name": "train-0", "fault": "invalid"}]})
    done = subprocess.run([sys.executable, "experiment.py", "tpu7x"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "RunFailed" in done.stderr.splitlines()[-1]
    assert not [log for log in prefect.logs(prefect.latest_run("experiment")) if "Training on" in log["message"]]
    assert kinds(sandbox) == {"bucket"}
