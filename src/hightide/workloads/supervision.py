"""What each job is to do next, given the record, what is seen and the time. These functions read nothing.

`decide` updates a job's record, and `orders` says what makes the cluster match that record. Both are safe to repeat, so
any run or command may ask them, without the lock.
"""

from dataclasses import replace
from datetime import datetime
from typing import Literal

from hightide.planning.workloads import Unit
from hightide.state.jobs import Ending, JobAlert, JobRecord, JobState
from hightide.state.record import Record
from hightide.state.windows import WindowRecord
from hightide.windows.actions import OPENING
from hightide.windows.health import NOT_THE_NODES
from hightide.windows.words import some
from hightide.workloads import attempts, first_start, maintenance, placement
from hightide.workloads.seen import Live, Look, Seen

SHORT_GRACE = 10
"""Seconds for pods that cannot save, as a host is missing or they hang."""
WINDOWS_KEPT = 10
_NODES_UNKNOWN = "?"
# The alert waits this many times as long for the slices' check as it does for a lost host to show.
_RECHECK_DOUBTS = 4

Order = Literal["create", "resume", "suspend", "delete", "hurry", "wait", "check"]


def may_start_jobs(window: WindowRecord) -> bool:
    """Return whether what a job needs besides its slices, such as its volumes, has had its turn to be created."""
    return window.state == "open" and (window.prepared or window.opened or OPENING in window.tries)


def decide(record: Record, unit: Unit, seen: Seen, look: Look) -> JobRecord | None:
    """Return the job's new record, or None for a manual job that was never submitted."""
    job = _recorded(record, unit, seen, look.now)
    if job is None:
        return None
    is_elsewhere = placement.runs_elsewhere(record, job, unit, look)
    if is_elsewhere and not _may_take_over(record, job, unit, look):
        return job
    live = seen.live if seen.live and seen.live.launch == job.launch else None
    was_unseen = maintenance.may_have_passed_unseen(job, look)
    if live and maintenance.was_just_seen(job, look):
        # An eviction would have shown. Kubernetes itself deletes finished pods once a cluster has too many.
        live = replace(live, has_lost_pods=False)
    attempts.follow(job, seen.progress, seen.checkpoint, look.now)
    if is_elsewhere and live and _is_doing_well(job, unit, live, seen, look):
        return job
    if job.is_on:
        _follow(job, unit, live, seen, look, is_elsewhere, was_unseen)
    elif job.failures and job.state not in ("succeeded", "cancelled") and placement.can_see_slices(job, look):
        # The check that follows its last failure is no loss.
        is_cordoned = any(look.healths[name].facts.cordon for name in job.slices)
        loss = placement.loss_of(job, unit, look, only_of_nodes=job.state == "failed" and not is_cordoned)
        if loss and _refund(job, look):
            _stop(job, "suspended", loss, look.now, hurry=placement.lacks_a_host(job, look))
    if job.recheck and look.may_start:
        _follow_recheck(job, live, seen, look)
    if not _is_ending(unit, look) and look.may_start:
        _renew(record, job, unit, live, look)
        if job.is_on and live and unit.job.min_slices:
            _grow(record, job, unit, live, seen, look)
        if not (job.is_on or job.is_over):
            _start(record, job, unit, live, seen, look)
    return job


def advance(record: Record, unit: Unit, seen: Seen, look: Look) -> None:
    """Put the decision in the record. A slice whose result is dropped from it is checked again by the watch."""
    before, job = record.jobs.get(unit.name), decide(record, unit, seen, look)
    if job is None:
        return
    record.jobs[unit.name] = job
    if job.recheck == "begun" and not (before and before.recheck == "begun"):
        in_use = {*look.busy, *(name for other in record.jobs.values() if other.is_on for name in other.slices)}
        for name in job.slices.keys() - in_use:
            if (verdict := record.verdicts.get(f"slice/{name}")) and not (verdict.by_hand or verdict.failed):
                del record.verdicts[f"slice/{name}"]
                record.released.pop(name, None)


def is_unchanged(before: JobRecord | None, latest: JobRecord | None) -> bool:
    """Return whether what was seen with the one record still holds for the other. New steps do not outdate it."""

    def essence(job: JobRecord | None) -> object:
        attempt = [(one.pod, one.window, one.ended) for one in job.attempts[-1:]] if job else []
        return job and (job.model_dump(exclude={"attempts", "checkpoint"}), attempt)

    return essence(before) == essence(latest)


