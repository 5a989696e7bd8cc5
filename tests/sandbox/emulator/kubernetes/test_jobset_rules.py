import pytest

from hightide.sandbox.kubernetes.operators.jobset_rules import problems, with_defaults
from hightide.sandbox.kubernetes.operators.jobset_status import update_status
from tests.sandbox.emulator.kubernetes.jobsets import PREFIX, conditions, jobset

FREE = {"action": "RestartJobSetAndIgnoreMaxRestarts", "onJobFailureReasons": ["PodFailurePolicy"]}
FATAL = {"action": "FailJobSet", "onJobFailureMessagePatterns": ["exit code 4\\d"]}


def ended(kind, reason="", message=""):
    condition = {"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": ""}
    metadata = {"name": "job", "labels": {f"{PREFIX}replicatedjob-name": "slice"}}
    return {"metadata": metadata, "spec": {"parallelism": 2}, "status": {"conditions": [condition]}}


def outcome(jobs, **spec):
    body = {"spec": with_defaults(jobset("set", **spec)["spec"])}
    update_status(body, jobs)
    return body["status"]


@pytest.mark.parametrize(
    ("reason", "message", "restarts", "counted", "state"),
    [
        ("BackoffLimitExceeded", "", 1, 1, None),
        ("PodFailurePolicy", "exit code 42", 1, None, None),
        ("BackoffLimitExceeded", "exit code 42", 0, None, "Failed"),
    ],
)
def test_the_first_matching_rule_decides(reason, message, restarts, counted, state):
    found = outcome([ended("Failed", reason, message)], failurePolicy={"maxRestarts": 1, "rules": [FREE, FATAL]})
    assert [found.get(key) for key in ("restarts", "restartsCountTowardsMax", "terminalState")] == [
        restarts,
        counted,
        state,
    ]


def test_success_needs_every_job_and_failure_without_a_policy_is_final():
    assert conditions(outcome([ended("Complete")])) == {}
    assert conditions(outcome([ended("Complete")] * 2)) == {"Completed": "True/AllJobsCompleted"}
    assert conditions(outcome([ended("Complete"), ended("Failed")])) == {"Failed": "True/FailedJobs"}


@pytest.mark.parametrize(
    ("name", "spec", "problem"),
    [
        ("x" * 48, {"network": {"subdomain": "s"}}, "the pod name"),
        ("x" * 30, {}, "the coordinator label"),
        ("set", {"network": {"subdomain": "1st"}}, "not a DNS-1035 label"),
        ("set", {"coordinator": {"replicatedJob": "slice", "jobIndex": 2}}, "the coordinator is not a pod"),
        ("set", {"failurePolicy": {"rules": [FREE | {"name": "no-dashes"}]}}, "invalid failure policy rule name"),
        ("set", {"failurePolicy": {"rules": [FREE | {"onJobFailureReasons": ["Evicted"]}]}}, "not a recognized"),
        ("set", {"failurePolicy": {"restartStrategy": "InPlaceRestart"}}, "stand-in"),
    ],
)
def test_a_bad_jobset_is_refused(name, spec, problem):
    [found] = problems(name, with_defaults(jobset(name, **spec)["spec"]))
    assert problem in found
