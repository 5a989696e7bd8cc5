"""Opening a session in a flow."""

import dataclasses
import functools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from prefect import get_client
from prefect.exceptions import ObjectNotFound

from hightide.cloud.cloud import in_thread
from hightide.cloud.connection import SCOPES, Connection
from hightide.cloud.errors import HightideError, Refused
from hightide.lookup import read_config
from hightide.session import Notifier, Session, connect, log_alert
from hightide.spec.config import Config
from hightide.spec.loading import Source
from hightide.spec.problems import InputError
from hightide.tasks.artifacts import keeping_status
from hightide.tasks.events import emit_events
from hightide.tasks.logs import log
from hightide.tasks.pasted import hide_pasted_secrets

_BLOCK_TYPE = "gcp-credentials"


@asynccontextmanager
async def open_session(config: str, sandbox: bool = False, credentials: str | None = None) -> AsyncIterator[Session]:
    """Open a cluster for hightide's tasks, with the flows' parameters. Its status is published at the end."""
    session = await new_session(Source(config), sandbox, credentials)
    async with keeping_status(session):
        yield session


async def new_session(source: Source, sandbox: bool, credentials: str | None, notify: Notifier = log_alert) -> Session:
    await hide_pasted_secrets(source.config)
    connection = await connector(sandbox, credentials)
    loaded = await in_thread(read_config, source, connection)
    for warning in loaded.warnings:
        log.warning("%s", warning)
    return await in_thread(lambda: guarded_session(loaded.config, connection(), notify))


def guarded_session(config: Config, connection: Connection, notify: Notifier) -> Session:
    session = Session(config, connection, notify=notify)
    session.cloud.google.before_write = _refuse_without_lock
    emit_events(session)
    return session


def _refuse_without_lock() -> None:
    raise Refused("A task that changes the cluster must run inside `async with session.locked(...)`.")


async def connector(sandbox: bool, credentials: str | None) -> Callable[[], Connection]:
    """Return a function that connects on its first call, so that a bad configuration is reported before any login."""
    name = (credentials or "").strip().removeprefix(f"{_BLOCK_TYPE}/")
    if not name:
        return functools.cache(lambda: connect(sandbox))
    try:
        async with get_client() as client:
            await client.read_block_document_by_name(name, _BLOCK_TYPE, include_secrets=False)
    except ObjectNotFound:
        raise InputError(
            f"credentials: Prefect has no GCP Credentials block `{name}`. Create it under Blocks."
        ) from None
    # A rehearsal proves the block's name. Loading it could contact Google.
    connection = await in_thread(connect, True) if sandbox else Connection(await _from_block(name))
    return lambda: dataclasses.replace(connection, flow_parameters={**connection.flow_parameters, "credentials": name})


async def _from_block(name: str) -> object:
    from google.auth.credentials import with_scopes_if_required
    from prefect_gcp import GcpCredentials

    try:
        block = await GcpCredentials.aload(name)
        return with_scopes_if_required(block.get_credentials_from_service_account(), SCOPES)
    except Exception as error:
        # The error's own text can quote the key.
        raise HightideError(
            f"The GCP Credentials block `{name}` holds no usable key ({type(error).__name__})."
        ) from None
