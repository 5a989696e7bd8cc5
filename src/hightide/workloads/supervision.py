"""What each job is to do next, given the record, what is seen and the time. These functions read nothing.

`decide` updates a job's record, and `orders` says what makes the cluster match that record. Both are safe to repeat, so
any run or command may ask them, without the lock.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from hightide.planning.workloads import Unit
from hightide.state.jobs import Ending, JobAlert, JobRecord, JobState
from hightide.state.record import USER, Record, WindowRecord
from hightide.windows.actions import OPENING
from hightide.windows.health import Health
from hightide.windows.words import some
from hightide.workloads import attempts
from hightide.workloads.attempts import Progress

HOST_LOSS_SHOWS_WITHIN = timedelta(minutes=2)
"""The other hosts can abort a second after one has died, and Kubernetes calls its node NotReady a minute later."""
WAIT_FOR_ALL = timedelta(minutes=20)
"""How long after a window's start a job with `min_slices` waits for slices that are still on their way."""
SHORT_GRACE = 10
"""Seconds for pods that cannot save, as a host is missing or they hang."""
WINDOWS_KEPT = 10

Phase = Literal["pending", "running", "suspended", "failed", "complete"]
Order = Literal["create", "resume", "suspend", "delete", "hurry", "wait"]


@dataclass(frozen=True)
class Live:
    """A Job or JobSet as it is in the cluster."""

    uid: str
    launch: int
    phase: Phase
    """`suspended` only if hightide suspended it. One that waits in the queue is `pending`."""
    slices: Mapping[str, str]
    settings: str
    window: str
    failures: int = 0
    """Of its whole life, the one that ended it included."""
    restarts_left: int = 0
    failure: str = ""
    obstacle: str = ""
    has_pods: bool = False
    """Whether any pod of it runs."""
    is_disrupted: bool = False
    """A pod of it has lost its node, or was evicted from it."""
    has_finished_part: bool = False
    """A Job of the JobSet is complete, and would not be resumed."""
    evict_at: datetime | None = None
    """The time in its pods' notice."""


@dataclass(frozen=True)
class Seen:
    live: Live | None = None
    is_foreign: bool = False
    """Someone else's Job or JobSet has its name."""
    stopping: int = 0
    """The longest grace period, in seconds, among its pods that are being stopped on Ready nodes."""
    has_leftovers: bool = False
    """Jobs of an earlier JobSet of its name are still there."""
    progress: Progress | None = None
    """None if its first host has no pod that has started."""
    checkpoint: int | None = None
    """The latest committed step: -1 if there is none, and None if that is not known."""


@dataclass(frozen=True)
class Look:
    """What holds for every job at one look."""

    now: datetime
    window: WindowRecord | None
    healths: Mapping[str, Health]
    units: Collection[str] = ()
    """The names of all the configuration's Jobs and JobSets."""
    busy: Collection[str] = ()
    """The slices whose chips other pods hold."""
    closing: Collection[str] = ()
    """The Jobs and JobSets whose pools are about to be deleted."""
    may_start: bool = True
    attended: bool = False
    """A user's `up` also starts a job again that was edited or has failed."""
    evict: bool = False
    speed: float = 1
    edited: Collection[str] = ()
    """The Jobs and JobSets in the cluster that differ from the configuration."""

    @property
    def window_id(self) -> str:
        return self.window.id if self.window else ""

    @property
    def doubt(self) -> timedelta:
        return doubt_at(self.speed)


def doubt_at(speed: float) -> timedelta:
    """Return for how long a failure may still turn out to be a lost host's doing."""
    return max(HOST_LOSS_SHOWS_WITHIN / speed, timedelta(seconds=5))


def may_start_jobs(window: WindowRecord) -> bool:
    """Return whether what a job needs besides its slices, such as its volumes, has had its turn to be created."""
    return window.state == "open" and (window.prepared or window.opened or OPENING in window.tries)


