"""Running a flow's sequence of tasks in this process, with its progress on the terminal.

The deployed flows take only what a form can give, and Prefect stores that. A command has more: a blueprint with its
variables, a terminal, and `--delete-data`. So it runs the same sequence in a flow of its own, under the same name.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, cast

from hightide.cli.output import stderr
from hightide.cli.progress import board
from hightide.cloud import apis
from hightide.cloud.errors import HightideError
from hightide.local.server import LocalServer, NoServer, starting_api
from hightide.spec.problems import InputError

if TYPE_CHECKING:
    from hightide.reporting.summary import Summary
    from hightide.session import Session

S = TypeVar("S", bound="Summary")


def up(session: "Session", **options: Any) -> "Summary":
    with starting_api() as server:
        from hightide.flows.up import bring_up

        apis.load_in_background(apis.compute("Networks"))
        return run_flow(server, "up", bring_up, session, **options)


def down(session: "Session", delete_data: bool, evict: bool, use_prefect: bool = True) -> "Summary":
    """Take a cluster down, without a flow run if Prefect's server does not answer."""
    if use_prefect:
        try:
            with starting_api() as server:
                from hightide.flows.down import take_down

                return run_flow(server, "down", take_down, session, delete_data=delete_data, evict=evict)
        except NoServer as error:
            stderr.print(f"{error}\nGoing on without Prefect.", style="yellow")
    from hightide.flows.down import take_down

    with board.live():
        return asyncio.run(take_down(session, delete_data, evict))


def run_flow(
    server: LocalServer | None, name: str, sequence: Callable[..., Awaitable[S]], session: "Session", **options: Any
) -> S:
    """Run `sequence(session, **options)` as a flow, and return its summary even if that says failed."""
    from prefect import State, flow

    from hightide.tasks.artifacts import publish_summary, refresh_status
    from hightide.tasks.events import emit_events
    from hightide.tasks.flow_runs import final_state, name_run

    emit_events(session)
    config, connection = session.config, session.cloud.connection
    endings: list[S | Exception] = []

    @flow(name=name, validate_parameters=False, persist_result=False)
    @final_state()
    async def command() -> S:
        # Given as arguments, they would have Prefect import FastAPI to encode them.
        parameters = {"config": f"{config.project}/{config.name}", **connection.flow_parameters, **options}
        await name_run(config.name, connection, parameters)
        try:
            endings.append(summary := await sequence(session, **options))
        except Exception as error:
            endings.append(error)
            await refresh_status(session)
            raise
        await asyncio.gather(publish_summary(session, summary), refresh_status(session))
        return summary

    apis.load_in_background(apis.GKE, apis.PROJECTS)
    try:
        with talking_to(server), board.live():
            state: State[S] = asyncio.run(cast(Any, command(return_state=True)))
            if not endings:
                raise NoServer(f"Prefect could not run the flow, which ended {state.name}: {state.message}")
    except NoServer:
        # The server may have died after the work was done.
        if not endings:
            raise
    if isinstance(ending := endings[0], Exception):
        raise ending
    return ending


@contextmanager
def talking_to(server: LocalServer | None) -> Iterator[None]:
    """Wait for the local server, turn what Prefect's client raises into NoServer, and send the last logs at the end."""
    from prefect.exceptions import TerminationSignal
    from prefect.settings import get_current_settings

    from hightide.tasks.flow_runs import flush_to_server

    if server:
        server.wait()
    try:
        yield
    except TerminationSignal as stop:
        raise SystemExit(128 + stop.signal) from None
    except (HightideError, InputError):
        raise
    except Exception as error:
        raise NoServer(
            f"The Prefect server at {get_current_settings().api.url} could not be used: {error}\n"
            "Its address comes from PREFECT_API_URL or your Prefect profile. Set PREFECT_API_URL= for a local server."
        ) from None
    finally:
        flush_to_server()
