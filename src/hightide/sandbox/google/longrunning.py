"""The `google.longrunning` operations of the newer services."""

import uuid
from collections.abc import Awaitable, Callable

from hightide.sandbox.google.api import Call
from hightide.sandbox.google.cloud import Cloud
from hightide.sandbox.google.errors import ApiError
from hightide.sandbox.google.values import Json, timestamp

EMPTY = {"@type": "type.googleapis.com/google.protobuf.Empty"}


class _Operations(dict[tuple[str, str], Json]):
    """By service and name."""


def typed(message: str, body: Json) -> Json:
    return {"@type": f"type.googleapis.com/{message}"} | body


def begin(
    cloud: Cloud, service: str, parent: str, work: Callable[[], Awaitable[Json]], metadata: Json | None = None
) -> Json:
    """Start an operation whose response is what `work` returns."""
    operation: Json = {"name": f"{parent}/operations/operation-{uuid.uuid4()}".lstrip("/"), "done": False}
    if metadata:
        operation["metadata"] = metadata | {"createTime": timestamp()}

    async def run() -> None:
        try:
            operation["response"] = await work()
        except ApiError as error:
            operation["error"] = error.rpc()
        operation["done"] = True
        if metadata:
            operation["metadata"]["endTime"] = timestamp()

    cloud.state(_Operations)[service, operation["name"]] = operation
    cloud.spawn(run())
    return operation


def get(call: Call, service: str, name: str) -> Json:
    if operation := call.cloud.state(_Operations).get((service, name)):
        return operation
    raise ApiError(404, f"Resource '{name}' was not found")


def under(cloud: Cloud, service: str, parent: str) -> list[Json]:
    return [
        body for (owner, name), body in cloud.state(_Operations).items() if owner == service and name.startswith(parent)
    ]