def decide(record: Record, unit: Unit, seen: Seen, look: Look) -> JobRecord | None:
    """Return the job's new record, or None for a manual job that was never submitted."""
    job = _recorded(record, unit, seen, look.now)
    if job is None or _runs_elsewhere(record, job, unit, look):
        return job
    live = seen.live if seen.live and seen.live.launch == job.launch else None
    attempts.follow(job, seen.progress, seen.checkpoint, look.now)
    if job.is_on:
        _follow(job, unit, live, seen, look)
    elif job.state == "failed" and (loss := _loss(job, unit, look)) and _refund(job, look):
        _stop(job, "suspended", loss, look.now, hurry=_lacks_a_host(job, look))
    if job.is_on and live:
        attempts.begin(job, seen.progress, seen.checkpoint, look.window_id, look.now)
    if not _is_ending(unit, look) and look.may_start:
        _renew(job, unit, live, look)
        if job.is_on and live and unit.job.min_slices:
            _grow(record, job, unit, live, seen, look)
        if not (job.is_on or job.is_over):
            _start(record, job, unit, live, seen, look)
    return job


def orders(record: Record, unit: Unit, seen: Seen, look: Look) -> list[Order]:
    """List what makes the cluster match the job's record. `wait` stands for what can be ordered only in a moment."""
    job, live = record.jobs.get(unit.name), seen.live
    if job is None or seen.is_foreign or _runs_elsewhere(record, job, unit, look):
        return []
    hurry: list[Order] = ["hurry"] if job.hurry and seen.stopping > SHORT_GRACE else []
    if live and (live.launch != job.launch or job.state == "cancelled"):
        return ["delete"]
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
    if restart or job.is_over:
        _reset(job, "it was restarted" if restart else "it was submitted", now)


def cancel(record: Record, name: str, job_name: str, now: datetime) -> None:
    job = record.jobs.setdefault(name, JobRecord(job=job_name, since=now))
    if job.state not in ("succeeded", "cancelled"):
        _stop(job, "cancelled", "", now, "stopped")


def _recorded(record: Record, unit: Unit, seen: Seen, now: datetime) -> JobRecord | None:
    """Return a copy of the job's record. If that is lost, the Job or JobSet itself says what it was made for."""
    job, live = record.jobs.get(unit.name), seen.live
    if live and (job is None or live.launch > job.launch):
        job = JobRecord(job=unit.job.name, since=now, is_on=True, launch=live.launch, windows=[live.window])
        job.slices, job.settings = dict(live.slices), live.settings or unit.settings
        return job
    if job is None:
        return JobRecord(job=unit.job.name, since=now) if unit.job.run == "workload" else None
    return job.model_copy(deep=True)


def _runs_elsewhere(record: Record, job: JobRecord, unit: Unit, look: Look) -> bool:
    """Return whether it runs on the pools of another window, or of the user, whose runs look after it."""
    others = job.slices.keys() & record.owners.keys() - {slice_.name for slice_ in unit.slices}
    return job.is_on and any(record.owner_of(name) != (look.window_id or USER) for name in others)


def _is_ending(unit: Unit, look: Look) -> bool:
    window = look.window
    return unit.name in look.closing or bool(
        window and (window.state in ("draining", "closing") or look.now >= window.drain_time)
    )