def orders(record: Record, unit: Unit, seen: Seen, look: Look) -> list[Order]:
    """List what makes the cluster match the job's record. `wait` stands for what can be ordered only in a moment."""
    job, live = record.jobs.get(unit.name), seen.live
    if job is None or seen.is_foreign or placement.runs_elsewhere(record, job, unit, look):
        return []
    hurry: list[Order] = ["hurry"] if job.hurry and seen.stopping > SHORT_GRACE else []
    if live and (live.launch != job.launch or job.state == "cancelled"):
        return ["delete"]
    if first_start.is_checking(job):
        return ["check"] if look.may_start and not _is_ending(unit, look) else []
    if not job.is_on:
        is_active = live is not None and live.phase in ("pending", "running")
        return ["suspend"] if is_active else hurry or (["wait"] if job.hurry and live and live.has_pods else [])
    if live and live.phase != "suspended":
        return []
    # Two sets of pods must never write checkpoints at once.
    if seen.stopping or seen.has_leftovers or (live and live.has_pods):
        return hurry or ["wait"]
    return ["resume"] if live else ["create"] if job.settings == unit.settings else []


def submit(record: Record, unit: Unit, now: datetime, restart: bool = False) -> None:
    """Have a job start afresh, with all its restarts. One that is not over goes on, unless this is a `restart`."""
    job = record.jobs.setdefault(unit.name, JobRecord(job=unit.job.name, since=now))
    if job.collective and first_start.has_failed(job):
        job.collective.state, job.collective.time = "waived", now
    if restart or job.is_over:
        _reset(job, "it was restarted" if restart else "it was submitted", now)


def cancel(record: Record, name: str, job_name: str, window_id: str, now: datetime) -> None:
    job = record.jobs.setdefault(name, JobRecord(job=job_name, since=now))
    # Or a window that has not started it yet would do so now.
    _note_window(job, window_id)
    if job.state not in ("succeeded", "cancelled"):
        _stop(job, "cancelled", "", now, "stopped")


def _recorded(record: Record, unit: Unit, seen: Seen, now: datetime) -> JobRecord | None:
    """Return a copy of the job's record. If that is lost, the Job or JobSet itself says what it was made for."""
    job, live = record.jobs.get(unit.name), seen.live
    if live and (job is None or live.launch > job.launch):
        job = JobRecord(job=unit.job.name, since=now, is_on=True, launch=live.launch, windows=[live.window])
        job.slices, job.settings = dict(live.slices), live.settings or unit.settings
        if live.phase == "running" and not live.is_disrupted:
            # It names the nodes that it was made for, and may have been resumed or restarted on others since.
            # One that is complete gets no such benefit of the doubt: the loss of those nodes may have stopped it.
            job.slices = dict.fromkeys(job.slices, _NODES_UNKNOWN)
        return job
    if job is None:
        return JobRecord(job=unit.job.name, since=now) if unit.job.run == "workload" else None
    return job.model_copy(deep=True)


def _may_take_over(record: Record, job: JobRecord, unit: Unit, look: Look) -> bool:
    """Nobody watches pools outside an open window, and a job that is stuck there must not leave this one idle."""
    owners = (record.windows.get(record.owner_of(name)) for name in job.slices)
    if look.window is None or any(owner and owner.is_under_way(look.now) for owner in owners):
        return False
    may_start = look.may_start and not _is_ending(unit, look)
    return may_start and placement.slices_to_start_on(record, job, unit, look) is not None


def _is_doing_well(job: JobRecord, unit: Unit, live: Live, seen: Seen, look: Look) -> bool:
    """Return whether a job on pools that nobody watches has finished there, or is making steps."""
    if live.phase != "running":
        # Its slices cannot be seen from here, so only its pods tell a finish from an exit on their SIGTERM.
        return live.phase == "complete" and not (live.evict_at or live.has_lost_pods or live.is_disrupted)
    attempts.begin(job, seen.progress, seen.checkpoint, job.windows[-1], look.now)
    return not attempts.is_stalled(job, unit.job.stall_after, look.now)


def _is_ending(unit: Unit, look: Look) -> bool:
    return unit.name in look.closing or bool(look.window and look.window.is_ending(look.now))


