"""A ledger's sentences and tables, which the terminal, the artifact and the page share."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from hightide.checks.speeds import in_words
from hightide.reporting.attempts import Use
from hightide.reporting.cost import capacity_of, notes_on_prices, price_of
from hightide.reporting.goodput import USES, Goodput
from hightide.reporting.incidents import Incident
from hightide.reporting.job_text import JOBS, job_row
from hightide.reporting.ledger import Ledger, SliceLedger
from hightide.reporting.sources import RanOn
from hightide.windows.bill import total
from hightide.windows.spans import CAUSES, USABLE

TOTALS = ("", "Chip-hours", "Share", "Money")
SLICES = ("Slice", "Chip-hours lost", "Share", "Money", "Lost to")
GOODPUT = ("Slice", *(label.capitalize() for label in USES.values()))
SOURCES = ("Slices", "Ran on", "Chip-hours", "A chip-hour", "Money")
SPEEDS = ("Slice", "Check", "Figures")
INCIDENTS = ("Start (UTC)", "Cause, end and cost")
_NAMED = 3


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"


def duration(length: timedelta) -> str:
    """Return a length of time in its two largest units."""
    minutes, seconds = divmod(round(length.total_seconds()), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours // 24, "d"), (hours % 24, "h"), (minutes, "min"), (seconds, "s")]
    largest = next((index for index, (count, _) in enumerate(parts) if count), len(parts))
    return " ".join(f"{count} {unit}" for count, unit in parts[largest : largest + 2] if count) or "under 1 s"


def amount(value: float) -> str:
    return "<0.01" if 0 < value < 0.005 else f"{value:,.2f}"


def share(part: float, whole: float) -> str:
    """Return a percentage that never rounds a loss away."""
    if not whole:
        return ""
    text = f"{part / whole:.1%}"
    return "<0.1%" if text == "0.0%" and part else ">99.9%" if text == "100.0%" and whole - part > 1e-6 else text


def cost(ledger: Ledger, money: float | None) -> str:
    return "" if money is None or ledger.money is None else f"{amount(money)} {ledger.currency}"


def money_by_row(ledger: Ledger) -> dict[str, float]:
    """Return the money that was `paid`, `usable`, `unchecked` and `lost`, and that of each use and each cause."""
    if (money := ledger.money) is None:
        return {}
    sums = {"paid": money.paid, "usable": money.usable, "unchecked": money.unchecked, "lost": money.total_lost}
    return sums | money.lost | {f"job-{use}": spent for use, spent in money.goodput.items()}


def briefly(ledger: Ledger, names: Sequence[str]) -> str:
    if len(names) == len(ledger.slices) > _NAMED:
        return f"all {len(names)} slices"
    return _few(names)


def _few(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)


def headline(ledger: Ledger) -> str:
    paid, so_far = ledger.paid_chip_hours, " so far" * ledger.so_far
    goodput, usable = ledger.goodput, share(ledger.usable_chip_hours, paid)
    # With no training seen and most of the time not measured, "0% training" would mislead.
    if goodput.training or goodput.measured > goodput.not_measured:
        training = "At least " * bool(goodput.training and goodput.not_measured) + share(goodput.training, paid)
        rest = f", including {share(goodput.not_measured, paid)} not measured" * bool(goodput.not_measured)
        return f"{training} of {amount(paid)} paid chip-hours went to training{so_far}. {usable} were usable{rest}."
    if paid:
        unmeasured = " Training was not measured." * bool(ledger.jobs and goodput.not_measured)
        return f"{usable} of {amount(paid)} paid chip-hours were usable{so_far}.{unmeasured}"
    if ledger.counted_until > ledger.start:
        return f"No chip-hours were paid for{so_far}."
    return f"It begins at {moment(ledger.start)} UTC." if ledger.so_far else "It was cancelled before it opened."


def notes(ledger: Ledger) -> list[str]:
    """Say what the figures leave out."""
    lines = _goodput_notes(ledger)
    if early := ledger.early_end:
        ending = f"At {moment(early.decided)} UTC it began to close early, because {early.detail}."
        lines.insert(0, f"{ending} It was booked until {moment(ledger.booked_end)} UTC.")
    if ledger.start < ledger.counted_until < ledger.end:
        lines.append(f"Counted until {moment(ledger.counted_until)} UTC, of a window until {moment(ledger.end)} UTC.")
    if ledger.uncounted_chip_hours:
        lines.append(
            f"Another {amount(ledger.uncounted_chip_hours)} reserved chip-hours are not counted here. "
            "Cancelling a window does not cancel its reservation, which Google bills for as long as it exists."
        )
    if any(not span.paid for slice_ in ledger.slices for span in slice_.spans):
        lines.append("Slices without a reservation count only while their machines exist.")
    prices = ((source.chip, source.price) for slice_ in ledger.slices for source in slice_.ran_on)
    return lines + notes_on_prices(prices, ledger.currency)


def _goodput_notes(ledger: Ledger) -> list[str]:
    lines = []
    if ledger.goodput.not_measured:
        lines.append(
            f"The use of {amount(ledger.goodput.not_measured)} usable chip-hours was not measured. "
            "hightide measures the jobs that it runs, by the steps in their logs, and the slices that it sees idle."
        )
        if silent := [job.name for job in ledger.jobs if not job.steps]:
            lines.append(f"No step was seen in the log of {_few(silent)}.")
        unsure = [job.name for job in ledger.jobs if any(one.steps and one.lost_steps is None for one in job.attempts)]
        if unsure:
            lines.append(f"No checkpoint or later attempt shows which steps of {_few(unsure)} survived.")
    if ledger.drain_training_chip_hours:
        lines.append(
            f"Jobs also trained for {amount(ledger.drain_training_chip_hours)} chip-hours during the drain. "
            "Those count as draining, not as usable."
        )
    return lines


def uses(goodput: Goodput) -> dict[Use, float]:
    return {use: hours for use, hours in goodput.parts.items() if hours}


def spent_on(slice_: SliceLedger) -> str:
    return ", ".join(f"{USES[use]} {amount(hours)}" for use, hours in uses(slice_.goodput).items())


def goodput_rows(ledger: Ledger) -> list[tuple[str, ...]]:
    slices = ledger.slices if ledger.goodput.measured else []
    return [(slice_.name, *map(amount, slice_.goodput.parts.values())) for slice_ in slices]


def total_rows(ledger: Ledger) -> list[tuple[str, ...]]:
    amounts = [("paid", "paid", ledger.paid_chip_hours), ("usable", "usable", ledger.usable_chip_hours)]
    amounts += [(f"job-{use}", f"usable: {USES[use]}", hours) for use, hours in uses(ledger.goodput).items()]
    if ledger.unchecked_chip_hours:
        amounts += [("unchecked", f"of all usable: {USABLE['unchecked']}", ledger.unchecked_chip_hours)]
    amounts += [("lost", "lost", ledger.total_lost_chip_hours)]
    amounts += [(cause, f"lost: {CAUSES[cause]}", hours) for cause, hours in ledger.lost_chip_hours.items()]
    paid, money = ledger.paid_chip_hours, money_by_row(ledger)
    if not paid:
        return []
    return [(label, amount(hours), share(hours, paid), cost(ledger, money.get(key))) for key, label, hours in amounts]


def source_rows(ledger: Ledger) -> list[tuple[str, ...]]:
    """Slices that ran on the same capacity at the same price share a row."""
    groups = defaultdict[tuple[str, str], dict[str, RanOn]](dict)
    for slice_ in ledger.slices:
        for source in slice_.ran_on:
            where = f" in {source.zone}" * bool(source.zone) + ", billed and not used" * source.is_unused
            on = f"{source.chip}, {capacity_of(source.price)}{where}"
            groups[on, price_of(source.price, ledger.currency)][slice_.name] = source
    rows: list[tuple[str, ...]] = []
    for (on, price), sources in groups.items():
        hours, money = sum(one.chip_hours for one in sources.values()), total(one.money for one in sources.values())
        spent = "unknown" if money is None else f"{amount(money)} {ledger.currency}"
        rows.append((briefly(ledger, list(sources)), on, amount(hours), price, spent))
    return rows


def lost_to(slice_: SliceLedger) -> str:
    largest_first = sorted(slice_.lost_chip_hours.items(), key=lambda loss: -loss[1])
    return ", ".join(f"{CAUSES[cause]} {amount(hours)}" for cause, hours in largest_first)


def slice_rows(ledger: Ledger) -> list[tuple[str, ...]]:
    losses = ((slice_, slice_.total_lost_chip_hours) for slice_ in ledger.slices if ledger.paid_chip_hours)
    return [
        (
            slice_.name,
            amount(lost),
            share(lost, slice_.paid_chip_hours),
            cost(ledger, slice_.lost_money),
            lost_to(slice_),
        )
        for slice_, lost in losses
    ]


def speed_rows(ledger: Ledger) -> list[tuple[str, ...]]:
    checks = ((slice_.name, slice_.performance) for slice_ in ledger.slices if slice_.performance)
    return [(name, check.status + " (simulated)" * check.simulated, in_words([check])) for name, check in checks]


def changes(ledger: Ledger, incident: Incident) -> list[str]:
    """Say how an incident's cause changed, and on which slices if not on all of its own."""
    lines = [
        f"Then{f', on {briefly(ledger, reason.slices)},' * (len(reason.slices) < len(incident.slices))} {reason.text}"
        for reason in incident.later[:_NAMED]
    ]
    return lines + [f"Then {len(incident.later) - _NAMED} more"] * (len(incident.later) > _NAMED)


