"""One cluster's life. Each command imports what it needs, so that `--help` and `render` are quick."""

import asyncio
import json
from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from hightide.cli.output import confirm, finish, print_json, show_checks, show_findings, stderr, stdout, table
from hightide.cli.target import AsJson, Evict, File, SkipPreflight, Target, Yes, with_target

if TYPE_CHECKING:
    from rich.console import Console

    from hightide.lifecycle.plan import Plan
    from hightide.lifecycle.run import Run

Replace = Annotated[list[str] | None, typer.Option(help="Delete this resource and create it again.", metavar="NAME")]
CloudOnly = Annotated[
    bool, typer.Option("--cloud-only", help="Google's resources only: nothing in Kubernetes, no checks.")
]


@with_target
def render(file: File, as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False) -> None:
    """Print the requests that a configuration stands for, as JSON. Offline."""
    from hightide.resources.graph import GraphInputs, build_graph

    graph = build_graph(file.load(), GraphInputs())
    listed = [{"kind": one.kind, "name": one.name, "needs": one.needs, "body": one.body} for one in graph.values()]
    typer.echo(json.dumps({"resources": listed}, indent=2))


@with_target
def preflight(target: Target, as_json: AsJson = False) -> None:
    """Find what would fail, without writing anything."""
    from hightide.lifecycle import windows
    from hightide.lifecycle.bring_up import run_preflight
    from hightide.lifecycle.summary import Summary

    run = target.open()
    findings = asyncio.run(run_preflight(run, windows.next_window(run)))
    counts, console = Counter(one.status for one in findings), stderr if as_json else stdout
    show_findings(findings, console)
    console.print("\n" + ", ".join(f"{count} {status}" for status, count in counts.items()))
    if as_json:
        print_json(Summary(status="failed" if counts["failed"] else "passed", checks=findings))
    raise typer.Exit(1 if counts["failed"] else 0)


def _show_plan(found: "Plan", console: "Console") -> None:
    rows: list[list[str]] = []
    for one in [*found.changes, *(one for one in found.unchanged if one.action == "keep")]:
        rows.append([one.action, f"{one.kind}/{one.name}", one.detail])
        for field in one.fields:
            effect = " (restarts nodes)" if field.restarts_nodes else "" if field.in_place else " (fixed at creation)"
            rows.append(["", f"  {field.path}", f"{json.dumps(field.found)} -> {json.dumps(field.wanted)}{effect}"])
    table("Plan", rows, console)
    counts = Counter(one.action for one in found.changes)
    console.print("\n" + (", ".join(f"{action}: {count}" for action, count in counts.items()) or "Nothing to change."))


@with_target
def plan(target: Target, replace: Replace = None, cloud_only: CloudOnly = False, as_json: AsJson = False) -> None:
    """Show what `up` would change, field by field."""
    from hightide.lifecycle import plan as planning

    found = asyncio.run(planning.plan(target.open(), replace or (), cloud_only))
    _show_plan(found, stderr if as_json else stdout)
    if as_json:
        print_json(found)


@with_target
def up(
    target: Target,
    yes: Yes = False,
    replace: Replace = None,
    evict: Evict = False,
    cloud_only: CloudOnly = False,
    skip_preflight: SkipPreflight = False,
    as_json: AsJson = False,
) -> None:
    """Bring the cluster up and validate it."""
    from hightide.cli.flows import run_flow
    from hightide.lifecycle import plan as planning
    from hightide.lifecycle.status import how_to_connect

    run = target.open()
    if not yes and (found := asyncio.run(planning.plan(run, replace or (), cloud_only))).changes:
        _show_plan(found, stderr)
        confirm(f"Go on with {run.config.name} in {'the sandbox' if target.sandbox else run.config.project}?")
    options = {"replace": replace, "evict": evict, "cloud_only": cloud_only, "skip_preflight": skip_preflight}
    summary = run_flow("up", run, target.config, False, **options)
    is_there = any(line.kind == "cluster" and line.state not in ("failed", "blocked") for line in summary.resources)
    way_in = f"\nTo reach the cluster:\n  {how_to_connect(run.config, target.sandbox)}\n  kubectl get nodes"
    finish(run.config.name, summary, as_json, way_in if is_there else "")


