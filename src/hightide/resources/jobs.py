"""The user's own jobs as Kubernetes objects."""

from hightide.resources.fields import merged, present
from hightide.resources.pods import accelerators, indexed_job, pod_template, with_drain_notice
from hightide.resources.queues import LOCAL_QUEUE, QUEUE_LABEL, has_queues
from hightide.spec.config import Config, fit
from hightide.spec.slices import Slice
from hightide.spec.software import Job
from hightide.spec.values import Json

# A pod's host name is the Job's name and its index, within 63 characters.
LONGEST_JOB_NAME = 56


def job_template(config: Config, job: Job, on: Slice | None) -> Json:
    container = present(
        image=job.image,
        command=job.command,
        env=[{"name": name, "value": value} for name, value in job.env.items()],
        resources=on and accelerators(on.pool),
    )
    template = pod_template(
        config, container, on.pool if on else None, on.name if on else None, config.volumes(job.volumes)
    )
    selected = merged(with_drain_notice(config, template), {"spec": present(nodeSelector=job.node_selector)})
    return dict(merged(selected, {"spec": job.extra}))


def pods_of(job: Job, on: Slice | None) -> int:
    return job.pods or (max(on.nodes, on.pool.hosts) if on else 1)


def workload(config: Config, job: Job, on: Slice | None) -> list[Json]:
    name = fit(f"{job.name}-{on.name}" if on else job.name, LONGEST_JOB_NAME)
    labels = {QUEUE_LABEL: LOCAL_QUEUE} if has_queues(config) else {}
    service, batch_job = indexed_job(config, name, job_template(config, job, on), pods_of(job, on), {})
    return [service, merged(batch_job, {"metadata": {"labels": labels}})]
