"""Entries of `install` that ask for accelerators leave them to the checks first."""

import asyncio
from graphlib import TopologicalSorter

import pytest

from hightide.planning.bring_up import plan_opening, plan_staging
from hightide.resources.kubernetes_object import manifest
from tests import rig


def job(resource):
    container = {"name": "main", "image": "trainer", "resources": {"limits": {resource: 4}}}
    pod = {"restartPolicy": "Never", "containers": [container], "tolerations": [{"operator": "Exists"}]}
    return manifest("batch/v1", "Job", "train", spec={"parallelism": 2, "template": {"spec": pod}})


@pytest.mark.soak
def test_a_job_does_not_hide_a_missing_chip(sandbox):
    sandbox.play({"hosts": [{"pool": "train", "fault": "missing-chip"}]})
    summary = rig.up(rig.config_of(install=[{"name": "a", "objects": [job("google.com/tpu")]}]), skip_preflight=True)
    assert (summary.status, rig.checks_of(summary, "device-count")["train"].status) == ("failed", "failed")


@pytest.mark.parametrize(
    ("entry", "key"),
    [
        ({"objects": [job("nvidia.com/gpu")]}, "kubernetes_object/Job/default/train"),
        (
            {"chart": "oci://example.com/a", "values": {"resources": {"limits": {"nvidia.com/gpu": 1}}}},
            "helm_release/a",
        ),
    ],
)
def test_drivers_come_before_the_count_and_jobs_after_it_and_not_in_staging(google, entry, key):
    before, after = ({"name": name, "objects": [manifest("v1", "ConfigMap", name)]} for name in ("before", "after"))
    pool = {"name": "gpu", "machine_type": "a2-highgpu-4g"}
    session = rig.session_of(rig.config_of(pools=[pool], install=[before, entry | {"name": "a"}, after]))
    waits = {step.key: {*step.needs, *step.after} for step in asyncio.run(plan_opening(session)).steps}
    TopologicalSorter(waits).prepare()
    early = {f"kubernetes_object/ConfigMap/default/{name}" for name in ["before"] + ["after"] * ("objects" in entry)}
    assert "slice/gpu" in waits[key]
    assert early <= waits["slice/gpu"]
    assert {step.key for step in asyncio.run(plan_staging(session)).addons} == early
