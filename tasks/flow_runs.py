"""How hightide's own flow runs are named, and the state that they end in."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from typing import Any, ParamSpec, TypeVar, cast

from prefect import State, get_client
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.states import Completed, Failed

from hightide.cloud.connection import Connection
from hightide.cloud.errors import HightideError
from hightide.reporting.summary import RunFailed, Summary
from hightide.sandbox.client import SandboxError
from hightide.session import Session
from hightide.spec.loading import Source
from hightide.spec.problems import InputError
from hightide.tasks.artifacts import keeping_status
from hightide.tasks.logs import log
from hightide.tasks.session import new_session
from hightide.windows.phase import NothingToDo

P = ParamSpec("P")
R = TypeVar("R")

SANDBOX_TAG = "sandbox"
_LONGEST_MESSAGE = 2000


def run_name(name: str, simulated: bool) -> str:
    return f"sandbox: {name}" if simulated else name


def run_tags(simulated: bool) -> list[str]:
    return [SANDBOX_TAG] if simulated else []


async def name_run(name: str, connection: Connection, parameters: dict[str, Any] | None = None) -> None:
    """Name the current flow run for its cluster or job, and tag it if it is in the sandbox."""
    context = FlowRunContext.get()
    assert context and context.flow and context.flow_run
    run = context.flow_run
    run.name, run.tags = (
        run_name(f"{name} {context.flow.name}", connection.simulated),
        [*{*run.tags, *run_tags(connection.simulated)}],
    )
    async with get_client() as client:
        await client.update_flow_run(run.id, name=run.name, tags=run.tags, parameters=parameters)


@asynccontextmanager
async def flow_session(
    config: str, sandbox: bool, credentials: str | None, window: Mapping[str, str] | None = None
) -> AsyncIterator[Session]:
    """Open a session, and name the flow run for its cluster."""
    session = await new_session(Source(config, window=window or {}), sandbox, credentials)
    await name_run(session.config.name, session.cloud.connection)
    async with keeping_status(session):
        yield session


def final_state() -> Callable[[Callable[P, Awaitable[R]]], Callable[P, Coroutine[Any, Any, R]]]:
    """Have a flow end in the state that its summary calls for, and explain its errors without a traceback.

    The flow's caller gets the summary. If that says failed, degraded or incomplete, RunFailed is raised with it.
    """

    def decorate(function: Callable[P, Awaitable[R]]) -> Callable[P, Coroutine[Any, Any, R]]:
        @functools.wraps(function)
        async def with_state(*arguments: P.args, **keywords: P.kwargs) -> R:
            try:
                result = await function(*arguments, **keywords)
                state = _state_of(result) if isinstance(result, Summary) else result
            except NothingToDo as reason:
                state = _state_of(Summary(status="skipped", notes=[str(reason)]))
            except (HightideError, InputError, SandboxError) as error:
                state = _failure(error)
            # Prefect hands the caller a state's data.
            return cast(R, state)

        return with_state

    return decorate


def _state_of(summary: Summary) -> State[Any]:
    if summary.exit_status:
        return _failure(
            RunFailed(summary),
            name="Degraded" if summary.exit_status == 3 and summary.status != "incomplete" else "Failed",
        )
    message = " ".join([f"{summary.status.capitalize()}.", *summary.notes])
    return Completed(message=message[:_LONGEST_MESSAGE], data=summary)


def _failure(error: Exception, name: str = "Failed") -> State[Any]:
    # The UI shows a state's message as one paragraph, and each entry of the log on a line of its own.
    for line in str(error).splitlines():
        log.error("%s", line, extra={"ends_the_run": True})
    return Failed(message=str(error)[:_LONGEST_MESSAGE], data=error, name=name)


def flush_to_server() -> None:
    """Send the queued logs and events. Left to the exit, this would retry for a minute if the server had stopped."""
    for worker in APILogWorker, EventsWorker:
        worker.drain_all(timeout=10)
