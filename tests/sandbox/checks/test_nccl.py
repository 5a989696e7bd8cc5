"""The all-gather between GPU nodes, through the sandbox's Kubernetes."""

import asyncio

import pytest

from hightide.checks import nccl
from hightide.checks.speeds import Standard
from hightide.checks.view import is_ready, name_of
from hightide.resources.fields import without
from hightide.spec.slices import Naming, slices
from tests import inside, rig
from tests.sandbox.checks.test_preflight import Rig, only

RDMA = [{"name": "gvnic", "cidr": "172.16.0.0/18"}, {"name": "rdma", "kind": "rdma", "cidr": "192.168.0.0/16"}]
TCP = {"name": "gpu", "cidr": "172.16.0.0/12", "prefix_length": 16}
FAMILIES = {
    "a3-highgpu-8g": ([TCP | {"count": 4}], 71),
    "a3-megagpu-8g": ([TCP | {"count": 8}], 189),
    "a3-ultragpu-8g": ([RDMA[0], RDMA[1] | {"count": 8}], 329),
    "a4-highgpu-8g": ([RDMA[0], RDMA[1] | {"count": 8}], 329),
    "a4x-highgpu-4g": ([RDMA[0], RDMA[1] | {"count": 4}], 165),
}


class Pool:
    def __init__(self, machine_type, **settings):
        networks = FAMILIES[machine_type][0]
        pool = {"name": "gpu", "machine_type": machine_type, "networks": [one["name"] for one in networks]}
        self.config = rig.config_of(pools=[pool | settings], extra_networks=networks)
        rig.must_be_up(self.config, skip_preflight=True)
        self.session, (self.slice,) = rig.session_of(self.config), slices(self.config, Naming())
        self.nodes = self.listed()
        self.names = list(map(name_of, self.nodes))

    def listed(self):
        return sorted(self.session.view.nodes("gpu"), key=name_of)

    def measuring(self, count=None):
        standard = Standard(self.config.checks.performance, {})
        return nccl.measure_pairs(self.session.runner, self.slice, self.nodes[:count], standard)

    def measure(self, count=None):
        return asyncio.run(self.measuring(count))

    def jobs(self):
        return self.session.cloud.kubernetes.items("batch/v1", "Job", "default")


def fault(host, kind, **more):
    return {"pool": "gpu", "host": host, "fault": kind, **more}


def test_bad_nodes_are_named_and_lost_ones_are_not_blamed(sandbox):
    pool = Pool("a3-ultragpu-8g", nodes=7)
    names = pool.names
    assert pool.measure(1) == nccl.Pairs(note=f"{names[0]}: no other node in its zone to pair with")

    sandbox.play({"hosts": [fault(0, "slow"), fault(1, "sockets"), fault(6, "crash")]})
    pairs = pool.measure()
    assert pairs.figures == dict.fromkeys(names[2:6], 329) | {names[0]: 164.5}
    assert [(one.subject, one.figure, one.against) for one in pairs.slow] == [(names[0], 164.5, 329)]
    assert [(one.cause, one.message.split()[0]) for one in pairs.failures] == [
        ("sockets", names[1]),
        ("crash", names[6]),
    ]
    assert pairs.failures[0].message.endswith(f"NCCL fell back to sockets on {names[1]}")
    assert pairs.simulated

    sandbox.play({"hosts": [fault(1, "not-ready", after_log="Waiting for")], "check_seconds": 1})
    pairs = pool.measure(4)
    assert [(one.cause, one.message) for one in pairs.failures] == [("nodes", f"lost during the check: {names[1]}")]
    assert not pairs.slow
    rig.eventually(lambda: not pool.jobs())


def strip(template, what):
    spec = template["spec"]
    (main,) = spec["containers"]
    match what:
        case "interfaces":
            return without(template, "metadata.annotations")
        case "mounts":
            main = without(main, "volumeMounts")
        case "variables":
            main = without(main, "env")
        case "daemon":
            spec = without(spec, "initContainers")
    return template | {"spec": spec | {"containers": [main]}}


@pytest.mark.soak
def test_a_pod_that_lacks_a_part_of_the_fast_network_falls_back(sandbox):
    pool = Pool("a3-megagpu-8g", nodes=2)
    assert pool.measure().figures == dict.fromkeys(pool.names, 189)
    for what in "interfaces", "mounts", "variables", "daemon":
        template = strip(nccl.pair_template(pool.config, pool.slice), what)
        ending = asyncio.run(pool.session.runner.run(nccl.KIND, what, template, 2))
        assert nccl.read_trial(tuple(pool.names), ending).failure.cause == "sockets", what


@pytest.mark.soak
@pytest.mark.parametrize("machine_type", ["a3-highgpu-8g", "a4-highgpu-8g", "a4x-highgpu-4g"])
def test_the_other_families_use_their_fast_network(sandbox, machine_type):
    pool = Pool(machine_type, nodes=2)
    assert pool.measure() == nccl.Pairs(dict.fromkeys(pool.names, FAMILIES[machine_type][1]), simulated=True)


@pytest.mark.soak
def test_a_pool_that_scales_passes_without_the_node_that_left(sandbox):
    pool = Pool("a3-ultragpu-8g", autoscale={"min": 4, "max": 6})
    sandbox.play({"hosts": [fault(1, "not-ready", after_log="Waiting for")], "check_seconds": 1})
    pairs = pool.measure()
    assert list(map(is_ready, pool.listed())) == [True, False, True, True]
    assert (pairs.failures, pairs.slow, set(pairs.figures)) == ([], [], set(pool.names) - {pool.names[1]})
    assert pairs.note == f"{pool.names[1]}: left the pool during the check"


@pytest.mark.soak
def test_a_cancelled_check_frees_the_gpus(sandbox):
    pool = Pool("a3-ultragpu-8g", nodes=4)
    sandbox.play({"check_seconds": 600})

    async def cancel():
        measuring = asyncio.create_task(pool.measuring())
        await asyncio.to_thread(inside.running, pool.config, "hightide/check=performance", 4)
        measuring.cancel()
        await asyncio.wait([measuring])

    asyncio.run(cancel())
    rig.eventually(lambda: not pool.jobs(), seconds=20)


def test_preflight_says_that_nodes_without_nat_cannot_pull_the_users_image(sandbox, monkeypatch):
    only(monkeypatch, "egress")
    pool = {"name": "gpu", "machine_type": "a3-ultragpu-8g", "networks": "auto", "reservation": "mine"}
    checks = {"performance": {"nccl_image": "ghcr.io/a/nccl:1"}}
    found = Rig(sandbox, pools=[pool], network={"nat": False}, checks=checks).check()
    assert "ghcr.io" in found.on("egress", "images").found
