"""The local Google Cloud."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from hightide.cli.output import stderr, stdout
from hightide.cli.setup import print_exports
from hightide.cli.target import AsJson, Scenario, Speed
from hightide.cloud.errors import HightideError
from hightide.local.files import home
from hightide.sandbox import client
from hightide.spec.problems import InputError

app = typer.Typer(help="The local Google Cloud.", no_args_is_help=True)
_AlwaysJson = Annotated[bool, typer.Option("--json", hidden=True)]


def scenario_file(scenario: str | None) -> Path | None:
    named = client.named_scenarios()
    path = None if scenario is None else Path(scenario) if Path(scenario).is_file() else named.get(scenario)
    if scenario and path is None:
        raise InputError(f"{scenario} is neither a file nor one of the scenarios {', '.join(named)}.")
    return path


def start_sandbox(speed: float | None = None, scenario: str | None = None) -> client.Sandbox:
    from hightide.local import programs

    path = scenario_file(scenario)
    try:
        sandbox = client.start(home(), speed=client.DEFAULT_SPEED if speed is None else speed, scenario=path)
    except client.SandboxError as error:
        raise InputError(str(error)) from None
    if speed is not None and sandbox.speed != speed:
        raise InputError(f"A sandbox is running at speed {sandbox.speed:g}. Run `hightide sandbox stop` first.")
    if not programs.installed():
        stderr.print("Installing Kubernetes, Helm and fio from conda-forge: about 200 MB, once.")
        programs.install_all()
    return sandbox


def _running() -> client.Sandbox:
    if (sandbox := client.running(home())) is None:
        raise HightideError("No sandbox is running; `hightide sandbox start` starts one.")
    return sandbox


@app.command()
def start(speed: Speed = None, scenario: Scenario = None, as_json: AsJson = False) -> None:
    """Start it, and return once it is up."""
    sandbox = start_sandbox(speed, scenario)
    if as_json:
        typer.echo(json.dumps({"url": sandbox.url, "token": sandbox.token}))
    else:
        stdout.print(f"The sandbox is at {sandbox.url}, running {sandbox.speed:g} times as fast as Google Cloud.")


@app.command()
def stop() -> None:
    """Stop it. All that is in it is forgotten."""
    from hightide.local.server import stop_if_idle

    if sandbox := client.running(home()):
        sandbox.stop()
    stop_if_idle()
    stdout.print("The sandbox has stopped." if sandbox else "No sandbox was running.")


@app.command()
def inventory(as_json: _AlwaysJson = False) -> None:
    """List its resources, as JSON."""
    typer.echo(json.dumps(_running().inventory(), indent=2))


@app.command()
def requests(as_json: _AlwaysJson = False) -> None:
    """List the Google calls that it has answered, as JSON lines."""
    typer.echo("".join(json.dumps(request) + "\n" for request in _running().requests()), nl=False)


@app.command()
def env() -> None:
    """Print the exports that kubectl and prefect need."""
    from hightide.local.programs import program
    from hightide.local.server import recorded

    server = recorded()
    print_exports(
        {"HIGHTIDE_HOME": home(), "KUBECONFIG": _running().kubeconfig(), **(server.exports if server else {})}
    )
    typer.echo(f'export PATH="$PATH":{shlex.quote(str(program("kubectl").parent))}')
