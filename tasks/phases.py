"""What every phase's flow does around its work."""

from collections.abc import Awaitable, Callable
from typing import Any

from prefect import State

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError
from hightide.lifecycle.ledger import ledger_of
from hightide.lifecycle.phase import NothingToDo, WindowRun
from hightide.lifecycle.run import Run
from hightide.lifecycle.summary import Summary
from hightide.lifecycle.windows import book
from hightide.spec.config import Config
from hightide.tasks import alerts, runs
from hightide.tasks.artifacts import publish_ledger
from hightide.tasks.session import perform


async def perform_phase(
    config: str,
    window: str,
    booking: str,
    sandbox: bool,
    work: Callable[[WindowRun], Awaitable[Summary]],
    closes: bool = False,
) -> State[Any]:
    async def notify(config: Config, kind: str, subject: str, text: str) -> None:
        if kind in ("ready", "repaired"):
            await runs.cancel_runs(runs.booking_tag(booking), runs.NOT_READY)
        await alerts.send(config, subject, text)

    async def in_window(run: Run) -> Summary:
        run.notify = notify
        phase = None
        try:
            phase = await WindowRun.of(run, window, booking)
            summary = await work(phase)
        except NothingToDo as reason:
            summary = Summary(status="skipped", notes=[str(reason)])
        except HightideError as error:
            if phase and phase.window.state != "closing":
                await phase.alert("error", "failed", str(error), str(error)[:80])
            raise
        finally:
            if closes:
                await after_close(run, window, sandbox)
        latest = run.state.record.windows.get(window)
        if latest is None or latest.booking != booking or not latest.stands:
            for deadline in runs.NOT_READY, runs.OVERDUE:
                await runs.cancel_runs(runs.booking_tag(booking), deadline)
        return summary

    return await perform(config, sandbox, in_window, is_phase=True)


async def after_close(run: Run, window: str, sandbox: bool) -> None:
    """Leaves the ledger, and books a recurrence's next windows, however this one ended."""
    windows = (await run.read()).windows
    if this := windows.get(window):
        await publish_ledger(run.config.name, ledger_of(this), sandbox)
    later = [one for one in windows.values() if this and one.recurring and one.start > this.start]
    newest = max(later, key=lambda one: one.start, default=this)
    if newest is None or not newest.recurring or newest.state == "cancelled":
        return
    config = await in_thread(run.state.frozen, newest.id)
    run.use(config or run.config)
    for one in (await book(run, top_up=True))[0]:
        if one.start > newest.start:
            await runs.create_runs(run, one, sandbox)
