"""Restarting the phases of a dead worker."""

from prefect import flow

from hightide.deployments.runs import revive_runs


@flow(name="revive")
async def revive() -> list[str]:
    """Run by hightide every two minutes. Restarts the phases of windows that a dead worker left behind."""
    return await revive_runs()
