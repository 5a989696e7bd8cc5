"""Runs the flows' own task graphs against the sandbox, with no Prefect server. Each call is a run of its own."""

import asyncio
import time
from pathlib import Path

import pytest

from hightide import tasks
from hightide.flows.down import take_down
from hightide.flows.up import bring_up
from hightide.flows.validate import check_again
from hightide.planning.changes import find_changes
from hightide.reporting.status import read_status
from hightide.resources.fields import merged
from hightide.resources.graph import GraphInputs, build_graph
from hightide.session import Session, connect
from hightide.spec.config import Config
from hightide.spec.loading import Source, as_data, load
from hightide.tasks.graph import run_task

REPOSITORY = Path(__file__).parent.parent
SLICE = {"name": "train", "machine_type": "tpu7x-standard-4t", "topology": "2x2x2"}
CPU = {"name": "cpu", "machine_type": "n2-standard-8"}
BUCKET = {"name": "data", "kind": "bucket", "fio": {"size_mib": 4}}
_READS = (":getIamPolicy", ":testIamPermissions", ":getEffectiveOrgPolicy", "/wait", "/token", ":list")


def shared(*parts):
    path = REPOSITORY.parent.joinpath("shared", "data", *parts)
    if not path.exists():
        pytest.skip(f"the outside evidence at {path} is absent")
    return path


def config_of(**keys):
    base = {"name": "test", "project": "example-project", "zone": "us-central1-c", "pools": [SLICE]}
    return Config.model_validate(base | keys)


def bundled(name, **keys):
    """With small fio files. Mappings among `keys` merge by key, and named entries by name."""
    data = as_data(load(Source(name)).config)
    data["storage"] = [volume | {"fio": {"size_mib": 4}} for volume in data.get("storage", [])]
    return Config.model_validate(merged(data, keys))


def bodies(config, kind):
    return {one.name: one.body for one in build_graph(config, GraphInputs()).values() if one.kind == kind}


def session_of(config, **options):
    return Session(config, connect(sandbox=True), **options)


def create_state_bucket(session):
    asyncio.run(run_task(tasks.create_state_bucket, session))


def up(config, **options):
    return asyncio.run(bring_up(session_of(config), **options))


def must_be_up(config, **options):
    summary = up(config, **options)
    assert summary.status == "ready", summary.problems
    return summary


def down(config, **options):
    return asyncio.run(take_down(session_of(config), **options))


def validate(config):
    return asyncio.run(check_again(session_of(config)))


def plan(config, **options):
    return asyncio.run(find_changes(session_of(config), **options))


def status(config):
    return asyncio.run(read_status(session_of(config)))


def record_of(config):
    return session_of(config).state.read()


def kubernetes_of(config):
    return session_of(config).cloud.kubernetes


def checks_of(summary, kind):
    return {check.target: check for check in summary.checks if check.kind == kind}


def names(sandbox, kind):
    return sorted(one["name"] for one in sandbox.inventory() if one["kind"] == kind)


def kinds(sandbox):
    return {one["kind"] for one in sandbox.inventory()}


def writes(requests):
    """Writes to resources, which the lock and the record are not."""
    found = [(one, one["path"].partition("?")[0]) for one in requests if one["method"] != "GET"]
    return [one for one, path in found if not path.endswith((*_READS, "/o")) and "/o/" not in path]


def eventually(condition, seconds=90, pause=0.2):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(pause)
    return result


def start_pod(config, node_pool, name="training", chips=4, resource="google.com/tpu"):
    """A user's pod, running."""
    container = {"name": "main", "image": "trainer", "resources": {"limits": {resource: str(chips)} if chips else {}}}
    spec = {
        "containers": [container],
        "nodeSelector": {"cloud.google.com/gke-nodepool": node_pool},
        "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default"}, "spec": spec}
    kubernetes = kubernetes_of(config)
    kubernetes.create(pod)
    eventually(lambda: kubernetes.get(pod)["status"]["phase"] == "Running")
    return kubernetes.get(pod)
