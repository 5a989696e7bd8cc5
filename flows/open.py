from typing import Any

from prefect import State, flow

from hightide.lifecycle import opening
from hightide.tasks.phases import perform_phase


@flow(name="open")
async def open_window(config: str, window: str, booking: str, sandbox: bool = False) -> State[Any]:
    """Wait for capacity, fill the pools and release each slice. `hightide schedule` creates these runs."""
    return await perform_phase(config, window, booking, sandbox, opening.open_window)
