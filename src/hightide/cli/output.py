"""The terminal. Nothing that users or logs wrote is ever read as markup."""

import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from pydantic import BaseModel

    from hightide.reporting.cost import Cost
    from hightide.reporting.summary import Summary
    from hightide.state.checks import Check

stdout = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

_COLOURS = {
    "green": "passed ready created updated deleted released create down staged scheduled running succeeded",
    "red": "failed refuse delete replace remains broken elsewhere foreign missing blocked incomplete",
    "yellow": "warning unverified skipped degraded update waiting drifted unknown partial suspended cancelled",
}
_STYLES = {word: colour for colour, words in _COLOURS.items() for word in words.split()}


def text(value: object) -> Text:
    """Return a value as text, coloured if it is a state, and without the control characters that a log may hold."""
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", str(value)), style=_STYLES.get(str(value), ""))


def table(title: str, rows: Iterable[Sequence[object]], console: Console = stdout) -> None:
    if not (cells := [[text(cell) for cell in row] for row in rows]):
        return
    console.print(Text(f"\n{title}", style="bold"))
    grid = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    for index in range(len(cells[0])):
        grid.add_column(overflow="fold", no_wrap=index == 0)
    for row in cells:
        grid.add_row(*row)
    # A pipe has no width to wrap at.
    wide = console if console.is_terminal else Console(width=10_000, file=console.file)
    with wide.capture() as captured:
        wide.print(grid)
    console.file.write("".join(line.rstrip() + "\n" for line in captured.get().splitlines()))


def print_json(model: "BaseModel") -> None:
    typer.echo(model.model_dump_json(indent=2, ensure_ascii=True))


def print_exports(variables: Mapping[str, object]) -> None:
    typer.echo("".join(f"export {name}={shlex.quote(str(value))}\n" for name, value in variables.items()), nl=False)


def show_findings(findings: Sequence["Check"], console: Console = stdout) -> None:
    table("Preflight", ([one.status, one.kind, one.target, one.reason] for one in findings), console)


def show_checks(checks: Sequence["Check"], console: Console = stdout) -> None:
    from hightide.reporting.summary import figures

    def remark(check: "Check") -> str:
        return "; ".join(filter(None, [figures(check), "simulated" * check.simulated, check.reason]))

    ordered = sorted(checks, key=lambda check: (check.kind, check.target))
    table("Checks", ([one.status, one.kind, one.target, remark(one)] for one in ordered), console)


def show_cost(cost: "Cost | None", console: Console = stdout, title: str = "Cost") -> None:
    from hightide.reporting.cost import HEADER

    if cost:
        table(title, [HEADER, *cost.rows], console)
        console.print("", *map(text, cost.sentences), sep="\n")


def show_summary(name: str, summary: "Summary", console: Console = stdout) -> None:
    show_findings([one for one in summary.preflight if one.status != "passed"], console)
    show_checks(summary.checks, console)
    failed = [line for line in summary.resources if line.state == "failed" and not summary.remaining]
    for title, lines in ("Failed", failed), ("Remaining", summary.remaining), ("Kept", summary.kept):
        table(title, ([line.kind, line.name, line.detail] for line in lines), console)
    console.print()
    for note in summary.notes:
        console.print(text(note))
    console.print(Text.assemble(f"{name}: ", text(summary.status)))


def finish(name: str, summary: "Summary", as_json: bool, last_words: str = "") -> None:
    console = stderr if as_json else stdout
    show_summary(name, summary, console)
    if last_words:
        console.print(last_words)
    if as_json:
        print_json(summary)
    raise typer.Exit(summary.exit_status)


def confirm(question: str) -> None:
    stderr.print(f"\n{question} [y/N] ", end="")
    answer = sys.stdin.readline()
    if answer.strip().lower() not in ("y", "yes"):
        stderr.print("Nothing was changed." if answer else "\nNobody answered, so nothing was changed. Give --yes.")
        raise typer.Exit(1 if answer else 2)
