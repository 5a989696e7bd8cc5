"""Live progress per resource on a terminal, and plain lines anywhere else."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from hightide.cli.output import stderr, text

_ACTIVE = ("creating", "updating", "deleting", "checking", "waiting")
_MOST_ROWS = 16


class _Board:
    def __init__(self) -> None:
        self.states: dict[str, tuple[str, str]] = {}
        self.began: dict[str, float] = {}
        self.spinner = Spinner("dots")

    def report(self, key: str, state: str, detail: str) -> None:
        self.states[key] = state, detail
        if state in _ACTIVE:
            self.began.setdefault(key, time.monotonic())
        if state not in ("pending", "unchanged", "absent", "done") and not (state in _ACTIVE and stderr.is_terminal):
            took = (
                f" ({time.monotonic() - self.began.pop(key):.0f} s)"
                if key in self.began and state not in _ACTIVE
                else ""
            )
            stderr.print(
                Text.assemble(
                    text(state), " " * (10 - len(state)), text(key), took, text(f": {detail}" if detail else "")
                )
            )

    def __rich__(self) -> RenderableType:
        states = dict(self.states)
        active = [key for key, (state, _) in states.items() if state in _ACTIVE]
        grid = Table.grid(padding=(0, 1))
        for key in active[:_MOST_ROWS]:
            seconds = time.monotonic() - self.began.get(key, time.monotonic())
            detail = text(states[key][1][:70])
            grid.add_row(self.spinner, text(states[key][0]), text(key), f"{seconds:.0f} s", detail)
        done = sum(state not in (*_ACTIVE, "pending") for state, _ in states.values())
        return Group(
            grid, Text(f"{done} of {len(states)} steps done, {len(active)} under way" if states else "", style="dim")
        )

    @contextmanager
    def live(self) -> Iterator[None]:
        self.states.clear()
        self.began.clear()
        if not stderr.is_terminal:
            yield
            return
        with Live(self, console=stderr, transient=True, refresh_per_second=6, redirect_stdout=False):
            yield


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # An error ends the command, which then prints it.
        if getattr(record, "ends_the_run", False):
            return
        stderr.print(text(record.getMessage()), style="yellow" if record.levelno >= logging.WARNING else "")


board, _terminal = _Board(), _Terminal()


def show_log(level: int = logging.WARNING) -> None:
    """Print hightide's log from this level up."""
    _terminal.setLevel(level)
    logging.getLogger("hightide").addHandler(_terminal)
