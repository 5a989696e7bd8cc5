"""Which running pods and which claims an edit in Kubernetes would take, going by the cluster's owner references."""

import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from hightide.cloud.cloud import Cloud
from hightide.resources.fields import Difference, at
from hightide.spec.problems import option
from hightide.spec.values import Json

DISPOSABLE_KEY = "hightide/disposable"
"""Marks the pods of our own installers and drivers, which may be stopped without asking."""
SCRATCH_KEY = "hightide-scratch"
VOLUME_KEY = "hightide-volume"
CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_MOST_LISTED = 20
_SIZES = ("replicas", "parallelism")
# Any other field of a spec is taken to restart the pods, as nobody can know what an operator makes of it.
_LEAVE_PODS_ALONE = {
    *("backoffLimit", "ttlSecondsAfterFinished"),
    *("minReadySeconds", "progressDeadlineSeconds", "revisionHistoryLimit", "strategy"),
    *("persistentVolumeClaimRetentionPolicy", "schedule", "timeZone", "jobTemplate"),
    *("failedJobsHistoryLimit", "successfulJobsHistoryLimit", "startingDeadlineSeconds"),
}


@dataclass(frozen=True)
class Loss:
    pods: frozenset[str] = frozenset()
    """The running pods that it stops, as NAMESPACE/NAME."""
    claims: frozenset[str] = frozenset()
    """The claims and volumes that it deletes."""
    objects: tuple[Difference, ...] = ()
    """For a chart, the objects that it adds, changes or removes."""

    @classmethod
    def total(cls, losses: Iterable["Loss"]) -> "Loss":
        losses = list(losses)
        pods, claims = (frozenset().union(*(getattr(one, part) for one in losses)) for part in ("pods", "claims"))
        return cls(pods, claims, tuple(edit for one in losses for edit in one.objects))

    def refusal(self, evict: bool, delete_data: bool) -> str:
        """Say which permission is lacking, if any."""
        harms, remedies = [], []
        if self.pods and not evict:
            harms.append(f"stop running pods: {listed(self.pods)}")
            remedies.append(f"{option('evict')} to stop them")
        if self.claims and not delete_data:
            harms.append(f"delete the data in {listed(self.claims)}")
            remedies.append("`hightide up --delete-data` to delete it")
        return f"this would {', and '.join(harms)}. Use {' and '.join(remedies)}." if harms else ""


