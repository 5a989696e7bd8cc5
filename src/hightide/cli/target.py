"""The argument and options by which every command names its configuration and its cloud."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hightide.cli.output import stderr, text
from hightide.cli.progress import board
from hightide.local import programs
from hightide.local.files import home
from hightide.sandbox import client
from hightide.spec.problems import InputError

if TYPE_CHECKING:
    from hightide.cloud.connection import Connection
    from hightide.session import Session
    from hightide.spec.config import Config

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout, and all else on stderr.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
NoPrompt = Annotated[bool, typer.Option("--yes", "-y", hidden=True)]
Evict = Annotated[bool, typer.Option("--evict", help="Allow running pods to be stopped. --yes does not imply it.")]
SkipPreflight = Annotated[bool, typer.Option("--skip-preflight", help="Go on without preflight.")]
Sandbox = Annotated[bool, typer.Option("--sandbox", help="Use the local sandbox, starting it if need be.")]
Speed = Annotated[float | None, typer.Option(help="Divide the sandbox's operation times by this.", show_default="60")]
Scenario = Annotated[str | None, typer.Option(help="A scenario file, or the name of a bundled one.")]


def scenario_file(scenario: str | None) -> Path | None:
    named = client.named_scenarios()
    path = None if scenario is None else Path(scenario) if Path(scenario).is_file() else named.get(scenario)
    if scenario and path is None:
        raise InputError(f"{scenario} is neither a file nor one of the scenarios {', '.join(named)}.")
    return path


def start_sandbox(speed: float | None = None, scenario: str | None = None) -> client.Sandbox:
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


def connect_to(sandbox: bool, speed: float | None = None) -> "Connection":
    from hightide.session import connect

    if sandbox:
        start_sandbox(speed)
    elif speed is not None:
        raise typer.BadParameter("--speed is for --sandbox")
    return connect(sandbox)


def _option(panel: str, help_text: str, *names: str) -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel=panel, show_default=False)


@dataclass(frozen=True)
class File:
    config: Annotated[
        str,
        typer.Argument(help="A file, a gs:// URI, a bundled name, or a cluster's PROJECT/NAME.", show_default=False),
    ]
    deployment: Annotated[Path | None, _option("Blueprints", "The deployment file.", "--deployment", "-d")] = None
    variables: Annotated[list[str] | None, _option("Blueprints", "Variables, as k=v,k=v.", "--vars")] = None
    start: Annotated[str | None, _option("Window", "The start, with its UTC offset.")] = None
    end: Annotated[str | None, _option("Window", "The end, with its UTC offset.")] = None
    future_reservation: Annotated[str | None, _option("Window", "Take both from this future reservation.")] = None

    def connect(self) -> "Connection":
        return connect_to(sandbox=False)

    def load(self) -> "Config":
        from hightide.lookup import read_config
        from hightide.spec.blueprint.variables import parse_vars
        from hightide.spec.loading import Source

        window = {key: value for key in ("start", "end", "future_reservation") if (value := getattr(self, key))}
        loaded = read_config(
            Source(self.config, self.deployment, parse_vars(self.variables or []), window), self.connect
        )
        for warning in loaded.warnings:
            stderr.print(text(f"warning: {warning}"), style="yellow")
        return loaded.config


@dataclass(frozen=True)
class Target(File):
    sandbox: Sandbox = False
    speed: Speed = None

    def connect(self) -> "Connection":
        return connect_to(self.sandbox, self.speed)

    def place(self, config: "Config") -> str:
        return "the sandbox" if self.sandbox else config.project

    def open(self, config: "Config | None" = None) -> "Session":
        from hightide.session import Session

        return Session(config or self.load(), self.connect(), board.report)


def with_target(command: Callable[..., None]) -> Callable[..., None]:
    """Have Typer see the fields of the command's first parameter as parameters of their own."""
    first, *own = inspect.signature(command).parameters.values()
    shared = list(inspect.signature(first.annotation).parameters.values())

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        fields = {field.name: given.pop(field.name) for field in dataclasses.fields(first.annotation)}
        command(first.annotation(**fields), **given)

    parameters = [one.replace(kind=one.KEYWORD_ONLY) for one in (shared[0], *own, *shared[1:])]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {one.name: one.annotation for one in parameters}
    return wrapper
