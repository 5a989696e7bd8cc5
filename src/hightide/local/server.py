"""Which Prefect server this process talks to, and the local one that hightide keeps when there is no other.

Prefect reads its settings when it is imported, so this module must not import it.
"""

import base64
import fcntl
import json
import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from hightide.cloud.errors import HightideError
from hightide.local.files import home, private

START_SECONDS = 180
USUAL_PORT = 4200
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


def folder() -> Path:
    return home() / "prefect"


def recorded() -> LocalServer | None:
    with suppress(FileNotFoundError):
        return LocalServer(**json.loads((folder() / "server.json").read_text()))
    return None


def keeper_lock(place: Path) -> FileLock:
    return FileLock(place / "keeper.lock", timeout=0)


def _is_kept() -> bool:
    with suppress(Timeout), keeper_lock(folder()):
        return False
    return True


@contextmanager
def prefect_api(port: int | None = None) -> Iterator[LocalServer | None]:
    """Points Prefect at PREFECT_API_URL, else at the local server, which stays up at least while this is open."""
    os.environ.update(QUIET)
    ours = recorded()
    given = os.environ.get("PREFECT_API_URL")
    if given and not (ours and given == ours.exports["PREFECT_API_URL"]):
        yield None
        return
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder() / "users.lock").open("w") as users:
        fcntl.flock(users, fcntl.LOCK_SH)
        server = _running(port)
        no_proxy = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
        # A key in the user's profile is meant for Prefect Cloud.
        os.environ.update(server.exports, PREFECT_API_KEY="", PREFECT_HOME=str(folder()), no_proxy=no_proxy)
        yield server


def choose_local(port: int | None = None) -> LocalServer:
    """Records where the local server is to listen. Address and password stay as they were, if they can."""
    earlier = recorded() or LocalServer(USUAL_PORT, f"hightide:{secrets.token_urlsafe(18)}")
    server = LocalServer(_free_port(earlier.port) if port is None else port or _free_port(0), earlier.password)
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(folder() / "server.json", "w", opener=private) as file:
        json.dump(asdict(server), file)
    return server


def _running(port: int | None) -> LocalServer:
    with FileLock(folder() / "start.lock"):
        server, keeper = recorded(), None
        if server is None or not _is_kept():
            server = choose_local(port)
            with open(folder() / "server.log", "w", opener=private) as log:
                command = [sys.executable, "-P", "-m", "hightide.local.keeper"]
                keeper = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
        deadline = time.monotonic() + START_SECONDS
        while not server.answers():
            if time.monotonic() > deadline or (keeper and keeper.poll() is not None):
                raise NoServer(
                    f"The local Prefect server did not start on port {server.port}. See {folder() / 'server.log'}."
                )
            time.sleep(0.1)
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
    """Stops the local server now, unless a command or `serve` is using it."""
    with suppress(FileNotFoundError, BlockingIOError, psutil.NoSuchProcess), (folder() / "users.lock").open() as users:
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _is_kept():
            keeper = psutil.Process(int((folder() / "keeper.pid").read_text()))
            keeper.terminate()
            deadline = time.monotonic() + 30
            while _is_kept() and time.monotonic() < deadline:
                time.sleep(0.05)
