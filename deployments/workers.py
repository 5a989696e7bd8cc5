"""Whether a worker will start a window's runs, and whose Google login it has."""

import asyncio
import json
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas.objects import Worker, WorkPool, WorkQueue
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectAlreadyExists
from prefect.variables import Variable

from hightide.cloud.errors import HightideError
from hightide.deployments.pool_limits import CONTAINER_STARTS_WITHIN, starts_containers
from hightide.deployments.register import LOCAL_POOL, read_deployment
from hightide.state.stored import now

log = logging.getLogger("hightide")

POLL_WITHIN = timedelta(seconds=20)
"""At Prefect's defaults, a worker polls at least every 13 seconds."""
LOGIN_LASTS = timedelta(minutes=10)
"""Five runs of `revive`, which the workers of a pool share."""
ASK_TIMES, ASK_SECONDS = 3, 120
_LOGINS_KEPT = 25
"""A Prefect variable holds 5,000 characters."""
_UNNAMED = ""
"""Stands for the worker of a push or managed pool, and for any that does not tell its runs its name."""


async def why_no_worker(patience: timedelta = POLL_WITHIN) -> str:
    """Return why nothing would start the runs of close/hightide and what to do, or "" if something will.

    A dead worker stays ONLINE for 90 seconds, so only a new poll of the queue counts. That is awaited for at most
    `patience` after the last sign of a worker, and not at all if none is online.
    """
    async with get_client() as client:
        close = await read_deployment(client, "close")
        if not (close and close.work_pool_name and close.work_queue_id):
            return "close/hightide is on no work pool. Run `hightide serve`, or `hightide deploy --work-pool NAME`."
        pool = await client.read_work_pool(close.work_pool_name)
        queue = await client.read_work_queue(close.work_queue_id)
        if (obstacle := why_held(pool, queue)) or _needs_no_worker(pool):
            return obstacle
        workers = await _online_workers(client, pool)
        if not workers:
            return f"No worker is running for work pool {pool.name}. {_how_to_start(pool)}"
        signs = filter(None, [queue.last_polled, *(worker.last_heartbeat_time for worker in workers)])
        server_time, before = await _server_time(client), await _last_polls(client, pool)
        with suppress(TimeoutError):
            async with asyncio.timeout((max(signs, default=server_time) + patience - server_time).total_seconds()):
                while (await client.read_work_queue(queue.id)).last_polled == queue.last_polled:
                    await asyncio.sleep(0.25)
                return ""
        polled = [name for name, time in (await _last_polls(client, pool)).items() if time != before.get(name)]
        return "" if queue.name in polled else why_not_polled(pool, queue, polled)


def why_held(pool: WorkPool, queue: WorkQueue) -> str:
    """Return why the server gives out no runs of the queue, or "" if it does."""
    in_pool = f"{queue.name} --pool {pool.name}"
    if pool.is_paused:
        return f"Work pool {pool.name} is paused. Run `prefect work-pool resume {pool.name}`."
    if queue.is_paused:
        return f"Work queue {queue.name} is paused. Run `prefect work-queue resume {in_pool}`."
    if pool.concurrency_limit == 0:
        return f"Work pool {pool.name} allows no runs. Run `prefect work-pool clear-concurrency-limit {pool.name}`."
    if queue.concurrency_limit == 0:
        return f"Work queue {queue.name} allows no runs. Run `prefect work-queue clear-concurrency-limit {in_pool}`."
    return ""


def why_not_polled(pool: WorkPool, queue: WorkQueue, polled: Sequence[str]) -> str:
    """Return why a pool's online workers do not poll the queue, given the queues that they do poll."""
    if polled:
        return (
            f"No worker polls work queue {queue.name}; those of work pool {pool.name} poll only {', '.join(polled)}. "
            f"{_how_to_start(pool)}"
        )
    return (
        f"No worker polls work queue {queue.name}, though work pool {pool.name} still shows one as online. "
        f"It has stopped, or its PREFECT_WORKER_QUERY_SECONDS is above 15. {_how_to_start(pool)}"
    )


def _how_to_start(pool: WorkPool) -> str:
    command = "hightide serve" if pool.name == LOCAL_POOL else f"prefect worker start --pool {pool.name}"
    return f"Run `{command}`, and keep it running until the end."


def _needs_no_worker(pool: WorkPool) -> bool:
    return pool.is_push_pool or pool.is_managed_pool


async def _online_workers(client: PrefectClient, pool: WorkPool) -> list[Worker]:
    return [worker for worker in await client.read_workers_for_work_pool(pool.name) if worker.status == "ONLINE"]


async def _last_polls(client: PrefectClient, pool: WorkPool) -> dict[str, datetime | None]:
    return {queue.name: queue.last_polled for queue in await client.read_work_queues(pool.name)}


