"""Secrets and text stay put."""

import asyncio
import json
import os
import shlex

import httpx
import psutil
import pytest

from hightide.local.programs import program
from hightide.spec.loading import as_data, to_yaml
from tests import rig
from tests.sandbox.reliability.harness import COMMANDS, empty

ACCESS_TOKEN = b"ya29."


@pytest.fixture
def helm_calls(tmp_path):
    """A file with the arguments and the environment of each call to the `helm` in the same folder."""
    (folder := tmp_path / "bin").mkdir()
    log, helm = (shlex.quote(str(path)) for path in (folder / "calls", program("helm")))
    (folder / "helm").write_text(f'#!/bin/sh\n{{ echo "$@"; env; }} >> {log}\nexec {helm} "$@"\n')
    (folder / "helm").chmod(0o700)
    return folder / "calls"


def content_of(paths):
    return b"".join(path.read_bytes() for path in paths if path.is_file())


@pytest.mark.soak
def test_no_token_reaches_output_prefect_the_record_or_a_process(sandbox, prefect, cli, home, tmp_path, helm_calls):
    config = rig.config_of(name="secretive", addons={"jobset": True})
    (tmp_path / "c.yaml").write_text(to_yaml(as_data(config)))
    (kubeconfig := tmp_path / "kubeconfig").write_text("the user's own")
    (scratch := tmp_path / "scratch").mkdir()
    environment = {"KUBECONFIG": str(kubeconfig), "TMPDIR": str(scratch), "PREFECT_LOGGING_LEVEL": "DEBUG"}
    environment["PATH"] = f"{helm_calls.parent}{os.pathsep}{os.environ['PATH']}"
    # A failure has more to say than a success.
    sandbox.play({"denied_permissions": ["compute.routers.create"]})
    runs = [cli("up", "c.yaml", "--sandbox", "--yes", "--skip-preflight", env=environment)]
    sandbox.play({"denied_permissions": []})
    runs.append(cli("up", "c.yaml", "--sandbox", "--yes", "--json", env=environment))
    assert [run.returncode for run in runs] == [1, 0], runs[-1].stderr

    state, server = rig.session_of(config).state, psutil.Process(sandbox.pid)
    storage = rig.session_of(config).cloud.storage
    places = {
        "the terminal": "".join(run.stdout + run.stderr for run in runs).encode(),
        "Prefect's database": content_of(home.rglob("prefect.db*")),
        "the state bucket": b"".join(
            storage.read(state.bucket, one).content for one in storage.names(state.bucket, "")
        ),
        "Helm's arguments and environment": helm_calls.read_bytes(),
    }
    for place, content in places.items():
        assert config.name.encode() in content or config.mark.encode() in content, f"{place} was not looked at"
    places["log and temporary files"] = content_of([*home.rglob("*.log"), *scratch.rglob("*")])
    places["the sandbox's processes"] = str([one.cmdline() for one in [server, *server.children()]]).encode()
    for place, content in places.items():
        assert ACCESS_TOKEN not in content and sandbox.token.encode() not in content, place
    assert kubeconfig.read_text() == "the user's own"


def test_a_token_that_expires_in_a_long_wait_is_renewed_and_never_shown(google, caplog):
    caplog.set_level("DEBUG")
    empty(google, token_lifetime=2, durations={"cluster_create": 3 * google.speed})
    session = rig.session_of(rig.config_of(pools=[]))
    first = session.cloud.google.token()
    summary = asyncio.run(COMMANDS["up"](session))
    assert summary.status == "ready", summary.problems
    assert first.encode().startswith(ACCESS_TOKEN)

    url = f"{google.url}/compute/v1/projects/{session.config.project}/global/networks"
    assert httpx.get(url, headers={"Authorization": f"Bearer {first}"}, trust_env=False).status_code == 401
    shown = caplog.text + repr(vars(session)) + repr(session.cloud.connection) + session.state.read().model_dump_json()
    assert ACCESS_TOKEN.decode() not in shown and google.token not in shown


def test_names_mounts_and_commands_reach_pods_and_helm_as_text(sandbox, tmp_path):
    code = f"'\"; touch {tmp_path}/ran; $(touch {tmp_path}/ran) `touch {tmp_path}/ran` $(HOME) {{{{ .Release }}}}"
    job = {"name": "job", "run": "workload", "image": "trainer", "command": ["echo", code], "env": {"NOTE": code}}
    config = rig.config_of(
        storage=[rig.BUCKET | {"mount": "/a b;exit 3;$(exit 4)`exit 5`$(HOME)'\"*"}],
        jobs=[job | {"pool": "train"}],
        addons={"jobset": True, "charts": {"jobset": {"values": {"note": code}}}},
    )
    summary = rig.must_be_up(config, skip_preflight=True)
    # The check's script really ran, with the mount in its hands.
    assert rig.checks_of(summary, "fio")["data"].status == "passed"
    (started,) = [
        one for one in rig.kubernetes_of(config).items("batch/v1", "Job") if "job-" in one["metadata"]["name"]
    ]
    (container,) = started["spec"]["template"]["spec"]["containers"]
    assert container["command"][3:] == ["hightide", "echo", code]
    assert {"name": "NOTE", "value": code} in container["env"]
    assert (
        json.loads(rig.session_of(config).cloud.helm.run("jobset-system", "get", "values", "jobset", "-ojson"))["note"]
        == code
    )
    assert not (tmp_path / "ran").exists()
