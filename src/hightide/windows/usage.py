"""Looking at what a window's chips are used for, for `close_when_done` and `idle_timeout`."""

from collections.abc import Sequence
from contextlib import suppress

from hightide.checks.view import name_of, pool_of, uses_accelerators
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError
from hightide.planning.inputs import slices_of
from hightide.planning.workloads import units_of
from hightide.session import Session
from hightide.spec.slices import Slice
from hightide.state.windows import WindowRecord
from hightide.windows.early import Work
from hightide.windows.observe import in_time


async def read_work(session: Session, window: WindowRecord, paid: Sequence[Slice], has_cluster: bool) -> Work | None:
    """Return None if the window has neither key, if a job runs there, or if the pods cannot be read."""
    if not (window.terms.close_when_done or window.terms.idle_timeout):
        return None
    # Listing every pod is the dearest read, and a job that runs settles the matter.
    jobs = session.state.record.jobs.values()
    if window.opened and any(job.state == "running" and job.slices.keys() & window.slices.keys() for job in jobs):
        return None
    units = units_of(session.config, slices_of(session))

    def read() -> Work:
        pools = {name_of(node): pool_of(node) for node in session.view.nodes()}
        busy = {pools.get(pod["spec"]["nodeName"], "") for pod in session.view.users_pods() if uses_accelerators(pod)}
        scales, unplaced = any(slice_.pool.scales for slice_ in paid), "status.phase=Pending,spec.nodeName="
        pending = session.cloud.kubernetes.items("v1", "Pod", fieldSelector=unplaced) if scales else []
        return Work(units, busy, any(map(uses_accelerators, pending)))

    with suppress(HightideError):
        return await in_time(in_thread(read), 20) if has_cluster else Work(units, ())
    return None
