"""A workload that has failed, cannot start or was edited is never passed over as ready."""

import asyncio

import pytest

from hightide.cloud.errors import CloudError
from hightide.planning.inputs import slices_of
from hightide.reporting.jobs import read_jobs
from hightide.resources.kubernetes_object import manifest
from hightide.workloads.start import start_job
from tests import rig

JOB = {"name": "learn", "run": "workload", "pool": "train", "image": "trainer:1", "env": {"A": "1", "EMPTY": ""}}
NAME = "learn-train"


def config_with(pool=rig.SLICE, **job):
    return rig.config_of(pools=[pool], jobs=[JOB | job])


def up(config, **options):
    return rig.up(config, skip_preflight=True, **options)


def live(config, name=NAME):
    return rig.kubernetes_of(config).get(manifest("batch/v1", "Job", name, "default"))


def uid(config, name=NAME):
    return live(config, name)["metadata"]["uid"]


def problems(config):
    return {job.name: job.problem for job in asyncio.run(read_jobs(rig.session_of(config))).jobs if job.problem}


def planned(config):
    return [(one.name, one.action, [field.path for field in one.fields]) for one in rig.plan(config).changes]


@pytest.mark.soak
def test_a_mistyped_image_is_reported_mended_and_then_protected(sandbox):
    sandbox.play({"images": ["traner:*"]})
    typo, first, second = config_with(image="traner:1"), config_with(), config_with(image="trainer:2")
    summary = up(typo)
    assert summary.status == "failed"
    assert "cannot pull its image" in summary.problems[0]
    assert "traner:1" in problems(typo)[NAME]
    assert planned(typo) == [(NAME, "refuse", [])]

    assert up(first).status == "ready"
    assert (problems(first), planned(first)) == ({}, [])
    running = uid(first)

    assert planned(second) == [(NAME, "replace", ["image"])]
    assert planned(config_with(extra={"priority": 0})) == [(NAME, "replace", ["settings"])]
    refused = up(second)
    assert (refused.notes, "--evict" in refused.problems[0]) == (["Nothing was changed."], True)
    session = rig.session_of(second).evicting()
    asyncio.run(session.read())
    unattended = asyncio.run(start_job(session, second.jobs[0], slices_of(session)[0]))
    assert "differs from the configuration in image" in unattended.left_out[0]
    assert uid(first) == running

    # A Job that carries no digest of its settings is compared field by field.
    rig.kubernetes_of(first).patch(live(first), {"metadata": {"annotations": {"hightide/settings": None}}})
    assert planned(first) == []
    assert planned(config_with(command=["run"], env={"A": "2"})) == [(NAME, "replace", ["command", "env"])]

    assert "cannot pull its image" in up(typo, evict=True).problems[0]
    assert up(second).status == "ready"
    assert live(second)["spec"]["template"]["spec"]["containers"][0]["image"] == "trainer:2"

    sandbox.play({"api_unreachable": True})
    with pytest.raises(CloudError):
        problems(second)


@pytest.mark.soak
def test_a_failed_job_is_reported_and_only_up_starts_it_again(sandbox):
    config = config_with(restarts=0)
    assert up(config).status == "ready"
    first = uid(config)
    sandbox.play({"jobs": [{"job": "learn-*", "exit_code": 7}]})
    assert "it has failed" in rig.eventually(lambda: problems(config))[NAME]
    sandbox.play({"jobs": []})
    assert "it has failed" in rig.validate(config).problems[0]
    assert (uid(config), planned(config)) == (first, [(NAME, "replace", [])])
    assert up(config).status == "ready"
    assert (uid(config) != first, problems(config)) == (True, {})

    second = uid(config)
    assert up(config, replacing=["train"], evict=True).status == "ready"
    assert (uid(config) != second, problems(config)) == (True, {})


@pytest.mark.soak
def test_a_job_that_waits_is_no_failure_and_a_growing_pool_stops_none(sandbox):
    waiting = JOB | {"name": "waits", "pool": None, "node_selector": {"not": "yet"}}
    small, large = (
        rig.config_of(pools=[rig.CPU | {"nodes": n}], jobs=[JOB | {"pool": "cpu"}, waiting]) for n in (1, 2)
    )
    assert up(small).status == "ready"
    running = uid(small, "learn-cpu")
    assert up(large).status == "ready"
    assert (uid(large, "learn-cpu"), problems(large), planned(large)) == (running, {}, [])
