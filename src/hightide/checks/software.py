"""Checks of what runs in the cluster: images, the queue, Ray, and the user's own jobs."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator

from hightide.checks.runner import Ending, Failure, Runner, skipped
from hightide.checks.view import name_of
from hightide.checks.workloads import NO_SHELL
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Blocked, CloudError
from hightide.resources.addons import INDEXING_FROM, INDEXING_OFF, chart_of
from hightide.resources.fields import at, merged, present
from hightide.resources.jobs import SHELL, environment, job_template, pods_of
from hightide.resources.kubernetes_object import manifest
from hightide.resources.mirror import image_of
from hightide.resources.pods import accelerators, pod_template
from hightide.resources.queues import QUEUE_LABEL, local_queue
from hightide.resources.ray import RAY_CLUSTER_LABEL, ray_pools
from hightide.spec.addons import RayCluster
from hightide.spec.config import Config, digest
from hightide.spec.operators import is_before
from hightide.spec.pool import Pool
from hightide.spec.slices import Slice
from hightide.spec.software import Job
from hightide.spec.values import Json
from hightide.state.checks import Check

NO_OPERATOR = "KubeRay does not run in the sandbox"
_REPLICA_LABELS = ("ray.io/worker-group-replica-name", "replicaIndex")


def check_images(config: Config) -> list[str]:
    fields = ["jax_image" if pool.machine.tpu else "gpu_image" for pool in config.pools if pool.resource]
    return [image_of(config, config.checks, field) for field in dict.fromkeys(fields)]


async def check_image(runner: Runner, image: str) -> Check:
    template = pod_template(
        runner.config, {"image": image, "command": ["true"]}, runner.config.cluster.system_pool.as_pool()
    )
    ending = await runner.run("image-pull", digest(image, 8), template)
    return ending.as_check().model_copy(update={"target": image, "simulated": runner.cloud.connection.simulated})


async def check_job_image(runner: Runner, job: Job) -> Check:
    """Start a job's image on the system pool, with its secrets, its account and a command that does nothing."""
    config, system = runner.config, runner.config.cluster.system_pool.as_pool()
    pool = next((pool for pool in config.pools if pool.name == job.pool), system)
    if pool.machine.is_arm != system.machine.is_arm:
        return skipped("image-pull", job.image, "the system pool has another architecture than the job's pool")
    container = {"image": job.image, "command": [SHELL, "-c", "true"], **present(env=environment(config, job))}
    account = {"serviceAccountName": config.kubernetes_account}
    account |= {key: job.extra[key] for key in ("serviceAccountName", "imagePullSecrets") if key in job.extra}
    template = merged(pod_template(config, container, system), {"spec": account})
    check = (await runner.run("image-pull", job.name, template)).as_check()
    if check.cause == "crash" and "status 128" in check.reason:
        # The image came, and its shell could not be started. Only a job with a `command` needs one.
        update = {"reason": NO_SHELL} if job.command else {"status": "passed", "reason": "", "cause": ""}
        check = check.model_copy(update=update)
    return check.model_copy(update={"target": job.image, "simulated": runner.cloud.connection.simulated})


async def check_job(runner: Runner, job: Job, on: Slice | None) -> Check:
    target, template = f"{job.name}/{on.name}" if on else job.name, job_template(runner.config, job, on)
    wakes = on is not None and on.pool.scales
    ending = await runner.run("job", target, template, pods_of(job, on), job.timeout.total_seconds(), wakes)
    check = ending.as_check()
    # The user's own program failing says nothing against the nodes.
    return check.model_copy(update={"cause": "job"}) if check.cause else check


async def check_queue(runner: Runner) -> Check:
    """The job is created suspended, so it runs only if Kueue admits it."""
    config, size = runner.config, {"cpu": "100m", "memory": "64Mi"}
    container = {
        "image": image_of(config, config.checks, "fio_image"),
        "command": ["true"],
        "resources": {"requests": size},
    }
    queued = {"metadata": {"labels": {QUEUE_LABEL: local_queue(config)}}, "spec": {"suspend": True}}
    template = pod_template(config, container, config.cluster.system_pool.as_pool())
    check = (await runner.run("queue", local_queue(config), template, job_fields=queued)).as_check()
    return check.model_copy(update={"simulated": runner.cloud.connection.simulated})


def webhook_probe(config: Config, pool: Pool) -> Json:
    """A worker of a multi-host slice, labelled as the operator would."""
    labels = {"app.kubernetes.io/name": "kuberay", RAY_CLUSTER_LABEL: "hightide-probe", "ray.io/group": "probe"}
    labels["ray.io/node-type"] = "worker"
    gates = chart_of(config, "kuberay-operator").values.get("featureGates") or []
    if INDEXING_OFF not in gates and not is_before(config, "kuberay-operator", INDEXING_FROM):
        labels |= {
            "ray.io/worker-group-replica-index": "0",
            "ray.io/replica-host-index": "0",
            _REPLICA_LABELS[0]: "probe-0",
        }
    template = pod_template(config, {"image": "probe", "resources": accelerators(pool)}, pool)
    pod = merged(manifest("v1", "Pod", "hightide-probe", config.namespace), template)
    return dict(merged(pod, {"metadata": {"labels": labels}}))


