from typing import Any

from prefect import State, flow

from hightide.lifecycle import bring_up
from hightide.tasks.session import perform


@flow(name="validate")
async def validate(config: str, sandbox: bool = False) -> State[Any]:
    """Check every slice and volume of a running cluster again. Busy slices are skipped.

    Args:
        config: A gs:// URI, the name of a bundled configuration, or YAML text.
        sandbox: Run against the worker's local sandbox instead of Google Cloud.
    """
    return await perform(config, sandbox, bring_up.validate)
