"""What runs in the cluster: its nodes, and the pods that are users' work."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime

from hightide.cloud.cloud import Cloud
from hightide.cloud.errors import CloudError, Refused
from hightide.cloud.sharing import SharedRead
from hightide.resources.base import OWNER_LABEL
from hightide.resources.cluster import Cluster
from hightide.resources.fields import at, present
from hightide.resources.losses import CLAIM, UNFINISHED, Loss, full_name
from hightide.resources.node_pool import NodePool, carries_accelerators, zone_sizes
from hightide.resources.pods import DRAIN_ANNOTATION, NODE_POOL_LABEL
from hightide.spec.config import Config
from hightide.spec.problems import option
from hightide.spec.values import Json

CHECK_LABEL = "hightide/check"
MAINTENANCE_ANNOTATION = "hightide/maintenance"
"""Says that a pod's notice is of host maintenance, not of the drain."""
_OF_GKE = "addonmanager.kubernetes.io/mode"
# These are GKE's by name, should one lack the label.
_GKE_NAMESPACES = {"gmp-system", "gke-gmp-system", "gke-managed-system", "gke-managed-cim", "gke-connect", "gke-mcs"}


def name_of(item: Json) -> str:
    return str(item["metadata"]["name"])


def pool_of(node: Json) -> str:
    return str(at(node, "metadata.labels", {}).get(NODE_POOL_LABEL, ""))


def is_ready(node: Json) -> bool:
    return any(one["type"] == "Ready" and one["status"] == "True" for one in at(node, "status.conditions", []))


def has_notice(pod: Json) -> bool:
    """Return whether the pod has been told of the drain."""
    return DRAIN_ANNOTATION in at(pod, "metadata.annotations", {}) and not is_told_of_maintenance(pod)


def is_told_of_maintenance(pod: Json) -> bool:
    return MAINTENANCE_ANNOTATION in at(pod, "metadata.annotations", {})


def notice_of(evict_at: datetime | None) -> Json:
    """Return the patch of a pod's annotations that gives the drain's notice, or with None takes any notice back."""
    return {DRAIN_ANNOTATION: evict_at and evict_at.isoformat().replace("+00:00", "Z"), MAINTENANCE_ANNOTATION: None}


