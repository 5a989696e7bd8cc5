"""The Prefect runs of a window: creating, cancelling and reviving them."""

import asyncio
import json
import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any
from uuid import NAMESPACE_OID, UUID, uuid5

import httpx
import tenacity
from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.events.filters import EventFilter
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Failed, Scheduled

from hightide.cloud.errors import HightideError
from hightide.session import Session
from hightide.state.record import WindowRecord, now
from hightide.tasks.flow_runs import run_name, run_tags
from hightide.windows.booking import settings_of, timetable

log = logging.getLogger("hightide")

PHASE_TAG = "hightide-phase"
ALERT_TAG = "hightide-alert:"
NOT_READY, OVERDUE = "hightide-not-ready", "hightide-overdue"
RESTARTS, RESTARTS_WITHIN = 3, timedelta(hours=6)
"""This ends a crash loop, and lets a watch of ninety days outlive any number of workers."""
SILENCE = timedelta(seconds=75)
"""Two missed heartbeats, at Prefect's shortest interval of 30 seconds."""
_RESTARTING = "Restarting"


def booking_tag(window: WindowRecord | str) -> str:
    return f"hightide-booking:{window if isinstance(window, str) else window.booking}"


# SQLite answers 503 while it is locked; the idempotency key makes asking again safe.
@tenacity.retry(
    retry=tenacity.retry_if_exception_type(httpx.HTTPError),
    wait=tenacity.wait_exponential(0.5, 5),
    stop=tenacity.stop_after_attempt(5),
    reraise=True,
)
async def schedule_run(
    flow_name: str, when: datetime, parameters: dict[str, Any], name: str, key: str, tags: Sequence[str]
) -> UUID:
    """Create a run of a deployment. Unlike one from a schedule, it exists at once and survives a redeploy."""
    async with get_client() as client:
        try:
            deployment = await client.read_deployment_by_name(f"{flow_name}/hightide")
        except ObjectNotFound:
            raise HightideError(
                f"{flow_name}/hightide is not deployed; run `hightide serve` or `hightide deploy`."
            ) from None
        run = await client.create_flow_run_from_deployment(
            deployment.id,
            parameters=parameters,
            state=Scheduled(scheduled_time=max(when, now())),
            name=name,
            idempotency_key=key,
            tags=tags,
        )
        return run.id


async def create_runs(session: Session, window: WindowRecord) -> None:
    """Create the runs of a window that was booked with the session's configuration."""
    config, connection, settings = session.config, session.cloud.connection, settings_of(session.config)
    parameters = {"config": session.state.frozen_uri(window.id), "window": window.id, "booking": window.booking}
    shared_tags = [booking_tag(window), *run_tags(connection.simulated)]
    # Last first: should this be cut short, no window opens that would not close.
    for phase in reversed(timetable(settings, window)):
        name, key = (
            run_name(f"{config.name} {window.id} {phase.name}", connection.simulated),
            f"{window.booking}-{phase.name}",
        )
        await schedule_run(
            phase.flow, phase.time, {**parameters, **connection.flow_parameters}, name, key, [PHASE_TAG, *shared_tags]
        )
    # No worker ever takes these. Unless they are cancelled in time, the server marks them Late, and alerts.
    deadlines = {
        NOT_READY: (window.start + settings.alerts.not_ready_after, "not ready in time after the start"),
        OVERDUE: (window.end + settings.alerts.overdue_after, "teardown overdue"),
    }
    for tag, (when, text) in deadlines.items() if settings.alerts.notify else ():
        name = run_name(f"hightide {config.name}, window {window.id}: {text}", connection.simulated)
        tags = [tag, *shared_tags, *(ALERT_TAG + slug for slug in settings.alerts.notify)]
        await schedule_run("deadline", when, {}, name, f"{window.booking}-{tag}", tags)


async def schedule_batch_job(when: datetime, parameters: dict[str, Any]) -> UUID:
    """Create a run of the Batch flow. Asking again gives the same run."""
    key = uuid5(NAMESPACE_OID, json.dumps([when.timestamp(), parameters], sort_keys=True))
    name = run_name(f"{parameters['name']} batch", parameters["sandbox"])
    run_id = await schedule_run("batch", when, parameters, name, str(key), run_tags(parameters["sandbox"]))
    async with get_client() as client:
        # A key finds its run even after that was cancelled.
        if (state := (await client.read_flow_run(run_id)).state) and state.is_final():
            await client.set_flow_run_state(run_id, Scheduled(scheduled_time=when), force=True)
    return run_id


async def _find(client: PrefectClient, tags: list[str], *states: StateType) -> list[FlowRun]:
    wanted = FlowRunFilter.model_validate({"tags": {"all_": tags}, "state": {"type": {"any_": list(states)}}})
    found: list[FlowRun] = []
    while page := await client.read_flow_runs(flow_run_filter=wanted, offset=len(found), limit=200):
        found += page
    return found


async def cancel_runs(*tags: str) -> int:
    """Cancel the waiting runs that have all these tags, and count them. Those that have begun read the record."""
    async with get_client() as client:
        waiting = await _find(client, list(tags), StateType.SCHEDULED)
        for run in waiting:
            await client.set_flow_run_state(run.id, Cancelled(message="No longer needed."), force=True)
        return len(waiting)


async def revive_runs() -> list[str]:
    """Restart the phases of a dead worker, which Prefect leaves Pending or Running. Return their names."""
    async with get_client() as client:
        suspects = await _find(client, [PHASE_TAG], StateType.PENDING, StateType.RUNNING, StateType.CRASHED)
        revived = await asyncio.gather(*(_revive(client, run) for run in suspects))
        return [run.name for run, was_revived in zip(suspects, revived, strict=True) if was_revived]


async def _revive(client: PrefectClient, run: FlowRun) -> bool:
    assert run.state is not None
    if not run.state.is_crashed():
        since = max(filter(None, [run.state.timestamp, run.expected_start_time]))
        if now() - since < SILENCE or await _has_heartbeat(client, run):
            return False
    states = await client.read_flow_run_states(run.id)
    restarts = sum(state.name == _RESTARTING and now() - state.timestamp < RESTARTS_WITHIN for state in states)
    if restarts >= RESTARTS:
        await client.set_flow_run_state(run.id, Failed(message=f"Gave up after {RESTARTS} restarts."), force=True)
        return False
    log.warning("Restarting %s, which was left %s.", run.name, run.state.name)
    again: State[Any] = Scheduled(scheduled_time=now() + restarts**2 * timedelta(seconds=30), name=_RESTARTING)
    await client.set_flow_run_state(run.id, again, force=True)
    return True


async def _has_heartbeat(client: PrefectClient, run: FlowRun) -> bool:
    wanted = {
        "occurred": {"since": (now() - SILENCE).isoformat(), "until": (now() + SILENCE).isoformat()},
        "event": {"name": ["prefect.flow-run.heartbeat"]},
        "resource": {"id": [f"prefect.flow-run.{run.id}"]},
    }
    return bool((await client.read_events(EventFilter.model_validate(wanted), limit=1)).events)
