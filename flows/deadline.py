"""The timer behind the alerts that need no worker."""

from prefect import flow


@flow(name="deadline")
async def deadline() -> None:
    """Created by hightide as a timer, which no worker runs. The server alerts if a run turns Late uncancelled."""
