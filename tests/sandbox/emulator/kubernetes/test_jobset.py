import time

import pytest

from tests.sandbox.emulator.kubernetes.jobsets import (
    JOBSETS,
    POOL,
    PREFIX,
    conditions,
    jobset,
    names,
    pods_of,
    running,
    status,
    suspend,
)
from tests.sandbox.emulator.kubernetes.rig import CORE, JOBS, eventually

DEPLOYMENT = "/apis/apps/v1/namespaces/default/deployments/jobset-controller"


def jobs_of(rig, name):
    return rig.get(JOBS, labelSelector=f"{PREFIX}jobset-name={name}")["items"]


def test_each_replica_gets_a_pool_its_labels_and_a_service(slices):
    slices.create(JOBSETS, jobset("whole"))
    pods = running(slices, "whole")
    pools = [slices.get(f"/api/v1/nodes/{pod['spec']['nodeName']}")["metadata"]["labels"][POOL] for pod in pods]
    assert pools[0] == pools[1] != pools[2] == pools[3]
    last = pods[3]
    assert (last["spec"]["hostname"], last["spec"]["subdomain"]) == ("whole-slice-1-1", "whole-hosts")
    wanted = {"job-global-index": "1", "global-replicas": "2", "coordinator": "whole-slice-0-0.whole-hosts"}
    for section in ("labels", "annotations"):
        assert {key: last["metadata"][section][PREFIX + key] for key in wanted} == wanted
    service = slices.get(f"{CORE}/services/whole-hosts")["spec"]
    assert (service["clusterIP"], service["publishNotReadyAddresses"]) == ("None", True)
    counts = {"name": "slice", "active": 2, "ready": 2, "succeeded": 0, "failed": 0, "suspended": 0}
    eventually(lambda: status(slices, "whole") == {"restarts": 0, "replicatedJobsStatus": [counts]})
    assert slices.get(f"{JOBSETS}/whole")["spec"]["successPolicy"] == {"operator": "All"}


def test_failures_restart_it_until_the_limit(slices):
    slices.faults(jobs=[{"job": "shaky", "times": 1}])
    slices.create(JOBSETS, jobset("shaky", failurePolicy={"maxRestarts": 1}))
    running(slices, "shaky", attempt=1)
    eventually(lambda: conditions(status(slices, "shaky")) == {"RestartingJobSet": "False/JobsReady"})
    slices.faults(jobs=[{"job": "shaky-slice-1"}])
    eventually(lambda: status(slices, "shaky").get("terminalState") == "Failed")
    ended = status(slices, "shaky")
    assert (ended["restarts"], ended["restartsCountTowardsMax"]) == (1, 1)
    assert conditions(ended)["Failed"] == "True/ReachedMaxRestarts"
    eventually(lambda: names(jobs_of(slices, "shaky")) == ["shaky-slice-1"])


@pytest.mark.parametrize(("strategy", "jobs"), [("BlockingRecreate", 1), ("Recreate", 2)])
def test_only_a_blocking_restart_waits_for_a_dead_hosts_pod(slices, strategy, jobs):
    name = strategy.lower()
    slices.create(JOBSETS, jobset(name, failurePolicy={"maxRestarts": 1, "restartStrategy": strategy}))
    pool = slices.get(f"/api/v1/nodes/{running(slices, name)[0]['spec']['nodeName']}")["metadata"]["labels"][POOL]
    slices.faults(hosts=[{"pool": pool, "fault": "not-ready"}], jobs=[{"job": f"{name}-slice-1", "times": 1}])
    eventually(lambda: status(slices, name)["restarts"] == 1)
    eventually(
        lambda: [pod["metadata"]["labels"][f"{PREFIX}restart-attempt"] for pod in pods_of(slices, name)].count("0") == 1
    )
    time.sleep(1)
    eventually(lambda: len(jobs_of(slices, name)) == jobs, seconds=10)
    slices.faults()
    running(slices, name, attempt=1)


def test_suspending_costs_no_restart(slices):
    slices.create(JOBSETS, jobset("paused"))
    before = running(slices, "paused")
    suspend(slices, "paused")
    eventually(lambda: not pods_of(slices, "paused"))
    assert conditions(status(slices, "paused")) == {"Suspended": "True/SuspendedJobs"}
    suspend(slices, "paused", False)
    assert not set(names(running(slices, "paused"))) & set(names(before))
    assert conditions(status(slices, "paused")) == {"Suspended": "False/ResumeJobs"}


def test_a_deleted_jobsets_name_can_be_used_at_once(slices):
    slices.create(JOBSETS, jobset("again"))
    running(slices, "again")
    slices.call("DELETE", f"{JOBSETS}/again", {"propagationPolicy": "Background"})
    slices.create(JOBSETS, jobset("again", replicas=1))
    uid = slices.get(f"{JOBSETS}/again")["metadata"]["uid"]
    eventually(
        lambda: [pod["metadata"]["labels"][f"{PREFIX}jobset-uid"] for pod in pods_of(slices, "again")] == [uid] * 2, 15
    )
    assert slices.get(f"{CORE}/services/again-hosts")["metadata"]["ownerReferences"][0]["uid"] == uid


def test_the_webhook_refuses_long_names_and_changes(slices):
    assert "exceed 63 characters" in slices.call("POST", JOBSETS, jobset("x" * 50)).json()["message"]
    assert "wrong type" in slices.call("POST", JOBSETS, jobset("odd", replicatedJobs=[7])).json()["message"]

    def apply(body):
        headers = {"Content-Type": "application/apply-patch+yaml"}
        return slices.call("PATCH", f"{JOBSETS}/fixed?fieldManager=test", body, headers=headers)

    assert apply(jobset("fixed", suspend=True)).ok
    assert apply(jobset("fixed", suspend=True, pod={"nodeSelector": {"checked": "yes"}})).ok
    assert "immutable" in apply(jobset("fixed", suspend=True, container={"image": "other"})).text
    assert "immutable" in slices.patch(f"{JOBSETS}/fixed", {"spec": {"failurePolicy": {"maxRestarts": 9}}}).text
    suspend(slices, "fixed", False)
    assert eventually(lambda: pods_of(slices, "fixed"))[0]["spec"]["nodeSelector"] == {"checked": "yes"}


def test_nothing_happens_without_the_controllers_deployment(slices):
    slices.patch(DEPLOYMENT, {"spec": {"replicas": 0}})
    try:
        eventually(lambda: not slices.get(DEPLOYMENT)["status"].get("replicas"))
        slices.create(JOBSETS, jobset("early"))
        time.sleep(1)
        assert not jobs_of(slices, "early")
    finally:
        slices.patch(DEPLOYMENT, {"spec": {"replicas": 1}})
    running(slices, "early")
