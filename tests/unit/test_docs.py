"""The pages' links, what the guides say without running it, and the comparison that keeps their output true."""

import ast
import re
import typing

import pytest
import typer

from hightide.cli.main import app
from hightide.state.jobs import JobAlert
from tests import pages
from tests.pages import GUIDES, REPOSITORY, Command

PAGES = [*REPOSITORY.glob("*.md"), *(REPOSITORY / "docs").rglob("*.md")]
GUIDE_PAGES = sorted(GUIDES.glob("*.md"))


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def anchors(page):
    """As GitHub makes them from headings. A repeated one gets a number."""
    headings = [re.sub(r"\[(.*?)]\(.*?\)", r"\1", one) for one in re.findall(r"(?m)^#+ (.*)", prose(page))]
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{slug}-{n}" if (n := slugs[:index].count(slug)) else slug for index, slug in enumerate(slugs)}


def broken_links(page):
    for link in re.findall(r"]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "code", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if "://" not in link and not (target.exists() and (not anchor or anchor in anchors(target))):
            yield link


def test_every_relative_link_and_anchor_resolves():
    assert [f"{page.relative_to(REPOSITORY)}: {link}" for page in PAGES for link in broken_links(page)] == []


def test_a_missing_page_and_a_missing_anchor_are_found(tmp_path):
    (page := tmp_path / "a.md").write_text("## 2. Run `up`\n[a](#2-run-up) [b](a.md#run) [`c`](c.md) `[d](e)`\n")
    assert list(broken_links(page)) == ["a.md#run", "c.md"]


def test_the_readme_leads_to_every_page():
    linked = {REPOSITORY / link for link in re.findall(r"]\(([^)#]+)", prose(REPOSITORY / "README.md"))}
    assert set(PAGES) - linked == {REPOSITORY / "README.md"}


@pytest.mark.parametrize("page", GUIDE_PAGES, ids=lambda page: page.name)
def test_a_guides_commands_are_run_or_are_marked_as_not(page):
    for language, block in pages.blocks(page.read_text()):
        assert language in ("console", "yaml") or block.startswith(("# For Google Cloud", "# Save as")), block


@pytest.mark.parametrize("page", GUIDE_PAGES, ids=lambda page: page.name)
def test_the_commands_that_a_guide_only_mentions_exist_with_their_flags(page):
    for_google = "".join(block for language, block in pages.blocks(page.read_text()) if language == "sh")
    for line in re.findall(r"`hightide (?!llm-run,)([^`]+)`", prose(page)) + re.findall(
        r"(?m)^hightide ([^#\n]+)", for_google
    ):
        command, words = typer.main.get_command(app), line.split()
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {flag for one in command.params for flag in (*one.opts, *one.secondary_opts)}
        assert {word for word in words if word.startswith("-")} <= flags, line


def kinds_of_alert():
    """The kinds that the source spells out where it makes an alert, and those that it keeps in constants."""
    from hightide.deployments import runs
    from hightide.windows import alerts, maintenance

    kinds = {*runs._DEADLINES.values(), *alerts._KINDS, alerts.BLIND, alerts.SEEING, "ready", "repaired"}
    kinds |= {maintenance.ANNOUNCED, maintenance.CANCELLED}
    kinds |= set(typing.get_args(JobAlert.model_fields["kind"].annotation))
    place_of_kind = {"Alert": 3, "_of_names": 3, "alert": 1, "tell": 0}
    for folder in ("flows", "deployments", "src/hightide/windows", "src/hightide/workloads"):
        for source in (path.read_text() for path in (REPOSITORY / folder).glob("*.py")):
            kinds |= set(re.findall(r'f"hightide \{[^"]*}: ([a-z ]+)"', source))
            for call in (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)):
                place = place_of_kind.get(ast.unparse(call.func).rpartition(".")[2], len(call.args))
                kinds |= {one.value for one in call.args[place : place + 1] if isinstance(one, ast.Constant)}
    return kinds


def test_the_guide_to_alerts_has_every_kind_and_no_other():
    text = prose(GUIDES / "alerts.md")
    index = set(re.findall(r"`([a-z ]+)`", text.partition("| How urgent")[2].partition("\n\n")[0]))
    explained = set(re.findall(r"(?m)^(?:###|\|) `([a-z ]+)`", text))
    assert index == explained == kinds_of_alert()


@pytest.mark.parametrize(
    ("comment", "shown", "output", "fits"),
    [
        ("", "a  b\n", "\na     b\n\n", True),
        ("", "at 2026-01-02 03:04 UTC (3 s)\n", "at 2027-11-12 13:14 UTC (15 s)\n", True),
        ("", "a\n...\nd ... f\n", "a\nb\nc\nd e f\n", True),
        ("", "a\n", "a\nb\n", False),
        ("", "", "a\n", False),
        ("", "...\nb\na\n...\n", "a\nb\n", False),
        ("", "a ... c\n", "a\nb\nc\n", False),
        ("", "16 of 16 at 2.70 USD\n", "15 of 16 at 2.70 USD\n", False),
        ("your figures will differ", "paid 1,024.00 <0.1%\n", "paid 3.5 7.0%\n", True),
        ("your figures will differ", "paid 1.0\n", "lost 1.0\n", False),
    ],
)
def test_output_fits_only_where_the_page_lets_it_vary(comment, shown, output, fits):
    assert Command(f"hightide status  # {comment}", shown).fits(output) == fits


def test_a_refresh_rewrites_what_is_stale_and_leaves_out_what_was_left_out():
    page = "```console\n$ one\n...\npassed train-0\n...\nsee ...\nready\n\n$ two\nsame\n```\n"
    first, _ = pages.steps(page)
    output = "creating\npassed train-0 fast\ncreated\nsee the docs\nready\nNext: down\n"
    assert pages.with_output(page, 0, first.refreshed(output)) == (
        "```console\n$ one\n...\npassed train-0 fast\n...\nsee ...\nready\nNext: down\n\n$ two\nsame\n```\n"
    )
