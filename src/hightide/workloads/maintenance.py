"""What host maintenance means for pods and jobs. These functions read nothing.

Ahead of a maintenance window, pods get a notice, and hightide's jobs are suspended so that their grace period ends as
it opens. They stay off the slice until it is back and checked, or until the hosts turn out not to be taken yet.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta

from hightide.planning.workloads import Unit
from hightide.spec.maintenance import LONGEST_MAINTENANCE
from hightide.state.jobs import JobRecord
from hightide.state.windows import SILENT_AFTER, WindowRecord
from hightide.windows.health import hold_at
from hightide.windows.words import in_utc
from hightide.workloads.seen import Live, Look

SLACK = timedelta(minutes=1)
"""For the look that finds a notice to be up."""
SHORTEST_NOTICE = timedelta(minutes=2)
"""The kubelet can take more than a minute to update the file in a pod."""


def stop_time(window: WindowRecord, name: str, grace: timedelta, now: datetime, speed: float) -> datetime | None:
    """Return by when pods with this grace period must be signalled on a slice, if their notice is due by now."""
    known = window.maintenance.get(name)
    if known is None or known.is_over or known.began or now >= known.start + hold_at(speed):
        return None
    time = known.start - grace - max(SLACK / speed, timedelta(seconds=3))
    return time if now >= time - window.terms.checkpoint_period else None


def notices(
    window: WindowRecord,
    slices_of: Mapping[str, set[str]],
    graces: Mapping[str, timedelta],
    now: datetime,
    speed: float,
) -> dict[str, datetime]:
    """Return the time for the notice of each job that is due one. All its pods get it, on whatever slice.

    `slices_of` says where each job has pods, and `graces` has the grace periods of the jobs that hightide signals.
    """
    soonest = now + min(max(SHORTEST_NOTICE / speed, timedelta(seconds=3)), window.terms.checkpoint_period)
    found = {}
    for job, names in slices_of.items():
        if times := [
            time for name in names if (time := stop_time(window, name, graces.get(job, timedelta()), now, speed))
        ]:
            found[job] = max(min(times), soonest).replace(microsecond=0)
    return found


def is_near(name: str, unit: Unit, look: Look) -> bool:
    """Return whether a slice's maintenance is so near that the job must not start there."""
    window = look.window
    return bool(window and unit.needs_checked_nodes and stop_time(window, name, unit.grace, look.now, look.speed))


def reason_to_stop(
    job: JobRecord, unit: Unit, live: Live | None, look: Look, has_failed: bool, was_unseen: bool
) -> str:
    """Say why maintenance stops a job that is on, or has made it end, if it does."""
    phase = live.phase if live else "pending"
    is_intact = live is not None and phase == "running" and not (live.is_disrupted or has_failed)
    for health in (look.healths[name] for name in job.slices if name in look.healths):
        # A pool that scales brings other nodes, and one node's maintenance need not touch the pods on the rest.
        needs_the_hosts = unit.needs_checked_nodes and (health.facts.is_multi_host or not is_intact)
        if health.is_in_maintenance and (needs_the_hosts or phase in ("complete", "failed")):
            return f"{health.name}: {health.reason}"
    if was_unseen and phase in ("complete", "failed"):
        return "it ended while host maintenance was due and no run was looking"
    near = next((name for name in job.slices if is_near(name, unit, look)), None)
    notice = live.evict_at if live and live.is_notice_of_maintenance else None
    if notice and (look.now >= notice or has_failed or phase in ("complete", "failed")):
        return _due(near, look) if near else "it had notice of host maintenance"
    return _due(near, look) if near and (has_failed or phase not in ("running", "complete")) else ""


def _due(name: str, look: Look) -> str:
    assert look.window
    return f"{name}: host maintenance is due at {in_utc(look.window.maintenance[name].start)}"


def was_just_seen(job: JobRecord, look: Look) -> bool:
    """Return whether its pods ran so short a time ago that no maintenance can have come and gone since."""
    return job.has_open_attempt and look.now - job.attempts[-1].seen < SILENT_AFTER


def may_have_passed_unseen(job: JobRecord, look: Look) -> bool:
    """Return whether an announced maintenance can have come and gone since anybody last looked at the job."""
    if look.window is None or not job.has_open_attempt or was_just_seen(job, look):
        return False
    known = (one for name, one in look.window.maintenance.items() if name in job.slices and not one.is_over)
    return any(job.attempts[-1].seen - LONGEST_MAINTENANCE < one.start <= look.now for one in known)
