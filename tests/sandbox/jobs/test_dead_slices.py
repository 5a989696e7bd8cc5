"""A job outlives its hosts, at no cost to its restarts, and never runs on a node that has not been checked."""

import pytest

from hightide.checks.view import name_of
from hightide.cloud.errors import Conflict
from hightide.resources.pods import VALIDATED_LABEL
from tests.rig import eventually, kubernetes_of, status, up
from tests.sandbox.jobs import rig
from tests.sandbox.jobs.rig import JOB, PER_SLICE, becomes, jobset_of, lose_host, pods_of, tell, training, trains
from tests.sandbox.windows.rig import AT_ONCE, ONE, accelerator_nodes, opened, pause_repairs, window_config


@pytest.mark.parametrize("kueue", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_it_is_suspended_until_the_slice_is_repaired_and_checked(sandbox, kueue):
    config = training(sandbox, JOB | {"restarts": 0}, {"repair": AT_ONCE}, addons={"kueue": kueue})
    window = opened(config)
    tell(config, "save")
    pause_repairs(config, True)
    with rig.watching(window):
        saved = becomes(config, "running", when=lambda job: job.checkpoint).checkpoint
        pools = {pod["spec"]["nodeName"]: pod["metadata"]["labels"] for pod in pods_of(config)}
        assert len(pools) == 4
        before = jobset_of(config)["metadata"]["uid"]
        lose_host(sandbox, "train-1")
        assert "train-1" in becomes(config, "suspended").detail
        eventually(lambda: len(pods_of(config)) == 1)
        assert jobset_of(config)["spec"]["suspend"]
        assert [(job.state, job.restarts) for job in status(config).jobs] == [("suspended", 0)]
        pause_repairs(config, False)
        job = trains(config, attempts=2)
    assert (job.restarts, job.attempts[0].ending, jobset_of(config)["metadata"]["uid"]) == (0, "lost", before)
    assert job.attempts[1].steps[0][1] > saved
    assert "job failed" not in window.alert_kinds
    assert status(config).status == "ready"


def test_with_no_worker_its_pods_stay_off_new_nodes_and_the_failure_is_free(sandbox):
    config = training(sandbox, JOB | {"restarts": 1})
    window, kubernetes = opened(config), kubernetes_of(config)
    old = {node["metadata"]["uid"] for node in accelerator_nodes(config)}
    rig.recreate_pool(config, "train-1")
    new = eventually(lambda: [one for one in accelerator_nodes(config) if one["metadata"]["uid"] not in old][1:])
    assert not [node for node in new if VALIDATED_LABEL in node["metadata"]["labels"]]
    eventually(lambda: jobset_of(config).get("status", {}).get("restarts"))
    eventually(lambda: sorted(pod["status"]["phase"] for pod in pods_of(config)) == ["Pending"] * 2 + ["Running"] * 2)
    placed = {pod["spec"].get("nodeName") for pod in kubernetes.items("v1", "Pod", "default")}
    assert not placed & {node["metadata"]["name"] for node in new}
    with rig.watching(window):
        job = becomes(config, "running", when=lambda job: job.launch == 2)
    assert (job.restarts, jobset_of(config)["spec"]["failurePolicy"]["maxRestarts"]) == (0, 1)


def test_with_min_slices_it_goes_on_at_once_and_grows_back_after_a_checkpoint(sandbox):
    config = training(sandbox, JOB | {"min_slices": 1}, {"repair": AT_ONCE})
    window = opened(config)
    pause_repairs(config, True)
    with rig.watching(window):
        trains(config)
        lose_host(sandbox, "train-0", host=0)
        assert list(trains(config, attempts=2).slices) == ["train-1"]
        assert rig.log_of(config)[0].startswith("slices: 1 ")
        pause_repairs(config, False)
        small = becomes(config, "running", when=lambda job: job.grow_after is not None)
        later = becomes(config, "running", when=lambda job: job.step > small.step + 20)
        assert (list(later.slices), len(later.attempts)) == (["train-1"], 2)
        tell(config, "save")
        job = trains(config, attempts=3)
    assert (sorted(job.slices), job.restarts) == (["train-0", "train-1"], 0)
    assert [attempt.ending for attempt in job.attempts] == ["lost", "grown", None]
    assert job.attempts[2].steps[0][1] > later.step


@pytest.mark.soak
def test_a_job_on_one_slice_is_suspended_and_started_again_alike(sandbox):
    config = training(sandbox, PER_SLICE | {"restarts": 0}, {"repair": AT_ONCE}, pools=ONE)
    window = opened(config)
    with rig.watching(window):
        trains(config, "learn-train-0")
        lose_host(sandbox, "train-0")
        job = trains(config, "learn-train-0", attempts=2)
    assert (job.restarts, job.attempts[0].ending, "job failed" in window.alert_kinds) == (0, "lost", False)


def test_a_gpu_job_is_stopped_only_by_the_loss_of_its_own_node(sandbox):
    def with_nodes(nodes):
        return config.model_copy(update={"pools": [config.pools[0].model_copy(update={"nodes": nodes})]})

    gpus = {"name": "train", "machine_type": "g2-standard-8", "nodes": 2}
    script = "echo rank $NODE_RANK of $PET_NNODES; getent hosts $MASTER_ADDR && echo found; sleep 600"
    window = opened(config := training(sandbox, JOB | {"command": ["sh", "-c", script]}, pools=[gpus]))
    eventually(lambda: rig.log_of(config, host=1)[::2] == ["rank 1 of 2", "found"])
    pods = {pod["metadata"]["uid"]: pod["spec"]["nodeName"] for pod in pods_of(config)}
    with rig.watching(window):
        up(with_nodes(3), skip_preflight=True)
        kubernetes = kubernetes_of(config)
        (new,) = [
            one
            for one in kubernetes.items("v1", "Node")
            if "-train-" in name_of(one) and name_of(one) not in pods.values()
        ]
        assert VALIDATED_LABEL not in new["metadata"]["labels"]
        lose_host(sandbox, "train", host=2)
        eventually(lambda: window.states == {"train": "dead"})
        window.look()
        assert {pod["metadata"]["uid"] for pod in pods_of(config) if "deletionTimestamp" not in pod["metadata"]} == set(
            pods
        )
        lose_host(sandbox, "train", host=0)
        becomes(config, "suspended")


def test_a_patch_that_names_its_node_leaves_a_namesake_alone(sandbox):
    opened(config := window_config(pools=ONE))
    node = accelerator_nodes(config)[0]
    with pytest.raises(Conflict):
        kubernetes_of(config).patch(
            node, {"metadata": {"uid": "of-its-forerunner", "labels": {VALIDATED_LABEL: "true"}}}
        )
