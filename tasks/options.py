"""The options that all of hightide's tasks share."""

from typing import Any

from prefect import State
from prefect.cache_policies import NO_CACHE

from hightide.cloud.errors import Transient

RETRY_DELAY_SECONDS = 15


async def _is_transient(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, Transient)


IDEMPOTENT: dict[str, Any] = {
    # A task reads the cloud each time, so an earlier result says nothing, whatever the flow's own settings.
    "cache_policy": NO_CACHE,
    "persist_result": False,
    "retries": 3,
    "retry_delay_seconds": RETRY_DELAY_SECONDS,
    "retry_condition_fn": _is_transient,
}
