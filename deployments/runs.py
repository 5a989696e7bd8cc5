"""The Prefect runs of a cluster's windows, which follow from its record."""

import asyncio
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any
from uuid import NAMESPACE_OID, UUID, uuid5

import httpx
import tenacity
from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Scheduled

from hightide.cloud.errors import HightideError
from hightide.deployments import clusters
from hightide.session import Session
from hightide.state.stored import now
from hightide.state.windows import WindowRecord
from hightide.tasks import alerts
from hightide.tasks.flow_runs import run_name, run_tags
from hightide.windows.booking import settle
from hightide.windows.timetable import (
    DEADLINE,
    NOT_READY,
    OVERDUE,
    SILENT,
    Existing,
    RunChange,
    Wanted,
    run_changes,
    wanted_runs,
)

log = logging.getLogger("hightide")

PHASE_TAG = "hightide-phase"
ALERT_TAG = "hightide-alert:"
"""With a block's name, on a deadline: the server alerts through that block if the run turns Late."""
NOTIFY_TAG = "hightide-notify:"
"""With a block's name, on a phase: it knows whom to alert even if it cannot read the state bucket."""
RESTARTING = "Restarting"
RESTARTS_WITHIN = timedelta(hours=6)
_NOT_NEEDED = "No longer needed."
_DEADLINES = {
    NOT_READY: "not ready in time after the start",
    OVERDUE: "teardown overdue",
    SILENT: "the watch is silent",
}


def booking_tag(window: WindowRecord) -> str:
    return f"hightide-booking:{window.booking}"


def blocks_of(tags: Sequence[str]) -> list[str]:
    return [tag.removeprefix(NOTIFY_TAG) for tag in tags if tag.startswith(NOTIFY_TAG)]


async def deployment_of(client: PrefectClient, flow_name: str) -> DeploymentResponse:
    try:
        return await client.read_deployment_by_name(f"{flow_name}/hightide")
    except ObjectNotFound:
        raise HightideError(
            f"{flow_name}/hightide is not deployed; run `hightide serve` or `hightide deploy`."
        ) from None


# SQLite answers 503 while it is locked; the idempotency key makes asking again safe.
@tenacity.retry(
    retry=tenacity.retry_if_exception_type(httpx.HTTPError),
    wait=tenacity.wait_exponential(0.5, 5),
    stop=tenacity.stop_after_attempt(5),
    reraise=True,
)
async def create_run(client: PrefectClient, deployment: UUID, when: datetime, key: str | None, **fields: Any) -> UUID:
    """Create a run of a deployment. Unlike one from a schedule, it exists at once and survives a redeploy."""
    state: State[Any] = Scheduled(scheduled_time=max(when, now()))
    return (await client.create_flow_run_from_deployment(deployment, state=state, idempotency_key=key, **fields)).id


async def find_runs(client: PrefectClient, tags: Sequence[str], *states: str) -> list[FlowRun]:
    """List the runs that have any of these tags, in any of these states if some are given."""
    in_state = {"state": {"type": {"any_": list(states)}}} if states else {}
    wanted = FlowRunFilter.model_validate({"tags": {"any_": list(tags)}} | in_state)
    found: list[FlowRun] = []
    while tags and (page := await client.read_flow_runs(flow_run_filter=wanted, offset=len(found), limit=200)):
        found += page
        if len(page) < 200:
            break
    return found


async def restarts_of(client: PrefectClient, run: FlowRun) -> int:
    states = await client.read_flow_run_states(run.id)
    return sum(state.name == RESTARTING and now() - state.timestamp < RESTARTS_WITHIN for state in states)


async def restart(client: PrefectClient, run: FlowRun, when: datetime, abandoned: bool) -> None:
    """Start a run again. One that failed has said so itself; for one that was `abandoned`, alert."""
    was = run.state_name
    log.warning("Restarting %s, which was left %s.", run.name, was)
    again: State[Any] = Scheduled(scheduled_time=when, name=RESTARTING)
    await client.set_flow_run_state(run.id, again, force=True)
    if abandoned:
        with suppress(HightideError):
            text = f"Its run was left {was}, with work still to do. It is being started again."
            await alerts.send(blocks_of(run.tags), f"hightide {run.name}: restarted", text)


async def sync_runs(session: Session, adopt: bool = False) -> None:
    """Make the server's runs match the record: create the missing, move and restart others, and cancel the surplus.

    Unless it is to `adopt` the cluster, it leaves alone a server that has never run its windows, such as a laptop's.
    """
    record, cluster_tag = await session.read(), clusters.tag_of(session)
    async with get_client() as client:
        of_any_window = [cluster_tag, *map(booking_tag, record.windows.values())]
        runs = await find_runs(client, of_any_window, "SCHEDULED")
        runs += await find_runs(client, list(map(booking_tag, record.unfinished)))
        if not (adopt or runs or await clusters.is_known(session)):
            return
        # After the runs, or those of a window that is being booked this moment would look like a surplus.
        record = await session.commit(partial(settle, pools=None, now=now()))
        if record.unfinished:
            await clusters.remember(session)
        await _Sync(client, session, {run.idempotency_key or str(run.id): run for run in runs}).apply()
        if not record.unfinished:
            await clusters.forget(clusters.name_of(session))


