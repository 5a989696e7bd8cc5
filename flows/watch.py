from typing import Any

from prefect import State, flow

from hightide.lifecycle import watch as watching
from hightide.tasks.phases import perform_phase


@flow(name="watch")
async def watch(config: str, window: str, booking: str, sandbox: bool = False) -> State[Any]:
    """Repair dead slices until the drain. `hightide schedule` creates these runs."""
    return await perform_phase(config, window, booking, sandbox, watching.watch)
