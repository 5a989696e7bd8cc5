"""Telling pods of host maintenance, through the file that also tells them of the drain."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from hightide.checks.view import MAINTENANCE_ANNOTATION, has_notice, is_told_of_maintenance, notice_of
from hightide.checks.workloads import owner_of
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Conflict
from hightide.planning.workloads import Unit
from hightide.resources.losses import full_name
from hightide.session import Session
from hightide.spec.values import Json
from hightide.state.stored import now
from hightide.state.windows import WindowRecord
from hightide.windows.observe import in_time
from hightide.workloads.maintenance import notices, stop_time


def is_any_due(session: Session, window: WindowRecord, units: Sequence[Unit]) -> bool:
    grace, speed = max((unit.grace for unit in units), default=timedelta()), session.cloud.connection.speed
    return any(stop_time(window, name, grace, now(), speed) for name in window.maintenance)


async def update_notices(session: Session, window: WindowRecord, units: Sequence[Unit]) -> bool:
    """Give the notices that are due, and take back the others. Return whether one may have to be taken back later.

    A job of hightide's keeps its notice, as its program may have read it and be about to exit with 0.
    """
    placed = await in_time(in_thread(session.view.pods_by_pool), 20)
    pods = [(pool, pod) for pool, pod in placed if "deletionTimestamp" not in pod["metadata"] and not has_notice(pod)]
    graces = {f"{session.config.namespace}/{unit.name}": unit.grace for unit in units}
    slices_of = defaultdict(set)
    for pool, pod in pods:
        slices_of[_job_of(pod)].add(pool)
    due = notices(window, slices_of, graces, now(), session.cloud.connection.speed)
    begun = {name for name, one in window.maintenance.items() if one.began and not one.is_over}

    def write(pod: Json, time: datetime | None) -> None:
        notes = notice_of(time) | {MAINTENANCE_ANNOTATION: "true" if time else None}
        # The version keeps this from replacing a notice that the drain has just given.
        version = pod["metadata"]["resourceVersion"]
        with suppress(Conflict):
            session.cloud.kubernetes.patch(pod, {"metadata": {"resourceVersion": version, "annotations": notes}})

    told = [(pod, _job_of(pod)) for pool, pod in pods if is_told_of_maintenance(pod) and pool in window.slices]
    new = [(pod, due[_job_of(pod)]) for _, pod in pods if _job_of(pod) in due and not is_told_of_maintenance(pod)]
    old = [(pod, None) for pod, job in told if job not in due and job not in graces and not slices_of[job] & begun]
    await asyncio.gather(*(in_thread(write, pod, time) for pod, time in [*new, *old]))
    return bool(new or told)


def _job_of(pod: Json) -> str:
    owner = owner_of(pod)
    return f"{pod['metadata']['namespace']}/{owner}" if owner else f"pod {full_name(pod)}"
