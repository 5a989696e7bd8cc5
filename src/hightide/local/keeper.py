"""Keeps the local Prefect server alive while anything uses it, and for a minute more."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from hightide.local.server import IF_UNUSED, QUIET, LocalServer, folder, keeper_lock, recorded, users_lock

# The server stores task runs some seconds after they end, and the next command is spared a start.
LINGER_SECONDS = 60


def _start(place: Path, server: LocalServer) -> "subprocess.Popen[bytes]":
    settings = {
        "PREFECT_HOME": str(place),
        "PREFECT_SERVER_API_AUTH_STRING": server.password,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": server.address,
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(place / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
    }
    # The user's own settings may name their team's database.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
    command = [sys.executable, "-P", "-m", "uvicorn", "--factory", "hightide.local.app:patient_app"]
    command += ["--host=127.0.0.1", f"--port={server.port}", "--log-level=warning", "--timeout-graceful-shutdown=3"]
    return subprocess.Popen(command, env=inherited | QUIET | server.exports | settings, cwd=place)


def main() -> None:
    place, server = folder(), recorded()
    assert server is not None
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    (place / "keeper.pid").write_text(str(os.getpid()))
    with ExitStack() as unused, keeper_lock(place).acquire(timeout=5):
        process, used, has_answered = _start(place, server), time.monotonic(), False
        try:
            while place.exists():
                has_answered = has_answered or server.answers()
                if process.poll() is not None:
                    if not has_answered:
                        return
                    process = _start(place, server)
                try:
                    unused.enter_context(users_lock(place, IF_UNUSED))
                except BlockingIOError:
                    used = time.monotonic()
                else:
                    # Newcomers wait on the lock that is kept here, and then start a server of their own.
                    if time.monotonic() - used > LINGER_SECONDS:
                        return
                    unused.close()
                time.sleep(1)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


if __name__ == "__main__":
    main()