def _follow(
    job: JobRecord, unit: Unit, live: Live | None, seen: Seen, look: Look, is_elsewhere: bool, was_unseen: bool
) -> None:
    """Bring the record of a job that is on up to date, and turn it off if it has ended or cannot go on.

    If it `was_unseen` through a maintenance window, then that is taken to be why it has failed or exited.
    """
    if _NODES_UNKNOWN in job.slices.values() and placement.can_see_slices(job, look):
        job.slices = {name: look.healths[name].facts.basis for name in job.slices}
    is_complete = bool(live and live.phase == "complete")
    now, loss = look.now, _loss_while_on(job, unit, live, look, is_elsewhere)
    has_failed = _count_failures(job, live, now)
    if look.window_id not in job.windows and not (loss or _is_ending(unit, look)) and live and live.has_pods:
        # A window has taken over the pools that it runs on, and has restarts of its own.
        _note_window(job, look.window_id)
        job.failures = []
    has_notice = bool(live and live.evict_at)
    paused = maintenance.reason_to_stop(job, unit, live, look, has_failed, was_unseen)
    if paused or (was_unseen and has_failed):
        _refund(job, look, "maintenance")
    elif loss or has_notice or (live and live.is_disrupted):
        _refund(job, look, "notice" if has_notice else "lost")
    if live:
        attempts.begin(job, seen.progress, seen.checkpoint, look.window_id, now)
    job.obstacle = _note_obstacle(job, live.obstacle if live else "", now)
    if is_complete and not (has_notice or loss or paused or _may_have_been_stopped(job, unit, seen, look)):
        # A pool that is being deleted signals its pods too, so the verdict waits until the pools can be read.
        if placement.can_see_slices(job, look):
            _stop(job, "succeeded", "", now, "finished")
    elif unit.name in look.closing or _is_evicted(unit, look) or _has_left(live, now):
        _stop(job, "suspended", "its window has ended" if look.window else "its cluster is gone", now, "notice")
    elif paused:
        _stop(job, "suspended", paused, now, "maintenance", hurry=placement.lacks_a_host(job, look))
    elif loss:
        # Pods that a cordon drives out can still save.
        _stop(job, "suspended", loss, now, "lost", hurry=placement.lacks_a_host(job, look))
    elif is_complete:
        _stop(job, "suspended", "it may have ended on its notice", now, "notice")
    elif live is None:
        if job.settings != unit.settings or _is_ending(unit, look):
            _stop(job, "waiting", "", now)
        elif job.state == "running":
            _enter(job, "waiting", "its pods are starting", now)
    elif live.phase == "failed" or (has_failed and _must_be_made_anew(job, unit, live)):
        _fail(job, unit, live.failure, look)
    elif live.phase == "pending" and unit.is_jobset and (taken := sorted(job.slices.keys() & set(look.busy))):
        # Its other pods would give up waiting, at the cost of a restart each time.
        _stop(job, "waiting", f"other pods took {some(taken)} first", now, "stopped")
    elif live.phase == "running" and job.state == "running" and attempts.is_stalled(job, unit.job.stall_after, now):
        _hang(job, unit, look)
    else:
        is_running = live.phase == "running"
        _enter(job, "running" if is_running else "waiting", "" if is_running else "its pods have not all started", now)
        job.hurry = job.hurry and not is_running


def _loss_while_on(job: JobRecord, unit: Unit, live: Live | None, look: Look, is_elsewhere: bool) -> str:
    """A pool that grows, or that has left the configuration and is still there, takes nothing from a running job."""
    if live is None or live.phase not in ("running", "complete"):
        return placement.loss_of(job, unit, look)
    are_there = all(name in look.healths and look.healths[name].facts.pool == "there" for name in job.slices)
    is_intact = (live.phase == "running" or are_there) and not (live.is_disrupted or is_elsewhere)
    # Missing pods are all that shows of an eviction that nobody saw.
    was_evicted = live.has_lost_pods and unit.needs_checked_nodes and look.window is not None
    loss = placement.loss_of(job, unit, look, only_of_nodes=True, is_intact=is_intact)
    return loss or "its pods were deleted, so it may have exited with 0 on their SIGTERM" * was_evicted


def _may_have_been_stopped(job: JobRecord, unit: Unit, seen: Seen, look: Look) -> bool:
    """Return whether a job that exited 0, and shows no notice, may have had one. In doubt it is better run again."""
    pod, window = seen.progress, look.window
    if pod is None or pod.ended is None or pod.is_stopping:
        # The notice has gone with the pods.
        return unit.name in look.closing or _is_evicted(unit, look) or look.window_id not in job.windows
    # A drain that is undone takes its notice back, but the program may have read it by then.
    undone = [time for name, time in window.wanted_since.items() if name in job.slices] if window else []
    return bool(window and any(pod.began < time <= pod.ended < time + window.terms.drain_before for time in undone))


