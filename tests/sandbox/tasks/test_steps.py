import asyncio
from functools import partial

from prefect import flow
from prefect.context import TaskRunContext

from hightide.lifecycle.steps import Step, run_steps
from hightide.resources.loop import Outcome
from hightide.tasks.session import flush_to_server
from hightide.tasks.steps import launch_as_task


def test_a_task_has_an_edge_from_each_step_that_it_needs(prefect_server):
    runs = {}

    async def act(key):
        runs[key] = TaskRunContext.get().task_run
        return Outcome("done")

    needs = {"network/a": [], "network/b": [], "router/c": [], "cluster/d": ["network/a", "network/b"]}

    @flow
    async def edges():
        steps = [Step(key, partial(act, key), before) for key, before in needs.items()]
        await run_steps(steps, launch_as_task, lambda *_: None, 0)

    asyncio.run(edges())
    flush_to_server()
    for key, before in needs.items():
        assert runs[key].name == key
        assert {edge.id for edge in runs[key].task_inputs.get("wait_for", [])} == {runs[one].id for one in before}
