"""Starts each task as soon as what it waits for has ended."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from graphlib import TopologicalSorter
from typing import Any, Self, TypeVar

import tenacity
from prefect import Task
from prefect.context import FlowRunContext
from prefect.utilities.annotations import quote

from hightide.cloud.errors import HightideError, LockLost, Transient
from hightide.planning.steps import Step
from hightide.reporting.summary import CheckFailed
from hightide.resources.base import Resource
from hightide.resources.loop import Outcome
from hightide.session import Session

T = TypeVar("T")
AsyncTask = Task[..., Coroutine[Any, Any, T]]
log = logging.getLogger("hightide")


async def run_task(
    task: AsyncTask[T], session: Session, *arguments: object, wait_for: Iterable[Outcome] = (), **options: object
) -> T:
    """Run a task in the current flow. Outside a flow, call its function with the same retries, and no server."""
    task = _at_speed(task, session.cloud.connection.speed)
    if FlowRunContext.get():
        # Unquoted, Prefect would search every field of a request for other tasks' results.
        return await task(session, *map(quote, arguments), wait_for=list(wait_for), **options)
    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(Transient),
        stop=tenacity.stop_after_attempt(task.retries + 1),
        wait=tenacity.wait_fixed(task.retry_delay_seconds if isinstance(task.retry_delay_seconds, float) else 0),
        reraise=True,
    )
    return await retrying(task.fn, session, *arguments, **options)


@functools.cache
def _at_speed(task: AsyncTask[T], speed: float) -> AsyncTask[T]:
    delay = task.retry_delay_seconds
    return task.with_options(retry_delay_seconds=delay / speed) if isinstance(delay, int | float) else task


class TaskGraph:
    """Collects task runs, and runs them all when its block ends. A failure blocks only the steps that need it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._steps: dict[str, tuple[Step | Resource, Callable[..., Awaitable[Outcome]]]] = {}
        self._runs: dict[str, asyncio.Task[Outcome]] = {}
        self.outcomes: dict[str, Outcome] = {}

    def map(self, task: AsyncTask[Outcome], steps: Iterable[Step | Resource], **options: Any) -> None:
        """Add a run of the task for each step. The options are the task's own keyword arguments."""
        for step in steps:
            self._steps[step.key] = step, functools.partial(run_task, task, self._session, step, **options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: object, *_: object) -> None:
        if error_type:
            return
        waits_for = {key: {*step.needs, *step.after} for key, (step, _) in self._steps.items()}
        if unknown := set[str]().union(*waits_for.values()) - waits_for.keys():
            raise ValueError(f"Steps wait for {', '.join(sorted(unknown))}, which no task was given.")
        # Steps in a cycle would wait for ever, holding the lock.
        TopologicalSorter(waits_for).prepare()
        for key in self._steps:
            self._session.report(key, "pending")
            self._runs[key] = asyncio.create_task(self._run(key))
        # Not asyncio.TaskGroup: before Python 3.13, a failure in one leaves an enclosing timeout unable to fire.
        try:
            self.outcomes = dict(zip(self._runs, await asyncio.gather(*self._runs.values()), strict=True))
        finally:
            if unfinished := [run for run in self._runs.values() if run.cancel()]:
                await asyncio.wait(unfinished, timeout=5)

    async def _run(self, key: str) -> Outcome:
        step, start = self._steps[key]
        upstream = {other: await self._runs[other] for other in (*step.needs, *step.after)}
        try:
            unmet = next((need for need in step.needs if not upstream[need].ok), None)
            outcome = Outcome("blocked", f"needs {unmet}") if unmet else await start(wait_for=upstream.values())
        except LockLost:
            raise
        except CheckFailed as failure:
            outcome = Outcome("failed", str(failure), failure.checks)
        except HightideError as error:
            outcome = Outcome("failed", str(error))
        except Exception as error:
            log.debug("%s failed", key, exc_info=True)
            outcome = Outcome("failed", f"{type(error).__name__}: {error}")
        self._session.report(key, outcome.state, outcome.detail)
        return outcome