async def _server_time(client: PrefectClient) -> datetime:
    """Return the time on the server's clock, from which a laptop's can be minutes away."""
    date = (await client.hello()).headers.get("date")
    return parsedate_to_datetime(date) if date else now()


def has_personal_login() -> bool:
    """Return whether this process's Application Default Credentials are a person's. It reads only their file."""
    from google.auth import _cloud_sdk

    path = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or _cloud_sdk.get_application_default_credentials_path()
    try:
        return _is_personal(json.loads(Path(path).read_bytes()))
    except (OSError, ValueError):
        return False


def _is_personal(credentials: Any) -> bool:
    match credentials:
        case {"type": "authorized_user" | "external_account_authorized_user"}:
            return True
        case {"type": "external_account", "audience": str(audience)}:
            return "/workforcePools/" in audience
        case {"type": "impersonated_service_account", "source_credentials": source}:
            return _is_personal(source)
    return False


async def publish_login(worker: str | None = None, work_pool: str | None = None) -> None:
    """Store on the server whether this process has a personal login, as the answer of a worker of a pool.

    By default, those are the worker that started this flow run, and the deployments' pool.
    """
    worker = worker or os.environ.get("PREFECT__WORKER_NAME", _UNNAMED)
    async with get_client() as client:
        close = None if work_pool else await read_deployment(client, "close")
        if not (work_pool := close.work_pool_name if close else work_pool):
            return
        pool = await client.read_work_pool(work_pool)
        login = {"worker": worker, "personal": has_personal_login(), "time": (await _server_time(client)).isoformat()}
        others = [other for other in await _stored_logins(client, pool) if other["worker"] != worker]
    # Two workers can write at once. The answer that is lost is written again at that worker's next turn.
    with suppress(ObjectAlreadyExists):
        await Variable.aset(_variable_name(pool), [login, *others][:_LOGINS_KEPT], tags=["hightide"], overwrite=True)


async def worker_has_personal_login() -> bool:
    """Return whether any worker that could start the runs has a personal login. With no worker, none has.

    Workers that have not said so lately are asked, with a run of `revive`. If none answers, that is an error.
    """
    async with get_client() as client:
        close, revive = await read_deployment(client, "close"), await read_deployment(client, "revive")
        if not (close and close.work_pool_name):
            return False
        pool = await client.read_work_pool(close.work_pool_name)
        logins = await _read_logins(client, pool)
        if not _is_settled(logins) and await why_no_worker():
            return any(logins.values())
        if revive and revive.work_pool_name == pool.name:
            starting = CONTAINER_STARTS_WITHIN.total_seconds() if starts_containers(pool) else 0
            with suppress(TimeoutError):
                async with asyncio.timeout(starting + ASK_SECONDS):
                    # Any one of the workers takes each run.
                    for _ in range(ASK_TIMES):
                        if not _is_settled(await _read_logins(client, pool)):
                            await _run_to_its_end(client, revive)
        logins = await _read_logins(client, pool)
    if set(logins.values()) == {None}:
        raise HightideError(
            f"No worker of work pool {pool.name} has said whether it runs on a personal login. `hightide serve` and "
            "the runs of revive/hightide do: see that one of them works, or give --allow-personal-login."
        )
    if not _is_settled(logins):
        silent = ", ".join(name for name, personal in logins.items() if personal is None)
        log.warning("These workers have not said whether they run on a personal login: %s.", silent)
    return any(logins.values())


def current_logins(stored: Sequence[dict[str, Any]], workers: Sequence[str], time: datetime) -> dict[str, bool | None]:
    """Return whether each of the workers has a personal login, or None if it has not said so lately."""
    fresh = {
        login["worker"]: login["personal"]
        for login in stored
        if time - datetime.fromisoformat(login["time"]) < LOGIN_LASTS
    }
    return {worker: fresh.get(worker, fresh.get(_UNNAMED)) for worker in workers}


def _is_settled(logins: dict[str, bool | None]) -> bool:
    return any(logins.values()) or None not in logins.values()


async def _read_logins(client: PrefectClient, pool: WorkPool) -> dict[str, bool | None]:
    workers = [_UNNAMED] if _needs_no_worker(pool) else [worker.name for worker in await _online_workers(client, pool)]
    return current_logins(await _stored_logins(client, pool), workers, await _server_time(client))


async def _stored_logins(client: PrefectClient, pool: WorkPool) -> list[Any]:
    variable = await client.read_variable_by_name(_variable_name(pool))
    return variable.value if variable and isinstance(variable.value, list) else []


def _variable_name(pool: WorkPool) -> str:
    # A pool's name can have characters that a variable's cannot.
    return f"hightide_logins_{pool.id.hex}"


async def _run_to_its_end(client: PrefectClient, deployment: DeploymentResponse) -> None:
    run = await client.create_flow_run_from_deployment(deployment.id)
    while not (run.state and run.state.is_final()):
        await asyncio.sleep(0.5)
        run = await client.read_flow_run(run.id)
