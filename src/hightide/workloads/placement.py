"""Which slices a job may take, and which it has lost. These functions read nothing."""

from datetime import timedelta

from hightide.planning.workloads import Unit
from hightide.state.jobs import JobRecord
from hightide.state.record import USER, Record
from hightide.workloads.first_start import is_checking
from hightide.workloads.maintenance import is_near
from hightide.workloads.seen import Look

WAIT_FOR_ALL = timedelta(minutes=20)
"""How long after a window's start a job with `min_slices` waits for slices that are still on their way."""


def slices_to_start_on(record: Record, job: JobRecord, unit: Unit, look: Look) -> list[str] | None:
    """Return None if the job has to wait."""
    chosen = free_slices(record, job, unit, look)
    must_wait = len(chosen) < unit.least or (len(chosen) < unit.most and _are_more_coming(job, unit, look))
    return None if must_wait else chosen


def free_slices(record: Record, job: JobRecord, unit: Unit, look: Look) -> list[str]:
    """List the validated slices that the job may take, as many as it can use, and those that it has first."""
    others = (other for name, other in record.jobs.items() if name != unit.name and name in look.units)
    holding = (other for other in others if other.is_on or other.state == "suspended" or is_checking(other))
    taken = {name for other in holding for name in other.slices}
    names = [slice_.name for slice_ in unit.slices if is_validated(record, slice_.name, unit, look)]
    free = [name for name in names if not unit.is_jobset or (name not in look.busy and name not in taken)]
    return sorted(free, key=lambda name: name not in job.slices)[: unit.most]


def is_validated(record: Record, name: str, unit: Unit, look: Look) -> bool:
    health, verdict = look.healths[name], record.verdicts.get(f"slice/{name}")
    if unit.needs_checked_nodes:
        return health.state == "ready" and name in record.released and not is_near(name, unit, look)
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


def runs_elsewhere(record: Record, job: JobRecord, unit: Unit, look: Look) -> bool:
    """Return whether it runs on the pools of another window, or of the user, whose runs look after it."""
    others = job.slices.keys() & record.owners.keys() - {slice_.name for slice_ in unit.slices}
    return job.is_on and any(record.owner_of(name) != (look.window_id or USER) for name in others)


def loss_of(job: JobRecord, unit: Unit, look: Look, only_of_nodes: bool = False, is_intact: bool = False) -> str:
    """Say which of its slices it cannot run on any more. With `only_of_nodes`, a cordon or a check is no reason.

    A job whose pods all run on Ready nodes `is_intact`. It needs no other node, unless its slices are multi-host.
    """
    for name, basis in job.slices.items():
        health = look.healths.get(name)
        if health is None and not is_intact:
            return f"{name} is no longer one of its slices"
        if health is None or health.state == "unknown" or not unit.needs_checked_nodes:
            continue
        if is_intact and not health.facts.is_multi_host:
            continue
        if health.facts.basis != basis or health.facts.missing or not (only_of_nodes or health.state == "ready"):
            return f"{name}: {health.reason or 'its nodes were replaced'}"
    return ""


def can_see_slices(job: JobRecord, look: Look) -> bool:
    return all(name in look.healths and look.healths[name].state != "unknown" for name in job.slices)


def lacks_a_host(job: JobRecord, look: Look) -> bool:
    facts = {name: health.facts for name, health in look.healths.items() if health.state != "unknown"}
    return any(facts[name].missing or facts[name].basis != job.slices[name] for name in facts.keys() & job.slices)


def has_new_nodes(job: JobRecord, unit: Unit, look: Look) -> bool:
    healths = ((look.healths.get(name), basis) for name, basis in job.slices.items())
    return unit.needs_checked_nodes and any(
        health and health.state == "ready" and health.facts.basis != basis for health, basis in healths
    )
