"""The Jobs and the Service that the stand-in JobSet controller makes. A JobSet's spec has its defaults here."""

import copy
import hashlib
from collections import Counter
from collections.abc import Iterator

from hightide.sandbox.kubernetes.api import Json
from hightide.sandbox.kubernetes.operators.jobset_rules import coordinator, subdomain
from hightide.sandbox.kubernetes.operators.objects import owned_by

PREFIX = "jobset.sigs.k8s.io/"
NAME, UID, ATTEMPT = f"{PREFIX}jobset-name", f"{PREFIX}jobset-uid", f"{PREFIX}restart-attempt"
REPLICATED_JOB, JOB_KEY = f"{PREFIX}replicatedjob-name", f"{PREFIX}job-key"
EXCLUSIVE_TOPOLOGY = f"alpha.{PREFIX}exclusive-topology"


def service(jobset: Json) -> Json:
    name, spec = jobset["metadata"]["name"], jobset["spec"]
    return {
        "metadata": {"name": subdomain(name, spec), "labels": {NAME: name}, "ownerReferences": _owner(jobset)},
        "spec": {
            "clusterIP": "None",
            "selector": {NAME: name},
            "publishNotReadyAddresses": spec["network"]["publishNotReadyAddresses"],
        },
    }


def jobs(jobset: Json) -> Iterator[Json]:
    """Every Job of the present attempt."""
    metadata, spec = jobset["metadata"], jobset["spec"]
    places = [(entry, index) for entry in spec.get("replicatedJobs", []) for index in range(entry["replicas"])]
    group_sizes = Counter(replicated["groupName"] for replicated, _ in places)
    seen: Counter[str] = Counter()
    for global_index, (replicated, index) in enumerate(places):
        name, group = f"{metadata['name']}-{replicated['name']}-{index}", replicated["groupName"]
        facts = {
            "jobset-name": metadata["name"],
            "jobset-uid": metadata["uid"],
            "restart-attempt": jobset.get("status", {}).get("restarts", 0),
            "replicatedjob-name": replicated["name"],
            "replicatedjob-replicas": replicated["replicas"],
            "job-index": index,
            "global-replicas": len(places),
            "job-global-index": global_index,
            "group-name": group,
            "group-replicas": group_sizes[group],
            "job-group-index": seen[group],
            "job-key": hashlib.sha1(f"{metadata['namespace']}/{name}".encode(), usedforsecurity=False).hexdigest(),
        }
        seen[group] += 1
        if "coordinator" in spec:
            facts["coordinator"] = coordinator(metadata["name"], spec)
        yield _job(jobset, replicated["template"], name, {PREFIX + key: str(value) for key, value in facts.items()})


def _job(jobset: Json, template: Json, name: str, labels: dict[str, str]) -> Json:
    job = copy.deepcopy(template)
    pod = job["spec"]["template"]
    annotations = jobset["metadata"].get("annotations", {}) | job.get("metadata", {}).get("annotations", {})
    topology = annotations.get(EXCLUSIVE_TOPOLOGY)
    for metadata in (job.setdefault("metadata", {}), pod.setdefault("metadata", {})):
        metadata["labels"] = metadata.get("labels", {}) | labels
        metadata["annotations"] = metadata.get("annotations", {}) | labels
        if topology:
            metadata["annotations"][EXCLUSIVE_TOPOLOGY] = topology
    job["metadata"] |= {"name": name, "ownerReferences": _owner(jobset)}
    job["spec"]["suspend"] = bool(jobset["spec"].get("suspend"))
    if jobset["spec"]["network"]["enableDNSHostnames"]:
        pod["spec"]["subdomain"] = subdomain(jobset["metadata"]["name"], jobset["spec"])
    if topology:
        _keep_together(pod["spec"], topology, labels[JOB_KEY])
    return job


def _keep_together(pod: Json, topology: str, job_key: str) -> None:
    """Give a Job one topology domain to itself.

    JobSet's pod webhook gives these terms to host 0 and a node selector to the rest. Without it, all get the terms.
    """
    ours = [{"key": JOB_KEY, "operator": "In", "values": [job_key]}]
    others = [{"key": JOB_KEY, "operator": "Exists"}, {"key": JOB_KEY, "operator": "NotIn", "values": [job_key]}]
    for kind, expressions in (("podAffinity", ours), ("podAntiAffinity", others)):
        term = {"labelSelector": {"matchExpressions": expressions}, "topologyKey": topology, "namespaceSelector": {}}
        rules = pod.setdefault("affinity", {}).setdefault(kind, {})
        rules.setdefault("requiredDuringSchedulingIgnoredDuringExecution", []).append(term)


def _owner(jobset: Json) -> list[Json]:
    return owned_by(jobset, "jobset.x-k8s.io/v1alpha2", "JobSet")
