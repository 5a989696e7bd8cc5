"""How a scheduled run finds its cluster, and whom it alerts."""

import re
from collections.abc import Sequence
from contextlib import suppress

from prefect.client.orchestration import get_client
from prefect.runtime import flow_run

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError
from hightide.cloud.google import Google
from hightide.cloud.storage import Storage
from hightide.deployments.runs import RESTARTS_WITHIN, blocks_of
from hightide.session import Session
from hightide.spec.loading import Source
from hightide.state.store import State
from hightide.state.stored import now
from hightide.tasks import alerts
from hightide.tasks.session import connector, guarded_session, new_session

_FROZEN = re.compile(
    r"gs://(?P<bucket>[^/]+)/hightide/(?P<project>[^/]+)/(?P<name>[^/]+)/windows/(?P<file>[^/]+)\.json"
)


async def phase_session(config: str, sandbox: bool, credentials: str | None) -> Session:
    """Open a session whose alerts go to notification blocks. A frozen configuration is read as it was stored."""
    if (place := _FROZEN.fullmatch(config.strip())) is None:
        return await new_session(Source(config), sandbox, credentials, _notify)
    connection = await in_thread(await connector(sandbox, credentials))

    def open_it() -> Session:
        state = State(connection, Storage(Google(connection), None), place["bucket"], place["project"], place["name"])
        if (found := state.frozen(place["file"]) or state.recorded_config()) is None:
            raise HightideError(
                f"{config} is gone, and so is the record. If {place['name']} is still up, run `down` with its file."
            )
        return guarded_session(found, connection, _notify)

    return await in_thread(open_it)


async def _notify(blocks: Sequence[str], kind: str, subject: str, text: str) -> None:
    await alerts.send(blocks, subject, text)


async def alert_failure(error: Exception, blocks: Sequence[str]) -> None:
    """Alert that this run has failed, unless it failed in the same way before. It needs no state bucket."""
    text = str(error) if isinstance(error, HightideError) else f"{type(error).__name__}: {error}"
    with suppress(Exception):
        async with get_client() as client:
            for state in await client.read_flow_run_states(flow_run.id):
                is_recent = now() - state.timestamp < RESTARTS_WITHIN
                if state.is_failed() and is_recent and str(error)[:80] in (state.message or ""):
                    return
    with suppress(HightideError):
        advice = "It is tried again for as long as it has work to do."
        await alerts.send(blocks or blocks_of(flow_run.tags), f"hightide {flow_run.name}: failed", f"{text}\n{advice}")
