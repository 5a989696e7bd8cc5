"""Summaries, statuses and ledgers as Markdown, for Prefect's artifacts."""

import re
from collections.abc import Iterable, Sequence

from hightide.reporting import cost, ledger_text
from hightide.reporting.ledger import Report
from hightide.reporting.status import Status
from hightide.reporting.summary import Schedule, Summary, figures
from hightide.state.stored import now


def plain(text: object) -> str:
    """Escape a name or a log, so that it makes no link, image, tag or extra table cell."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(str(text).split()))


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[plain(cell) for cell in row] for row in rows]
    lines = [header, ["---"] * len(header), *cells]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n" if cells else ""


def of_summary(title: str, summary: Summary) -> str:
    text = f"# {plain(title)}: {summary.status}\n\n" + "".join(f"{plain(note)}\n\n" for note in summary.notes)
    for window in summary.windows if isinstance(summary, Schedule) else ():
        text += table(f"Window {window.id}", ["Phase", "Starts"], window.timetable)
    for heading, estimate in summary.costs.items():
        text += table(heading, cost.HEADER, estimate.rows) + "".join(
            f"{plain(line)}\n\n" for line in estimate.sentences
        )
    findings = (
        (check.kind, check.target, check.status, check.reason)
        for check in summary.preflight
        if check.status != "passed"
    )
    text += table("Preflight", ["Topic", "Target", "Status", "Reason"], findings)
    checks = (
        (check.kind, check.target, check.status + " (simulated)" * check.simulated, figures(check), check.reason)
        for check in summary.checks
    )
    text += table("Checks", ["Check", "Target", "Status", "Found", "Reason"], checks)
    for heading, lines in ("Remaining", summary.remaining), ("Kept", summary.kept), ("Resources", summary.resources):
        rows = ((line.kind, line.name, line.state, line.detail) for line in lines)
        text += table(heading, ["Kind", "Name", "State", "Detail"], rows)
    return text


def of_status(title: str, status: Status) -> str:
    text = f"# {plain(title)}: {status.status}\n\n{plain(status.headline)} As of {now():%Y-%m-%d %H:%M:%S} UTC.\n\n"
    text += "".join(f"{plain(note)}\n\n" for note in status.notes)
    text += table("Slices that are not ready", ["Slices", "Cause", "Since", "Next"], status.bad_slices)
    text += table("Other problems", ["State", "What", "Detail"], status.problems)
    text += table("Jobs", ["Job", "State", "Slices", "Progress", "Detail"], (job.row for job in status.jobs))
    text += table("Performance", ["Slices", "Figures"], status.speed_rows)
    text += table("Windows", ["Window", "State", "Time", "Repairs"], status.window_rows)
    return text if status.status == "down" else f"{text}## To connect\n\n```sh\n{status.connect}\n```\n"


def of_report(report: Report) -> str:
    text = ""
    for ledger in report.windows:
        text += f"# {plain(report.name)}, window {plain(ledger.window)}{' (simulated)' * report.simulated}\n\n"
        text += "".join(f"{plain(line)}\n\n" for line in [ledger_text.headline(ledger), *ledger_text.notes(ledger)])
        text += "".join(table(title, header, rows) for title, header, rows in ledger_text.tables(ledger))
        spans = (
            (slice_.name, f"{span.start:%Y-%m-%d %H:%M:%S}", span.state, span.detail)
            for slice_ in ledger.slices
            for span in slice_.spans
        )
        text += table("Timeline", ["Slice", "From (UTC)", "State", "Detail"], spans)
        text += table("Jobs cut off", ["Job"], ([job] for job in ledger.cut_off))
    return text or "No window has been scheduled.\n"
