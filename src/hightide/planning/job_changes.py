"""What `up` would do with each job. `plan` shows the answer, and `up` refuses by it before it changes anything."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from hightide.checks.workloads import LiveJob, read_jobs
from hightide.planning.steps import Plan, SliceStep, Workload
from hightide.planning.workloads import Unit, units_of
from hightide.resources.base import OWNER_LABEL
from hightide.resources.fields import Difference
from hightide.resources.losses import full_name
from hightide.session import Session
from hightide.spec.problems import option
from hightide.spec.slices import Slice


class AttendedRelease(SliceStep):
    """A release by `up`, which also replaces the slice's Jobs that were edited or have failed."""


class AttendedWorkload(Workload):
    """A start by `up`, which also replaces a job that was edited or has failed."""


def as_attended(plan: Plan) -> Plan:
    return replace(
        plan,
        releases=[AttendedRelease(**vars(step)) for step in plan.releases],
        workloads=[AttendedWorkload(**vars(step)) for step in plan.workloads],
    )


@dataclass(frozen=True)
class JobChange:
    action: Literal["create", "none", "replace", "refuse"]
    detail: str = ""
    edits: Sequence[Difference] = ()
    stops: Sequence[str] = ()


def job_change(session: Session, unit: Unit, live: LiveJob | None, attended: bool = True) -> JobChange:
    """Compare a job with its record, and with its Job or JobSet in the cluster."""
    job, window = session.state.record.jobs.get(unit.name), session.window.id if session.window else ""
    if unit.job.run == "manual" and (job is None or job.is_over or live is None or live.launch is None):
        return JobChange("none")
    if live is None:
        is_final = job is not None and (job.state == "cancelled" or (job.state == "succeeded" and unit.is_jobset))
        is_same = job is not None and job.settings in ("", unit.settings)
        is_repeated = job is not None and not unit.is_jobset and bool(job.windows) and window not in job.windows
        return JobChange("none" if is_final and is_same and not is_repeated else "create")
    if not live.is_ours(session.cloud):
        return JobChange("refuse", f"it already exists, without this cluster's `{OWNER_LABEL}` label")
    if not (edits := unit.edits(live)):
        has_failed = live.has_failed or (job is not None and job.state == "failed")
        return (
            JobChange("replace", f"it has failed: {live.failure}") if has_failed else JobChange("none", live.obstacle)
        )
    detail = f"it differs from the configuration in {', '.join(edit.path for edit in edits)}"
    if not (pods := sorted(map(full_name, [] if live.has_failed else live.running_pods))):
        return JobChange("replace", detail, edits)
    detail += ", and its pods are running"
    if attended and not session.evict:
        remedy = f"Give {option('evict')} to stop them and start it again, or undo the edit."
        return JobChange("refuse", f"{detail}. {remedy}", edits, pods)
    return JobChange("replace" if attended else "none", detail, edits, pods)


def job_changes(session: Session, slices: Sequence[Slice]) -> dict[str, JobChange]:
    """Say, by the name of its Job or JobSet, what `up` would do with each job."""
    units = units_of(session.config, slices)
    if not units:
        return {}
    found = read_jobs(session.cloud, session.config.namespace, any(unit.is_jobset for unit in units))
    return {unit.name: job_change(session, unit, found[unit.name].job) for unit in units}
