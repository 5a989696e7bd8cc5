"""One machine's worker, kept alive."""

import asyncio
import logging
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import IO

import httpx
import psutil

from hightide.deployments.register import LOCAL_POOL, RUN_ENVIRONMENT, deploy
from hightide.deployments.runs import revive_runs
from hightide.local.files import home

log = logging.getLogger("hightide")

REVIVE_SECONDS = 10
# With these a run starts within half a second of its time.
_PUNCTUAL = {"PREFECT_WORKER_QUERY_SECONDS": "2", "PREFECT_WORKER_PREFETCH_SECONDS": "20"}


def _start_worker(output: IO[bytes] | None) -> "subprocess.Popen[bytes]":
    command = [
        sys.executable,
        "-P",
        "-m",
        "prefect",
        "worker",
        "start",
        "--pool",
        LOCAL_POOL,
        "--install-policy",
        "never",
    ]
    environment = _PUNCTUAL | os.environ | RUN_ENVIRONMENT | {"HIGHTIDE_HOME": str(home())}
    environment.pop("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", None)
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
    )


async def serve(ready: Callable[[list[str]], None], output: IO[bytes] | None = None) -> None:
    """Deploy, and keep a worker running until cancelled. Phases that die with it are revived at the next start."""
    names = await deploy(LOCAL_POOL)
    worker = _start_worker(output)
    try:
        ready(names)
        while True:
            await asyncio.sleep(REVIVE_SECONDS)
            if worker.poll() is not None:
                log.warning("The worker ended with status %s; starting another.", worker.returncode)
                worker = _start_worker(output)
            try:
                await revive_runs()
            except httpx.HTTPError as error:
                log.warning("The Prefect server does not answer: %s", error)
    finally:
        _stop(worker)


def _stop(worker: "subprocess.Popen[bytes]") -> None:
    with suppress(psutil.NoSuchProcess):
        # The sandbox is meant to outlive whichever run started it.
        family = [psutil.Process(worker.pid), *psutil.Process(worker.pid).children()]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        for process in psutil.wait_procs(family, timeout=10)[1]:
            process.kill()
