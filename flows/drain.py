from typing import Any

from prefect import State, flow

from hightide.lifecycle import drain as draining
from hightide.tasks.phases import perform_phase


@flow(name="drain")
async def drain(config: str, window: str, booking: str, sandbox: bool = False) -> State[Any]:
    """Stop admitting work, give notice, then evict. `hightide schedule` creates these runs."""
    return await perform_phase(config, window, booking, sandbox, draining.drain)
