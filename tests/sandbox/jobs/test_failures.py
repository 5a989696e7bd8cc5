"""A program that fails or hangs is restarted, with or without a worker, and then people are told."""

import pytest

from hightide.planning.inputs import slices_of
from hightide.resources.jobs import job_template
from hightide.resources.pods import indexed_job
from tests.rig import eventually, kubernetes_of, plan, session_of, status, up
from tests.sandbox.changes.test_secret_references import add_version
from tests.sandbox.jobs import rig
from tests.sandbox.jobs.rig import JOB, PER_SLICE, becomes, jobs_of, jobset_of, pods_of, tell, training, trains
from tests.sandbox.windows.rig import AT_ONCE, ONE, opened

SECRET = "projects/example-project/secrets/hf"


def test_with_no_worker_it_is_restarted_and_the_next_worker_alerts_with_the_log(sandbox):
    add_version("hf", b"hf_abcdefghijklmnop")
    config = training(sandbox, JOB | {"restarts": 2, "secrets": {"HF_TOKEN": SECRET}})
    window = opened(config)
    kubernetes_of(config).delete(pods_of(config)[0])
    eventually(lambda: [(job.state, job.restarts) for job in jobs_of(config)] == [("running", 1)])
    tell(config, "crash")
    eventually(lambda: jobset_of(config)["status"].get("terminalState") == "Failed")
    found = status(config)
    assert (found.status, found.jobs[0].state, found.jobs[0].restarts) == ("degraded", "failed", 2)
    window.look_until(lambda: "job failed" in window.alert_kinds)
    window.look()
    assert window.alert_kinds == ["ready", "job failed"]
    text = window.alerts[-1][1]
    assert "after 2 restarts" in text and "exited with status 1" in text and "the loss is NaN" in text
    assert "hf_abc" not in text + rig.recorded(config).model_dump_json()

    tell(config, "crash", on=False)
    assert up(config, skip_preflight=True).status == "ready"
    assert [(job.state, job.restarts) for job in jobs_of(config)] == [("running", 0)]


def test_a_hang_is_restarted_and_alerts_and_the_last_one_stops_the_job(sandbox):
    config = training(sandbox, JOB | {"stall_after": "6s", "restarts": 1}, pools=ONE)
    window = opened(config)
    with rig.watching(window):
        first = trains(config)
        eventually(lambda: rig.recorded(config).step > first.step + 80)
        assert window.alert_kinds == ["ready"]
        tell(config, "hang")
        job = becomes(config, "failed")
        eventually(lambda: "job failed" in window.alert_kinds and not pods_of(config))
    assert window.alert_kinds == ["ready", "job hung", "job failed"]
    assert "completed step" in window.alerts[1][1]
    assert ([attempt.ending for attempt in job.attempts], job.restarts) == (["hung", "hung"], 1)


def test_a_job_that_fails_on_a_broken_chip_goes_on_after_the_repair_with_all_its_restarts(sandbox):
    config = training(sandbox, JOB | {"restarts": 0}, {"repair": AT_ONCE}, pools=ONE)
    window = opened(config)
    sandbox.play({"hosts": [{"pool": "train-0", "host": 1, "fault": "missing-chip", "times": 1}]})
    tell(config, "crash")
    eventually(lambda: jobset_of(config)["status"].get("terminalState") == "Failed")
    tell(config, "crash", on=False)
    with rig.watching(window):
        job = trains(config, attempts=2)
    assert (job.restarts, window.record.repairs, "job failed" in window.alert_kinds) == (0, {"train-0": 1}, False)


def test_maxtext_has_not_finished_when_it_exits_with_0_after_a_failed_save(sandbox):
    window = opened(config := training(sandbox, JOB | {"restarts": 1}, pools=ONE))
    tell(config, "give-up")
    window.look_until(lambda: "job failed" in window.alert_kinds)
    assert "after 1 restart: its log says: Training stopped: Checkpointing failed" in window.alerts[-1][1]
    assert [job.state for job in jobs_of(config)] == ["failed"]


def test_the_pods_of_a_job_on_one_slice_are_restarted_together(sandbox):
    config = training(sandbox, PER_SLICE | {"restarts": 1}, pools=ONE)
    window = opened(config)
    with rig.watching(window):
        trains(config, "learn-train-0")
        tell(config, "crash")
        eventually(lambda: "job failed" in window.alert_kinds)
    job = rig.recorded(config, "learn-train-0")
    assert (job.state, job.launch, job.restarts) == ("failed", 2, 1)
    assert "the loss is NaN" in window.alerts[-1][1]


@pytest.mark.soak
def test_with_no_worker_kubernetes_restarts_the_pod_of_a_job_on_one_slice(sandbox):
    config = training(sandbox, PER_SLICE, pools=ONE)
    window = opened(config)
    victim = pods_of(config)[0]
    kubernetes_of(config).delete(victim)
    eventually(lambda: [(job.state, job.restarts) for job in jobs_of(config)] == [("running", 1)])
    running = {pod["metadata"]["uid"] for pod in pods_of(config) if pod["status"]["phase"] == "Running"}
    window.look()
    assert running <= {pod["metadata"]["uid"] for pod in pods_of(config) if "deletionTimestamp" not in pod["metadata"]}


def test_a_jobset_that_kubernetes_keeps_refusing_alerts_once(sandbox):
    window = opened(config := training(sandbox, pools=ONE))
    sandbox.play({"webhooks": [{"name": "vjobset.kb.io", "group": "jobset.x-k8s.io"}]})
    kubernetes_of(config).delete(jobset_of(config))
    with rig.watching(window):
        eventually(lambda: "needs attention" in window.alert_kinds)
        sandbox.play({"webhooks": []})
        eventually(lambda: jobset_of(config) and jobs_of(config)[0].state == "running")
    assert window.alert_kinds == ["ready", "needs attention"]
    assert "vjobset.kb.io" in window.alerts[-1][1]


def test_a_job_that_an_earlier_release_started_runs_on_untouched_and_is_restarted_when_it_fails(sandbox):
    config = training(sandbox, PER_SLICE | {"command": ["sleep", "600"]}, pools=ONE)
    window, kubernetes = opened(without := config.model_copy(update={"jobs": []})), kubernetes_of(config)
    (on,) = slices_of(session_of(without))
    service, job = indexed_job(config, "learn-train-0", job_template(config, config.jobs[0], on), 2, {})
    job["metadata"]["annotations"] = {"hightide/nodes": "", "hightide/window": window.id}
    kubernetes.create(service)
    uid = kubernetes.create(job)["metadata"]["uid"]
    eventually(lambda: kubernetes.get(job)["status"].get("ready") == 2)
    assert (plan(config).changes, up(config, skip_preflight=True).status) == ([], "ready")
    window.look()
    assert (kubernetes.get(job)["metadata"]["uid"], kubernetes.get(job)["status"]["ready"]) == (uid, 2)
    kubernetes.delete(
        kubernetes.items("v1", "Pod", "default", labelSelector="job-name=learn-train-0")[0], gracePeriodSeconds=1
    )
    eventually(lambda: kubernetes.get(job)["status"].get("conditions"))
    for pod in kubernetes.items("v1", "Pod", "default", labelSelector="job-name=learn-train-0"):
        kubernetes.delete(pod, gracePeriodSeconds=1)
    window.look_until(lambda: [(one.state, one.restarts) for one in jobs_of(config)] == [("running", 1)])
