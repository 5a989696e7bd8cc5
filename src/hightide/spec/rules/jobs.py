"""What a job asks of its own keys, its pool and its volumes."""

from datetime import timedelta
from typing import TYPE_CHECKING

from hightide.spec.checkpoints import checkpoint_folder
from hightide.spec.model import Rules
from hightide.spec.pool import Pool
from hightide.spec.software import Job

if TYPE_CHECKING:
    from hightide.spec.config import Config

_NOT_FOR_CHECKS = ("slices", "min_slices", "restarts", "checkpoints", "stall_after", "step_pattern")
_RESERVED = ("hightide/", "hightide-", "batch.kubernetes.io/", "jobset.sigs.k8s.io/")


def job_rules(config: "Config") -> Rules:
    pools = {pool.name: pool for pool in config.pools}
    for index, job in enumerate(config.jobs):
        for place, message in _rules_of(config, job, pools.get(job.pool or "")):
            yield ("jobs", index, *([place] if isinstance(place, str) else place)), message


def _rules_of(config: "Config", job: Job, pool: Pool | None) -> Rules:
    for field in ("labels", "annotations"):
        for key in getattr(job, field):
            if key.startswith(_RESERVED) or key in ("job-name", "controller-uid"):
                yield (field, key), "is set by hightide or by Kubernetes; choose another key"
    if job.run == "check":
        given = [key for key in _NOT_FOR_CHECKS if getattr(job, key) != Job.model_fields[key].default]
        yield from ((key, "does not apply to a check; set `run: workload` or `run: manual`") for key in given)
        return
    if job.stall_after is not None and job.stall_after <= timedelta(0):
        yield "stall_after", "must be longer than 0; leave it out to allow any pause"
    if job.checkpoints and not checkpoint_folder(config, job):
        yield "checkpoints", "must be a gs:// URI or lie on one of the job's bucket volumes, where hightide can list it"
    if job.min_slices and not job.slices:
        yield "min_slices", "needs `slices`"
    elif job.min_slices and not job.checkpoints:
        yield "min_slices", "needs `checkpoints`, as the job grows back only after one is committed"
    if job.slices and not job.pool:
        yield "slices", "needs a `pool`"
    elif job.slices and pool:
        yield from _slice_rules(config, job, pool)


def _slice_rules(config: "Config", job: Job, pool: Pool) -> Rules:
    wanted = job.slices if isinstance(job.slices, int) else pool.node_pools
    if wanted > pool.node_pools:
        yield "slices", f"is more than the {pool.node_pools} that the pool {pool.name} has"
    elif wanted > 1 and pool.machine.tpu and not pool.is_multi_host:
        yield "slices", f"must be 1, as GKE joins only multi-host slices, and those of {pool.name} have one host"
    if job.min_slices and job.min_slices > wanted:
        yield "min_slices", f"is more than the job's {wanted} slices"
    if job.pods and pool.is_multi_host:
        yield "pods", "does not go with `slices` on multi-host slices, where each host runs one pod"
    if len(config.zones_of(pool)) > 1 and pool.machine.tpu:
        yield "slices", f"needs a pool in one zone, and {pool.name} has several"
