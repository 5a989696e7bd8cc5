from typing import Any

from prefect import State, flow

from hightide.lifecycle import tear_down
from hightide.tasks.session import invocation, perform


@flow(name="down")
async def down(config: str, sandbox: bool = False, evict: bool = False) -> State[Any]:
    """Take a cluster down, keeping its data.

    Args:
        config: A gs:// URI, the name of a bundled configuration, or YAML text.
        sandbox: Run against the worker's local sandbox instead of Google Cloud.
        evict: Go on although pods are running, or the cluster cannot be asked.
    """
    called = invocation.get()
    return await perform(config, sandbox, lambda run: tear_down.down(run, bool(called and called.delete_data), evict))