def notice_time(pod: Json) -> datetime | None:
    """Return when a pod's notice says that it is evicted."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(at(pod, "metadata.annotations", {}).get(DRAIN_ANNOTATION, ""))
        return moment if moment.tzinfo else None
    return None


def uses_accelerators(pod: Json) -> bool:
    limits = {key for container in pod["spec"]["containers"] for key in at(container, "resources.limits", {})}
    return bool(limits & {"google.com/tpu", "nvidia.com/gpu"} or pod["spec"].get("resourceClaims"))


class ClusterView:
    """Callers that ask at the same time share one list.

    In an existing cluster it shows only our nodes, the pods on them, and our own pods on other nodes.
    """

    def __init__(self, cloud: Cloud, config: Config) -> None:
        self._cloud = cloud
        self._config = config
        self._is_guest = config.cluster.existing
        self._nodes = SharedRead(self._read_nodes, 0)
        self._users_pods = SharedRead(self._read_users_pods, 0)
        self.check_jobs = SharedRead(self._read_check_jobs, 0.25)

    def nodes(self, node_pool: str | None = None) -> list[Json]:
        if node_pool is None:
            return self._nodes()
        return self._read_nodes(f"{NODE_POOL_LABEL}={node_pool}")

    def users_pods(self, nodes: Collection[Json] | None = None) -> list[Json]:
        """Those bound to these nodes, or to any."""
        names = None if nodes is None else set(map(name_of, nodes))
        bound = [pod for pod in self._users_pods(time.monotonic()) if "nodeName" in pod["spec"]]
        return [pod for pod in bound if names is None or pod["spec"]["nodeName"] in names]

    def pods_by_pool(self) -> list[tuple[str, Json]]:
        """Return users' pods, each with its node pool. An existing cluster's own nodes count as the system pool.

        A guest's pods on our system pool are left out, since that pool stays for as long as the guest does.
        """
        pods, system, mark = self.users_pods(), self._config.cluster.system_pool.name, self._cloud.mark
        pools = {name_of(node): pool_of(node) for node in (self.nodes() if pods else [])}
        placed = [(pools.get(pod["spec"]["nodeName"], system if self._is_guest else ""), pod) for pod in pods]
        return [
            (pool, pod)
            for pool, pod in placed
            if pool and (pool != system or at(pod, "metadata.labels", {}).get(OWNER_LABEL, mark) == mark)
        ]

    def refuse_if_in_use(self, node_pools: Sequence[str]) -> None:
        """`*` stands for every pool."""
        try:
            pods = self.users_pods()
            if pods and "*" not in node_pools:
                pods = self.users_pods([node for node in self.nodes() if pool_of(node) in node_pools])
        except CloudError as error:
            if running := self._running_accelerator_pools(node_pools):
                raise Refused(
                    f"{', '.join(running)} may be running jobs: the cluster's pods could not be listed ({error}). "
                    f"Use {option('evict')} to continue anyway."
                ) from None
            return
        if pods:
            raise Refused(Loss(frozenset(map(full_name, pods))).refusal(evict=False, delete_data=False))

    def _running_accelerator_pools(self, node_pools: Sequence[str]) -> list[str]:
        seen = Cluster(self._config.cluster_name, location=self._config.location).observe(self._cloud) or {}
        concerned = [one for one in seen.get("nodePools", []) if {"*", one["name"]} & set(node_pools)]
        concerned = [one for one in concerned if not self._is_guest or NodePool(one["name"]).is_ours(self._cloud, one)]
        return [one["name"] for one in concerned if carries_accelerators(one) and any(zone_sizes(self._cloud, one))]

    def _read_nodes(self, *selectors: str) -> list[Json]:
        ours = [f"{OWNER_LABEL}={self._cloud.mark}"] * self._is_guest
        return self._cloud.kubernetes.items("v1", "Node", **present(labelSelector=",".join([*selectors, *ours])))

    def _read_check_jobs(self) -> dict[str, Json]:
        jobs = self._cloud.kubernetes.items("batch/v1", "Job", self._config.namespace, labelSelector=CHECK_LABEL)
        return {name_of(job): job for job in jobs}

    def _read_users_pods(self) -> list[Json]:
        kubernetes, fields = self._cloud.kubernetes, f"{UNFINISHED},metadata.namespace!=kube-system"
        pods = kubernetes.items("v1", "Pod", labelSelector=f"!{CHECK_LABEL}", fieldSelector=fields)
        pods = self._less_other_teams(pods) if self._is_guest else pods
        doubtful = [pod for pod in pods if not uses_accelerators(pod)]
        of_gke = set(map(name_of, kubernetes.items("v1", "Namespace", labelSelector=_OF_GKE))) if doubtful else set()
        installed = self._installed_deployments() if doubtful else set()

        def is_part_of_the_cluster(pod: Json) -> bool:
            namespace, labels = pod["metadata"]["namespace"], at(pod, "metadata.labels", {})
            owner: Json = next(iter(at(pod, "metadata.ownerReferences", [])), {})
            # A Deployment names its ReplicaSets with the hash that their pods carry.
            deployment, _, template = owner.get("name", "").rpartition("-")
            is_installed = template == labels.get("pod-template-hash") and (namespace, deployment) in installed
            return is_installed or namespace in of_gke | _GKE_NAMESPACES or owner.get("kind") in ("DaemonSet", "Node")

        return [pod for pod in pods if uses_accelerators(pod) or not is_part_of_the_cluster(pod)]

    def _less_other_teams(self, pods: list[Json]) -> list[Json]:
        """Keep the pods that are on our nodes, that carry our mark, or that mount one of our claims."""
        config, nodes = self._config, set(map(name_of, self._nodes(time.monotonic())))
        ours = f"{OWNER_LABEL}={config.mark}"
        claims = set(map(full_name, self._cloud.kubernetes.items("v1", CLAIM, labelSelector=ours)))

        def is_ours(pod: Json) -> bool:
            names = (at(volume, "persistentVolumeClaim.claimName") for volume in pod["spec"].get("volumes", []))
            mounts = any(f"{pod['metadata']['namespace']}/{name}" in claims for name in names if name)
            is_marked = at(pod, "metadata.labels", {}).get(OWNER_LABEL) == config.mark
            return is_marked or mounts or pod["spec"].get("nodeName") in nodes

        return list(filter(is_ours, pods))

    def _installed_deployments(self) -> set[tuple[str, str]]:
        """Operators and plug-ins that hightide installed are part of the cluster, not work on it."""
        # The guests of a cluster share the operators that one of them has installed.
        kubernetes, ours = self._cloud.kubernetes, OWNER_LABEL + ("" if self._is_guest else f"={self._cloud.mark}")
        releases = kubernetes.items("v1", "Secret", labelSelector=f"owner=helm,{ours}")
        names = {(one["metadata"]["namespace"], one["metadata"]["labels"]["name"]) for one in releases}

        def is_installed(metadata: Json) -> bool:
            notes = metadata.get("annotations", {})
            release = notes.get("meta.helm.sh/release-namespace"), notes.get("meta.helm.sh/release-name")
            return release in names or metadata.get("labels", {}).get(OWNER_LABEL) == self._cloud.mark

        deployments = (one["metadata"] for one in kubernetes.items("apps/v1", "Deployment"))
        return {(one["namespace"], one["name"]) for one in deployments if is_installed(one)}
