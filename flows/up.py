from typing import Any

from prefect import State, flow

from hightide.lifecycle import bring_up
from hightide.tasks.session import perform


@flow(name="up")
async def up(
    config: str,
    sandbox: bool = False,
    replace: list[str] | None = None,
    evict: bool = False,
    cloud_only: bool = False,
    skip_preflight: bool = False,
) -> State[Any]:
    """Bring a cluster up and validate it.

    Args:
        config: A gs:// URI, the name of a bundled configuration, or YAML text.
        sandbox: Run against the worker's local sandbox instead of Google Cloud.
        replace: Resources to delete and create again.
        evict: Allow changes that stop running pods.
        cloud_only: Create Google's resources only: nothing in Kubernetes, and no checks.
        skip_preflight: Go on without preflight.
    """
    return await perform(
        config, sandbox, lambda run: bring_up.up(run, replace or (), evict, cloud_only, skip_preflight)
    )
