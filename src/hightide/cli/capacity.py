"""When and where a configuration's chips can be booked."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.text import Text

from hightide.cli.output import print_json, stderr, stdout, table, text
from hightide.cli.target import AsJson, Target, with_target
from hightide.spec.problems import InputError

if TYPE_CHECKING:
    from hightide.reporting.capacity import Capacity, Wanted


@with_target
def capacity(
    target: Target,
    days: Annotated[
        int | None, typer.Option(help="How long to reserve, from 1 to 90.", show_default="the window's length, or 1")
    ] = None,
    after: Annotated[
        str | None,
        typer.Option(help="The earliest start, with its UTC offset.", metavar="TIME", show_default="the window's"),
    ] = None,
    within: Annotated[
        int | None, typer.Option(help="Start at most this many days from now.", min=1, max=120, metavar="DAYS")
    ] = None,
    zone: Annotated[str | None, typer.Option(help="Print the command for this zone of the region.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show when and where calendar mode has the pools' chips, and the command to book them. It buys nothing."""
    from hightide.reporting.capacity import find_capacity, question_of
    from hightide.spec.values import parse_time
    from hightide.state.stored import now

    try:
        earliest = None if after is None else parse_time(after)
    except ValueError as error:
        raise InputError(f"--after: {error}") from None
    question = question_of(target.load(), days, earliest, within, zone)
    found = find_capacity(question, target.connect(), now())
    _show(question.config.name, found, stderr if as_json else stdout)
    if as_json:
        print_json(found)
    raise typer.Exit(found.exit_status)


def _show(name: str, found: "Capacity", console: Console) -> None:
    for wanted in found.reservations:
        _show_reservation(wanted, found.duration, console)
    table("Pools that cannot be booked", found.ineligible.items(), console)
    values = ((edit.key, f"[{edit.value[0]}]" if isinstance(edit.value, list) else edit.value) for edit in found.edits)
    table("Then, in the file", (["set", f"{key}: {to}"] if to else ["remove", key] for key, to in values), console)
    console.print()
    for note in found.notes:
        console.print(text(note))
    remark = " The sandbox's capacity is simulated; do not book by it." * found.simulated
    console.print(Text.assemble(f"{name}: ", text(found.status), f". Nothing was booked.{remark}"))


def _show_reservation(wanted: "Wanted", duration: str, console: Console) -> None:
    from hightide.windows.words import in_utc, some

    title = (
        f"{some(wanted.pools)}: {wanted.count:,} {wanted.kind} {wanted.unit}{'s' * (wanted.count > 1)} for {duration}"
    )
    rows = [
        [one.zone, one.status, f"{in_utc(one.start)} to {in_utc(one.end)}" if one.start and one.end else one.detail]
        for one in wanted.zones
    ]
    if rows:
        table(title, rows, console)
    else:
        console.print(Text(f"\n{title}", style="bold"))
    if not (booking := wanted.booking):
        return console.print(text(f"  {wanted.reason}"))
    console.print(text(f"\nTo book it in {booking.zone}, run this before {in_utc(booking.book_by)}:\n"))
    console.print(text("  " + booking.command.replace(" --", " \\\n    --") + "\n"))
    return console.print(text(f"{booking.cost.sentence}\n{booking.cancellation}"))
