"""One job over several slices, as a JobSet."""

from collections.abc import Sequence

from hightide.resources.fast_network import SHARED_MEMORY
from hightide.resources.fields import merged, present
from hightide.resources.jobs import environment, pods_of, queue_labels, workload_template
from hightide.resources.kubernetes_object import manifest, with_mark
from hightide.resources.pods import CONTAINER, NODE_POOL_LABEL
from hightide.spec.config import Config, fit
from hightide.spec.pool import Pool
from hightide.spec.slices import Slice
from hightide.spec.software import Job
from hightide.spec.values import Json

API = "jobset.x-k8s.io/v1alpha2"
PREFIX = "jobset.sigs.k8s.io/"
HOST_INDEX = "batch.kubernetes.io/job-completion-index"
_REPLICATED = "slice"
# JobSet puts NAME-slice-0-0.SUBDOMAIN in a label, which holds 63 characters.
_LONGEST_NAME = 22
_TPU_PORTS = {"tpu": 8471, "megascale": 8080, "metrics": 8431}
_JAX_PORT, _TORCH_PORT = 6002, 29500


def jobset_name(config: Config, job: Job) -> str:
    return fit(config.scoped(job.name), _LONGEST_NAME)


def jobset(config: Config, job: Job, slices: Sequence[Slice], launch: int = 0, additions: Json | None = None) -> Json:
    """Return a JobSet with a Job for each TPU slice, or with one Job over all the nodes of another pool."""
    pool, name = slices[0].pool, jobset_name(config, job)
    replicas = len(slices) if pool.is_multi_host else 1
    pods = pool.hosts if pool.is_multi_host else job.pods or sum(pods_of(job, slice_) for slice_ in slices)
    # A pod on a dead host keeps its name in DNS until its node is deleted, so each launch has a subdomain of its own.
    subdomain = f"{name}-{launch}"
    filled_in = _additions(config, job, slices, pods)
    template = workload_template(config, job, slices[0], merged(filled_in, additions or {}), len(slices) > 1)
    del template["spec"]["nodeSelector"][NODE_POOL_LABEL]
    batch = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "backoffLimit": 0}
    spec = {
        "replicatedJobs": [
            {"name": _REPLICATED, "replicas": replicas, "template": {"spec": batch | {"template": template}}}
        ],
        "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True, "subdomain": subdomain},
        "coordinator": {"replicatedJob": _REPLICATED, "jobIndex": 0, "podIndex": 0},
        "failurePolicy": {"maxRestarts": job.restarts, "restartStrategy": "BlockingRecreate"},
    }
    exclusive = {f"alpha.{PREFIX}exclusive-topology": NODE_POOL_LABEL} if replicas > 1 else {}
    metadata = present(labels=queue_labels(config), annotations=exclusive)
    body = manifest(API, "JobSet", name, config.namespace, spec=spec)
    return with_mark(config.mark, merged(body, {"metadata": metadata}))


def _additions(config: Config, job: Job, slices: Sequence[Slice], pods: int) -> Json:
    pool = slices[0].pool
    variables = _megascale(len(slices)) if pool.machine.tpu else _coordinator(pool, pods)
    given: Json = next((one for one in job.extra.get("containers", []) if one.get("name") == CONTAINER), {})
    # The user's variable takes the place of ours, so that those after it can still refer to it.
    own = {one.get("name"): one for one in [*environment(config, job), *given.get("env", [])]}
    ports = _TPU_PORTS if pool.machine.tpu else {"jax": _JAX_PORT, "torch": _TORCH_PORT}
    paths = [one.get("mountPath") for one in given.get("volumeMounts", [])]
    paths += [volume.path for volume in config.volumes(job.volumes)]
    memory = ["shared-memory"] * (SHARED_MEMORY not in paths)
    container = present(
        name=CONTAINER,
        env=[own.get(variable["name"], variable) for variable in variables],
        ports=[{"name": name, "containerPort": port} for name, port in ports.items()],
        volumeMounts=[{"name": name, "mountPath": SHARED_MEMORY} for name in memory],
    )
    on_slices = {"key": NODE_POOL_LABEL, "operator": "In", "values": [slice_.name for slice_ in slices]}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [on_slices]}]}
    spec = present(
        restartPolicy="Never",
        affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
        containers=[container],
        volumes=[{"name": name, "emptyDir": {"medium": "Memory"}} for name in memory],
    )
    return {"spec": spec}


def _from_label(name: str, label: str) -> Json:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{label}']"}}}


def _megascale(slices: int) -> list[Json]:
    """GKE is said to set these too, to the same values. One slice has no coordinator to wait for."""
    return [
        {"name": "MEGASCALE_NUM_SLICES", "value": str(slices)},
        _from_label("MEGASCALE_SLICE_ID", f"{PREFIX}job-index"),
        *[_from_label("MEGASCALE_COORDINATOR_ADDRESS", f"{PREFIX}coordinator")] * (slices > 1),
    ]


def _coordinator(pool: Pool, pods: int) -> list[Json]:
    """Return the variables of JAX and MaxText, of PyTorch's launch scripts, and, as PET_*, of torchrun."""
    per_pod = 1 if pool.divides_gpus else pool.gpus
    values = {
        "NNODES": pods,
        "GPUS_PER_NODE": per_pod,
        "JAX_COORDINATOR_PORT": _JAX_PORT,
        "JAX_COORDINATOR_ADDRESS": "$(JAX_COORDINATOR_IP):$(JAX_COORDINATOR_PORT)",
        "MASTER_PORT": _TORCH_PORT,
        "PET_NNODES": "$(NNODES)",
        "PET_NODE_RANK": "$(NODE_RANK)",
        "PET_NPROC_PER_NODE": per_pod or 1,
        "PET_MASTER_ADDR": "$(MASTER_ADDR)",
        "PET_MASTER_PORT": "$(MASTER_PORT)",
    }
    return [
        _from_label("NODE_RANK", HOST_INDEX),
        _from_label("JAX_COORDINATOR_IP", f"{PREFIX}coordinator"),
        _from_label("MASTER_ADDR", f"{PREFIX}coordinator"),
        *({"name": name, "value": str(value)} for name, value in values.items()),
    ]
