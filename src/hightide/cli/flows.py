"""Running a flow in this process, with its progress on the terminal."""

import asyncio
import importlib
import os
from typing import Any

from hightide.cli.output import stderr
from hightide.cli.progress import progress
from hightide.cloud.errors import HightideError
from hightide.lifecycle import tear_down
from hightide.lifecycle.run import Run
from hightide.lifecycle.steps import launch_directly
from hightide.lifecycle.summary import Summary
from hightide.local.server import NoServer, prefect_api


def hush_prefect() -> None:
    """Its log still goes to the server."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


def run_flow(name: str, run: Run, source: str, delete_data: bool = False, **parameters: Any) -> Summary:
    hush_prefect()
    with prefect_api(), progress() as run.report:
        from hightide.tasks.session import Invocation, TerminationSignal, flush_to_server, invocation

        flow, called = getattr(importlib.import_module(f"hightide.flows.{name}"), name), Invocation(run, delete_data)
        invocation.set(called)
        state = None
        try:
            # Pasted text may hold secrets, which a parameter would put in Prefect.
            shown = run.config.name if "\n" in source else source[:200]
            state = asyncio.run(flow(shown, run.cloud.connection.simulated, **parameters, return_state=True))
        except TerminationSignal as stop:
            raise SystemExit(128 + stop.signal) from None
        except Exception as error:
            if not (called.summary or called.error):
                raise NoServer(f"Prefect could not run the flow: {error}") from None
        finally:
            flush_to_server()
    if called.error:
        raise called.error
    if called.summary is None:
        raise HightideError(f"The run ended {state.name}: {state.message}" if state else "The run has no result.")
    return called.summary


def take_down(run: Run, source: str, delete_data: bool, evict: bool, use_prefect: bool = True) -> Summary:
    if use_prefect:
        try:
            return run_flow("down", run, source, delete_data, evict=evict)
        except NoServer as error:
            stderr.print(f"{error}\nGoing on without Prefect.", style="yellow")
    with progress() as run.report:
        run.launch = launch_directly
        return asyncio.run(tear_down.down(run, delete_data, evict))