def _follow(job: JobRecord, unit: Unit, live: Live | None, seen: Seen, look: Look) -> None:
    """Bring the record of a job that is on up to date, and turn it off if it has ended or cannot go on."""
    now, loss = look.now, _loss(job, unit, look, is_running=bool(live and live.phase == "running"))
    if look.window_id not in job.windows and not (loss or _is_ending(unit, look)) and live and live.has_pods:
        # A window has taken over the pools that it runs on.
        job.windows = [*job.windows, look.window_id][-WINDOWS_KEPT:]
    has_failed = _count_failures(job, live, now)
    has_notice = bool(live and live.evict_at)
    if loss or has_notice or (live and live.is_disrupted):
        _refund(job, look, "notice" if has_notice else "lost")
    job.obstacle = _note_obstacle(job, live.obstacle if live else "", now)
    if live and live.phase == "complete" and not (has_notice or _is_evicted(unit, look)):
        _stop(job, "succeeded", "", now, "finished")
    elif unit.name in look.closing or _is_evicted(unit, look) or _has_left(live, now):
        _stop(job, "suspended", "its window has ended" if look.window else "its cluster is gone", now, "notice")
    elif loss:
        # Pods that a cordon drives out can still save.
        _stop(job, "suspended", loss, now, "lost", hurry=_lacks_a_host(job, look))
    elif live is None:
        if job.settings != unit.settings or _is_ending(unit, look):
            _stop(job, "waiting", "", now)
        elif job.state == "running":
            _enter(job, "waiting", "its pods are starting", now)
    elif live.phase == "failed" or (has_failed and _must_be_made_anew(job, unit, live)):
        _fail(job, unit, live.failure, look)
    elif live.phase == "running" and job.state == "running" and attempts.is_stalled(job, unit.job.stall_after, now):
        _hang(job, unit, look)
    else:
        is_running = live.phase == "running"
        _enter(job, "running" if is_running else "waiting", "" if is_running else "its pods have not all started", now)
        job.hurry = job.hurry and not is_running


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
    """Return whether a job with a notice is to be signalled now, or has ended by itself, as one that saved would."""
    return bool(live and live.evict_at and (now >= live.evict_at or live.phase in ("complete", "failed")))


def _loss(job: JobRecord, unit: Unit, look: Look, is_running: bool = False) -> str:
    """Say which of its slices it cannot run on any more. Pods that run go on while their nodes are there."""
    for name, basis in job.slices.items():
        health = look.healths.get(name)
        if health is None:
            return f"{name} is no longer one of its slices"
        if health.state == "unknown" or not unit.needs_checked_nodes:
            continue
        if health.facts.basis != basis or health.facts.missing or not (is_running or health.state == "ready"):
            return f"{name}: {health.reason or 'its nodes were replaced'}"
    return ""


def _lacks_a_host(job: JobRecord, look: Look) -> bool:
    facts = {name: health.facts for name, health in look.healths.items() if health.state != "unknown"}
    return any(facts[name].missing or facts[name].basis != job.slices[name] for name in facts.keys() & job.slices)


def _fail(job: JobRecord, unit: Unit, why: str, look: Look, ending: Ending = "failed") -> None:
    if len(job.failures) <= unit.job.restarts:
        _stop(job, "waiting", why, look.now, ending, hurry=ending == "hung")
    else:
        job.failures = job.failures[-unit.job.restarts - 1 :]
        detail = f"it has failed, after {unit.job.restarts} restart{'s' * (unit.job.restarts != 1)}: {why}"
        _stop(job, "failed", detail, look.now, ending, hurry=ending == "hung")
        job.alert = JobAlert(kind="job failed", text=detail, due=look.now + look.doubt)
    job.uid = ""


def _hang(job: JobRecord, unit: Unit, look: Look) -> None:
    why = f"it logged no new step for {unit.job.stall_after}"
    job.failures.append(look.now)
    _fail(job, unit, why, look, "hung")
    job.alert = job.alert or JobAlert(kind="job hung", text=f"{why}, and is restarted", due=look.now)


def _renew(job: JobRecord, unit: Unit, live: Live | None, look: Look) -> None:
    """Give a job a fresh start where a new window, an edit or a user's `up` calls for one."""
    now, is_new_window = look.now, bool(job.windows) and look.window_id not in job.windows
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
            look.attended or (not unit.is_jobset and _has_new_nodes(job, unit, look))
        )
        if is_repeated or is_gone or is_retried or (is_edited and (look.attended or is_new_window)):
            _reset(job, "", now)


def _has_new_nodes(job: JobRecord, unit: Unit, look: Look) -> bool:
    healths = ((look.healths.get(name), basis) for name, basis in job.slices.items())
    return unit.needs_checked_nodes and any(
        health and health.state == "ready" and health.facts.basis != basis for health, basis in healths
    )


