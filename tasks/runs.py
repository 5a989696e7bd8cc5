"""The Prefect runs of a window: creating, cancelling and reviving them."""

import asyncio
import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

import httpx
import tenacity
from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Failed, Scheduled

from hightide.cloud.errors import HightideError
from hightide.lifecycle.run import Run
from hightide.lifecycle.windows import settings_of, timetable
from hightide.state.record import WindowRecord, now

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
    flow_name: str, when: datetime, parameters: dict[str, Any], name: str, key: str, tags: Sequence[str] = ()
) -> UUID:
    """A run made directly, unlike one from a schedule, exists at once and survives a redeploy."""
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


async def create_runs(run: Run, window: WindowRecord, sandbox: bool) -> None:
    name, settings = run.config.name, settings_of(run.config)
    parameters = {
        "config": run.state.frozen_uri(window.id),
        "window": window.id,
        "booking": window.booking,
        "sandbox": sandbox,
    }
    # Last first: should this be cut short, no window opens that would not close.
    for phase in reversed(timetable(settings, window)):
        tags = [PHASE_TAG, booking_tag(window)]
        await schedule_run(
            phase.flow,
            phase.time,
            parameters,
            f"{name} {window.id} {phase.name}",
            f"{window.booking}-{phase.name}",
            tags,
        )
    # No worker ever takes these. Unless they are cancelled in time, the server marks them Late, and alerts.
    deadlines = {
        NOT_READY: (window.start + settings.alerts.not_ready_after, "not ready in time after the start"),
        OVERDUE: (window.end + settings.alerts.overdue_after, "teardown overdue"),
    }
    for tag, (when, text) in deadlines.items() if settings.alerts.notify else ():
        tags = [tag, booking_tag(window), *(ALERT_TAG + slug for slug in settings.alerts.notify)]
        await schedule_run(
            "deadline", when, {}, f"hightide {name}, window {window.id}: {text}", f"{window.booking}-{tag}", tags
        )


async def _find(client: PrefectClient, tags: list[str], *states: StateType) -> list[FlowRun]:
    wanted = FlowRunFilter.model_validate({"tags": {"all_": tags}, "state": {"type": {"any_": list(states)}}})
    found: list[FlowRun] = []
    while page := await client.read_flow_runs(flow_run_filter=wanted, offset=len(found), limit=200):
        found += page
    return found


async def cancel_runs(*tags: str) -> int:
    """Those that have begun find out from the record."""
    async with get_client() as client:
        waiting = await _find(client, list(tags), StateType.SCHEDULED)
        for one in waiting:
            await client.set_flow_run_state(one.id, Cancelled(message="No longer needed."), force=True)
        return len(waiting)


async def revive_runs() -> list[str]:
    """Prefect leaves the runs of a dead worker Pending or Running for ever. Every phase can safely start over."""
    async with get_client() as client:
        suspects = await _find(client, [PHASE_TAG], StateType.PENDING, StateType.RUNNING, StateType.CRASHED)
        revived = await asyncio.gather(*(_revive(client, one) for one in suspects))
        return [one.name for one, was in zip(suspects, revived, strict=True) if was]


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
    response = await client.request("POST", "/events/filter", json={"filter": wanted, "limit": 1})
    return bool(response.raise_for_status().json()["events"])
