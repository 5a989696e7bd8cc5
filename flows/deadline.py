from prefect import flow


@flow(name="deadline")
async def deadline() -> None:
    """A timer, which no worker runs: the server alerts when one of its runs turns Late without being cancelled."""
