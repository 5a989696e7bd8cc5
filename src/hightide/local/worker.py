"""One machine's worker, kept alive."""

import asyncio
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import IO

import httpx
import psutil
from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound

from hightide.deployments import workers
from hightide.deployments.register import LOCAL_POOL, RUN_ENVIRONMENT, deploy_for_serve
from hightide.deployments.revival import revive_runs, sync_clusters
from hightide.local.files import home

log = logging.getLogger("hightide")

REVIVE_SECONDS, SYNC_SECONDS = 10, 30
STARTS_WITHIN = timedelta(seconds=60)
# With these a run starts within half a second of its time.
_PUNCTUAL = {"PREFECT_WORKER_QUERY_SECONDS": "2", "PREFECT_WORKER_PREFETCH_SECONDS": "20"}


def _start_worker(name: str, output: IO[bytes] | None) -> "subprocess.Popen[bytes]":
    command = [
        sys.executable,
        "-P",
        "-m",
        "prefect",
        "worker",
        "start",
        "--pool",
        LOCAL_POOL,
        "--name",
        name,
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
    names, name = await deploy_for_serve(), f"{socket.gethostname()}-{os.getpid()}"
    worker, syncing = _start_worker(name, output), asyncio.create_task(_keep_syncing())
    try:
        await _announce(name)
        if problem := await workers.why_no_worker(STARTS_WITHIN):
            log.warning("%s", problem)
        ready(names)
        while True:
            await asyncio.sleep(REVIVE_SECONDS)
            if worker.poll() is not None:
                log.warning("The worker ended with status %s; starting another.", worker.returncode)
                worker = _start_worker(name, output)
            # A server that does not answer is reported below.
            with suppress(httpx.HTTPError, ObjectNotFound):
                await workers.publish_login(name, LOCAL_POOL)
            try:
                await revive_runs()
            except httpx.HTTPError as error:
                log.warning("The Prefect server does not answer: %s", error)
    finally:
        syncing.cancel()
        _stop(worker)
        await _sign_off(name)


async def _keep_syncing() -> None:
    """This needs Google, which must not hold up the restart of a worker."""
    while True:
        await asyncio.sleep(SYNC_SECONDS)
        with suppress(httpx.HTTPError):
            await sync_clusters()


async def _announce(name: str) -> None:
    """Show the worker as online while it starts, so that `schedule` waits for it and knows its login."""
    await workers.publish_login(name, LOCAL_POOL)
    async with get_client() as client:
        await client.send_worker_heartbeat(LOCAL_POOL, name)


async def _sign_off(name: str) -> None:
    """Remove the worker from its pool, where it would stay online for 90 seconds."""
    with suppress(httpx.HTTPError, TimeoutError):
        async with asyncio.timeout(5), get_client() as client:
            path = {"work_pool_name": LOCAL_POOL, "name": name}
            await client.request("DELETE", "/work_pools/{work_pool_name}/workers/{name}", path_params=path)


def _stop(worker: "subprocess.Popen[bytes]") -> None:
    with suppress(psutil.NoSuchProcess):
        # The sandbox is meant to outlive whichever run started it.
        family = [psutil.Process(worker.pid), *psutil.Process(worker.pid).children()]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        for process in psutil.wait_procs(family, timeout=10)[1]:
            process.kill()
