"""A cluster as it is now, and how to use it."""

from pydantic import BaseModel

from hightide.checks.view import is_ready, pool_of
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError
from hightide.lifecycle.plan import assess_all
from hightide.lifecycle.release import basis_of
from hightide.lifecycle.run import Run
from hightide.lifecycle.situation import current_window, situation_of
from hightide.lifecycle.summary import Line
from hightide.lifecycle.validation import shortfall
from hightide.resources.graph import build_graph
from hightide.resources.jobs import workload
from hightide.resources.mirror import image_of
from hightide.resources.networking import rdma_interfaces
from hightide.spec.config import Config
from hightide.spec.slices import Slice, slices
from hightide.spec.software import Job
from hightide.spec.values import Json
from hightide.state.record import Check, WindowRecord


class SliceStatus(BaseModel):
    name: str
    ready_nodes: int
    nodes: int
    state: str


class Status(BaseModel):
    status: str
    """`down`, `partial`, `degraded` or `ready`."""
    resources: list[Line]
    slices: list[SliceStatus]
    checks: list[Check]
    windows: list[WindowRecord]
    connect: str
    jobs: dict[str, list[Json]]
    """Manifests that fit the pools: a sample for each namespace, and each job with `run: manual`."""
    rdma: Json


def how_to_connect(config: Config, simulated: bool) -> str:
    if simulated:
        return 'eval "$(hightide sandbox env)"'
    place = f"--location={config.location} --project={config.project}"
    return f"gcloud container clusters get-credentials {config.cluster_name} {place} --dns-endpoint"


def job_manifests(config: Config, parts: list[Slice]) -> dict[str, list[Json]]:
    manifests = {}
    if on := min(parts, key=lambda one: one.pool.resource is None, default=None):
        for namespace in config.namespaces:
            name = "sample" if namespace == config.namespace else f"sample-{namespace}"
            manifests[name] = workload(config.model_copy(update={"namespace": namespace}), _sample(config, on), on)
    for job in (job for job in config.jobs if job.run == "manual"):
        manifests[job.name] = workload(config, job, next((one for one in parts if one.pool.name == job.pool), None))
    return manifests


def _sample(config: Config, on: Slice) -> Job:
    if on.pool.machine.tpu:
        field, command = "jax_image", ["python3", "-c", "import jax; print(jax.device_count(), 'devices')"]
    else:
        field, command = ("gpu_image", ["nvidia-smi"]) if on.pool.gpus else ("fio_image", ["df"])
    return Job(name="sample", image=image_of(config, config.checks, field), command=command, pool=on.pool.name)


async def status(run: Run) -> Status:
    config, record = run.config, await run.read()
    situation = situation_of(record, config, current_window(record, config))
    parts, assessed = slices(config, situation.naming), await assess_all(run, build_graph(config, situation))
    resources = [
        Line.of(key, "unknown", str(one)) if isinstance(one, CloudError) else Line.of(key, one.state, one.detail)
        for key, one in assessed.items()
    ]
    is_up = next(line for line in resources if line.kind == "cluster").state not in ("absent", "foreign")
    answers = is_up and not any(line.state == "unknown" for line in resources if line.kind == "kubernetes_object")
    nodes = await in_thread(run.view.nodes) if answers and not _is_busy(resources) else []
    checks = [
        check for key, one in record.verdicts.items() if is_up and not key.startswith("slice/") for check in one.checks
    ]
    states = []
    for one in parts if is_up else []:
        own, verdict = [node for node in nodes if pool_of(node) == one.name], record.verdicts.get(f"slice/{one.name}")
        verdict = verdict if verdict and verdict.basis == basis_of(own) else None
        checks += verdict.checks if verdict else []
        proven = "failed its check" if verdict and verdict.failed else "released" if verdict else "not validated"
        state = shortfall(one, own) or (proven if one.pool.is_paid_capacity else "ready")
        states.append(
            SliceStatus(name=one.name, ready_nodes=sum(map(is_ready, own)), nodes=max(one.nodes, len(own)), state=state)
        )
    whole = all(line.state in ("ready", "drifted") for line in resources)
    healthy = all(one.state in ("released", "ready") for one in states) and not any(
        one.status == "failed" for one in checks
    )
    return Status(
        status="down" if not is_up else "partial" if not whole else "ready" if healthy else "degraded",
        resources=resources,
        slices=states,
        checks=checks,
        windows=[one.model_copy(update={"timeline": []}) for one in record.windows.values() if one.stands],
        connect=how_to_connect(config, run.cloud.connection.simulated),
        jobs=job_manifests(config, parts),
        rdma=rdma_interfaces(config),
    )


def _is_busy(resources: list[Line]) -> bool:
    return any(line.kind == "cluster" and line.state == "busy" for line in resources)
