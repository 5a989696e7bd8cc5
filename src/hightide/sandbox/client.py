"""Start, find and steer the sandbox. Imports the standard library only."""

import fcntl
import http.client
import importlib.util
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

DEFAULT_SPEED = 60
STATE = "state.json"
ALIVE = "alive.lock"  # Held by the server for its whole life, so a stale state file misleads nobody.
_EXTRA = ("aiohttp", "cryptography", "googleapiclient")
_PATIENCE = 120


class SandboxError(Exception):
    """The sandbox could not start, or could not do what was asked."""


@dataclass(frozen=True, repr=False)
class Sandbox:
    """A running sandbox."""

    url: str
    token: str
    speed: float
    ca_file: Path
    charts: Path
    folder: Path
    pid: int
    scenario: str | None

    def __repr__(self) -> str:
        return f"Sandbox({self.url})"

    def inventory(self) -> list[dict[str, str]]:
        """The kind and name of everything that callers have created."""
        return list(self._ask("inventory"))

    def snapshot(self, *, stable: bool = False) -> dict[str, Any]:
        """Every resource by path. `stable` leaves out ids, times and etags, which differ between equal runs."""
        return dict(self._ask("snapshot", {"stable": stable}))

    def requests(self) -> list[dict[str, Any]]:
        """The Google calls so far, oldest first."""
        return list(self._ask("requests"))

    def supply(
        self, project: str, reservations: Sequence[Mapping[str, Any]], *, existing: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        """Provide what a configuration takes for granted, unless the scenario says otherwise."""
        self._ask("supply", {"project": project, "reservations": list(reservations), "existing": list(existing)})

    def play(self, scenario: Mapping[str, Any]) -> None:
        """Replace the given keys of the scenario, at once."""
        self._ask("play", scenario)

    def reset(self) -> None:
        """Forget every resource and request, and return to the scenario that the sandbox started with."""
        self._ask("reset")

    def kubeconfig(self) -> Path:
        """A file that points kubectl at every running cluster."""
        return Path(self._ask("kubeconfig"))

    def stop(self) -> None:
        """End the sandbox and its clusters, and wait until they are gone."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            if _read(self.folder) != self:
                return
            with suppress(ProcessLookupError):
                (os.kill if number == signal.SIGTERM else os.killpg)(self.pid, number)
            deadline = time.monotonic() + 30
            while _alive(self.folder) and time.monotonic() < deadline:
                time.sleep(0.02)

    def _ask(self, command: str, body: Mapping[str, Any] | None = None) -> Any:
        connection = http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=_PATIENCE)
        try:
            text = json.dumps(body or {}, default=datetime.isoformat)
            connection.request("POST", f"/sandbox/{command}", text, {"Authorization": f"Bearer {self.token}"})
            response = connection.getresponse()
            answer = json.load(response)
        except (OSError, http.client.HTTPException) as error:
            raise SandboxError(f"The sandbox at {self.url} does not answer: {error}") from error
        finally:
            connection.close()
        if response.status != 200:
            raise SandboxError(answer["error"]["message"])
        return answer


def named_scenarios() -> dict[str, Path]:
    return {path.stem: path for path in sorted((Path(__file__).parent / "scenarios").glob("*.yaml"))}


def running(home: Path) -> Sandbox | None:
    return _read(home.resolve() / "sandbox")


def start(home: Path, *, speed: float = DEFAULT_SPEED, scenario: Path | None = None) -> Sandbox:
    """Return the sandbox under `home` once it is up. One that already runs keeps its own speed."""
    if not 0 < speed < float("inf"):
        raise SandboxError(f"The speed must be a number above 0, not {speed}.")
    wanted = str(scenario.resolve()) if scenario else None
    folder = home.resolve() / "sandbox"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    with open(folder / "start.lock", "w", opener=private) as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        sandbox = _read(folder) or _launch(folder, speed, wanted)
    if wanted and sandbox.scenario != wanted:
        raise SandboxError("A sandbox is already running without this scenario. Run `hightide sandbox stop` first.")
    return sandbox


def private(path: str, flags: int) -> int:
    """An opener for files that only their owner may read."""
    return os.open(path, flags, 0o600)


def _launch(folder: Path, speed: float, scenario: str | None) -> Sandbox:
    if not all(importlib.util.find_spec(module) for module in _EXTRA):
        raise SandboxError("The sandbox needs extra packages. In hightide's checkout: pip install '.[sandbox]'")
    (folder / STATE).unlink(missing_ok=True)
    log = folder / "server.log"
    command = [sys.executable, "-P", "-m", "hightide.sandbox.server", str(folder), str(speed), scenario or ""]
    with open(log, "w", opener=private) as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, umask=0o077
        )
    reaper = threading.Thread(target=process.wait, daemon=True)
    reaper.start()
    deadline = time.monotonic() + _PATIENCE
    while (sandbox := _read(folder)) is None:
        reaper.join(0.02)
        if not reaper.is_alive():
            raise SandboxError(log.read_text().strip() or "The sandbox ended as it started.")
        if time.monotonic() > deadline:
            process.kill()
            raise SandboxError(f"The sandbox did not start in {_PATIENCE} seconds. See {log}.")
    return sandbox


def _read(folder: Path) -> Sandbox | None:
    try:
        state = json.loads((folder / STATE).read_text())
    except FileNotFoundError:
        return None
    paths = {"folder": folder, "ca_file": Path(state["ca_file"]), "charts": Path(state["charts"])}
    return Sandbox(**state | paths) if _alive(folder) else None


def _alive(folder: Path) -> bool:
    try:
        with (folder / ALIVE).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
