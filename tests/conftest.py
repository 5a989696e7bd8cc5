import gc
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from hightide.local import programs, server
from hightide.sandbox import client

GUARD = Path(__file__).parent / "loopback_only"
SPEED = 600


def pytest_configure(config):
    """Prefect reads its settings once, at import, so the local server's address is settled before any test loads."""
    home = Path(tempfile.mkdtemp(prefix="hightide-tests-"))
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "GOOGLE_", "KUBECONFIG"))]:
        del os.environ[name]
    # Hundreds of commands are started, and each would compile hightide again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.update(
        server.QUIET,
        HIGHTIDE_HOME=str(home),
        PREFECT_HOME=str(home / "prefect"),
        PYTHONPATH=str(GUARD),
        STRAY_CONNECTIONS=str(home / "stray-connections"),
        CLOUDSDK_CONFIG=str(home / "gcloud"),
        PREFECT_LOGGING_COLORS="false",
        NO_GCE_CHECK="true",
        GCE_METADATA_HOST="127.0.0.1:9",
        GCE_METADATA_IP="127.0.0.1:9",
    )
    os.environ.update(server.choose_local(0).exports)
    runpy.run_path(str(GUARD / "sitecustomize.py"))


def pytest_collection(session):
    # The collector would visit the libraries' million lasting objects again and again.
    gc.disable()
    gc.set_threshold(50_000, 20, 20)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    gc.freeze()
    gc.enable()
    # A worker's threads, and the programs that it starts, waste time when they hand work from core to core.
    if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        shares = min(len(cores), int(os.environ["PYTEST_XDIST_WORKER_COUNT"]))
        os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % shares :: shares])


def pytest_terminal_summary(terminalreporter):
    """Adds up what tests count with `record_property`, such as the figures of docs/reliability.md."""
    counts = Counter()
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, number in report.user_properties:
            counts[name] += number
    if counts:
        terminalreporter.section("counts")
        for name, number in sorted(counts.items()):
            terminalreporter.line(f"{number:>8,}  {name}")


@pytest.fixture(autouse=True)
def no_stray_connections():
    yield
    log = Path(os.environ["STRAY_CONNECTIONS"])
    attempts = log.read_text() if log.exists() else ""
    log.unlink(missing_ok=True)
    assert not attempts, "something tried to connect beyond loopback"


@pytest.fixture(scope="session")
def home():
    folder = Path(os.environ["HIGHTIDE_HOME"])
    yield folder
    if running := client.running(folder):
        running.stop()
    server.stop_if_idle()


@pytest.fixture(scope="session")
def installed_programs():
    programs.install_all()


@pytest.fixture
def sandbox(home, installed_programs):
    """An empty sandbox. Device counts are simulated unless a test raises `real_pods`."""
    running = client.start(home, speed=SPEED)
    running.reset()
    running.play({"real_pods": 0})
    yield running
    if client.running(home):
        running.reset()


@pytest.fixture
def google(sandbox):
    """The sandbox without control planes."""
    sandbox.play({"kubernetes": False})
    return sandbox


@pytest.fixture(scope="session")
def prefect_server(home):
    with ExitStack() as stack:
        yield stack.enter_context(server.prefect_api())


@pytest.fixture
def prefect(prefect_server, tmp_path):
    """The local server, with no run left over for a worker to find."""
    # It imports Prefect, which must wait for `pytest_configure`.
    from tests.served import Prefect

    api = Prefect(tmp_path)
    api.cancel_all()
    yield api
    api.cancel_all()


@pytest.fixture
def alerts(prefect):
    from tests.served import alert_receiver

    with alert_receiver() as subjects:
        yield subjects


@pytest.fixture
def cli(home, tmp_path):
    """Runs the real command in a scratch folder."""

    def run(*arguments, input="", env=None, timeout=400):
        command = [Path(sys.executable).with_name("hightide"), *map(str, arguments)]
        options = {"capture_output": True, "text": True, "cwd": tmp_path, "timeout": timeout}
        environment = {name: value for name, value in (os.environ | (env or {})).items() if value is not None}
        return subprocess.run(command, input=input, env=environment, **options)

    return run