@with_target
def validate(
    target: Target, as_json: AsJson = False, yes: Annotated[bool, typer.Option("--yes", hidden=True)] = False
) -> None:
    """Check every slice and volume again. Busy slices are skipped."""
    from hightide.cli.flows import run_flow

    run = target.open()
    finish(run.config.name, run_flow("validate", run, target.config), as_json)


@with_target
def status(
    target: Target,
    job: Annotated[str | None, typer.Option(help="Print only this job's manifest: `sample`, or one of `jobs`.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the cluster as it is, how to connect, and a job that fits."""
    from hightide.lifecycle import status as statuses
    from hightide.spec.loading import to_yaml
    from hightide.spec.model import unknown

    run = target.open()
    found, console = asyncio.run(statuses.status(run)), stderr if as_json else stdout
    manifests = {name: "---\n".join(map(to_yaml, objects)) for name, objects in found.jobs.items()}
    if job:
        if job not in manifests:
            raise typer.BadParameter(unknown("job", job, manifests))
        return typer.echo(manifests[job].encode(), nl=False)
    shown = [line for line in found.resources if line.state != "absent" or found.status != "down"]
    table("Resources", ([line.state, line.kind, line.name, line.detail] for line in shown), console)
    table(
        "Node pools",
        ([one.name, f"{one.ready_nodes} of {one.nodes} Ready", one.state] for one in found.slices),
        console,
    )
    show_checks(found.checks, console)
    windows = [
        [one.id, one.state, f"until {one.end:%Y-%m-%d %H:%M} UTC", "repairs paused" * one.repairs_paused]
        for one in found.windows
    ]
    table("Windows", windows, console)
    if found.status != "down":
        for network, outputs in found.rdma.items():
            table(f"Interfaces of {network}", ([name, json.dumps(value)] for name, value in outputs.items()), console)
        if "sample" in manifests:
            console.print(
                f"\nA job that fits (`--job NAME` prints one of: {', '.join(manifests)}):\n\n{manifests['sample']}"
            )
        console.print(f"To connect:\n  {found.connect}")
    console.print(f"\n{run.config.name}: {found.status}")
    return print_json(found) if as_json else None


@with_target
def down(
    target: Target,
    yes: Yes = False,
    evict: Evict = False,
    delete_data: Annotated[
        bool, typer.Option("--delete-data", help="Also delete our storage, unless protected.")
    ] = False,
    overdue: Annotated[bool, typer.Option("--overdue", help="Only close windows that have ended. For cron.")] = False,
    no_prefect: Annotated[bool, typer.Option("--no-prefect", help="Leave no run in Prefect.")] = False,
    as_json: AsJson = False,
) -> None:
    """Take the cluster down, keeping its data."""
    from hightide.cli.flows import take_down
    from hightide.cli.progress import progress
    from hightide.lifecycle.closing import close_overdue

    if overdue and delete_data:
        raise typer.BadParameter("closing a window never deletes data; leave out --delete-data")
    run = target.open()
    if overdue:
        with progress() as run.report:
            summary = asyncio.run(close_overdue(run))
    else:
        if not yes:
            _confirm_teardown(run, delete_data)
        summary = take_down(run, target.config, delete_data, evict, not no_prefect)
    finish(run.config.name, summary, as_json)


def _confirm_teardown(run: "Run", delete_data: bool) -> None:
    from hightide.lifecycle.tear_down import Teardown

    doomed, kept = asyncio.run(Teardown(run, delete_data).preview())
    rows = [["delete", one.key, "with all its data" * one.holds_data] for one in doomed]
    table("Plan", rows + [["keep", key, reason] for key, reason in kept.items()], stderr)
    if doomed or delete_data:
        confirm(f"Take {run.config.name} down{' and delete its data' * delete_data}?")
