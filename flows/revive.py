from prefect import flow

from hightide.tasks.runs import revive_runs


@flow(name="revive")
async def revive() -> list[str]:
    """Restart the phases that a dead worker left behind."""
    return await revive_runs()
