"""Runs steps as soon as their needs are met."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

from hightide.cloud.errors import HightideError, LockLost, Transient
from hightide.resources.loop import Outcome

RETRIES = 3


@dataclass(frozen=True)
class Step:
    key: str
    action: Callable[[], Awaitable[Outcome]]
    needs: Sequence[str] = ()
    """It is blocked if one of these fails. Keys that no step has are ignored."""
    after: Sequence[str] = ()
    """It waits for these, however they end."""


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    error: BaseException | None = None
    handle: object = None
    """What the launcher needs to draw an edge from this step."""

    @property
    def ok(self) -> bool:
        return self.outcome.state not in ("failed", "blocked")


Launcher = Callable[[Step, list[Result], float], Awaitable[Result]]
"""Runs one step after the given ones, retrying transient errors with the given pause."""


def failure(error: BaseException) -> Result:
    detail = str(error) if isinstance(error, HightideError) else f"{type(error).__name__}: {error}"
    return Result(Outcome("failed", detail), error)


async def launch_directly(step: Step, upstream: list[Result], pause: float) -> Result:
    retries = 0
    while True:
        try:
            return Result(await step.action())
        except HightideError as error:
            if not isinstance(error, Transient) or retries == RETRIES:
                return failure(error)
        retries += 1
        await asyncio.sleep(pause)


async def run_steps(
    steps: Sequence[Step], launch: Launcher, report: Callable[[str, str, str], None], pause: float
) -> dict[str, Result]:
    # Steps in a cycle would wait for ever, holding the lock.
    TopologicalSorter({step.key: [*step.needs, *step.after] for step in steps}).prepare()
    tasks: dict[str, asyncio.Task[Result]] = {}

    async def run(step: Step) -> Result:
        upstream = {key: await tasks[key] for key in (*step.needs, *step.after) if key in tasks}
        if unmet := [key for key in step.needs if key in upstream and not upstream[key].ok]:
            result = Result(Outcome("blocked", f"needs {unmet[0]}"))
        else:
            result = await launch(step, list(upstream.values()), pause)
        if isinstance(result.error, LockLost):
            raise result.error
        report(step.key, result.outcome.state, result.outcome.detail)
        return result

    for step in steps:
        report(step.key, "pending", "")
        tasks[step.key] = asyncio.create_task(run(step))
    try:
        return dict(zip(tasks, await asyncio.gather(*tasks.values()), strict=True))
    finally:
        for task in tasks.values():
            task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)
