"""Commands that are interrupted, frozen, or find the lock held."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hightide.spec.loading import as_data, to_yaml
from tests import rig
from tests.sandbox.reliability.harness import finish
from tests.sandbox.reliability.test_one_writer import CONFIG, NEVER, is_locked, succeeds


def hear_sigint():
    """A shell starts its background jobs with SIGINT ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def start(tmp_path):
    """Starts the real command, in a process group of its own as a terminal would."""
    (tmp_path / "c.yaml").write_text(to_yaml(as_data(CONFIG)))
    started = []

    def launch(command, *options):
        arguments = [Path(sys.executable).with_name("hightide"), command, "c.yaml", "--sandbox", "--yes", *options]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(
            subprocess.Popen(arguments, cwd=tmp_path, start_new_session=True, preexec_fn=hear_sigint, **pipes)
        )
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.soak)])
def test_an_interrupted_command_ends_without_waiting_for_google_and_frees_the_lock(
    google, prefect_server, start, number
):
    google.play({"durations": {"cluster": NEVER}})
    first = start("up", "--cloud-only", "--skip-preflight")
    rig.eventually(lambda: rig.names(google, "cluster"), 200)
    os.killpg(first.pid, number)
    output = first.communicate(timeout=90)[0]
    assert first.returncode != 0
    assert "Traceback" not in output, output
    assert not is_locked()


@pytest.mark.soak
def test_ctrl_c_in_a_teardown_without_prefect(google, start):
    finish(CONFIG, "up")
    google.play({"durations": {"node_pool_delete": NEVER}})
    process = start("down", "--evict", "--no-prefect")
    rig.eventually(lambda: any(one["method"] == "DELETE" for one in rig.writes(google.requests())), 200)
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=90)[0]
    assert (process.returncode, is_locked()) == (130, False)


@pytest.mark.soak
def test_a_command_that_is_stopped_and_continued(google, prefect_server, start):
    google.play({"durations": {"cluster_create": 6000}})
    first = start("up", "--cloud-only", "--skip-preflight")
    rig.eventually(lambda: rig.names(google, "cluster"), 200)
    first.send_signal(signal.SIGSTOP)
    rig.eventually(lambda: succeeds(lambda: finish(CONFIG, "down")))
    earlier = len(rig.writes(google.requests()))
    first.send_signal(signal.SIGCONT)
    assert "A teardown asked this run to stop" in first.communicate(timeout=90)[0]
    assert rig.writes(google.requests())[earlier:] == []


@pytest.mark.soak
def test_a_command_that_finds_the_lock_held_exits_with_4(google, prefect_server, start):
    session = rig.session_of(CONFIG)
    rig.create_state_bucket(session)
    (lock := session.state.lock("validate")).acquire()
    second = start("up", "--cloud-only", "--skip-preflight")
    assert "`validate`" in second.communicate(timeout=200)[0]
    assert second.returncode == 4
    lock.release()
