"""`demo --window`: a real Prefect server and worker run a short window, and one slice loses a host."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from pathlib import Path

from hightide.cli.output import print_json, stderr, stdout, text
from hightide.cli.window import show_report, show_timetable, write_page
from hightide.cloud.errors import HightideError
from hightide.flows.schedule import book_window
from hightide.local.files import home
from hightide.local.worker import serve
from hightide.reporting.events import happenings
from hightide.reporting.ledger import read_report
from hightide.reporting.summary import RunFailed, Schedule
from hightide.sandbox.client import Sandbox
from hightide.session import Session, connect
from hightide.spec.config import Config
from hightide.spec.loading import Source, as_data, bundled, load
from hightide.spec.values import Json
from hightide.state.record import Record
from hightide.state.stored import now

STAGING = timedelta(seconds=50)
_LENGTH = timedelta(seconds=170)
_PATIENCE = timedelta(minutes=6)


def demo_config(start: datetime, end: datetime, window: Json, **keys: object) -> Config:
    data = as_data(load(Source(str(bundled()["window"]))).config)
    times = {"start": start.replace(microsecond=0), "end": end.replace(microsecond=0), "price_per_chip_hour": 8.4}
    # Two hosts a slice keep real JAX quick on a laptop.
    pools = [pool | {"topology": "2x2x2", "count": 2} for pool in data["pools"]]
    return Config.model_validate(data | {"pools": pools, "window": times | window} | keys)


@asynccontextmanager
async def serving() -> AsyncIterator[None]:
    is_ready = asyncio.Event()
    with (home() / "worker.log").open("wb") as log:
        worker = asyncio.create_task(serve(lambda _: is_ready.set(), log))
        try:
            await asyncio.wait([worker, asyncio.create_task(is_ready.wait())], return_when=asyncio.FIRST_COMPLETED)
            yield
        finally:
            worker.cancel()
            await asyncio.gather(worker, return_exceptions=True)


async def book(config: Config, replace: str | None = None) -> Schedule:
    booked = await book_window(Session(config, connect(sandbox=True)), replace=replace)
    if booked.exit_status:
        raise RunFailed(booked)
    return booked


def say(what: str) -> None:
    stderr.print(text(f"{now():%H:%M:%S}  {what}"), style="bold")


def break_a_host(sandbox: Sandbox, node_pool: str) -> None:
    say(f"the demo breaks a host of {node_pool}")
    sandbox.play({"hosts": [{"pool": node_pool, "host": 1, "fault": "not-ready", "times": 1}]})


class Narrator:
    """Prints what happens to the cluster's windows, slices and jobs."""

    def __init__(self, config: Config) -> None:
        self.session, self._told = Session(config, connect(sandbox=True)), Record()

    async def until(self, what: str, condition: Callable[[Record], object]) -> Record:
        deadline = now() + _PATIENCE
        while now() < deadline:
            record = await self.session.read()
            for subject, name, state, details in happenings(self._told, record):
                step = f" at step {details['step']}" if details.get("step") else ""
                detail = f": {details['detail']}" if details.get("detail") else ""
                stderr.print(text(f"{now():%H:%M:%S}  {subject} {name}: {state}{step}{detail}"))
            self._told = record
            if condition(record):
                return record
            await asyncio.sleep(0.5)
        raise HightideError(f"The demo has waited {_PATIENCE.seconds // 60} minutes in vain for {what}.")

    async def report(self, html: Path, as_json: bool) -> None:
        report = await read_report(self.session)
        show_report(report, stderr if as_json else stdout)
        write_page(report, html)
        if as_json:
            print_json(report)


async def play_window(sandbox: Sandbox, html: Path, as_json: bool) -> int:
    async with serving():
        start, terms = now() + STAGING, {"drain_before": "22s", "close_before": "12s", "repair": {"grace": "5m"}}
        config = demo_config(start, start + _LENGTH, terms)
        booked, narrator = await book(config), Narrator(config)
        show_timetable(booked, stderr if as_json else stdout)
        stderr.print()
        key = booked.windows[0].id
        record = await narrator.until(
            "the slices", lambda record: record.windows[key].was_ready or not record.unfinished
        )
        later = now() + timedelta(seconds=15)
        await narrator.until("time to pass", lambda _: now() >= later)
        break_a_host(sandbox, list(record.windows[key].slices)[-1])
        window = (await narrator.until("the close", lambda record: not record.unfinished)).windows[key]
    await narrator.report(html, as_json)
    return 0 if window.state == "closed" and window.alerted.get("health") == "repaired" else 1
