"""Starting a workload's Job, and seeing whether its pods can start."""

import asyncio
import time
from contextlib import suppress

from hightide.checks.view import name_of
from hightide.checks.workloads import LiveJob, read_jobs
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Broken, Conflict, Refused
from hightide.planning.workloads import decide_for, manifests
from hightide.resources.loop import Outcome
from hightide.session import Session
from hightide.spec.slices import Slice
from hightide.spec.software import Job

# A registry refuses a wrong name within seconds, so a pull that lasts longer is taken to be under way.
PULL_SECONDS = 20
# The kubelet tries a failed pull again after ten seconds.
RETRY_SECONDS = 15
ADMISSION_SECONDS = 5
TERMINATION_SECONDS = 45


async def start_job(session: Session, job: Job, on: Slice | None = None, attended: bool = False) -> Outcome:
    """Start a workload once per window, and again on new nodes if it had not finished on the old ones.

    If `attended`, also replace a Job that was edited or has failed. It raises Broken if the Job cannot run.
    """
    kubernetes, (service, batch_job) = session.cloud.kubernetes, manifests(session, job, on)
    name = name_of(batch_job)
    earlier = await _read(session, name)
    decision = await in_thread(decide_for, session, job, on, earlier, attended)
    if decision.action == "refuse":
        raise Refused(f"the Job {name}: {decision.detail}")
    is_new = decision.action != "none"
    if is_new:
        if earlier:
            await in_thread(kubernetes.delete, earlier.body)
        for manifest in service, batch_job:
            with suppress(Conflict):
                await in_thread(kubernetes.create, manifest)
    if problem := await _first_problem(session, name, is_new):
        raise Broken(f"the Job {name}: {problem}")
    if is_new:
        return Outcome("started", f"the Job {name} is replaced" if earlier else "")
    return Outcome("unchanged", left_out=[f"the Job {name}: {decision.detail}"] if decision.edits else [])


async def _read(session: Session, name: str) -> LiveJob | None:
    return (await in_thread(read_jobs, session.cloud, session.config.namespace, name)).get(name)


async def _first_problem(session: Session, name: str, is_new: bool) -> str | None:
    """Follow a Job until its pods run, or it is plain that they cannot or that they have to wait."""
    scaled, stuck_since = session.cloud.connection.scaled, None
    began = since = time.monotonic()
    while live := await _read(session, name):
        now = time.monotonic()
        if live.failure or live.has_started:
            return live.failure
        stuck_since = (stuck_since or now) if live.obstacle else None
        if stuck_since:
            if now - stuck_since >= scaled(RETRY_SECONDS, 1):
                return live.obstacle
        elif not live.is_waiting:
            if now - since >= scaled(PULL_SECONDS, 10):
                return None
        elif live.has_earlier_pods and now - began < scaled(TERMINATION_SECONDS, 10):
            since = now
        elif not is_new or now - since >= scaled(ADMISSION_SECONDS, 2):
            return None
        await asyncio.sleep(scaled(1, 0.1))
    return "it was deleted as it started"
