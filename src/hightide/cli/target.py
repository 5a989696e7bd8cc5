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

if TYPE_CHECKING:
    from hightide.lifecycle.run import Run
    from hightide.spec.config import Config

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout, and all else on stderr.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
Evict = Annotated[bool, typer.Option("--evict", help="Allow running pods to be stopped. --yes does not imply it.")]
SkipPreflight = Annotated[bool, typer.Option("--skip-preflight", help="Go on without preflight.")]
Speed = Annotated[float | None, typer.Option(help="Divide the sandbox's operation times by this.", show_default="60")]
Scenario = Annotated[str | None, typer.Option(help="A scenario file, or the name of a bundled one.")]


def _option(panel: str, help_text: str, *names: str) -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel=panel, show_default=False)


@dataclass(frozen=True)
class File:
    config: Annotated[str, typer.Argument(help="A file, a gs:// URI or a bundled name.", show_default=False)]
    deployment: Annotated[Path | None, _option("Blueprints", "The deployment file.", "--deployment", "-d")] = None
    variables: Annotated[list[str] | None, _option("Blueprints", "Variables, as k=v,k=v.", "--vars")] = None
    start: Annotated[str | None, _option("Window", "The start, with its UTC offset.")] = None
    end: Annotated[str | None, _option("Window", "The end, with its UTC offset.")] = None
    future_reservation: Annotated[str | None, _option("Window", "Take both from this future reservation.")] = None

    def load(self, sandbox: bool = False) -> "Config":
        from hightide.lifecycle.connect import read_config
        from hightide.spec.blueprint.variables import parse_vars
        from hightide.spec.loading import Source

        window = {key: value for key in ("start", "end", "future_reservation") if (value := getattr(self, key))}
        loaded = read_config(Source(self.config, self.deployment, parse_vars(self.variables or []), window), sandbox)
        for warning in loaded.warnings:
            stderr.print(text(f"warning: {warning}"), style="yellow")
        return loaded.config


@dataclass(frozen=True)
class Target(File):
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Use the local sandbox, starting it if need be.")] = False
    speed: Speed = None

    def open(self, config: "Config | None" = None) -> "Run":
        from hightide.cli.sandbox import start_sandbox
        from hightide.lifecycle.connect import open_run

        if self.speed is not None and not self.sandbox:
            raise typer.BadParameter("--speed is for --sandbox")
        config = config or self.load(self.sandbox)
        if self.sandbox:
            start_sandbox(self.speed)
        return open_run(config, self.sandbox)


def with_target(command: Callable[..., None]) -> Callable[..., None]:
    """Has Typer see the fields of the command's first parameter as parameters of their own."""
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
