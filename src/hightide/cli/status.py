"""What is up: one cluster's status, and a project's clusters."""

import asyncio
import json
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.text import Text

from hightide.cli.output import print_json, show_checks, stderr, stdout, table, text
from hightide.cli.target import AsJson, Sandbox, Target, connect_to, with_target

if TYPE_CHECKING:
    from hightide.reporting.status import Status
    from hightide.session import Session

_MOST_ROWS = 3


@with_target
def status(
    target: Target,
    job: Annotated[str | None, typer.Option(help="Print only this job's manifest: `sample`, or one of `jobs`.")] = None,
    show_all: Annotated[bool, typer.Option("--all", help="Also list every resource, check and interface.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the cluster's health, its windows and how to connect."""
    from hightide.reporting.status import read_status

    session = target.open()
    found, console = asyncio.run(read_status(session)), stderr if as_json else stdout
    if job:
        return _show_job(session, found, job)
    _show_health(session.config.name, found, console, None if show_all else _MOST_ROWS)
    if show_all:
        _show_everything(found, console)
    if found.status != "down":
        for network, outputs in found.rdma.items() if show_all else ():
            table(f"Interfaces of {network}", ([name, json.dumps(value)] for name, value in outputs.items()), console)
        console.print(f"\nTo connect: {found.connect}")
        jobs = f"`--job NAME` prints a job that fits: {', '.join(found.manifests)}. " if found.manifests else ""
        console.print(jobs + ("" if show_all else "`--all` lists everything."))
    return print_json(found) if as_json else None


def _show_job(session: "Session", found: "Status", name: str) -> None:
    """Print a job's manifests: a workload's for each of its slices, and any other's for one slice."""
    from hightide.planning.inputs import inputs_of
    from hightide.reporting.status import job_manifests
    from hightide.spec.loading import to_yaml
    from hightide.spec.model import unknown
    from hightide.spec.slices import slices

    config, jobs = session.config, {job.name: job for job in session.config.jobs}
    if (job := jobs.get(name)) and job.run != "manual":
        by_hand = config.model_copy(update={"jobs": [job.model_copy(update={"run": "manual"})]})
        places = [[one] for one in slices(config, inputs_of(session).naming) if one.pool.name == job.pool] or [[]]
        places = [[one for on in places for one in on]] if job.slices else places
        places = places if job.run == "workload" else places[:1]
        manifests = [manifest for on in places for manifest in job_manifests(by_hand, on)[name]]
        stderr.print(f"hightide starts {name} itself, as a {job.run}.")
    elif name in found.manifests:
        manifests = found.manifests[name]
    else:
        raise typer.BadParameter(unknown("job", name, found.manifests | jobs))
    typer.echo("---\n".join(map(to_yaml, manifests)).encode(), nl=False)


def _show_health(name: str, found: "Status", console: Console, most: int | None) -> None:
    console.print(Text.assemble(f"{name}: ", text(found.status), f". {found.headline}"))
    for note in found.notes:
        console.print(note)
    bad, problems = found.bad_slices, found.problems
    for names, cause, since, next_step in bad[:most]:
        console.print(
            Text.assemble("\n", (names, "bold"), f", since {since}" * bool(since), ": ", text(_cut(cause, most)))
        )
        console.print(text(f"  Next: {next_step}"))
    fallen_back = [[one.name, one.fallback] for one in found.slices if one.fallback]
    table("On a fallback", fallen_back[:most], console)
    table("Other problems", ([state, what, _cut(detail, most)] for state, what, detail in problems[:most]), console)
    jobs = [[*job.row[:-1], _cut(job.detail, most)] for job in found.jobs]
    table("Jobs", jobs[:most], console)
    table("Windows", found.window_rows[:most], console)
    table("Performance", found.speed_rows[:most], console)
    lists = bad, fallen_back, problems, jobs, found.window_rows, found.speed_rows
    if most and (hidden := sum(len(rows[most:]) for rows in lists)):
        console.print(f"\n... and {hidden} more, which `--all` shows.")


def _cut(detail: str, most: int | None) -> str:
    """Keep a failed check's log from filling the screen."""
    line = " ".join(detail.split())
    return detail if most is None else line if len(line) <= 150 else f"{line[:147]}..."


def _show_everything(found: "Status", console: Console) -> None:
    table(
        "Node pools",
        ([one.name, f"{one.ready_nodes} of {one.nodes} Ready", one.state] for one in found.slices),
        console,
    )
    show_checks(found.checks, console)
    shown = [line for line in found.resources if line.state != "absent" or found.status != "down"]
    table("Resources", ([line.state, line.kind, line.name, line.detail] for line in shown), console)


def list_clusters(
    project: Annotated[
        str, typer.Option(envvar="CLOUDSDK_CORE_PROJECT", help="The Google Cloud project's id.", show_default=False)
    ],
    sandbox: Sandbox = False,
    as_json: AsJson = False,
) -> None:
    """List a project's hightide clusters. Any command takes PROJECT/NAME in place of a file."""
    from hightide.reporting.clusters import check_project, list_project

    check_project(project)
    found, console = asyncio.run(list_project(connect_to(sandbox), project)), stderr if as_json else stdout
    rows = [
        [
            f"{project}/{one.name}",
            one.status,
            one.detail or ", ".join(f"window {window.id} {window.state}" for window in one.windows),
        ]
        for one in found.clusters
    ]
    table("Clusters", rows, console)
    if not rows:
        console.print(f"{project} has no hightide cluster.")
    if as_json:
        print_json(found)
