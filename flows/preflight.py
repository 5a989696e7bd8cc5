from typing import Any

from prefect import State, flow

from hightide.lifecycle import opening
from hightide.tasks.phases import perform_phase


@flow(name="preflight")
async def preflight(config: str, window: str, booking: str, sandbox: bool = False) -> State[Any]:
    """Repeat preflight as the worker, and alert on what it finds. `hightide schedule` creates these runs."""
    return await perform_phase(config, window, booking, sandbox, opening.repeat_preflight)
