"""The `resource-policy` module, and how a pool is placed."""

from typing import Annotated, Any, Literal

from hightide.spec.blueprint.draft import Draft
from hightide.spec.blueprint.module import ENUM, Enum, Module, Settings, refused
from hightide.spec.model import Model
from hightide.spec.pool import Pool, Topology
from hightide.spec.values import Count, Json, Text

_BY_TOPOLOGY = "hightide creates policies from a topology only; create this one and name it in `placement_policy`"
NO_DYNAMIC_SLICING = "slices have a fixed topology, without dynamic slicing"


class WorkloadPolicy(Model):
    type: Enum = refused(_BY_TOPOLOGY, "HIGH_THROUGHPUT")
    accelerator_topology: Topology | None = None
    max_topology_distance: Any = refused(_BY_TOPOLOGY)
    accelerator_topology_mode: Enum = refused(NO_DYNAMIC_SLICING, "AUTO_CONNECT")


class ResourcePolicy(Settings):
    name: Text
    workload_policy: WorkloadPolicy = WorkloadPolicy()
    group_placement_max_distance: Count = refused(_BY_TOPOLOGY, 0)

    def translate(self, module: Module, draft: Draft) -> Json:
        name, topology = f"{self.name}-{draft.suffix(module.id)}", self.workload_policy.accelerator_topology
        if not (topology or self.group_placement_max_distance or self.workload_policy.max_topology_distance):
            module.refuse("workload_policy", f"needs `accelerator_topology`: {_BY_TOPOLOGY}")
        draft.policies[name] = module.place
        policy = {"type": "COMPACT", "name": name, "tpu_topology": topology}
        return {"placement_policy": policy, "accelerator_topology_mode": None}


class Placement(Model):
    type: Annotated[Literal["COMPACT"], ENUM] | None = None
    name: Text | None = None
    tpu_topology: Topology | None = None

    def translate(self, module: Module, shape: Pool) -> Json:
        draft = module.draft
        name, ours = self.name, self.name in draft.policies
        draft.used_policies.add(name or "")
        left_out = None
        if name and shape.machine.tpu and not self.tpu_topology:
            module.refuse("placement_policy", "needs `tpu_topology`, which gives the slice's size")
        elif name and shape.machine.tpu and not shape.is_multi_host:
            left_out = "GKE refuses a workload policy on a single-host slice"
        elif name and ours and not shape.needs_policy:
            left_out = f"{shape.machine.name} is placed by its topology alone"
        elif name and not ours and shape.needs_policy:
            left_out = f"hightide creates its own for {shape.shape}"
        if left_out:
            module.warn("placement_policy", f"the policy is left out: {left_out}")
        compact = self.type and not (shape.machine.tpu or shape.needs_policy)
        result = {"topology": shape.topology, "policy": None if left_out else name}
        result |= {"placement": "compact" if compact else None}
        return {key: module.at("placement_policy", value) for key, value in result.items()}
