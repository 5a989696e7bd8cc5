"""The local Google Cloud."""

import json
import shlex
from typing import Annotated

import typer

from hightide.cli.output import print_exports, stdout
from hightide.cli.target import AsJson, Scenario, Speed, start_sandbox
from hightide.cloud.errors import HightideError
from hightide.local.files import home
from hightide.sandbox import client

app = typer.Typer(help="The local Google Cloud.", no_args_is_help=True)
_AlwaysJson = Annotated[bool, typer.Option("--json", hidden=True)]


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
    """Stop it, and discard everything in it."""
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
