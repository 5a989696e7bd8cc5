"""A job's keys, and the objects that they stand for."""

import re
from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from hightide.checks.workloads import LiveJob
from hightide.planning.workloads import units_of
from hightide.spec.checkpoints import checkpoint_folder
from hightide.spec.operators import wanted_operators
from hightide.spec.slices import Naming, slices
from hightide.spec.software import MAXTEXT_STEP
from hightide.workloads.progress import steps_in, timed_lines
from tests.rig import SLICE, config_of

JOB = {"name": "learn", "run": "workload", "pool": "train", "slices": "all", "image": "a", "command": ["train"]}
TWO = SLICE | {"count": 2}
GPUS = {"name": "train", "machine_type": "a3-highgpu-8g", "nodes": 3, "count": 2}
BUCKET = {"name": "ckpt", "kind": "bucket", "bucket": "saved"}


def config_with(pool=TWO, /, keys=None, **job):
    return config_of(**{"pools": [pool], "jobs": [JOB | job], "storage": [BUCKET]} | (keys or {}))


def launched(config):
    unit = units_of(config, slices(config, Naming()))[0]
    return LiveJob(unit.manifests(7, {slice_.name: "nodes" for slice_ in unit.slices}, "window", 2)[-1])


def variables(live, labels):
    """Return the environment as the kubelet makes it."""
    found = {}
    for one in live.template["spec"]["containers"][0]["env"]:
        assert ("value" in one) != ("valueFrom" in one)
        text = one.get("value") or labels[re.search(r"/(.*)'", one["valueFrom"]["fieldRef"]["fieldPath"])[1]]
        found[one["name"]] = re.sub(r"\$\((\w+)\)", lambda name: found[name[1]], text)
    return found


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"slices": 3}, "more than the 2 that the pool train has"),
        ({"slices": 0}, "`all` or a number"),
        ({"slices": True}, "`all` or a number"),
        ({"pool": None}, "needs a `pool`"),
        ({"run": "check"}, "does not apply to a check"),
        ({"min_slices": 1}, "needs `checkpoints`"),
        ({"min_slices": 3, "checkpoints": "/ckpt"}, "more than the job's 2 slices"),
        ({"min_slices": 1, "slices": None}, "needs `slices`"),
        ({"checkpoints": "/ckpt-other/run"}, "one of the job's bucket volumes"),
        ({"checkpoints": "/ckpt/../run"}, "one of the job's bucket volumes"),
        ({"checkpoints": "/ckpt/run", "volumes": []}, "one of the job's bucket volumes"),
        ({"stall_after": "0s"}, "longer than 0"),
        ({"step_pattern": "step ("}, "regular expression"),
        ({"step_pattern": r"step \d+"}, "exactly one group"),
        ({"labels": {"hightide/launch": "1"}}, "set by hightide or by Kubernetes"),
        ({"pods": 1}, "each host runs one pod"),
        ({"pool_keys": {"topology": "2x2x1"}}, "only multi-host slices"),
    ],
)
def test_a_job_that_cannot_work_is_refused(job, message):
    with pytest.raises(ValidationError, match=re.escape(message)):
        config_with(TWO | job.get("pool_keys", {}), **{key: job[key] for key in job.keys() - {"pool_keys"}})


@pytest.mark.parametrize(("given", "read"), [("ALL", "all"), (" all", "all"), ("2", 2), (1, 1)])
def test_slices_as_users_type_it_installs_jobset(given, read):
    config = config_with(slices=given)
    assert (config.jobs[0].slices, wanted_operators(config)) == (read, ["jobset"])


