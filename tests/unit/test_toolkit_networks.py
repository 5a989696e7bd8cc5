"""hightide's pods beside Cluster Toolkit's: the jobs of its blueprints, and its NCCL examples."""

import os
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from hightide.resources.fields import at
from hightide.resources.jobs import job_template
from hightide.resources.network_software import network_software
from hightide.spec.loading import load
from hightide.spec.slices import Naming, slices
from hightide.spec.software import Job
from tests.unit.spec.blueprints import BLUEPRINTS, SAMPLES
from tests.unit.test_fast_network import (
    by_key,
    claims,
    cluster,
    host_paths,
    interfaces,
    main_of,
    numbered,
    pod_of,
    variables,
)

EXAMPLES = {
    "high": "gke-a3-highgpu/nccl-test.yaml",
    "mega": "gke-a3-megagpu/nccl-test-latest.yaml",
    "ultra": "gke-a3-ultragpu/nccl-jobset-example.yaml",
    "a4": "gke-a4/nccl-jobset-example.yaml",
    "a4x": "gke-a4x/nccl-jobset-example.yaml",
    "max": "gke-a4x-max-bm/nccl-jobset-example.yaml",
}


@pytest.mark.parametrize(
    ("name", "named", "claimed"),
    [
        ("gke-a3-megagpu", numbered("vpc", 1, 1, 8), []),
        ("gke-a3-ultragpu", numbered("rdma-", 2, 0, 8), []),
        ("gke-a4x", [], ["default-rdma"]),
        ("gke-tpu-7x-advanced", numbered("gvnic-", 1, 1, 1), []),
        ("gke-tpu-v6e-flex", numbered("gvnic-", 1, 1, 1), []),
    ],
)
def test_a_blueprints_jobs_get_its_networks_and_its_plug_in_is_not_installed_twice(tmp_path, name, named, claimed):
    config = load(BLUEPRINTS[name](tmp_path)).config
    on = slices(config, Naming())[-1]
    for job in config.jobs or [Job(name="learn", image="a", pool=on.pool.name)]:
        pod = job_template(config, job, on)
        assert (interfaces(pod), claims(pod)) == (named, claimed)
        assert ("LD_LIBRARY_PATH" in variables(pod)) == bool(on.pool.gpus)
    assert {one.body.get("kind") for one in network_software(config)} <= {"ResourceClaimTemplate", "ConfigMap"}


def example(path):
    """Return an example's objects, from beside the sample blueprints or from a checkout of the Toolkit."""
    checkout = Path(os.environ.get("CLUSTER_TOOLKIT", os.devnull), "v1.95.0", "examples")
    for file in filter(Path.is_file, (SAMPLES / path, checkout / path)):
        return list(YAML(typ="safe").load_all(file))
    pytest.skip(f"Cluster Toolkit's {path} is absent")


def seen_at(pod, container, path):
    """Return the node's folder that a container has at this path."""
    mounts = {mount: host for mount, host in host_paths(pod, container).items() if f"{path}/".startswith(f"{mount}/")}
    return next((f"{host}{path.removeprefix(mount)}" for mount, host in mounts.items() if host), None)


@pytest.mark.parametrize("machine", EXAMPLES)
def test_a_job_has_what_the_toolkits_nccl_example_has(machine):
    objects = example(EXAMPLES[machine])
    found = next(one for one in objects if one["kind"] in ("Pod", "JobSet"))
    theirs = found if found["kind"] == "Pod" else found["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]
    config = cluster(machine, auto=machine in ("a4x", "max"))
    ours, (*daemons, test) = pod_of(config), theirs["spec"]["containers"]

    # The Toolkit's blueprints for A3 High and Mega name their Network objects vpc1, vpc2 and so on.
    assert [(name, network.replace("gvnic-", "vpc")) for name, network in interfaces(ours)] == interfaces(theirs)
    made = {one.body["metadata"]["name"]: one.body for one in network_software(config) if "spec" in one.body}
    kinds = [(made[name]["kind"], re.findall(r"\w+\.google\.com", str(made[name]))) for name in claims(ours)]
    wanted = {"compute-domain-channel": ("ComputeDomain", []), "rdma": ("ResourceClaimTemplate", ["mrdma.google.com"])}
    assert sorted(kinds) == sorted(wanted[claim["name"]] for claim in at(test, "resources.claims", []))

    pairs = [(test, main_of(ours)), *((one, by_key(ours["spec"]["initContainers"])[one["name"]]) for one in daemons)]
    for their, our in pairs:
        # TCPX's socket is in /tmp by default. hightide names another folder, and shares it only within the pod.
        folders = {path: host for path, host in host_paths(theirs, their).items() if host and host != "/run/tcpx"}
        assert {path: seen_at(ours, our, path) for path in folders} == folders
        settings = [one for one in their.get("env", []) if re.match("LD_LIBRARY_PATH|NCCL_(?!DEBUG)", one["name"])]
        assert [one for one in settings if one not in our["env"]] == []
        assert at(our, "securityContext.capabilities") == at(their, "securityContext.capabilities")
    for their, our in pairs[1:]:
        key = f"devices.gke.io/container.{their['name']}"
        assert (our["image"], ours["metadata"]["annotations"][key]) == (
            their["image"],
            theirs["metadata"]["annotations"][key],
        )
        options = re.findall(r"--\w+(?:=\d+)?", str([their["command"], their.get("args")]))
        assert re.findall(r"--\w+(?:=\d+)?", str(our["command"])) == options
    assert ("NCCL_NET=gIB" in str(test["command"])) == (variables(ours).get("NCCL_NET") == "gIB")
