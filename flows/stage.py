from typing import Any

from prefect import State, flow

from hightide.lifecycle import opening
from hightide.tasks.phases import perform_phase


@flow(name="stage")
async def stage(config: str, window: str, booking: str, sandbox: bool = False) -> State[Any]:
    """Create all that needs no accelerator. `hightide schedule` creates these runs."""
    return await perform_phase(config, window, booking, sandbox, opening.stage)
