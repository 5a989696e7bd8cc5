"""Looking at jobs, for `decide`. A log or a bucket that cannot be read in time is unknown."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypeVar

from hightide.checks.maintenance import is_in_maintenance
from hightide.checks.view import has_notice, is_ready, name_of, notice_time, pool_of, uses_accelerators
from hightide.checks.workloads import LAUNCH_KEY, WINDOW_KEY, Found, LiveJob, ending_of, host_of, owner_of, read_jobs
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError
from hightide.planning.inputs import slices_of
from hightide.planning.workloads import Unit, units_of
from hightide.resources.fields import at
from hightide.session import Session
from hightide.spec.checkpoints import checkpoint_folder
from hightide.spec.values import Json
from hightide.state.jobs import JobRecord
from hightide.state.stored import now
from hightide.windows import facts, observe
from hightide.workloads.attempts import Progress
from hightide.workloads.progress import latest_checkpoint, read_steps, why_it_gave_up
from hightide.workloads.seen import Live, Look, Phase, Seen

T = TypeVar("T")
PROGRESS_SECONDS = 4
"""A suspension must not wait for a log."""


@dataclass(frozen=True)
class Sight:
    """One look at some jobs: what `decide` needs, and the objects that orders act on."""

    look: Look
    seen: dict[str, Seen]
    found: dict[str, Found]
    nodes: facts.NodesByPool

    @property
    def jobsets(self) -> list[LiveJob]:
        return [one.job for one in self.found.values() if one.job and one.job.is_jobset]


def all_units(session: Session) -> list[Unit]:
    return units_of(session.config, slices_of(session))


def read_unit(session: Session, unit: Unit) -> Found:
    """Read one Job or JobSet, with its pods."""
    only = None if unit.is_jobset else unit.name
    return read_jobs(session.cloud, session.config.namespace, unit.is_jobset, only)[unit.name]


async def look_at(session: Session, units: Sequence[Unit]) -> Sight:
    """Read these jobs and their slices. It raises CloudError if Kubernetes cannot be read."""
    config, record, everything = session.config, session.state.record, [unit.name for unit in all_units(session)]
    slices = list({slice_.name: slice_ for unit in units for slice_ in unit.slices}.values())
    has_jobsets = any(unit.is_jobset for unit in units)
    only = units[0].name if len(units) == 1 and not has_jobsets else None
    # Nodes come last, so that a failure that a lost host caused is never seen without it.
    found = await observe.in_time(in_thread(read_jobs, session.cloud, config.namespace, has_jobsets, only))
    nodes = await observe.in_time(facts.read_nodes(session, slices[0].name if only and slices else None))
    healths = await facts.read_health(session, slices, nodes=nodes) if slices else []
    ready = {name_of(node) for pool in nodes.values() for node in pool if is_ready(node)}
    moment = now()
    going = {name_of(node) for pool in nodes.values() for node in pool if is_in_maintenance(node)}
    seen = {unit.name: _seen(session, unit, found[unit.name], ready, going) for unit in units}
    readings = (_with_progress(session, unit, seen[unit.name], found[unit.name], ready, moment) for unit in units)
    seen = dict(zip(seen, await asyncio.gather(*readings), strict=True))
    needs_pods = any(_cares_who_is_there(unit, record.jobs.get(unit.name), seen[unit.name]) for unit in units)
    look = Look(
        moment,
        session.window,
        {health.name: health for health in healths},
        units=everything,
        busy=await busy_slices(session, nodes, but=everything) if needs_pods else (),
        speed=session.cloud.connection.speed,
        edited=[unit.name for unit in units if (job := found[unit.name].job) and unit.edits(job)],
    )
    return Sight(look, seen, found, nodes)


async def busy_slices(session: Session, nodes: facts.NodesByPool, but: Sequence[str] = ()) -> set[str]:
    """Return the node pools whose chips are held by a pod, other than those of the named Jobs and JobSets."""
    pools = {name_of(node): pool_of(node) for pool in nodes.values() for node in pool}
    pods = filter(uses_accelerators, await observe.in_time(in_thread(session.view.users_pods)))
    return {
        pools.get(pod["spec"]["nodeName"], "")
        for pod in pods
        if "deletionTimestamp" not in pod["metadata"]
        and not (owner_of(pod) in but and pod["metadata"]["namespace"] == session.config.namespace)
    }


def _cares_who_is_there(unit: Unit, job: JobRecord | None, seen: Seen) -> bool:
    """Listing every pod is the dearest read, and a job that runs on all its slices has no need of it."""
    is_whole = job is not None and job.is_on and len(job.slices) == unit.most
    is_running = is_whole and seen.live is not None and seen.live.phase == "running"
    return not is_running and (unit.is_jobset or bool(job and job.recheck) or bool(seen.live and seen.live.failures))


def _seen(session: Session, unit: Unit, found: Found, ready: set[str], going: set[str]) -> Seen:
    job, recorded = found.job, session.state.record.jobs.get(unit.name)
    own = {pod["metadata"]["uid"] for pod in job.pods} if job else set()
    stopping = [
        pod["metadata"].get("deletionGracePeriodSeconds") or 1
        for pod in found.pods
        if _is_alive(pod, ready) and ("deletionTimestamp" in pod["metadata"] or pod["metadata"]["uid"] not in own)
    ]
    seen = Seen(stopping=max(stopping, default=0), has_leftovers=found.has_leftovers)
    if job is None:
        return seen
    was_applied_by_hand = job.launch is None and unit.job.run == "manual"
    is_in_the_way = was_applied_by_hand and not (
        recorded and not recorded.is_over and (job.is_complete or job.has_failed)
    )
    if is_in_the_way or not job.is_ours(session.cloud):
        return replace(seen, is_foreign=True)
    live = _live(job, ready, going)
    return replace(seen, live=replace(live, launch=-1) if was_applied_by_hand else live)


def _is_alive(pod: Json, ready: set[str]) -> bool:
    return at(pod, "spec.nodeName") in ready and at(pod, "status.phase") not in ("Succeeded", "Failed")


def _live(job: LiveJob, ready: set[str], going: set[str]) -> Live:
    """`ready` are the nodes that are Ready, and `going` those that host maintenance is taking."""
    return Live(
        uid=job.body["metadata"]["uid"],
        launch=job.launch or 0,
        phase=_phase(job),
        slices=job.slices,
        settings=job.settings,
        window=job.notes.get(WINDOW_KEY, ""),
        failures=job.failures,
        restarts_left=job.restarts_left,
        failure=job.failure,
        obstacle=job.obstacle,
        has_pods=any(_is_alive(pod, ready) for pod in job.running_pods),
        is_disrupted=any(_is_disrupted(pod, ready - going) for pod in job.pods),
        has_lost_pods=job.is_complete
        and sum("deletionTimestamp" not in pod["metadata"] for pod in job.pods) < job.size,
        has_finished_part=job.has_finished_part,
        evict_at=min(filter(None, map(notice_time, job.pods)), default=None),
        is_notice_of_maintenance=not any(map(has_notice, job.pods)),
    )


def _phase(job: LiveJob) -> Phase:
    if job.is_complete or job.has_failed:
        return "complete" if job.is_complete else "failed"
    return "suspended" if job.is_suspended else "running" if job.has_started else "pending"


def _is_disrupted(pod: Json, sound: set[str]) -> bool:
    conditions = at(pod, "status.conditions", [])
    is_stranded = at(pod, "status.phase") == "Running" and pod["spec"]["nodeName"] not in sound
    return is_stranded or any((one["type"], one["status"]) == ("DisruptionTarget", "True") for one in conditions)


def host_pod(found: Found, host: tuple[int, int] = (0, 0)) -> Json | None:
    """Return the newest pod of a host that has been given a node."""
    pods = (pod for pod in found.pods if host_of(pod) == host and at(pod, "status.startTime"))

    def age(pod: Json) -> tuple[str, bool, bool]:
        return (
            pod["metadata"]["creationTimestamp"],
            "deletionTimestamp" not in pod["metadata"],
            at(pod, "status.phase") != "Failed",
        )

    return max(pods, key=age, default=None)


async def _with_progress(
    session: Session, unit: Unit, seen: Seen, found: Found, ready: set[str], moment: datetime
) -> Seen:
    job, folder = session.state.record.jobs.get(unit.name), checkpoint_folder(session.config, unit.job)
    known, storage = job.checkpoint if job else None, session.cloud.storage
    checkpoint, progress = await asyncio.gather(
        _in_a_moment(lambda: latest_checkpoint(storage, *folder, known) if folder else None),
        _progress(session, unit, job, None if seen.is_foreign else host_pod(found), ready, moment),
    )
    live, pod = seen.live, host_pod(found)
    has_just_completed = live is not None and live.phase == "complete" and not (job and job.is_over)
    if live and pod and has_just_completed and (why := await _in_a_moment(lambda: why_it_gave_up(session.cloud, pod))):
        live = replace(live, phase="failed", failures=live.failures + 1, failure=f"its log says: {why}")
    return replace(seen, live=live, progress=progress, checkpoint=checkpoint)


async def _progress(
    session: Session, unit: Unit, job: JobRecord | None, pod: Json | None, ready: set[str], moment: datetime
) -> Progress | None:
    if pod is None:
        return None
    phase, is_reachable = at(pod, "status.phase"), pod["spec"]["nodeName"] in ready
    has_ended = phase in ("Succeeded", "Failed")
    if not (has_ended or is_reachable):
        return None
    progress = Progress(
        pod["metadata"]["uid"],
        datetime.fromisoformat(pod["status"]["startTime"]),
        datetime.fromisoformat(ending_of(pod).get("finishedAt") or moment.isoformat()) if has_ended else None,
        is_stopping="deletionTimestamp" in pod["metadata"] or not (job and _is_of_launch(pod, job)),
    )
    attempt = next((one for one in (job.attempts[-1:] if job else []) if one.pod == progress.pod), None)
    if phase == "Pending" or not is_reachable or (attempt and attempt.ended):
        return progress
    last_read = attempt.read if attempt else None
    read = await _in_a_moment(lambda: read_steps(session.cloud, pod, unit.job.step_pattern, last_read, moment))
    return replace(progress, steps=read[0], unread_until=read[1]) if read else progress


def _is_of_launch(pod: Json, job: JobRecord) -> bool:
    return bool(pod["metadata"]["labels"].get(LAUNCH_KEY, "0") == str(job.launch))


async def _in_a_moment(read: Callable[[], T]) -> T | None:
    with suppress(CloudError):
        return await observe.in_time(in_thread(read), PROGRESS_SECONDS)
    return None
