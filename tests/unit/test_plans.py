"""Which steps a plan has, and what each waits for."""

from graphlib import TopologicalSorter

import pytest

from hightide.planning.bring_up import google_cloud_only, whole_plan
from hightide.resources.graph import GraphInputs, build_graph
from hightide.resources.node_pool import NodePool
from hightide.spec.loading import bundled as bundled_files
from hightide.spec.slices import Naming
from tests.rig import BUCKET, SLICE, bundled, config_of


def plan_of(config, to_delete=()):
    return whole_plan(config, build_graph(config, GraphInputs()), Naming(), to_delete)


def upstream(plan, key):
    """Everything that a step waits for, directly or not."""
    (step,) = (step for step in plan.steps if step.key == key)
    return {other for direct in (*step.needs, *step.after) for other in (direct, *upstream(plan, direct))}


@pytest.mark.parametrize("name", bundled_files())
def test_a_plan_has_no_cycle_or_unknown_need_and_a_loop_can_follow_its_networks(name):
    whole = plan_of(bundled(name))
    for plan in whole, google_cloud_only(whole):
        waits_for = {step.key: {*step.needs, *step.after} for step in plan.steps}
        assert set(TopologicalSorter(waits_for).static_order()) == waits_for.keys()
        assert len(waits_for) == len(list(plan.steps))
    networks = [resource.key for resource in whole.network]
    for index, resource in enumerate(whole.network):
        assert set(resource.needs) <= set(networks[:index])


def test_a_slice_waits_for_no_other_slice_and_not_for_storage():
    plan = plan_of(config_of(pools=[SLICE | {"count": 2}], storage=[BUCKET], addons={"kueue": True}))
    before = upstream(plan, "release/train-1")
    assert {"cluster/test", "node_pool/train-1", "slice/train-1", "helm_release/kueue"} <= before
    assert not before & {"node_pool/train-0", "slice/train-0", "volume/data", *(one.key for one in plan.storage)}
    assert "helm_release/kueue" not in upstream(plan, "slice/train-1")


def test_order_goes_by_kind_and_not_by_what_a_name_contains():
    config = config_of(pools=[SLICE | {"name": "subnetwork"}])
    plan = plan_of(config, [NodePool("cluster-subnetwork")])
    assert "remove/node_pool/cluster-subnetwork" in upstream(plan, "node_pool/subnetwork")
    assert "remove/node_pool/cluster-subnetwork" not in upstream(plan, "cluster/test")


def test_googles_part_of_a_plan_has_nothing_inside_kubernetes():
    plan = google_cloud_only(plan_of(bundled("tpu7x-advanced")))
    assert plan.node_pools and plan.storage
    assert not any([plan.objects, plan.addons, plan.device_counts, plan.volumes, plan.software, plan.releases])
