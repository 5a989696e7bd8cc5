"""Restarting the phases of a dead worker, and creating those that are missing."""

from prefect import flow

from hightide.deployments.revival import revive_runs, sync_clusters
from hightide.deployments.workers import publish_login


@flow(name="revive")
async def revive() -> list[str]:
    """Run by hightide every two minutes. Restarts dead phases, and makes every cluster's runs match its record."""
    await publish_login()
    revived = await revive_runs()
    await sync_clusters()
    return revived