def _start(record: Record, job: JobRecord, unit: Unit, live: Live | None, seen: Seen, look: Look) -> None:
    """Turn a job on, if it has its slices. It is resumed if nothing has changed, and otherwise made anew."""
    chosen = free_slices(record, job, unit, look)[: unit.most]
    if seen.is_foreign:
        job.obstacle = _note_obstacle(job, "its name is taken by one that hightide did not start", look.now)
        return
    if len(chosen) < unit.least or (len(chosen) < unit.most and _are_more_coming(job, unit, look)):
        lacking = [slice_.name for slice_ in unit.slices if slice_.name not in chosen]
        in_use = any(_is_validated(record, name, unit, look) for name in lacking)
        if job.state != "suspended" or in_use or look.window_id not in job.windows:
            job.detail = f"it waits for {some(lacking)}" + ", where other pods hold chips" * in_use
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
    job.slices = {name: look.healths[name].facts.basis for name in chosen}
    job.windows = [*(one for one in job.windows if one != look.window_id), look.window_id][-WINDOWS_KEPT:]
    _enter(job, "waiting", "its pods have not all started", look.now)


def free_slices(record: Record, job: JobRecord, unit: Unit, look: Look) -> list[str]:
    """List the validated slices that the job may take, those that it has first."""
    others = (other for name, other in record.jobs.items() if name != unit.name and name in look.units)
    taken = {name for other in others if other.is_on or other.state == "suspended" for name in other.slices}
    names = [slice_.name for slice_ in unit.slices if _is_validated(record, slice_.name, unit, look)]
    free = [name for name in names if not unit.is_jobset or (name not in look.busy and name not in taken)]
    return sorted(free, key=lambda name: name not in job.slices)


def _is_validated(record: Record, name: str, unit: Unit, look: Look) -> bool:
    health, verdict = look.healths[name], record.verdicts.get(f"slice/{name}")
    if unit.needs_checked_nodes:
        return health.state == "ready" and name in record.released
    is_there = health.facts.pool != "absent" and health.state not in ("draining", "unknown")
    return is_there and verdict is not None and not verdict.failed


def _are_more_coming(job: JobRecord, unit: Unit, look: Look) -> bool:
    """A job that started small would have to wait for a checkpoint to take the slices that came a moment later."""
    window = look.window
    if look.attended or window is None or window.id in job.windows:
        return False
    healths = (look.healths[slice_.name] for slice_ in unit.slices)
    is_early = look.now < window.open_time + max(WAIT_FOR_ALL / look.speed, timedelta(minutes=2))
    return is_early and any(one.state in ("starting", "unchecked") or one.cause == "empty" for one in healths)


def _grow(record: Record, job: JobRecord, unit: Unit, live: Live, seen: Seen, look: Look) -> None:
    """Stop a job that could have more slices, once it has committed a step since they became free."""
    if len(free_slices(record, job, unit, look)[: unit.most]) <= len(job.slices):
        job.grow_after = None
    elif not live.has_pods or (None not in (job.grow_after, seen.checkpoint) and job.grow_after != seen.checkpoint):
        _stop(job, "waiting", "it takes more slices", look.now, "grown")
    elif job.grow_after is None:
        job.grow_after = seen.checkpoint


def _reset(job: JobRecord, detail: str, now: datetime) -> None:
    _stop(job, "waiting", detail, now, "stopped")
    job.failures, job.uid, job.alert = [], "", None


def _stop(
    job: JobRecord, state: JobState, detail: str, now: datetime, ending: Ending | None = None, hurry: bool = False
) -> None:
    if ending:
        attempts.end(job, ending)
    if job.alert and job.alert.kind == "job failed":
        job.alert = None
    job.is_on, job.hurry, job.obstacle = False, hurry, ""
    _enter(job, state, detail, now)


def _enter(job: JobRecord, state: JobState, detail: str, now: datetime) -> None:
    job.since = job.since if state == job.state else now
    job.state, job.detail = state, detail