def listed(names: Collection[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(sorted(names)[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def full_name(item: Json) -> str:
    return "/".join(filter(None, [item["metadata"].get("namespace"), item["metadata"]["name"]]))


def restarts_pods(old: Json, new: Json) -> bool:
    """Return whether going from one spec to another can stop the pods that the object owns."""

    def is_harmless(field: str) -> bool:
        sizes = old.get(field), new.get(field)
        grows = field in _SIZES and all(isinstance(size, int) for size in sizes) and new[field] > old[field]
        return grows or field in _LEAVE_PODS_ALONE or old.get(field) == new.get(field)

    return not all(map(is_harmless, old | new))


class Contents:
    """A cluster's running pods and its claims, each with all that owns it. Nothing is read twice."""

    def __init__(self, cloud: Cloud) -> None:
        self._kubernetes = cloud.kubernetes
        self._pods = functools.cache(self._read_pods)
        self._claims = functools.cache(self._read_claims)
        self._owners: dict[str, Json | None] = {}

    def pods_of(self, owner: Json) -> frozenset[str]:
        pods = self._pods(owner["metadata"].get("namespace"))
        return frozenset(full_name(pod) for pod in pods if self._goes_with(pod, owner))

    def pods_using(self, item: Json) -> list[Json]:
        def names_in(pod: Json) -> list[str | None]:
            if item["kind"] == "LocalQueue":
                return [at(one, "metadata.labels", {}).get(QUEUE_LABEL) for one in self._lineage(pod)]
            if item["kind"] == "ComputeDomain":
                channel = at(item, "spec.channel.resourceClaimTemplate.name")
                claims = [claim.get("resourceClaimTemplateName") for claim in pod["spec"].get("resourceClaims", [])]
                return [item["metadata"]["name"]] if channel in claims else []
            if item["kind"] == CLAIM:
                return [at(volume, "persistentVolumeClaim.claimName") for volume in pod["spec"].get("volumes", [])]
            return [pod["spec"].get("serviceAccountName")] if item["kind"] == "ServiceAccount" else []

        metadata = item["metadata"]
        return [pod for pod in self._pods(metadata.get("namespace")) if metadata["name"] in names_in(pod)]

    def lost_by_deleting(self, seen: Json) -> Loss:
        """Kubernetes deletes what an object owns. A pod also cannot do without its claims, account and queue."""
        namespace = seen["metadata"].get("namespace")
        claims = [claim for claim in self._claims(namespace) if self._goes_with(claim, seen)]
        users = {full_name(pod) for used in (seen, *claims) for pod in self.pods_using(used)}
        volumes = [seen] if seen["kind"] == VOLUME else []
        return Loss(self.pods_of(seen) | users, frozenset(map(full_name, filter(_may_hold_data, claims + volumes))))

    def lost_by_updating(self, seen: Json, new: Json) -> Loss:
        """`new` is the spec that the object will have."""
        old = seen.get("spec") or {}
        if seen["kind"] in ("CustomResourceDefinition", "Namespace") or not restarts_pods(old, new):
            return Loss()
        return Loss(self.pods_of(seen), self._scaled_away(seen, new))

    def _scaled_away(self, seen: Json, new: Json) -> frozenset[str]:
        """A StatefulSet can be set to delete the claims of the replicas that it loses."""
        if at(new, "persistentVolumeClaimRetentionPolicy.whenScaled") != "Delete":
            return frozenset()
        first, metadata = at(seen, "spec.ordinals.start", 0), seen["metadata"]
        names = {
            f"{template['metadata']['name']}-{metadata['name']}-{first + index}"
            for template in at(seen, "spec.volumeClaimTemplates", [])
            for index in range(new.get("replicas", 1), at(seen, "spec.replicas", 1))
        }
        claims = self._claims(metadata["namespace"])
        return frozenset(full_name(claim) for claim in claims if claim["metadata"]["name"] in names)

    def _goes_with(self, item: Json, owner: Json) -> bool:
        if owner["kind"] == "Namespace":
            return bool(item["metadata"]["namespace"] == owner["metadata"]["name"])
        if owner["kind"] == "CustomResourceDefinition":
            defined = owner["spec"]["group"], owner["spec"]["names"]["kind"]
            return any((one["apiVersion"].partition("/")[0], one["kind"]) == defined for one in self._lineage(item))
        return any(one["metadata"]["uid"] == owner["metadata"]["uid"] for one in self._lineage(item))

    def _lineage(self, item: Json) -> list[Json]:
        """Return the object, its owners, and theirs."""
        found, namespace = [item], item["metadata"]["namespace"]
        for one in found:
            for reference in at(one, "metadata.ownerReferences", []):
                # A static pod names its node, and reading every node would take long.
                owner = None if reference["kind"] == "Node" else self._owner(reference, namespace)
                found += [owner] if owner and not any(owner is other for other in found) else []
        return found

    def _owner(self, reference: Json, namespace: str) -> Json | None:
        if reference["uid"] not in self._owners:
            metadata = {"name": reference["name"], "namespace": namespace}
            self._owners[reference["uid"]] = self._kubernetes.get(reference | {"metadata": metadata})
        return self._owners[reference["uid"]]

    def _read_pods(self, namespace: str | None) -> list[Json]:
        running = filter(_is_running, self._kubernetes.items("v1", "Pod", namespace, fieldSelector=UNFINISHED))
        return [pod for pod in running if DISPOSABLE_KEY not in at(pod, "metadata.annotations", {})]

    def _read_claims(self, namespace: str | None) -> list[Json]:
        return self._kubernetes.items("v1", CLAIM, namespace)


def _is_running(pod: Json) -> bool:
    """A pod that cannot pull its image has no work to lose, and an edit is the usual cure."""
    initializes = any("running" in one["state"] for one in at(pod, "status.initContainerStatuses", []))
    return "deletionTimestamp" not in pod["metadata"] and (at(pod, "status.phase") != "Pending" or initializes)


def _may_hold_data(item: Json) -> bool:
    """The claims of `storage` only point to their data, and a pod's ephemeral volume is meant to go with it."""
    is_pointer_or_scratch = at(item, "metadata.annotations", {}).keys() & {SCRATCH_KEY, VOLUME_KEY}
    is_ephemeral = any(owner["kind"] == "Pod" for owner in at(item, "metadata.ownerReferences", []))
    return not (is_pointer_or_scratch or is_ephemeral)