def test_tpu_slices_each_get_a_job_on_checked_nodes_and_find_each_other():
    live = launched(config_with(labels={"team": "a"}, annotations={"note": "b"}))
    spec, pod = live.body["spec"], live.template
    assert (live.size, live.hosts, live.restarts_left, live.launch) == (4, 2, 2, 7)
    assert live.notes["alpha.jobset.sigs.k8s.io/exclusive-topology"] == "cloud.google.com/gke-nodepool"
    assert (spec["failurePolicy"]["restartStrategy"], spec["network"]["subdomain"]) == ("BlockingRecreate", "learn-7")
    assert pod["spec"]["nodeSelector"]["hightide/validated"] == "true"
    assert (pod["metadata"]["labels"]["team"], pod["metadata"]["annotations"]["note"]) == ("a", "b")
    assert {"name": "shared-memory", "emptyDir": {"medium": "Memory"}} in pod["spec"]["volumes"]
    assert variables(live, {"job-index": "1", "coordinator": "first"}) == {
        "MEGASCALE_NUM_SLICES": "2",
        "MEGASCALE_SLICE_ID": "1",
        "MEGASCALE_COORDINATOR_ADDRESS": "first",
    }


def test_gpu_nodes_get_one_job_and_the_users_own_variables_win():
    live = launched(
        config_with(GPUS, {"zone": "us-central1-a"}, env={"MASTER_ADDR": "mine", "JAX_COORDINATOR_PORT": "7"})
    )
    found = variables(live, {"job-completion-index": "4", "coordinator": "first"})
    assert (live.size, live.hosts) == (6, 6)
    assert [found[f"PET_{name}"] for name in ("NNODES", "NODE_RANK", "NPROC_PER_NODE")] == ["6", "4", "8"]
    assert (found["JAX_COORDINATOR_ADDRESS"], found["PET_MASTER_ADDR"]) == ("first:7", "mine")


def test_a_pool_that_scales_would_never_grow_for_a_label_that_comes_after_the_check():
    live = launched(config_with(TWO | {"capacity": "flex-start"}))
    assert "hightide/validated" not in live.template["spec"]["nodeSelector"]


def test_the_longest_name_fits_the_coordinators_label():
    body = launched(config_with(name="a" * 39)).body
    assert len(f"{body['metadata']['name']}-slice-999-0.{body['spec']['network']['subdomain']}9999") <= 63


@pytest.mark.parametrize(("terms", "seconds"), [({}, 300), ({"drain_before": "1h", "checkpoint_period": "5m"}, 3000)])
def test_the_grace_period_reaches_the_close(terms, seconds):
    live = launched(config_with(keys={"window": {"future_reservation": "block"} | terms}))
    assert live.template["spec"]["terminationGracePeriodSeconds"] == seconds


def test_a_variable_that_a_shell_would_drop_is_passed_on():
    container = launched(config_with(env={"log.level": "1", "PLAIN": "2"})).template["spec"]["containers"][0]
    assert container["command"][4:] == ["env", "--", "log.level=$(log.level)", "train"]


@pytest.mark.parametrize(
    ("path", "volume", "folder"),
    [
        ("/ckpt", {}, ("saved", "")),
        ("/ckpt//run/", {}, ("saved", "run/")),
        ("/ckpt/run", {"mount_options": ["implicit-dirs,only-dir=team/a"]}, ("saved", "team/a/run/")),
        ("gs://other/run", {}, ("other", "run/")),
    ],
)
def test_where_checkpoints_are(path, volume, folder):
    config = config_with(keys={"storage": [BUCKET | volume]}, checkpoints=path)
    assert checkpoint_folder(config, config.jobs[0]) == folder


@pytest.mark.parametrize(
    ("text", "pattern", "steps"),
    [
        ("I1230 metric_logger.py:179] completed step: 12, seconds: 1.2, loss: 3.1", MAXTEXT_STEP, [12]),
        ("Completed eval step 3", MAXTEXT_STEP, []),
        ("\r 1/90 [\r 2/90 [\r 3/90 [", r"(\d+)/90", [3]),
        ("step=7.0", r"step=(\S+)", [7]),
        ("step=nan", r"step=(\S+)", []),
    ],
)
def test_steps_in_a_log(text, pattern, steps):
    lines = list(timed_lines(f"unable to retrieve container logs\n2027-03-01T09:00:00.123456789Z {text}\n"))
    assert steps_in(lines, pattern) == [(datetime(2027, 3, 1, 9, 0, 0, 123456, UTC), step) for step in steps]
