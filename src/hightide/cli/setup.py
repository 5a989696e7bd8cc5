"""Getting ready: a first configuration, and somewhere for the flows to run."""

import asyncio
import shlex
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from hightide.cli.output import print_exports, stderr, stdout, text
from hightide.cli.target import Target, with_target


def _write_new(path: Path, content: bytes) -> None:
    from hightide.spec.problems import InputError

    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        raise InputError(f"{path} exists; name another file with --output.") from None


def init(
    example: Annotated[str, typer.Argument(help="A bundled configuration; --list names them.")] = "tpu7x",
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("hightide.yaml"),
    list_examples: Annotated[bool, typer.Option("--list", help="List the bundled configurations.")] = False,
) -> None:
    """Write a bundled configuration to start from."""
    from hightide.spec.loading import bundled
    from hightide.spec.model import unknown

    if list_examples:
        for name, path in bundled().items():
            stdout.print(f"{name:18}{path.read_text(encoding='utf-8').splitlines()[0].lstrip('# ')}")
        return
    if example not in bundled():
        raise typer.BadParameter(unknown("configuration", example, bundled()))
    content = bundled()[example].read_bytes()
    _write_new(output, content)
    target = f"{shlex.quote(str(output))} --sandbox"
    # `up` refuses a configuration whose window is not booked.
    has_window = b"\nwindow:" in content
    advice = f"`hightide serve` and `hightide schedule {target}`" if has_window else f"`hightide up {target}`"
    stdout.print(f"Wrote {output}. Rehearse it with {advice}.")


@with_target
def import_blueprint(
    target: Target,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A file, in place of stdout.")] = None,
) -> None:
    """Write a Cluster Toolkit blueprint as a configuration."""
    from hightide.spec.literals import literals_of, remedy, without_secrets
    from hightide.spec.loading import to_yaml
    from hightide.spec.model import dotted

    config = target.load()
    for place in literals_of(config):
        stderr.print(
            text(f"warning: {dotted(place)} is a secret, and is left out. {remedy(config, place)}"), style="yellow"
        )
    content = to_yaml(without_secrets(config)).encode()
    if output:
        _write_new(output, content)
        stderr.print(f"Wrote {output}.")
    else:
        typer.echo(content, nl=False)


def serve(
    port: Annotated[
        int | None, typer.Option(help="For the local server; by default 4200 if it is free.", min=1, max=65535)
    ] = None,
    sandbox: Annotated[bool, typer.Option("--sandbox", hidden=True)] = False,
) -> None:
    """Run the deployments here, with a local Prefect server unless your Prefect settings name another."""
    from hightide.local.server import prefect_api, stop_if_idle

    with prefect_api(port) as local:
        from hightide.deployments.workers import has_personal_login
        from hightide.local import worker

        def ready(names: list[str]) -> None:
            stdout.print(f"# Serving {', '.join(names)}")
            if local:
                stdout.print(f"# The UI is at {local.address}; its password is PREFECT_API_AUTH_STRING below.")
                print_exports(local.exports)
            if has_personal_login():
                stderr.print(
                    "# This worker has a personal Google login, which can expire in mid-window. "
                    "Set GOOGLE_APPLICATION_CREDENTIALS to a service account's for real windows."
                )

        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            asyncio.run(worker.serve(ready))
    stop_if_idle()


def deploy(
    work_pool: Annotated[str, typer.Option(help="An existing Prefect work pool.", show_default=False)],
    image: Annotated[
        str | None, typer.Option(help="The worker image, for pools that start containers; by default the last one.")
    ] = None,
) -> None:
    """Register the deployments for a team's workers."""
    from hightide.local.server import prefect_api

    with prefect_api():
        from hightide.deployments import register, revival

        stdout.print(f"Deployed to {work_pool}: {', '.join(asyncio.run(register.deploy(work_pool, image)))}")
        if moved := asyncio.run(revival.move_runs()):
            stdout.print(f"Moved {moved} booked runs to {work_pool}.")