def incident_rows(ledger: Ledger) -> list[tuple[str, ...]]:
    return [(moment(incident.start), "\n".join(_account(ledger, incident))) for incident in ledger.incidents]


def _account(ledger: Ledger, incident: Incident) -> list[str]:
    end = f"Until {moment(incident.end)}" if incident.end else "Ongoing"
    length = duration((incident.end or ledger.counted_until) - incident.start)
    money = f", {cost(ledger, incident.money)}" if ledger.money else ""
    lines = [
        f"{briefly(ledger, incident.slices)}: {incident.text}",
        *changes(ledger, incident),
        f"{end} ({length}): {amount(incident.chip_hours)} chip-hours{money}",
    ]
    return [line.removesuffix(".") + "." for line in lines]


def tables(ledger: Ledger) -> list[tuple[str, Sequence[str], Sequence[Sequence[str]]]]:
    """Return the title, header and rows of each table that has rows, without columns that are empty."""
    found: list[tuple[str, Sequence[str], Sequence[Sequence[str]]]] = []
    for title, header, rows in (
        ("Ledger", TOTALS, total_rows(ledger)),
        ("Capacity", SOURCES, source_rows(ledger)),
        ("Jobs", JOBS, [job_row(job) for job in ledger.jobs]),
        ("Usable chip-hours by slice", GOODPUT, goodput_rows(ledger)),
        ("Loss by slice", SLICES, slice_rows(ledger)),
        ("Performance", SPEEDS, speed_rows(ledger)),
        ("Incidents", INCIDENTS, incident_rows(ledger)),
    ):
        if rows:
            header_, *cells = zip(
                *(column for column in zip(header, *rows, strict=True) if any(column[1:])), strict=True
            )
            found.append((title + " so far" * ledger.so_far, header_, cells))
    return found