def _must_be_made_anew(job: JobRecord, unit: Unit, live: Live) -> bool:
    """A Job replaces only the pod that failed, and its peers cannot go on with a new one. It counts no hangs."""
    return (not unit.is_jobset and live.phase != "running") or len(job.failures) > unit.job.restarts


def _count_failures(job: JobRecord, live: Live | None, now: datetime) -> bool:
    if live is None:
        return False
    new = max(live.failures - (job.counted if live.uid == job.uid else 0), 0)
    job.counted = max(live.failures, job.counted if live.uid == job.uid else 0)
    job.uid, job.failures = live.uid, [*job.failures, *[now] * new]
    if new:
        attempts.end(job, "failed")
    return bool(new)


def _refund(job: JobRecord, look: Look, cause: Ending = "lost") -> bool:
    """Take back the failures that came so shortly before a lost host that it was their cause."""
    since, before = look.now - look.doubt, len(job.failures)
    job.failures = [time for time in job.failures if time < since]
    if len(job.failures) < before and job.attempts and job.attempts[-1].ending in ("failed", "hung"):
        job.attempts[-1].ending = cause
    return len(job.failures) < before


def _note_obstacle(job: JobRecord, obstacle: str, now: datetime) -> str:
    if obstacle and not job.obstacle:
        job.alert = JobAlert(kind="job failed", text=obstacle, due=now, tail="")
    return obstacle


def _is_evicted(unit: Unit, look: Look) -> bool:
    window = look.window
    is_on_its_pools = window is not None and any(slice_.name in window.slices for slice_ in unit.slices)
    return bool(window and is_on_its_pools and window.evict_at and look.now >= window.evict_at)


def _has_left(live: Live | None, now: datetime) -> bool:
    """Return whether a job with the drain's notice is to be signalled now, or has ended as one that saved would."""
    if live is None or live.evict_at is None or live.is_notice_of_maintenance:
        return False
    return now >= live.evict_at or live.phase in ("complete", "failed")


def _fail(job: JobRecord, unit: Unit, why: str, look: Look, ending: Ending = "failed") -> None:
    if len(job.failures) <= unit.job.restarts:
        _stop(job, "waiting", why, look.now, ending, hurry=ending == "hung")
    else:
        job.failures = job.failures[-unit.job.restarts - 1 :]
        detail = f"it has failed, after {unit.job.restarts} restart{'s' * (unit.job.restarts != 1)}: {why}"
        _stop(job, "failed", detail, look.now, ending, hurry=ending == "hung")
        job.recheck = "due" if look.window and unit.needs_checked_nodes else None
        wait = look.doubt * (_RECHECK_DOUBTS if job.recheck else 1)
        job.alert = JobAlert(kind="job failed", text=detail, due=look.now + wait)
    job.uid = ""


def _follow_recheck(job: JobRecord, live: Live | None, seen: Seen, look: Look) -> None:
    """A chip can break while its node stays Ready, so a job that fails for good has its slices checked again."""
    healths = [look.healths[name] for name in job.slices if name in look.healths]
    if job.recheck == "due":
        job.recheck = "due" if seen.stopping or (live and live.has_pods) else "begun"
    elif broken := next(
        (health for health in healths if health.failed_its_check and health.cause not in NOT_THE_NODES), None
    ):
        job.failures = []
        _stop(job, "suspended", f"{broken.name}: {broken.reason}", look.now)
    elif not any(
        health.state == "unknown" or (health.state == "unchecked" and not health.is_taken) for health in healths
    ):
        job.recheck = None
        if job.alert:
            job.alert.due = min(job.alert.due, job.since + look.doubt)


def _hang(job: JobRecord, unit: Unit, look: Look) -> None:
    why = f"it logged no new step for {unit.job.stall_after}"
    job.failures.append(look.now)
    _fail(job, unit, why, look, "hung")
    job.alert = job.alert or JobAlert(kind="job hung", text=f"{why}, and is restarted", due=look.now)


