"""What every flow does around its work: connect, log, leave a summary and end in the right state."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from prefect import State, get_run_logger
from prefect.events.worker import EventsWorker
from prefect.exceptions import TerminationSignal as TerminationSignal
from prefect.logging.handlers import APILogWorker
from prefect.runtime import flow_run
from prefect.states import Completed, Crashed, Failed

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError, Transient
from hightide.lifecycle.connect import open_run, read_config
from hightide.lifecycle.run import Run
from hightide.lifecycle.summary import Summary
from hightide.sandbox.client import SandboxError
from hightide.spec.loading import Source
from hightide.spec.problems import InputError
from hightide.tasks.artifacts import publish_summary
from hightide.tasks.steps import launch_as_task


@dataclass
class Invocation:
    """A flow called by the command line, which has read the configuration and shows the progress."""

    run: Run
    delete_data: bool = False
    """Deliberately not a parameter of any deployment."""
    summary: Summary | None = None
    error: Exception | None = None


invocation: ContextVar[Invocation | None] = ContextVar("invocation", default=None)


async def perform(
    config: str, sandbox: bool, work: Callable[[Run], Awaitable[Summary]], is_phase: bool = False
) -> State[Any]:
    called, logger = invocation.get(), get_run_logger()
    try:
        with _logging_to(logger, logging.WARNING if called else logging.INFO):
            run = called.run if called else await in_thread(_open, config, sandbox)
            run.launch = launch_as_task
            summary = await work(run)
    except (HightideError, InputError, SandboxError) as error:
        if called:
            called.error = error
        # A phase that has crashed is restarted, by which time Google may answer again.
        return (Crashed if is_phase and isinstance(error, Transient) else Failed)(message=str(error))
    if called:
        called.summary = summary
    await publish_summary(run.config.name, flow_run.flow_name, summary, sandbox)
    if summary.exit_status:
        return Failed(
            name="Degraded" if summary.status == "degraded" else "Failed", message="\n".join(summary.problems)[:2000]
        )
    return Completed(message=" ".join([f"{summary.status.capitalize()}.", *summary.notes])[:2000])


def flush_to_server() -> None:
    """Left to the process's exit, this would retry for over a minute against a local server that has stopped."""
    for worker in APILogWorker, EventsWorker:
        worker.drain_all(timeout=10)


def _open(config: str, sandbox: bool) -> Run:
    loaded = read_config(Source(config), sandbox)
    for warning in loaded.warnings:
        logging.getLogger("hightide").warning("%s", warning)
    return open_run(loaded.config, sandbox)


@contextmanager
def _logging_to(run_logger: Any, level: int) -> Iterator[None]:
    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            run_logger.log(record.levelno, "%s", record.getMessage())

    ours, handler = logging.getLogger("hightide"), Forward()
    before = ours.level, ours.propagate
    ours.addHandler(handler)
    ours.setLevel(level)
    ours.propagate = False
    try:
        yield
    finally:
        ours.removeHandler(handler)
        ours.level, ours.propagate = before
