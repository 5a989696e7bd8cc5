"""The clusters whose windows a Prefect server runs. Each is a Variable, so that `revive` finds it with no run left."""

from contextlib import suppress
from typing import Any

from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import VariableCreate, VariableUpdate
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound, PrefectHTTPStatusError

from hightide.session import Session
from hightide.spec.values import Json
from hightide.state.windows import WindowRecord

TAG = "hightide-cluster"


def name_of(session: Session) -> str:
    return f"{TAG}-{session.config.mark}" + "-sandbox" * session.cloud.connection.simulated


def tag_of(session: Session) -> str:
    return name_of(session).replace(f"{TAG}-", f"{TAG}:")


def parameters_of(session: Session, window: WindowRecord) -> Json:
    """Return the parameters by which a run finds the window's cluster. The login is the window's, not the caller's."""
    connection = {key: one for key, one in session.cloud.connection.flow_parameters.items() if key != "credentials"}
    credentials = {"credentials": window.credentials} if window.credentials else {}
    return {"config": session.state.frozen_uri(window.config), **connection, **credentials}


async def is_known(session: Session) -> bool:
    async with get_client() as client:
        return await client.read_variable_by_name(name_of(session)) is not None


async def remember(session: Session) -> None:
    windows = session.state.record.unfinished
    notify = sorted({block for window in windows for block in window.terms.notify})
    cluster = f"{session.config.project}/{session.config.name}"
    await store(
        name_of(session), {"cluster": cluster, "parameters": parameters_of(session, windows[0]), "notify": notify}
    )


async def store(name: str, value: Any) -> None:
    async with get_client() as client:
        if (earlier := await client.read_variable_by_name(name)) is None:
            # Another run may be storing the same.
            with suppress(ObjectAlreadyExists, PrefectHTTPStatusError):
                await client.create_variable(VariableCreate(name=name, value=value, tags=[TAG]))
        elif earlier.value != value:
            await client.update_variable(VariableUpdate(name=name, value=value))


async def forget(name: str) -> None:
    async with get_client() as client:
        with suppress(ObjectNotFound):
            await client.delete_variable_by_name(name)


async def known() -> dict[str, Json]:
    """Return what is stored of each cluster, by its Variable's name."""
    found: dict[str, Json] = {}
    async with get_client() as client:
        query = {"variables": {"tags": {"all_": [TAG]}}, "limit": 200}
        while page := (await client.request("POST", "/variables/filter", json=query | {"offset": len(found)})).json():
            found |= {variable["name"]: variable["value"] for variable in page}
    return found
