"""The state that all services share: projects, resources, the scenario and simulated time."""

import asyncio
import logging
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

from hightide.sandbox.google.errors import ApiError
from hightide.sandbox.google.values import Json, digest
from hightide.sandbox.kubernetes.authority import Authority
from hightide.sandbox.scenario import Scenario
from hightide.sandbox.tokens import Tokens

T = TypeVar("T")
R = TypeVar("R", bound="Resource")


@dataclass(eq=False)
class Resource:
    kind: str
    name: str
    path: str
    project: str
    body: Json
    uses: set[str] = field(default_factory=set)  # Paths of resources that cannot be deleted before this one.
    listed: bool = True  # Whether the inventory shows it.
    busy: bool = False
    born: float = field(default_factory=time.time)

    def view(self) -> Json:
        """What a read returns."""
        return self.body

    def contents(self) -> list[str] | None:
        """The names of what it stores, if it stores anything."""
        return None


class Cloud:
    def __init__(self, folder: Path, speed: float, scenario: Scenario, tokens: Tokens, authority: Authority) -> None:
        self.folder = folder
        self.speed = speed
        self.scenario = scenario
        self.tokens = tokens
        self.authority = authority
        self.requests: list[Json] = []
        self.policies: dict[str, Json] = {}
        self._projects: dict[str, str] = {}
        self._resources: defaultdict[str, dict[str, Resource]] = defaultdict(dict)
        self._states: dict[object, Any] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    def state(self, kind: Callable[[], T]) -> T:
        """A service's own state, made on first use and forgotten on reset."""
        if kind not in self._states:
            self._states[kind] = kind()
        state: T = self._states[kind]
        return state

    def project(self, name: str) -> str:
        """The id of the project with this id or number."""
        known = self._projects | {number_of(project): project for project in self.scenario.projects}
        if name in known:
            return known[name]
        well_formed = re.fullmatch(r"([a-z0-9.-]+:)?[a-z][-a-z0-9]{4,28}[a-z0-9]", name)
        if name not in known.values() and not (well_formed and self.scenario.supply):
            message = f"Permission denied on resource project {name}."
            raise ApiError(403, message, info="CONSUMER_INVALID", consumer=f"projects/{name}")
        self._projects[number_of(name)] = name
        return name

    def denies(self, permission: str) -> bool:
        return any(fnmatchcase(permission, pattern) for pattern in self.scenario.denied_permissions)

    def add(self, resource: R) -> R:
        self._resources[resource.kind][resource.path] = resource
        return resource

    def find(self, kind: str, path: str) -> Resource | None:
        return self._resources[kind].get(path)

    def all(self, kind: str, under: str = "") -> list[Resource]:
        return [resource for path, resource in self._resources[kind].items() if path.startswith(under)]

    def everything(self) -> list[Resource]:
        return [resource for kind in self._resources.values() for resource in kind.values()]

    def users(self, resource: Resource) -> list[Resource]:
        return [other for other in self.everything() if resource.path in other.uses]

    def remove(self, resource: Resource) -> None:
        self._resources[resource.kind].pop(resource.path, None)
        self.policies.pop(resource.path, None)
        shutil.rmtree(self._volume(resource), ignore_errors=True)

    def volume(self, resource: Resource) -> Path:
        """The folder that pods mount for this resource."""
        folder = self._volume(resource)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _volume(self, resource: Resource) -> Path:
        return self.folder / "volumes" / f"{resource.kind}-{digest(resource.path)[:16]}"

    def since(self, moment: float) -> float:
        """Simulated seconds since a moment of the real clock."""
        return (time.time() - moment) * self.speed

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds / self.speed)

    async def work(self, kind: str, verb: str = "create") -> None:
        """Take as long as this operation does."""
        await self.sleep(self.scenario.duration(kind, verb))

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            logging.error("Background work failed", exc_info=task.exception())

    async def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


def number_of(project: str) -> str:
    return str(10**11 + int(digest(project), 16) % (9 * 10**11))