def _renew(record: Record, job: JobRecord, unit: Unit, live: Live | None, look: Look) -> None:
    """Give a job a fresh start where a new window, an edit or a user's `up` calls for one."""
    now, is_new_window = look.now, _is_new_window(record, job, unit, look)
    is_edited = unit.name in look.edited if live else bool(job.settings) and job.settings != unit.settings
    if not job.is_over:
        may_replace = look.attended and (look.evict or not (live and live.has_pods))
        if is_edited and job.is_on and (may_replace or (is_new_window and not (live and live.has_pods))):
            _reset(job, "it was edited", now)
        elif is_new_window and not job.is_on:
            job.failures = []
    elif unit.job.run == "workload":
        # A job with `slices` is one run, however many windows it takes. Any other runs once in each.
        is_repeated = is_new_window and (job.state == "failed" or not unit.is_jobset)
        is_gone = look.attended and live is None and job.state == "succeeded" and not unit.is_jobset
        is_retried = job.state == "failed" and (
            look.attended or (not unit.is_jobset and placement.has_new_nodes(job, unit, look))
        )
        if is_repeated or is_gone or is_retried or (is_edited and (look.attended or is_new_window)):
            _reset(job, "", now)


def _is_new_window(record: Record, job: JobRecord, unit: Unit, look: Look) -> bool:
    """Return whether a window that has not run the job yet gives it a fresh start now.

    That waits until the window can run the job, if another could use it: an earlier window that is still open or, after
    a cancel, a later `up`.
    """
    if not job.windows or look.window_id in job.windows:
        return False
    has_rival = any(window.id in job.windows and look.now < window.drain_time for window in record.unfinished)
    is_safe = not has_rival and job.state != "cancelled"
    return is_safe or placement.slices_to_start_on(record, job, unit, look) is not None


def _start(record: Record, job: JobRecord, unit: Unit, live: Live | None, seen: Seen, look: Look) -> None:
    """Turn a job on, if it has its slices. It is resumed if nothing has changed, and otherwise made anew."""
    if seen.is_foreign:
        job.obstacle = _note_obstacle(job, "its name is taken by one that hightide did not start", look.now)
        return
    if (chosen := placement.slices_to_start_on(record, job, unit, look)) is None:
        first_start.drop(job)
        free = placement.free_slices(record, job, unit, look)
        lacking = [slice_.name for slice_ in unit.slices if slice_.name not in free]
        in_use = any(placement.is_validated(record, name, unit, look) for name in lacking)
        if job.state != "suspended" or in_use or look.window_id not in job.windows:
            job.detail = f"it waits for {some(lacking)}" + ", where other pods hold chips" * in_use
        return
    nodes = {name: look.healths[name].facts.basis for name in chosen}
    if first_start.holds(job, unit, nodes, look):
        return
    is_as_it_was = (
        live is not None
        and unit.is_jobset
        and (live.uid, live.phase, live.has_finished_part) == (job.uid, "suspended", False)
        and (set(live.slices), live.settings, live.window) == (set(chosen), unit.settings, look.window_id)
        and live.restarts_left == unit.job.restarts - len(job.failures)
    )
    if live and is_as_it_was:
        job.counted = live.failures
    else:
        job.launch, job.uid, job.counted = max(job.launch, seen.live.launch if seen.live else 0) + 1, "", 0
    job.is_on, job.settings, job.grow_after, job.obstacle = True, unit.settings, None, ""
    job.slices = nodes
    _note_window(job, look.window_id)
    _enter(job, "waiting", "its pods have not all started", look.now)


def _grow(record: Record, job: JobRecord, unit: Unit, live: Live, seen: Seen, look: Look) -> None:
    """Stop a job that could have more slices, once it has committed a step since they became free."""
    if len(placement.free_slices(record, job, unit, look)) <= len(job.slices):
        job.grow_after = None
    elif not live.has_pods or (None not in (job.grow_after, seen.checkpoint) and job.grow_after != seen.checkpoint):
        _stop(job, "waiting", "it takes more slices", look.now, "grown")
    elif job.grow_after is None:
        job.grow_after = seen.checkpoint


def _note_window(job: JobRecord, window_id: str) -> None:
    job.windows = [*(one for one in job.windows if one != window_id), window_id][-WINDOWS_KEPT:]


def _reset(job: JobRecord, detail: str, now: datetime) -> None:
    _stop(job, "waiting", detail, now, "stopped")
    job.failures, job.uid, job.alert = [], "", None


def _stop(
    job: JobRecord, state: JobState, detail: str, now: datetime, ending: Ending | None = None, hurry: bool = False
) -> None:
    if ending:
        attempts.end(job, ending)
    first_start.drop(job)
    if job.alert and job.alert.kind == "job failed":
        job.alert = None
    job.is_on, job.hurry, job.obstacle, job.recheck = False, hurry, "", None
    _enter(job, state, detail, now)


def _enter(job: JobRecord, state: JobState, detail: str, now: datetime) -> None:
    job.since = job.since if state == job.state else now
    job.state, job.detail = state, detail
