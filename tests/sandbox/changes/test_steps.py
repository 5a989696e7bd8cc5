import asyncio
from graphlib import CycleError

import pytest

from hightide.lifecycle.steps import Step, launch_directly, run_steps
from hightide.resources.loop import Outcome


def test_a_cycle_fails_before_any_step_runs():
    ran = []

    async def act():
        ran.append(True)
        return Outcome("done")

    steps = [Step("free", act), Step("a", act, needs=["b"]), Step("b", act, after=["a"])]
    with pytest.raises(CycleError):
        asyncio.run(run_steps(steps, launch_directly, lambda *_: None, 0))
    assert not ran
