"""`hightide job`: the jobs of a configuration."""

import asyncio
import json
from typing import TYPE_CHECKING, Annotated

import typer

from hightide.cli import flows
from hightide.cli.output import print_json, stderr, stdout, table, text
from hightide.cli.target import AsJson, NoPrompt, Target, with_target
from hightide.local.server import starting_api

if TYPE_CHECKING:
    from hightide.reporting.jobs import Jobs
    from hightide.session import Session

app = typer.Typer(no_args_is_help=True, help="List, follow, start and stop the configuration's jobs.")

JobName = Annotated[
    str | None,
    typer.Argument(
        metavar="[JOB]", help="A job, or one of its Jobs. With one job it can be left out.", show_default=False
    ),
]


def _show(found: "Jobs", as_json: bool) -> None:
    console = stderr if as_json else stdout
    table("Jobs", (job.row for job in found.jobs), console)
    if not found.jobs:
        console.print("The configuration has no workload and no manual job.")
    if as_json:
        print_json(found)


@app.command("list")
@with_target
def list_jobs(target: Target, job: JobName = None, as_json: AsJson = False) -> None:
    """Show each job's state, slices, step, checkpoint and restarts."""
    from hightide.reporting.jobs import read_jobs

    _show(asyncio.run(read_jobs(target.open(), job)), as_json)


@app.command()
@with_target
def logs(
    target: Target,
    job: JobName = None,
    host: Annotated[int, typer.Option(min=0, help="Counts from 0, through all the job's slices.")] = 0,
    previous: Annotated[int, typer.Option(min=0, max=20, help="Go this many attempts back.", metavar="N")] = 0,
    tail: Annotated[int | None, typer.Option(min=1, help="Only the last lines.", metavar="N")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on through restarts, until it ends.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print what one host of a job wrote."""
    from hightide.reporting.jobs import read_jobs
    from hightide.windows.committing import as_recorded
    from hightide.workloads.commands import chosen_units
    from hightide.workloads.logs import JobLog

    if follow and previous:
        raise typer.BadParameter("an earlier attempt has ended; leave out --follow")
    session = asyncio.run(as_recorded(target.open()))
    unit, *others = chosen_units(session, job)
    if others:
        stderr.print(f"This is {unit.name}. For another slice, name its Job, such as {others[0].name}.")
    log = JobLog(session, unit, host)

    def is_over() -> bool:
        return all(one.is_over for one in asyncio.run(read_jobs(session, only=[unit.name])).jobs)

    lines = log.follow(is_over, tail) if follow else log.lines(previous, tail)
    if as_json:
        found = [{"time": line.time.isoformat(), "pod": line.pod, "text": line.text} for line in lines]
        return typer.echo(json.dumps({"job": unit.name, "host": host, "lines": found}))
    for line in lines:
        typer.echo(line.text)
    return None


@app.command()
@with_target
def wait(
    target: Target,
    job: JobName = None,
    timeout: Annotated[str | None, typer.Option(help="Give up after this long, such as 2h.")] = None,
    as_json: AsJson = False,
) -> None:
    """Wait until a job ends. The status is 0 if it succeeded, 1 if it failed or was cancelled, 3 at the timeout."""
    from hightide.reporting.jobs import wait_for
    from hightide.spec.batch import read_value
    from hightide.spec.values import parse_duration

    seconds = read_value("--timeout", parse_duration, timeout).total_seconds() if timeout else None
    told: dict[str, str] = {}

    def tell(found: "Jobs") -> None:
        for one in found.jobs:
            if told.get(one.name) != (news := ": ".join(filter(None, [one.name, one.state, one.detail]))):
                told[one.name] = news
                stderr.print(text(news))

    found = asyncio.run(wait_for(target.open(), job, seconds, tell))
    _show(found, as_json)
    raise typer.Exit(0 if found.have_succeeded else 1 if all(one.is_over for one in found.jobs) else 3)


def _change(target: Target, verb: str, job: str | None, as_json: bool) -> None:
    """Run a task as a flow, so that the change is in Prefect with its events."""
    session, changed = target.open(), list["Jobs"]()
    with starting_api() as server:
        from hightide import tasks
        from hightide.reporting.summary import Summary
        from hightide.tasks.graph import run_task

        task = {"submit": tasks.submit_job, "restart": tasks.restart_job, "cancel": tasks.cancel_job}[verb]

        async def sequence(session: "Session", job: str | None) -> Summary:
            changed.append(await run_task(task, session, job))
            return Summary(status="done", notes=[f"{one.name} is {one.state}." for one in changed[0].jobs])

        flows.run_flow(server, f"job-{verb}", sequence, session, job=job)
    _show(changed[0], as_json)


@app.command()
@with_target
def submit(target: Target, job: JobName = None, as_json: AsJson = False, yes: NoPrompt = False) -> None:
    """Start a job now: a manual one, or one that has ended. One that is under way goes on."""
    _change(target, "submit", job, as_json)


@app.command()
@with_target
def restart(target: Target, job: JobName = None, as_json: AsJson = False, yes: NoPrompt = False) -> None:
    """Send a job SIGTERM, wait while it saves, and start it again with all its restarts."""
    _change(target, "restart", job, as_json)


@app.command()
@with_target
def cancel(target: Target, job: JobName = None, as_json: AsJson = False, yes: NoPrompt = False) -> None:
    """Send a job SIGTERM, and start it no more until it is submitted."""
    _change(target, "cancel", job, as_json)
