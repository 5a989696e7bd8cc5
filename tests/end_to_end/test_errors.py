"""What a user sees of their own mistakes."""

import json
import shlex

import pytest

from hightide.spec.loading import Source, load

FAULTY = """\
name: run
project: example-project
zone: us-central1-c
pools:
  - name: train
    machine_type: tpu7x-standard-4t
    topolgy: 2x2x4
storage:
  - {name: data, kind: buckit}
"""


def test_a_bad_configuration_gets_every_error_at_once_and_no_cloud_call(google, cli, tmp_path):
    (tmp_path / "run.yaml").write_text(FAULTY)
    done = cli("up", "run.yaml", "--sandbox", "--yes")
    assert (done.returncode, done.stdout, google.requests()) == (2, "", [])
    first, second = (line for line in done.stderr.splitlines() if line.startswith("run.yaml:"))
    assert first.startswith("run.yaml:7") and "`topology`" in first
    assert second.startswith("run.yaml:9") and "bucket" in second


@pytest.mark.parametrize("command", ["plan", "down"])
def test_missing_credentials_get_one_line(cli, command):
    done = cli(command, "tpu7x")
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "gcloud auth application-default login" in line


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("render absent.yaml", "absent.yaml"),
        ("schedule tpu7x", "has no `window`"),
        ("schedule tpu7x --start '2030-01-01 09:00' --end 2030-01-02T09:00Z", "offset"),
        ("init tpu7", "tpu7x"),
        ("down tpu7x --overdue --delete-data", "never deletes data"),
        ("sandbox start --scenario stokout", "stockout"),
    ],
)
def test_bad_input_is_explained_with_status_2(cli, arguments, words):
    done = cli(*shlex.split(arguments), env={"COLUMNS": "200"})
    assert done.returncode == 2
    assert words in done.stderr
    assert "Traceback" not in done.stderr


def test_init_writes_a_configuration_that_renders_and_never_overwrites(cli, tmp_path):
    assert cli("init").returncode == 0
    assert load(Source(str(tmp_path / "hightide.yaml"))).config.name == "tpu7x"
    resources = json.loads(cli("render", "hightide.yaml").stdout)["resources"]
    assert {tuple(one) for one in resources} == {("kind", "name", "needs", "body")}
    (tmp_path / "hightide.yaml").write_text("mine")
    assert cli("init").returncode == 2
    assert (tmp_path / "hightide.yaml").read_text() == "mine"
