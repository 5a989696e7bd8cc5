"""A stand-in for JobSet's webhook: the defaults that it fills in and what it refuses."""

import copy
import re
from collections.abc import Iterator

from hightide.sandbox.kubernetes.api import Json

ACTIONS = ("FailJobSet", "RestartJobSet", "RestartJobSetAndIgnoreMaxRestarts")
JOB_FAILURE_REASONS = (
    "BackoffLimitExceeded",
    "DeadlineExceeded",
    "FailedIndexes",
    "MaxFailedIndexesExceeded",
    "PodFailurePolicy",
)
IMMUTABLE = ("replicatedJobs", "network", "successPolicy", "failurePolicy", "startupPolicy", "managedBy")
# The parts of a pod template that may change while its JobSet is suspended.
MUTABLE_IN_PODS = (
    ("metadata", "labels"),
    ("metadata", "annotations"),
    ("spec", "nodeSelector"),
    ("spec", "tolerations"),
    ("spec", "schedulingGates"),
)


def with_defaults(given: Json) -> Json:
    """A copy of a JobSet's spec, with the defaults filled in."""
    spec = {"successPolicy": {"operator": "All"}, "startupPolicy": {"startupPolicyOrder": "AnyOrder"}}
    filled: Json = spec | copy.deepcopy(given)
    filled["network"] = {"enableDNSHostnames": True, "publishNotReadyAddresses": True} | filled.get("network", {})
    for replicated in filled.get("replicatedJobs", []):
        replicated.setdefault("replicas", 1)
        replicated.setdefault("groupName", "default")
        job = replicated.setdefault("template", {}).setdefault("spec", {})
        job.setdefault("completionMode", "Indexed")
        job.setdefault("template", {}).setdefault("spec", {}).setdefault("restartPolicy", "OnFailure")
    if "failurePolicy" in filled:
        filled["failurePolicy"].setdefault("restartStrategy", "Recreate")
        for position, rule in enumerate(filled["failurePolicy"].get("rules", [])):
            rule.setdefault("name", f"failurePolicyRule{position}")
    return filled


def subdomain(name: str, spec: Json) -> str:
    return str(spec.get("network", {}).get("subdomain") or name)


def coordinator(name: str, spec: Json) -> str:
    """The coordinator's DNS name."""
    chosen = spec["coordinator"]
    host = f"{name}-{chosen['replicatedJob']}-{chosen.get('jobIndex', 0)}-{chosen.get('podIndex', 0)}"
    return f"{host}.{subdomain(name, spec)}"


def problems(name: str, spec: Json) -> Iterator[str]:
    """Why a new JobSet is refused. `spec` has its defaults."""
    jobs = {replicated["name"]: replicated for replicated in spec.get("replicatedJobs", [])}
    yield from _name_problems("the subdomain", subdomain(name, spec))
    for replicated in jobs.values():
        last_job, job = (
            f"{name}-{replicated['name']}-{max(replicated['replicas'] - 1, 0)}",
            replicated["template"]["spec"],
        )
        yield from _name_problems("the job name", last_job)
        if job["completionMode"] == "Indexed" and "completions" in job:
            yield from _name_problems("the pod name", f"{last_job}-{job['completions'] - 1}-xxxxx")
    policy = spec.get("failurePolicy", {})
    for targeted in (spec["successPolicy"], *policy.get("rules", [])):
        for unknown in set(targeted.get("targetReplicatedJobs", [])) - jobs.keys():
            yield f"there is no replicated job {unknown}"
    yield from _rule_problems(policy.get("rules", []))
    if "coordinator" in spec:
        yield from _coordinator_problems(name, spec, jobs)
    ordered = spec["startupPolicy"].get("startupPolicyOrder") == "InOrder" or any(
        "dependsOn" in j for j in jobs.values()
    )
    if ordered or policy.get("restartStrategy", "Recreate") not in ("Recreate", "BlockingRecreate"):
        yield "the sandbox's stand-in has no start order, and restarts only by Recreate or BlockingRecreate"


def change_problems(old: Json, new: Json) -> Iterator[str]:
    """Why a change of a JobSet's spec is refused."""
    old, new = with_defaults(old), with_defaults(new)
    if old.get("suspend") or new.get("suspend"):
        for replicated in (*old.get("replicatedJobs", []), *new.get("replicatedJobs", [])):
            for section, key in MUTABLE_IN_PODS:
                replicated["template"]["spec"]["template"].setdefault(section, {}).pop(key, None)
    yield from (f"spec.{key}: Invalid value: field is immutable" for key in IMMUTABLE if old.get(key) != new.get(key))


def _name_problems(what: str, name: str) -> Iterator[str]:
    if len(name) > 63:
        yield f"{what} {name} is too long: it will exceed 63 characters"
    elif not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", name):
        yield f"{what} {name} is not a DNS-1035 label"


def _rule_problems(rules: list[Json]) -> Iterator[str]:
    if len({rule["name"] for rule in rules}) < len(rules):
        yield "the names of failure policy rules are not unique"
    for rule in rules:
        if not re.fullmatch(r"[A-Za-z]([\w,:]{0,126}\w)?", rule["name"], re.ASCII):
            yield f"invalid failure policy rule name {rule['name']}"
        if rule.get("action") not in ACTIONS:
            yield f"the action of rule {rule['name']} must be one of {', '.join(ACTIONS)}"
        for unknown in set(rule.get("onJobFailureReasons", [])) - set(JOB_FAILURE_REASONS):
            yield f"{unknown} is not a recognized job failure reason"


def _coordinator_problems(name: str, spec: Json, jobs: dict[str, Json]) -> Iterator[str]:
    chosen = spec["coordinator"]
    if not (replicated := jobs.get(chosen["replicatedJob"])):
        yield f"the coordinator's replicated job {chosen['replicatedJob']} does not exist"
        return
    job = replicated["template"]["spec"]
    pods = job.get("completions", 0) if job["completionMode"] == "Indexed" else 0
    if chosen.get("jobIndex", 0) not in range(replicated["replicas"]) or chosen.get("podIndex", 0) not in range(pods):
        yield "the coordinator is not a pod of an Indexed Job of this JobSet"
    if len(coordinator(name, spec)) > 63:
        yield f"the coordinator label {coordinator(name, spec)} is too long: it will exceed 63 characters"
