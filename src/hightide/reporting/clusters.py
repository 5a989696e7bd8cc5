"""Every hightide cluster of a project."""

import asyncio

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from hightide.cloud.cloud import in_thread
from hightide.cloud.connection import Connection
from hightide.cloud.errors import HightideError
from hightide.lookup import Project
from hightide.reporting.status import read_status
from hightide.session import Session
from hightide.spec.problems import InputError
from hightide.spec.values import ProjectId
from hightide.state.windows import WindowRecord


class Listed(BaseModel):
    name: str
    status: str
    windows: list[WindowRecord] = Field(default_factory=list)
    detail: str = ""
    """Why the status is unknown, if it is."""


class Clusters(BaseModel):
    clusters: list[Listed]


def check_project(project: str) -> None:
    try:
        TypeAdapter(ProjectId).validate_python(project)
    except ValidationError:
        raise InputError(f"--project: `{project}` must be a project id, not its number") from None


async def list_project(connection: Connection, project_id: str) -> Clusters:
    project = await in_thread(Project, connection, project_id)

    async def describe(name: str) -> Listed:
        try:
            session = await in_thread(lambda: Session(project.config_of(name), connection))
            status = await read_status(session)
        except (HightideError, InputError) as error:
            return Listed(name=name, status="unknown", detail=str(error))
        return Listed(name=name, status=status.status, windows=status.windows)

    return Clusters(clusters=await asyncio.gather(*map(describe, await in_thread(project.names))))