def judge_webhook(pod: Json, pool: Pool) -> Iterator[Failure]:
    wanted = {"TPU_WORKER_ID", "TPU_NAME", *(["TPU_WORKER_HOSTNAMES"] if pool.is_multi_host else [])}
    if missing := wanted - _environment(pod).keys():
        yield Failure("webhook", f"the TPU webhook did not set {', '.join(sorted(missing))}")
    terms = at(pod, "spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution", [])
    keys = {one["key"] for term in terms for one in at(term, "labelSelector.matchExpressions", [])}
    if unset := keys - pod["metadata"]["labels"].keys():
        yield Failure(
            "webhook",
            f"workers would stay Pending: the TPU webhook requires affinity to {', '.join(sorted(unset))}, which no "
            "pod has; use webhook image 1.3.2 or later, or turn the operator's RayMultiHostIndexing gate off",
        )


async def check_ray_webhook(runner: Runner, pool: Pool) -> Check:
    if not runner.cloud.connection.runs_operators:
        return skipped("ray-webhook", pool.name, NO_OPERATOR)
    deadline = time.monotonic() + min(runner.config.checks.timeout.total_seconds(), 300)
    while True:
        try:
            answer = await in_thread(runner.cloud.kubernetes.create, webhook_probe(runner.config, pool), dry_run=True)
            failures = list(judge_webhook(answer, pool))
            settling = "TPU_WORKER_ID" not in _environment(answer)
        except CloudError as refusal:
            failures, settling = [Failure("webhook", str(refusal))], isinstance(refusal, Blocked)
        if not settling or time.monotonic() > deadline:
            return Ending("ray-webhook", pool.name).as_check(*failures)
        await asyncio.sleep(runner.cloud.connection.scaled(2))


def judge_ray_workers(pods: list[Json], pool: Pool) -> Iterator[Failure]:
    replicas: defaultdict[str, list[Json]] = defaultdict(list)
    for pod in pods if pool.machine.tpu else []:
        labels = pod["metadata"]["labels"]
        replica = next((labels[key] for key in _REPLICA_LABELS if key in labels), "")
        replicas[replica if pool.is_multi_host else name_of(pod)].append(pod)
    for members in replicas.values():
        ids = {name_of(pod): _environment(pod).get("TPU_WORKER_ID") for pod in members}
        if sorted(map(str, ids.values())) != sorted(map(str, range(pool.hosts))):
            has = ", ".join(f"{name} has {found or 'none'}" for name, found in sorted(ids.items()))
            yield Failure("ray", f"TPU_WORKER_ID must run from 0 to {pool.hosts - 1} within a slice: {has}")


async def check_ray_workers(runner: Runner, ray: RayCluster, name: str) -> list[Check]:
    return await asyncio.gather(*(_check_ray_group(runner, name, pool) for pool in ray_pools(runner.config, ray)))


async def _check_ray_group(runner: Runner, name: str, pool: Pool) -> Check:
    target, no_operator = f"{name}/{pool.name}", not runner.cloud.connection.runs_operators
    deadline = time.monotonic() + runner.config.checks.timeout.total_seconds()
    while True:
        wanted, pods = await in_thread(_ray_workers, runner, name, pool)
        if (wanted is not None and len(pods) >= wanted) or no_operator or time.monotonic() > deadline:
            break
        await asyncio.sleep(runner.cloud.connection.scaled(3, 0.3))
    ending = Ending("ray-workers", target)
    if wanted is None:
        return ending.as_check(Failure("ray", f"there is no RayCluster {name} with a worker group {pool.name}"))
    if not pods and (no_operator or not wanted):
        return skipped("ray-workers", target, NO_OPERATOR if wanted else "it has no workers until Ray asks for them")
    short = [Failure("ray", f"the operator made {len(pods)} of {wanted} workers")] if len(pods) < wanted else []
    return ending.as_check(*short, *judge_ray_workers(pods, pool), expected=wanted, found=len(pods))


def _ray_workers(runner: Runner, name: str, pool: Pool) -> tuple[int | None, list[Json]]:
    """How many the group should have now, which Ray's autoscaler decides, and those that it has."""
    kubernetes, namespace = runner.cloud.kubernetes, runner.config.namespace
    groups = at(kubernetes.get(manifest("ray.io/v1", "RayCluster", name, namespace)), "spec.workerGroupSpecs", [])
    wanted = next((one["replicas"] * pool.hosts for one in groups if one["groupName"] == pool.name), None)
    selector = f"{RAY_CLUSTER_LABEL}={name},ray.io/group={pool.name}"
    pods = kubernetes.items("v1", "Pod", namespace, labelSelector=selector)
    return wanted, [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def _environment(pod: Json) -> dict[str, str | None]:
    return {
        one["name"]: one.get("value") for container in pod["spec"]["containers"] for one in container.get("env", [])
    }
