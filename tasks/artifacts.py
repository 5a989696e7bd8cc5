"""Summaries and ledgers as Prefect artifacts."""

import re
from collections.abc import Sequence

from prefect.artifacts import acreate_markdown_artifact

from hightide.lifecycle.ledger import Ledger
from hightide.lifecycle.summary import Summary, figures


def plain(text: object) -> str:
    """Names and logs must stay text: no link, image, tag or extra table cell."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(str(text).split()))


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([plain(cell) for cell in row] for row in rows)]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n" if rows else ""


def summary_markdown(title: str, summary: Summary) -> str:
    findings = [one for one in summary.preflight if one.status != "passed"]
    checks = [
        (one.kind, one.target, one.status + " (simulated)" * one.simulated, figures(one), one.reason)
        for one in summary.checks
    ]
    text = f"# {plain(title)}: {summary.status}\n\n" + "".join(f"{plain(note)}\n\n" for note in summary.notes)
    text += table(
        "Preflight",
        ["Topic", "Target", "Status", "Reason"],
        [(one.kind, one.target, one.status, one.reason) for one in findings],
    )
    text += table("Checks", ["Check", "Target", "Status", "Found", "Reason"], checks)
    for heading, lines in ("Remaining", summary.remaining), ("Kept", summary.kept), ("Resources", summary.resources):
        text += table(
            heading, ["Kind", "Name", "State", "Detail"], [(one.kind, one.name, one.state, one.detail) for one in lines]
        )
    return text


async def publish_summary(name: str, flow: str, summary: Summary, simulated: bool) -> None:
    title = f"{flow} {name}" + " in the sandbox" * simulated
    await acreate_markdown_artifact(summary_markdown(title, summary), key=f"{name}-{flow}", description=plain(title))


async def publish_ledger(name: str, ledger: Ledger, simulated: bool) -> None:
    text = f"# {plain(name)}, window {plain(ledger.window)}{' (simulated)' * simulated}\n\n"
    text += table("Ledger", ["", "Chip-hours", "Share", "Money"], ledger.rows)
    spans = [
        (one.name, f"{span.start:%Y-%m-%d %H:%M:%S}", span.state, span.detail)
        for one in ledger.slices
        for span in one.spans
    ]
    text += table("Timeline", ["Slice", "From (UTC)", "State", "Detail"], spans)
    text += table("Jobs cut off", ["Job"], [[job] for job in ledger.cut_off])
    await acreate_markdown_artifact(text, key=f"{name}-report", description=f"The ledger of window {ledger.window}")