async def try_to_sync(session: Session) -> bool:
    """Sync the runs, and return whether that worked. `revive` repeats it, so a failure need not stop the caller."""
    try:
        await sync_runs(session)
    except Exception as error:
        log.warning("Prefect's runs could not be brought up to date: %s", error)
        return False
    return True


class _Sync:
    def __init__(self, client: PrefectClient, session: Session, runs: dict[str, FlowRun]) -> None:
        self._client, self._session, self._runs = client, session, runs
        self._wanted = wanted_runs(session.state.record, now())
        self._deployments: dict[str, DeploymentResponse] = {}

    async def apply(self) -> None:
        flows = list({run.phase.flow for run in self._wanted.values()})
        found = await asyncio.gather(*(deployment_of(self._client, flow) for flow in flows))
        self._deployments = dict(zip(flows, found, strict=True))
        existing = {key: await self._describe(key, run) for key, run in self._runs.items()}
        for change in run_changes(self._wanted, existing, now()):
            # Another run may be making the same change.
            with suppress(ObjectNotFound):
                await self._change(change, existing.get(change.key))

    async def _describe(self, key: str, run: FlowRun) -> Existing:
        assert run.state is not None
        wanted, time = self._wanted.get(key), run.state.state_details.scheduled_time or run.state.timestamp
        is_outdated = wanted is not None and self._is_outdated(run, wanted)
        if run.state.is_scheduled():
            return Existing("restarting" if run.state.name == RESTARTING else "scheduled", time, 0, is_outdated)
        if not run.state.is_final():
            return Existing("active", time)
        return Existing(
            "ended", time, await restarts_of(self._client, run) if wanted and wanted.is_due else 0, is_outdated
        )

    def _is_outdated(self, run: FlowRun, wanted: Wanted) -> bool:
        """A run keeps the work pool that its deployment had when the run was created."""
        fields = self._fields(wanted)
        has_moved = run.work_pool_name != self._deployments[wanted.phase.flow].work_pool_name
        credentials = fields["parameters"].get("credentials")
        ours = {tag for tag in run.tags if tag.startswith("hightide-")}
        return (
            has_moved
            or bool(credentials and credentials != run.parameters.get("credentials"))
            or ours != {tag for tag in fields["tags"] if tag.startswith("hightide-")}
        )

    def _fields(self, wanted: Wanted) -> dict[str, Any]:
        session, window, phase = self._session, wanted.window, wanted.phase
        simulated, name = session.cloud.connection.simulated, session.config.name
        tags = [clusters.tag_of(session), booking_tag(window), *run_tags(simulated)]
        if phase.flow == DEADLINE:
            return {
                "name": run_name(f"hightide {name}, window {window.id}: {_DEADLINES[phase.name]}", simulated),
                "parameters": {},
                "tags": [*tags, phase.name, *(ALERT_TAG + block for block in window.terms.notify)],
            }
        return {
            "name": run_name(f"{name} {window.id} {phase.name}", simulated),
            "parameters": {**clusters.parameters_of(session, window), "window": window.id, "booking": window.booking},
            "tags": [*tags, PHASE_TAG, *(NOTIFY_TAG + block for block in window.terms.notify)],
        }

    async def _change(self, change: RunChange, existing: Existing | None) -> None:
        client, run = self._client, self._runs.get(change.key)
        if run is None or change.verb == "recreate":
            if run:
                # This frees its idempotency key.
                await client.delete_flow_run(run.id)
            wanted = self._wanted[change.key]
            deployment = self._deployments[wanted.phase.flow].id
            await create_run(client, deployment, change.time, change.key, **self._fields(wanted))
        elif change.verb == "restart":
            assert run.state and existing
            is_cut_short = run.state.is_crashed() or (run.state.is_cancelled() and run.state.message != _NOT_NEEDED)
            await restart(client, run, change.time, abandoned=is_cut_short and not existing.restarts)
        else:
            state: State[Any] = (
                Scheduled(scheduled_time=change.time) if change.verb == "move" else Cancelled(message=_NOT_NEEDED)
            )
            await client.set_flow_run_state(run.id, state, force=True)


async def schedule_batch_job(when: datetime, parameters: dict[str, Any]) -> UUID:
    """Create a run of the Batch flow. Asking again gives the same run."""
    key = uuid5(NAMESPACE_OID, json.dumps([when.timestamp(), parameters], sort_keys=True))
    name, tags = run_name(f"{parameters['name']} batch", parameters["sandbox"]), run_tags(parameters["sandbox"])
    async with get_client() as client:
        deployment = await deployment_of(client, "batch")
        run_id = await create_run(client, deployment.id, when, str(key), name=name, parameters=parameters, tags=tags)
        # A key finds its run even after that was cancelled.
        if (state := (await client.read_flow_run(run_id)).state) and state.is_final():
            await client.set_flow_run_state(run_id, Scheduled(scheduled_time=when), force=True)
    return run_id
