"""A shared cluster: the queue, people's way in, and their own jobs."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from hightide.checks.software import check_queue
from hightide.resources import queues
from hightide.resources.kubernetes_object import manifest
from hightide.spec.loading import Source, as_data, load
from hightide.spec.operators import kueue_api
from hightide.spec.problems import InputError
from tests import inside, rig

ADA, RESEARCH = ["--as=ada@example.com"], ["--as=bo@example.com", "--as-group=research@example.com"]


def chips_on_offer(config):
    queue = rig.kubernetes_of(config).get(queues.cluster_queue(config, {}, False).body)
    return int(inside.quotas(queue)["train"]["google.com/tpu"])


def workloads(config):
    jobs = rig.kubernetes_of(config).items("batch/v1", "Job", "default", labelSelector="!hightide/check")
    return {job["metadata"]["name"]: job["metadata"]["uid"] for job in jobs}


@pytest.mark.soak
def test_a_slice_gets_quota_and_its_workload_only_once_the_users_own_check_passes(sandbox):
    config = rig.bundled("team")
    sandbox.play({"jobs": [{"job": "job-smoke-train-1-*", "exit_code": 3}]})
    summary = rig.up(config)
    checks = rig.checks_of(summary, "job")
    assert summary.status == "degraded"
    assert (checks["smoke/train-0"].status, checks["smoke/train-0"].simulated) == ("passed", True)
    assert "exited with status 3" in checks["smoke/train-1"].reason
    assert (chips_on_offer(config), list(first := workloads(config))) == (8, ["pretrain-train-0"])

    sandbox.play({"jobs": []})
    rig.must_be_up(config)
    assert chips_on_offer(config) == 16
    assert first.items() < workloads(config).items()
    for pod in inside.running(config, "!hightide/check", 4):
        (container,), spec = pod["spec"]["containers"], pod["spec"]
        assert pod["metadata"]["labels"]["job-name"].removeprefix("pretrain-") in spec["nodeName"]
        assert container["resources"]["limits"] == {"google.com/tpu": "4"}
        assert container["command"][3:] == ["hightide", "python3", "train.py", "--checkpoints=/ckpt"]
        assert {"name": "ckpt", "mountPath": "/ckpt"} in container["volumeMounts"]


@pytest.mark.soak
def test_members_get_their_namespace_and_the_sample_job_runs_in_it(sandbox, cli, tmp_path):
    data = rig.as_data(rig.bundled("team")) | {"jobs": [], "pools": [rig.SLICE]}
    (tmp_path / "team.json").write_text(json.dumps(data))
    config = rig.config_of(**data)
    rig.must_be_up(config)

    def may(who, verb, kind, namespace):
        return inside.kubectl(sandbox, *who, "auth", "can-i", verb, kind, "-n", namespace).stdout.strip() == "yes"

    assert may(RESEARCH, "list", "localqueues.kueue.x-k8s.io", "research")
    assert not may(RESEARCH, "update", "localqueues.kueue.x-k8s.io", "research")
    assert not may(RESEARCH, "list", "pods", "default")
    assert may(ADA, "list", "pods", "default")
    assert not may(ADA, "create", "jobs", "default")

    sample = cli("status", "team.json", "--sandbox", "--job", "sample-research").stdout
    applied = inside.kubectl(sandbox, *RESEARCH, "apply", "--filename=-", input=sample)
    assert applied.returncode == 0, applied.stderr
    assert len({pod["spec"]["nodeName"] for pod in inside.running(config, "", 2, "research")}) == 2
    assert f"{queues.QUEUE_LABEL}: user-queue" in sample
    assert rig.kubernetes_of(config).get(manifest(kueue_api(config), "LocalQueue", "user-queue", "research"))

    project = f"projects/{config.project}"
    assert "group:research@example.com" in str(sandbox.snapshot()[project])
    rig.must_be_up(rig.config_of(**data | {"access": [{"members": ["user:ada@example.com"], "namespace": "research"}]}))
    assert "group:research@example.com" not in str(sandbox.snapshot()[project])
    assert not may(RESEARCH, "list", "pods", "research")
    assert not may(ADA, "list", "pods", "default")
    assert may(ADA, "create", "jobs", "research")


def test_a_group_that_kubernetes_would_not_know_is_refused():
    data = as_data(rig.config_of()) | {"access": [{"members": ["group:research@example.com"]}]}
    with pytest.raises(InputError, match=r"config:1: .*gke-security-groups@example\.com"):
        load(Source(json.dumps(data)))


@pytest.mark.soak
def test_the_queues_check_passes_only_if_its_job_is_admitted(sandbox):
    config = rig.config_of(pools=[], addons={"kueue": True})
    inside.bare_cluster(config)
    kubernetes, objects = rig.kubernetes_of(config), inside.objects_of(config)

    def check(**limits):
        session = inside.session_with(rig.config_of(**rig.as_data(config), checks=limits), runs_operators=True)
        return asyncio.run(check_queue(session.runner))

    assert check(unschedulable_after="1s").reason == "the queue has not admitted the job"

    # No operator runs, so this does what Kueue would.
    with ThreadPoolExecutor() as background:
        checking = background.submit(check, timeout="60s")
        selector = f"{queues.QUEUE_LABEL}=user-queue"
        (job,) = rig.eventually(lambda: kubernetes.items("batch/v1", "Job", "default", labelSelector=selector))
        assert inside.flavors_for(objects, job["spec"]["template"]["spec"]) == ["system"]
        kubernetes.patch(job, {"spec": {"suspend": False}})
    assert checking.result().status == "passed"
