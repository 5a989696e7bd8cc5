"""Node pools, one for each slice."""

from dataclasses import replace

from prefect import task

from hightide.checks.nodes import shortfall
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Broken, HightideError, LockLost, NoCapacity
from hightide.planning.steps import PoolStep
from hightide.resources.loop import Outcome
from hightide.session import Session
from hightide.state.record import SliceState
from hightide.tasks.options import IDEMPOTENT
from hightide.tasks.state import ensure
from hightide.windows.capacity import Capacity


@task(task_run_name="{step.key}", **IDEMPOTENT)
async def create_node_pool(session: Session, step: PoolStep, capacity: Capacity | None = None) -> Outcome:
    """Create, fill or update a node pool. With `capacity`, first wait until the reservation has its hosts."""
    slice_, window = step.slice, session.window

    def mark(state: SliceState, detail: str = "") -> None:
        if not step.resource.staged:
            session.mark(slice_.name, state, detail)

    latest = session.latest(slice_.name)
    is_new = not latest or latest.state in ("waiting", "gone", "absent", "unknown")
    if capacity:
        if is_new and not await capacity.is_there(slice_) and not await in_thread(capacity.is_filled, slice_):
            mark("waiting", "its reservation has too few free hosts")
        await capacity.claim(slice_)
    if is_new:
        mark("starting")
    try:
        return await ensure(session, replace(step.resource, window=window.id if window else ""))
    except LockLost:
        raise
    except HightideError as error:
        # GKE's ERROR can outlast the trouble, so nodes that are Ready get their check.
        if isinstance(error, Broken | NoCapacity) and step.reads_nodes:
            nodes = await in_thread(session.view.nodes, slice_.name)
            if nodes and not shortfall(slice_, nodes):
                return Outcome("unchanged", f"all its nodes are Ready, although {error}")
        mark("waiting" if isinstance(error, NoCapacity) else "dead", str(error))
        raise
