"""Node pools, one for each slice."""

from dataclasses import replace

from prefect import task

from hightide.checks.nodes import shortfall
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Broken, HightideError, LockLost, NoCapacity
from hightide.planning.steps import PoolStep
from hightide.resources.loop import Outcome
from hightide.resources.node_pool import NodePool
from hightide.session import Session
from hightide.spec.slices import on_source
from hightide.state.windows import SliceState
from hightide.tasks.options import IDEMPOTENT
from hightide.tasks.state import ensure
from hightide.windows.capacity import Capacity
from hightide.windows.fallback import FILLED, Finder
from hightide.windows.search import why_not_filled


@task(task_run_name="{step.key}", **IDEMPOTENT)
async def create_node_pool(session: Session, step: PoolStep, capacity: Capacity | None = None) -> Outcome:
    """Create, fill or update a node pool, from its fallback if need be.

    With `capacity`, first wait until the reservation has its hosts.
    """
    if step.zone_mates and not step.resource.staged:
        return await _with_fallback(session, step, capacity or Capacity(session))
    slice_ = step.slice
    latest = session.latest(slice_.name)
    is_new = not latest or latest.state in ("waiting", "gone", "absent", "unknown")
    if capacity:
        if is_new and not await capacity.is_there(slice_) and not await in_thread(capacity.is_filled, slice_):
            _mark(session, step, "waiting", "its reservation has too few free hosts")
        await capacity.claim(slice_)
    if is_new:
        _mark(session, step, "starting")
    return await _ensure(session, step)


async def _with_fallback(session: Session, step: PoolStep, capacity: Capacity) -> Outcome:
    name, reasons = step.slice.name, f"see {step.finder}"
    if name == step.finder:
        reasons = await Finder(session, step.zone_mates, capacity, step.reads_nodes).find()
    record = await session.save()
    if obstacle := why_not_filled(record, name, [mate.name for mate in step.zone_mates]):
        raise NoCapacity(f"{obstacle} ({reasons})")
    source = record.choices[name].source
    is_new = step.key in session.progress and session.progress[step.key].state == FILLED
    slice_ = on_source(session.config, step.slice, source)
    outcome = await _ensure(session, replace(step, slice=slice_, resource=NodePool.of(session.config, slice_)))
    detail = "; ".join(filter(None, [str(source), outcome.detail]))
    return Outcome("created" if is_new else outcome.state, detail, left_out=outcome.left_out)


async def _ensure(session: Session, step: PoolStep) -> Outcome:
    slice_, window = step.slice, session.window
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
        _mark(session, step, "waiting" if isinstance(error, NoCapacity) else "dead", str(error))
        raise


def _mark(session: Session, step: PoolStep, state: SliceState, detail: str = "") -> None:
    if not step.resource.staged:
        session.mark(step.slice.name, state, detail)
