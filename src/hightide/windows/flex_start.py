"""Getting flex-start nodes before any job needs them, and keeping them. GKE adds them only for pending pods."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from hightide.checks.view import CHECK_LABEL
from hightide.cloud.errors import Conflict
from hightide.resources.fields import at, merged
from hightide.resources.jobs import LONGEST_JOB_NAME
from hightide.resources.mirror import image_of
from hightide.resources.pods import NODE_POOL_LABEL, accelerators, indexed_job, pod_template
from hightide.session import Session
from hightide.spec.config import Config, fit
from hightide.spec.slices import Slice
from hightide.spec.values import Json

_KEEP = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_GRACE = timedelta(minutes=15)


def ask_for_nodes(session: Session, slice_: Slice, wait: timedelta) -> None:
    """Start a pod for each node. Should no run come back for them, Kubernetes removes them soon after the wait."""
    kubernetes, job = session.cloud.kubernetes, _placeholder(session.config, slice_)
    seconds = int((max(wait, timedelta(0)) + _GRACE).total_seconds())
    if kubernetes.get(job) is None:
        with suppress(Conflict):
            kubernetes.create(merged(job, {"spec": {"activeDeadlineSeconds": seconds, "ttlSecondsAfterFinished": 0}}))


def stop_asking(session: Session, slice_: Slice) -> None:
    session.cloud.kubernetes.delete(_placeholder(session.config, slice_))


def keep(session: Session, nodes: Sequence[Json]) -> None:
    """Keep the autoscaler from removing nodes that are idle while their job waits for another slice."""
    for node in nodes:
        if _KEEP not in at(node, "metadata.annotations", {}):
            session.cloud.kubernetes.patch(node, {"metadata": {"annotations": {_KEEP: "true"}}})


def _placeholder(config: Config, slice_: Slice) -> Json:
    pool, labels = slice_.pool, {CHECK_LABEL: "flex-start", NODE_POOL_LABEL: slice_.name}
    # The device count, which comes next, pulls this image anyway.
    image = image_of(config, config.checks, "jax_image" if pool.machine.tpu else "gpu_image")
    container = {"image": image, "command": ["sleep", "infinity"], "resources": accelerators(pool)}
    apart = [{"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}]
    spec = {
        "nodeSelector": {"cloud.google.com/gke-flex-start": "true"},
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}},
        "terminationGracePeriodSeconds": 1,
    }
    template = merged(pod_template(config, container, pool, slice_.name, fast_network=False), {"spec": spec})
    name = fit(f"flex-start-{slice_.name}", LONGEST_JOB_NAME)
    return indexed_job(config, name, template, slice_.nodes, labels)[-1]
