"""One all-reduce across a job's slices before it first starts, as a JobSet that the supervisor looks in on."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from hightide.checks.devices import jax_container, judge_tpus
from hightide.checks.runner import Failure
from hightide.checks.view import CHECK_LABEL, name_of
from hightide.checks.workloads import JOBSET_LABEL, LiveJob
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Conflict
from hightide.planning.workloads import Unit
from hightide.resources.fields import at, merged
from hightide.resources.jobsets import jobset
from hightide.resources.pods import CONTAINER
from hightide.resources.queues import QUEUE_LABEL
from hightide.session import Session
from hightide.spec.config import Config, digest
from hightide.spec.software import Job
from hightide.spec.values import Json
from hightide.state.checks import Check
from hightide.state.jobs import Collective, JobRecord
from hightide.state.record import Record
from hightide.state.stored import now
from hightide.workloads.first_start import is_checking

KIND = "collective"
_FOR = "hightide/collective-for"


async def follow(session: Session, unit: Unit, job: JobRecord, jobsets: Iterable[LiveJob]) -> None:
    """Create the JobSet that is due, record its result once it has one, and delete any other. It waits for nothing."""
    trial = job.collective if is_checking(job) else None
    wanted = manifest_of(session.runner.config, unit, trial) if trial else None
    ours = [one for one in jobsets if at(one.body, "metadata.labels", {}).get(_FOR) == unit.name]
    live = next((one for one in ours if wanted and name_of(one.body) == name_of(wanted)), None)
    for other in (one for one in ours if one is not live and one.is_ours(session.cloud)):
        await in_thread(session.cloud.kubernetes.delete, other.body)
    if wanted and not live:
        with suppress(Conflict):
            await in_thread(session.cloud.kubernetes.create, wanted)
    if trial and live and (check := await _result(session, unit, trial, live)):

        def edit(record: Record) -> None:
            if (stored := record.jobs.get(unit.name)) and stored.collective == trial:
                result = {"state": check.status, "time": now(), "reason": check.reason, "simulated": check.simulated}
                stored.collective = trial.model_copy(update=result)

        await session.update(edit)


def manifest_of(config: Config, unit: Unit, trial: Collective) -> Json:
    """Return a JobSet like the job's own, so that its hosts find each other in the same way."""
    slices = [slice_ for slice_ in unit.slices if slice_.name in trial.slices]
    container = jax_container(config, hosts=len(slices) * slices[0].pool.hosts)
    seconds = int(config.checks.timeout.total_seconds())
    job = Job(
        name=f"check-{digest(unit.name + trial.time.isoformat(), 8)}",
        image=container["image"],
        volumes=[],
        restarts=0,
        env={variable["name"]: variable["value"] for variable in container["env"]},
        extra={
            "containers": [{"name": CONTAINER, "command": container["command"]}],
            "terminationGracePeriodSeconds": 5,
            # Should nobody look again, Kubernetes frees the chips by itself.
            "activeDeadlineSeconds": seconds + 60,
        },
    )
    body = jobset(config, job, slices, additions={"metadata": {"labels": {CHECK_LABEL: KIND}}})
    body["metadata"]["labels"].pop(QUEUE_LABEL, None)
    labels = {CHECK_LABEL: KIND, _FOR: unit.name}
    return dict(merged(body, {"metadata": {"labels": labels}, "spec": {"ttlSecondsAfterFinished": 600}}))


async def _result(session: Session, unit: Unit, trial: Collective, live: LiveJob) -> Check | None:
    timeout, pool = session.config.checks.timeout, unit.slices[0].pool
    is_late = now() - datetime.fromisoformat(live.body["metadata"]["creationTimestamp"]) > timeout
    if not (live.is_complete or live.has_failed or is_late):
        return None
    stuck = None
    if not live.is_complete:
        late = f"it did not finish within {timeout.total_seconds():.0f} s"
        stuck = Failure("crash", "a pod failed, and was removed before it could be read" if live.has_failed else late)
    ending = await session.runner.read(KIND, unit.name, f"{JOBSET_LABEL}={name_of(live.body)}", stuck)
    slices = len(trial.slices)
    _, failures = judge_tpus(ending, pool, slices * pool.hosts, session.cloud.connection.jax_platform, slices)
    return ending.as_check(*failures)


def as_checks(name: str, job: JobRecord | None) -> list[Check]:
    """Return the result of a job's collective, if it has one."""
    trial = job.collective if job else None
    if trial is None or trial.state not in ("passed", "failed"):
        return []
    return [Check(kind=KIND, target=name, status=trial.state, reason=trial.reason, simulated=trial.simulated)]
