"""Each step as a named Prefect task run, with an edge from every step that it waited for."""

import functools
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from prefect import State, Task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectConcurrentFuture

from hightide.cloud.errors import Transient
from hightide.lifecycle.steps import RETRIES, Result, Step, failure
from hightide.resources.loop import Outcome


async def _is_transient(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, Transient)


async def _perform(key: str, action: Callable[[], Awaitable[Outcome]]) -> Outcome:
    return await action()


@functools.cache
def _task_for(kind: str, pause: float) -> Task[..., Any]:
    return Task(
        _perform,
        name=kind,
        task_run_name="{key}",
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=RETRIES,
        retry_delay_seconds=pause,
        retry_condition_fn=_is_transient,
    )


def _edge_from(state: State[Any]) -> object:
    """A state draws the same edge, but Prefect then searches all its fields twice, which doubles a task's cost."""
    done: Future[Any] = Future()
    done.set_result(state)
    run_id = state.state_details.task_run_id
    return run_id and PrefectConcurrentFuture(run_id, done)


async def launch_as_task(step: Step, upstream: list[Result], pause: float) -> Result:
    # Prefect would not start a task after a failed one; whether it may is already decided.
    edges = [result.handle for result in upstream if result.ok and result.handle]
    state = await _task_for(step.key.partition("/")[0], pause)(step.key, step.action, wait_for=edges, return_state=True)
    value = await state.aresult(raise_on_failure=False)
    return Result(value, handle=_edge_from(state)) if state.is_completed() else failure(value)
