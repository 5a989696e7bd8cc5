"""Putting right what no phase is left to put right: dead runs, missing runs, and runs in the wrong work pool."""

import asyncio
import logging
from contextlib import suppress
from datetime import datetime, timedelta

from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas.objects import FlowRun
from prefect.events.filters import EventFilter
from prefect.exceptions import ObjectNotFound

from hightide.cloud.errors import HightideError
from hightide.deployments import clusters, register
from hightide.deployments.phases import phase_session
from hightide.deployments.pool_limits import CONTAINER_STARTS_WITHIN, starts_containers
from hightide.deployments.runs import PHASE_TAG, create_run, find_runs, restart, restarts_of, sync_runs
from hightide.local.files import home
from hightide.sandbox import client as sandbox
from hightide.session import Session
from hightide.spec.problems import InputError
from hightide.spec.values import Json
from hightide.state.stored import now
from hightide.tasks import alerts
from hightide.windows.phase import NothingToDo, WindowRun
from hightide.windows.timetable import restart_pause

log = logging.getLogger("hightide")

SILENCE = timedelta(seconds=75)
"""Two missed heartbeats, at Prefect's shortest interval of 30 seconds."""
PATIENCE = timedelta(minutes=5)
"""How long a record may be unreadable before that alerts."""


async def revive_runs() -> list[str]:
    """Restart the phases of a dead worker, which Prefect leaves Pending or Running. Return their names."""
    async with get_client() as client:
        suspects = await find_runs(client, [PHASE_TAG], "PENDING", "RUNNING", "CANCELLING", "CRASHED")
        revived = await asyncio.gather(*(_revive(client, run) for run in suspects))
        return [run.name for run, was_revived in zip(suspects, revived, strict=True) if was_revived]


async def _revive(client: PrefectClient, run: FlowRun) -> bool:
    assert run.state is not None
    if not run.state.is_crashed():
        # A worker takes a run some time ahead, and it stays Pending until then.
        since = max(filter(None, [run.state.timestamp, run.state.state_details.scheduled_time]))
        if now() - since < await _allowed_silence(client, run) or await _has_heartbeat(client, run):
            return False
    restarts = await restarts_of(client, run)
    await restart(client, run, now() + restart_pause(restarts), abandoned=not restarts)
    return True


async def _allowed_silence(client: PrefectClient, run: FlowRun) -> timedelta:
    """A run sends no heartbeat until its container has started, and restarting it would start a second one."""
    if run.state and run.state.is_pending() and run.work_pool_name:
        with suppress(ObjectNotFound):
            if starts_containers(await client.read_work_pool(run.work_pool_name)):
                return CONTAINER_STARTS_WITHIN
    return SILENCE


async def _has_heartbeat(client: PrefectClient, run: FlowRun) -> bool:
    wanted = {
        "occurred": {"since": (now() - SILENCE).isoformat(), "until": (now() + SILENCE).isoformat()},
        "event": {"name": ["prefect.flow-run.heartbeat"]},
        "resource": {"id": [f"prefect.flow-run.{run.id}"]},
    }
    return bool((await client.read_events(EventFilter.model_validate(wanted), limit=1)).events)


async def sync_clusters() -> None:
    """Make the runs of every cluster that this server knows match its record. One's trouble does not stop the rest."""
    known = await clusters.known()
    for name, ending in zip(
        known, await asyncio.gather(*map(_sync_cluster, known, known.values()), return_exceptions=True), strict=True
    ):
        if isinstance(ending, Exception):
            log.warning("The runs of %s could not be brought up to date: %s", known[name]["cluster"], ending)
    if known:
        # A booked run takes its job variables from the deployment when it starts, and `prefect deploy` resets them.
        try:
            await register.fit_to_pools()
        except (HightideError, ObjectNotFound) as error:
            log.warning("The deployments could not be fitted to their work pool: %s", error)


async def _sync_cluster(name: str, known: Json) -> None:
    parameters = known["parameters"]
    if parameters["sandbox"] and not sandbox.running(home()):
        # Connecting would start a new one, which has no record.
        return
    try:
        session = await phase_session(parameters["config"], parameters["sandbox"], parameters.get("credentials"))
        await _follow_reservations(session)
        await sync_runs(session, adopt=True)
    except (HightideError, InputError) as error:
        since = datetime.fromisoformat(known.setdefault("failing_since", now().isoformat()))
        if now() - since >= PATIENCE and not known.get("has_alerted"):
            with suppress(HightideError):
                text = f"Until this is put right, no run of its windows can work or be restarted: {error}"
                await alerts.send(known["notify"], f"hightide {known['cluster']}: needs attention", text)
                known["has_alerted"] = True
        await clusters.store(name, known)
        raise


async def _follow_reservations(session: Session) -> None:
    """Look for a reservation that has moved, in the days around staging when no phase of its window does."""
    for window in (await session.read()).unfinished:
        if window.reservation and window.stage_time - timedelta(days=2) < now() < window.start:
            with suppress(NothingToDo):
                await (await WindowRun.of(session, window.id)).look("preflight")


async def move_runs() -> int:
    """Move the phases that wait in another work pool than their deployment's, and count them. It needs no login."""
    async with get_client() as client:
        waiting, moved = await find_runs(client, [PHASE_TAG], "SCHEDULED"), 0
        ids = {run.deployment_id for run in waiting if run.deployment_id}
        pools = {one: (await client.read_deployment(one)).work_pool_name for one in ids}
        for run in waiting:
            if run.deployment_id and run.state and run.work_pool_name != pools[run.deployment_id]:
                # A run's pool is fixed, so it is replaced. Its idempotency key is free once it is deleted.
                await client.delete_flow_run(run.id)
                when, fields = run.state.state_details.scheduled_time or now(), {"name": run.name, "tags": run.tags}
                await create_run(
                    client, run.deployment_id, when, run.idempotency_key, parameters=run.parameters, **fields
                )
                moved += 1
        return moved
