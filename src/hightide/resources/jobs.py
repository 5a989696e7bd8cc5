"""The user's own jobs as Kubernetes objects."""

import re
from datetime import timedelta
from functools import reduce

from hightide.resources.fast_network import shell_script, with_fast_network
from hightide.resources.fields import merged, present
from hightide.resources.kubernetes_object import manifest
from hightide.resources.pods import (
    CONTAINER,
    accelerators,
    has_cache_volume,
    indexed_job,
    pod_template,
    with_drain_notice,
    without_cache_volume,
)
from hightide.resources.queues import QUEUE_LABEL, has_queues, local_queue
from hightide.resources.secret import Secret
from hightide.spec.config import Config, fit
from hightide.spec.secrets import REFERENCE_KEY, literals
from hightide.spec.slices import Slice
from hightide.spec.software import Job
from hightide.spec.values import Json

# A pod's host name is the Job's name and its index, within 63 characters.
LONGEST_JOB_NAME = 56
JOB_LABEL = "hightide/job"
SHELL = "/bin/sh"
SHORTEST_GRACE = timedelta(minutes=5)


def secret_values(config: Config, job: Job) -> Json:
    """Return the variables that go in the job's Secret: its references, and what looks secret under `env`."""
    written = {str(place[0]): text for place, text in literals(job.env, config.not_secret)}
    return {name: {REFERENCE_KEY: secret} for name, secret in job.secrets.items()} | written


def job_secrets(config: Config) -> list[Secret]:
    values = {secret_name(config, job): secret_values(config, job) for job in config.jobs}
    bodies = [
        manifest("v1", "Secret", name, config.namespace, stringData=data) for name, data in values.items() if data
    ]
    return [Secret.of(config, body) for body in bodies]


def secret_name(config: Config, job: Job) -> str:
    return f"hightide-{config.scoped(job.name)}"


def environment(config: Config, job: Job) -> list[Json]:
    """References come first, so that other variables can use them as `$(NAME)`."""
    secret = secret_values(config, job)
    return [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": secret_name(config, job), "key": name}}}
        if name in secret
        else {"name": name, "value": job.env[name]}
        for name in (*job.secrets, *job.env)
    ]


def job_template(
    config: Config, job: Job, on: Slice | None, additions: Json | None = None, across_slices: bool = False
) -> Json:
    """Return the job's pod. What the user wrote wins over the `additions`, and over the fast network."""
    container = present(image=job.image, command=job.command, resources=on and accelerators(on.pool))
    pool, node_pool = (on.pool, on.name) if on else (None, None)
    template = pod_template(config, container, pool, node_pool, config.volumes(job.volumes), fast_network=False)
    template = without_cache_volume(template) if has_cache_volume({"spec": job.extra}) else template
    own = {
        "metadata": present(labels=job.labels, annotations=job.annotations),
        "spec": present(
            nodeSelector=job.node_selector, containers=[{"name": CONTAINER, **present(env=environment(config, job))}]
        ),
    }
    template = reduce(merged, [additions or {}, own, {"spec": job.extra}], with_drain_notice(config, template))
    return with_fast_network(config, pool, template, across_slices) if pool and job.fast_network else template


def workload_template(
    config: Config, job: Job, on: Slice | None, additions: Json | None = None, across_slices: bool = False
) -> Json:
    """Return the pod of a job that is no check: one that SIGTERM reaches, and that has the time to save."""
    container = {"name": CONTAINER, **present(command=job.command and _forwarding_signals(job))}
    spec = {"terminationGracePeriodSeconds": int(grace_of(config).total_seconds()), "containers": [container]}
    stoppable = {"metadata": {"labels": {JOB_LABEL: job.name}}, "spec": spec}
    return job_template(config, job, on, merged(stoppable, additions or {}), across_slices)


def grace_of(config: Config) -> timedelta:
    """A deletion can only shorten a grace period that has begun, so this covers the time from eviction to close."""
    window = config.window
    planned = window.drain_before - window.close_before - window.time_to_checkpoint if window else SHORTEST_GRACE
    return max(planned, SHORTEST_GRACE)


def _forwarding_signals(job: Job) -> list[str]:
    # A shell drops the variables whose names it could not use itself.
    dropped = [f"{name}=$({name})" for name in (*job.secrets, *job.env) if not re.fullmatch(r"[A-Za-z_]\w*", name)]
    wrapper = [SHELL, "-c", shell_script("forward_signal.sh"), "hightide"]
    return [*wrapper, *(["env", "--", *dropped] if dropped else []), *job.command]


def users_command(command: list[str]) -> list[str]:
    """Return a container's command without the script that passes signals on."""
    return command[4:] if command[:2] == [SHELL, "-c"] and command[3:4] == ["hightide"] else command


def pods_of(job: Job, on: Slice | None) -> int:
    return job.pods or (max(on.nodes, on.pool.hosts) if on else 1)


def job_name(config: Config, job: Job, on: Slice | None) -> str:
    """In an existing cluster, a slice's name has the configuration's in it already."""
    return fit(f"{job.name}-{on.name}" if on else config.scoped(job.name), LONGEST_JOB_NAME)


def queue_labels(config: Config) -> Json:
    return {QUEUE_LABEL: local_queue(config)} if has_queues(config) else {}


def workload(config: Config, job: Job, on: Slice | None, additions: Json | None = None) -> list[Json]:
    """Return the Service and the Job of a job on one slice, or on no pool."""
    template = workload_template(config, job, on, additions)
    service, batch_job = indexed_job(config, job_name(config, job, on), template, pods_of(job, on), {})
    if job.restarts:
        # By the pod, since one crash fails every pod of a slice, and each would count against a limit for the Job.
        del batch_job["spec"]["backoffLimit"]
        batch_job["spec"] |= {"backoffLimitPerIndex": job.restarts, "maxFailedIndexes": 0}
    return [service, merged(batch_job, {"metadata": {"labels": queue_labels(config)}})]
