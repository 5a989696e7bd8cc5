"""Runs each stand-in controller for as long as its chart's Deployment exists."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Protocol

from hightide.sandbox.kubernetes.api import Api, ClusterError, Json, Mirror

RETRY_SECONDS = 1
REST_SECONDS = 0.05  # A burst of changes then costs one pass.

logger = logging.getLogger(__name__)


class Controller(Protocol):
    deployments: tuple[str, ...]  # the names that the real controller's Deployment has
    watches: tuple[str, ...]  # the collections whose changes start a pass

    async def reconcile(self) -> None:
        """Read the cluster, and take the next step for every object."""


class Manager:
    def __init__(self, api: Api, controllers: Sequence[Controller]) -> None:
        self._api, self._controllers = api, controllers
        self._deployments = Mirror(api, "/apis/apps/v1/deployments", self._observe)
        self._tasks: dict[Controller, asyncio.Task[None]] = {}

    def is_installed(self, names: Sequence[str]) -> bool:
        """Whether a Deployment with one of these names exists and is not scaled to zero."""
        deployments = self._deployments.items.values()
        return any(found["metadata"]["name"] in names and found["spec"]["replicas"] for found in deployments)

    async def run(self) -> None:
        try:
            await self._deployments.run()
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _observe(self, deployment: Json, gone: bool) -> None:
        for controller in self._controllers:
            installed = self.is_installed(controller.deployments)
            if installed and controller not in self._tasks:
                self._tasks[controller] = asyncio.create_task(self._drive(controller))
            elif not installed and controller in self._tasks:
                self._tasks.pop(controller).cancel()

    async def _drive(self, controller: Controller) -> None:
        changed = asyncio.Event()
        async with asyncio.TaskGroup() as watches:
            for path in controller.watches:
                watches.create_task(Mirror(self._api, path, lambda *_: changed.set()).run())
            while True:
                await changed.wait()
                changed.clear()
                try:
                    await controller.reconcile()
                except Exception as error:
                    name = type(controller).__name__
                    logger.warning(
                        "The stand-in %s failed: %s", name, error, exc_info=not isinstance(error, ClusterError)
                    )
                    changed.set()
                    await asyncio.sleep(RETRY_SECONDS)
                await asyncio.sleep(REST_SECONDS)
