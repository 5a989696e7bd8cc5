"""What a JobSet's Jobs mean for its status: counts, restarts, success and failure."""

import re

from hightide.sandbox.kubernetes.api import Json
from hightide.sandbox.kubernetes.operators.jobset_children import REPLICATED_JOB
from hightide.sandbox.kubernetes.operators.objects import set_condition, true_condition


def update_status(jobset: Json, jobs: list[Json]) -> None:
    """Bring an unfinished JobSet's status up to date, in place, from the Jobs of its present attempt."""
    spec, status = jobset["spec"], jobset.setdefault("status", {})
    status.setdefault("restarts", 0)
    status["replicatedJobsStatus"] = [_counts(entry["name"], jobs) for entry in spec.get("replicatedJobs", [])]
    if failed := [job for job in jobs if true_condition(job, "Failed")]:
        _follow_failure_policy(
            jobset, sorted(failed, key=lambda job: true_condition(job, "Failed")["lastTransitionTime"])
        )
    elif _has_succeeded(spec, jobs):
        _finish(jobset, "Completed", "AllJobsCompleted", "jobset completed successfully")
    elif spec.get("suspend"):
        set_condition(jobset, "Suspended", True, "SuspendedJobs", "jobset is suspended")
    else:
        if true_condition(jobset, "Suspended"):
            set_condition(jobset, "Suspended", False, "ResumeJobs", "jobset is resumed")
        wanted = sum(entry["replicas"] for entry in spec.get("replicatedJobs", []))
        if true_condition(jobset, "RestartingJobSet") and sum(map(_is_ready, jobs)) == wanted:
            set_condition(jobset, "RestartingJobSet", False, "JobsReady", "all jobs are ready")


def _counts(name: str, jobs: list[Json]) -> Json:
    jobs = [job for job in jobs if _is_among(job, [name])]
    return {
        "name": name,
        "active": sum(bool(job["status"].get("active")) for job in jobs),
        "ready": sum(map(_is_ready, jobs)),
        "succeeded": sum(bool(true_condition(job, "Complete")) for job in jobs),
        "failed": sum(bool(true_condition(job, "Failed")) for job in jobs),
        "suspended": sum(bool(job["spec"].get("suspend")) for job in jobs),
    }


def _is_ready(job: Json) -> bool:
    spec, status = job["spec"], job["status"]
    pods = min(spec["parallelism"], spec.get("completions", spec["parallelism"]))
    return status.get("ready", 0) + status.get("succeeded", 0) >= pods and not true_condition(job, "Complete", "Failed")


def _is_among(job: Json, replicated_jobs: list[str] | None) -> bool:
    """Whether a policy's targets include the Job. No targets means all."""
    return not replicated_jobs or job["metadata"]["labels"][REPLICATED_JOB] in replicated_jobs


def _has_succeeded(spec: Json, jobs: list[Json]) -> bool:
    targets = spec["successPolicy"].get("targetReplicatedJobs")
    complete = sum(_is_among(job, targets) for job in jobs if true_condition(job, "Complete"))
    every = sum(
        entry["replicas"] for entry in spec.get("replicatedJobs", []) if not targets or entry["name"] in targets
    )
    return complete >= (1 if spec["successPolicy"].get("operator") == "Any" else max(every, 1))


def _follow_failure_policy(jobset: Json, failed: list[Json]) -> None:
    policy, status = jobset["spec"].get("failurePolicy"), jobset["status"]
    matches = ((rule, job) for rule in (policy or {}).get("rules", []) for job in failed if _matches(rule, job))
    rule, job = next(matches, ({"action": "RestartJobSet"}, failed[0]))
    culprit, counted = f"(first failed job: {job['metadata']['name']})", status.get("restartsCountTowardsMax", 0)
    if policy is None:
        _finish(jobset, "Failed", "FailedJobs", f"jobset failed due to one or more job failures {culprit}")
    elif rule["action"] == "FailJobSet":
        _finish(jobset, "Failed", "FailJobSetFailurePolicyAction", f"a failure policy rule fails the jobset {culprit}")
    elif rule["action"] == "RestartJobSet" and counted >= policy.get("maxRestarts", 0):
        _finish(jobset, "Failed", "ReachedMaxRestarts", f"jobset reached its maximum of restarts {culprit}")
    else:
        status["restarts"] += 1
        if rule["action"] == "RestartJobSet":
            status["restartsCountTowardsMax"] = counted + 1
        reason = f"FailurePolicy_{rule['name']}" if "name" in rule else "DefaultFailurePolicy"
        set_condition(jobset, "RestartingJobSet", True, reason, f"jobset is restarting {culprit}")


def _matches(rule: Json, job: Json) -> bool:
    failure = true_condition(job, "Failed")
    reasons, patterns = rule.get("onJobFailureReasons"), rule.get("onJobFailureMessagePatterns")
    return (
        _is_among(job, rule.get("targetReplicatedJobs"))
        and (not reasons or failure["reason"] in reasons)
        and (not patterns or any(re.search(pattern, failure["message"]) for pattern in patterns))
    )


def _finish(jobset: Json, state: str, reason: str, message: str) -> None:
    jobset["status"]["terminalState"] = state
    set_condition(jobset, state, True, reason, message)
