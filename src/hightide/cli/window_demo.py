"""`demo --window`: a real Prefect server and worker run a short window, and one slice loses a host."""

import asyncio
from datetime import timedelta
from pathlib import Path

from hightide.cli.output import print_json, show_summary, stderr, stdout, text
from hightide.cli.window import show_report, show_timetable, write_page
from hightide.flows.schedule import book_window
from hightide.local.files import home
from hightide.local.worker import serve
from hightide.reporting.ledger import read_report
from hightide.sandbox.client import Sandbox
from hightide.session import Session, connect
from hightide.spec.config import Config
from hightide.spec.loading import Source, as_data, bundled, load
from hightide.state.record import WindowRecord, now

_STAGING, _LENGTH = timedelta(seconds=50), timedelta(seconds=170)


def _config() -> Config:
    start = (now() + _STAGING).replace(microsecond=0)
    data = as_data(load(Source(str(bundled()["window"]))).config)
    window = {"start": start, "end": start + _LENGTH, "drain_before": "22s", "close_before": "12s"}
    # Two hosts a slice keep real JAX quick on a laptop.
    pools = [pool | {"topology": "2x2x2", "count": 2} for pool in data["pools"]]
    return Config.model_validate(
        data | {"pools": pools, "window": window | {"price_per_chip_hour": 8.4, "repair": {"grace": "5m"}}}
    )


def play_window(sandbox: Sandbox, html: Path, as_json: bool) -> int:
    return asyncio.run(_play(sandbox, html, as_json))


async def _play(sandbox: Sandbox, html: Path, as_json: bool) -> int:
    console, serving = stderr if as_json else stdout, asyncio.Event()
    with (home() / "worker.log").open("wb") as log:
        worker = asyncio.create_task(serve(lambda _: serving.set(), log))
        try:
            await asyncio.wait([worker, asyncio.create_task(serving.wait())], return_when=asyncio.FIRST_COMPLETED)
            session = Session(_config(), connect(sandbox=True))
            booked = await book_window(session)
            if booked.exit_status:
                show_summary(session.config.name, booked, console)
                return booked.exit_status
            show_timetable(booked, console)
            console.print()
            window = await _follow(session, sandbox, booked.windows[0].id)
        finally:
            worker.cancel()
            await asyncio.gather(worker, return_exceptions=True)
    report = await read_report(session, window.id)
    show_report(report, console)
    write_page(report, html)
    if as_json:
        print_json(report)
    return 0 if window.state == "closed" and window.alerted.get("health") == "repaired" else 1


async def _follow(session: Session, sandbox: Sandbox, window_id: str) -> WindowRecord:
    state, shown, break_at = "", 0, None
    while True:
        window = (await session.read()).windows[window_id]
        for event in window.timeline[shown:]:
            stderr.print(
                text(f"{event.time:%H:%M:%S}  {event.slice}: {event.state}{': ' * bool(event.detail)}{event.detail}")
            )
        if window.state != state:
            stderr.print(f"{now():%H:%M:%S}  the window is {window.state}", style="bold")
        state, shown = window.state, len(window.timeline)
        if not window.is_unfinished or now() > window.end + timedelta(minutes=3):
            return window
        if window.alerted.get("health") == "ready" and break_at is None:
            break_at = now() + timedelta(seconds=15)
        if break_at and now() >= break_at:
            victim, break_at = list(window.slices)[-1], window.end + timedelta(days=1)
            stderr.print(f"{now():%H:%M:%S}  the demo breaks a host of {victim}", style="bold")
            sandbox.play({"hosts": [{"pool": victim, "host": 1, "fault": "not-ready", "times": 1}]})
        await asyncio.sleep(1)
