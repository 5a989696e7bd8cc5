from typing import Any

from prefect import State, flow

from hightide.lifecycle import closing
from hightide.tasks.phases import perform_phase


@flow(name="close")
async def close(config: str, window: str, booking: str, sandbox: bool = False) -> State[Any]:
    """Delete the window's pools, then the cluster unless it is needed. `hightide schedule` creates these runs."""
    return await perform_phase(config, window, booking, sandbox, closing.close, closes=True)
