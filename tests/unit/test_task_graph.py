import asyncio
from graphlib import CycleError
from types import SimpleNamespace

import pytest
from prefect import task

from hightide.cloud.errors import HightideError, LockLost, Transient
from hightide.planning.steps import Step
from hightide.resources.loop import Outcome
from hightide.tasks import TaskGraph
from hightide.tasks.options import IDEMPOTENT

SESSION = SimpleNamespace(cloud=SimpleNamespace(connection=SimpleNamespace(speed=1e9)), report=lambda *_: None)


def run(steps, act):
    """Returns each step's state."""

    @task(**IDEMPOTENT)
    async def carry_out(session, step):
        await act(step.key)
        return Outcome("done")

    async def graph():
        async with TaskGraph(SESSION) as graph:
            graph.map(carry_out, steps)
        return {key: outcome.state for key, outcome in graph.outcomes.items()}

    return asyncio.run(graph())


@pytest.mark.parametrize(
    ("steps", "error"),
    [([Step("a", needs=("b",)), Step("b", after=("a",))], CycleError), ([Step("a", needs=("absent",))], ValueError)],
)
def test_a_cycle_or_an_unknown_need_fails_before_any_step_runs(steps, error):
    ran = []

    async def act(key):
        ran.append(key)

    with pytest.raises(error):
        run([Step("free"), *steps], act)
    assert not ran


@pytest.mark.parametrize(
    ("error", "attempts"), [(HightideError("no"), 1), (KeyError("a bug"), 1), (Transient("503"), 4)]
)
def test_a_failure_blocks_only_what_needs_it_and_only_transient_ones_are_retried(error, attempts):
    ran = []

    async def act(key):
        ran.append(key)
        if key == "bad":
            raise error

    steps = [Step("bad"), Step("a", needs=("bad",)), Step("b", needs=("a",)), Step("c", after=("bad",)), Step("free")]
    assert run(steps, act) == {"bad": "failed", "a": "blocked", "b": "blocked", "c": "done", "free": "done"}
    assert ran.count("bad") == attempts


@pytest.mark.timeout(10)
def test_a_step_waits_for_its_own_needs_and_for_no_stage():
    released = asyncio.Event()

    async def act(key):
        if key == "slow pool":
            await released.wait()
        if key == "release":
            released.set()

    steps = [Step("slow pool"), Step("pool"), Step("count", needs=("pool",)), Step("release", needs=("count",))]
    assert set(run(steps, act).values()) == {"done"}


@pytest.mark.timeout(10)
def test_a_lost_lock_stops_every_step():
    async def act(key):
        if key == "lost":
            raise LockLost("taken over")
        await asyncio.Event().wait()

    with pytest.raises(LockLost):
        run([Step("endless"), Step("lost")], act)
