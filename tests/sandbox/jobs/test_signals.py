"""The script that is PID 1 of a job's container, under this machine's shells."""

import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from hightide.resources.jobs import workload_template
from tests.rig import config_of

SAVES = """
import os, signal, sys, time
def save(*_):
    time.sleep(0.5)
    print("saved", flush=True)
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
if os.fork() == 0:
    signal.signal(signal.SIGTERM, lambda *_: print("the data loader was signalled", flush=True))
    time.sleep(1)
    os._exit(0)
print("ready", flush=True)
time.sleep(60)
"""
PROGRAM = [sys.executable, "-c", SAVES]
SHELLS = [shell for shell in ("sh", "bash") if shutil.which(shell)]


def start(shell, command):
    config = config_of(jobs=[{"name": "learn", "run": "workload", "image": "a", "command": command}])
    _, flag, script, *rest = workload_template(config, config.jobs[0], None)["spec"]["containers"][0]["command"]
    assert rest[1:] == command
    return subprocess.Popen([shell, flag, script.replace("$$", "$"), *rest], stdout=subprocess.PIPE, text=True)


def stopped(process):
    """Return its status and its output. What is left is killed, as it would be with its container."""
    assert process.stdout.readline() == "ready\n"
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGTERM)
    try:
        status = process.wait(30)
    finally:
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    with process.stdout:
        return status, process.stdout.read()


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    "script",
    [None, '"$@"', '"$@" | cat', 'cd / && "$@"; true', 'trap : TERM; "$@"; true', 'trap : EXIT; "$@" | cat'],
)
def test_the_program_gets_the_signal_and_the_time_to_save_and_has_not_finished(shell, script):
    command = [shell, "-c", script, shell, *PROGRAM] if script else PROGRAM
    assert stopped(start(shell, command)) == (143, "saved\n")


def test_a_program_that_waits_for_the_signal_without_a_handler_gets_it_too():
    waits = "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [15]); print('ready'); s.sigwait([15]); print('saved')"
    assert stopped(start("sh", [sys.executable, "-uc", waits])) == (143, "saved\n")


def test_a_program_that_does_not_handle_the_signal_holds_nothing_up():
    assert stopped(start("sh", ["sh", "-c", "echo ready; sleep 60; echo done"])) == (143, "")


@pytest.mark.parametrize("status", [0, 7])
def test_arguments_and_the_status_pass_through(status):
    arguments = ["a b", "", "$HOME", "'; exit 9", "*"]
    process = start("sh", [sys.executable, "-c", f"import sys; print(sys.argv[1:]); sys.exit({status})", *arguments])
    assert (process.communicate()[0], process.returncode) == (f"{arguments}\n", status)
