"""Which Prefect server this process talks to, and the local one that hightide keeps when there is no other.

The keeper imports this module, and must start quickly, so Prefect is imported only where it is used.
"""

import base64
import fcntl
import json
import logging
import os
import secrets
import socket
import sqlite3
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from hightide.cloud.errors import HightideError
from hightide.local.files import home, private

log = logging.getLogger("hightide")

START_SECONDS = 180
USUAL_PORT = 4200
IF_UNUSED = fcntl.LOCK_EX | fcntl.LOCK_NB
QUIET = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
}


class NoServer(HightideError):
    pass


@dataclass(frozen=True)
class LocalServer:
    port: int
    password: str

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def exports(self) -> dict[str, str]:
        return {"PREFECT_API_URL": f"{self.address}/api", "PREFECT_API_AUTH_STRING": self.password}

    def answers(self) -> bool:
        authorization = f"Basic {base64.b64encode(self.password.encode()).decode()}"
        request = urllib.request.Request(f"{self.address}/api/admin/version", headers={"Authorization": authorization})
        with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10):
            return True
        return False

    def wait(self) -> None:
        """Return once the server answers."""
        deadline = time.monotonic() + START_SECONDS
        while not self.answers():
            if time.monotonic() > deadline or not _is_kept():
                raise NoServer(
                    f"The local Prefect server did not start on port {self.port}. See {folder() / 'server.log'}."
                )
            time.sleep(0.1)


def folder() -> Path:
    return home() / "prefect"


def recorded() -> LocalServer | None:
    with suppress(FileNotFoundError):
        return LocalServer(**json.loads((folder() / "server.json").read_text()))
    return None


def keeper_lock(place: Path) -> FileLock:
    return FileLock(place / "keeper.lock", timeout=0)


@contextmanager
def users_lock(place: Path, mode: int) -> Iterator[None]:
    """Hold the lock that the server's users share, and that whoever stops it needs alone. FileLock cannot be shared."""
    with (place / "users.lock").open("w") as file:
        fcntl.flock(file, mode)
        yield


def _is_kept() -> bool:
    with suppress(Timeout), keeper_lock(folder()):
        return False
    return True


@contextmanager
def prefect_api(port: int | None = None) -> Iterator[LocalServer | None]:
    """Point Prefect at the server of the user's settings, or else at the local one, and wait until that answers."""
    with starting_api(port) as server:
        if server:
            server.wait()
        yield server


@contextmanager
def starting_api(port: int | None = None) -> Iterator[LocalServer | None]:
    """Like `prefect_api`, but the caller can import its flows while the local server starts, and then waits itself."""
    os.environ.update(QUIET)
    if _has_other_server():
        yield None
        return
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with users_lock(folder(), fcntl.LOCK_SH):
        server = _start(port)
        no_proxy = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
        # A key in the user's profile is meant for Prefect Cloud.
        os.environ.update(server.exports, PREFECT_API_KEY="", no_proxy=no_proxy)
        if "prefect" in sys.modules:
            from prefect.context import refresh_global_settings_context

            refresh_global_settings_context()
        yield server


def _has_other_server() -> bool:
    """Return whether PREFECT_API_URL, or else the user's Prefect profile, names a server other than the local one."""
    ours, address = recorded(), os.environ.get("PREFECT_API_URL")
    from_profile = address is None
    if from_profile:
        from prefect.settings import get_current_settings

        address = get_current_settings().api.url
    if not address or (ours and address == ours.exports["PREFECT_API_URL"]):
        return False
    if from_profile and _has_booked_runs():
        log.warning(
            "Using the local Prefect server, as it has scheduled runs that no other server would start. "
            "To use your Prefect profile's server now, set PREFECT_API_URL=%s.",
            address,
        )
        return False
    return True


def _has_booked_runs() -> bool:
    """Read the local server's database, since starting the server only to ask would take ten seconds."""
    query = "SELECT 1 FROM flow_run WHERE state_type = 'SCHEDULED' AND work_queue_id IS NOT NULL LIMIT 1"
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{(folder() / 'prefect.db').as_uri()}?mode=ro", uri=True)) as database,
    ):
        return database.execute(query).fetchone() is not None
    return False


def choose_local(port: int | None = None) -> LocalServer:
    """Record where the local server is to listen. Its address and password stay as they were, if they can."""
    earlier = recorded() or LocalServer(USUAL_PORT, f"hightide:{secrets.token_urlsafe(18)}")
    server = LocalServer(_free_port(earlier.port) if port is None else port or _free_port(0), earlier.password)
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(folder() / "server.json", "w", opener=private) as file:
        json.dump(asdict(server), file)
    return server


def _start(port: int | None) -> LocalServer:
    with FileLock(folder() / "start.lock"):
        if (server := recorded()) and _is_kept():
            return server
        server = choose_local(port)
        with open(folder() / "server.log", "w", opener=private) as output:
            command = [sys.executable, "-P", "-m", "hightide.local.keeper"]
            keeper = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        while keeper.poll() is None and not _is_kept():
            time.sleep(0.02)
        return server


def _free_port(preferred: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def stop_if_idle() -> None:
    """Stop the local server now, unless a command or `serve` is using it."""
    if not (folder().exists() and _is_kept()):
        return
    with suppress(BlockingIOError, psutil.NoSuchProcess), users_lock(folder(), IF_UNUSED):
        psutil.Process(int((folder() / "keeper.pid").read_text())).terminate()
        deadline = time.monotonic() + 30
        while _is_kept() and time.monotonic() < deadline:
            time.sleep(0.05)
