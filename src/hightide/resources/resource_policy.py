"""The workload policy that gives a TPU7x slice or an A4X domain its topology."""

from dataclasses import dataclass
from typing import Self

from hightide.resources.base import marked_description
from hightide.resources.compute import ComputeResource
from hightide.resources.permissions import INSTANCE_ADMIN
from hightide.spec.config import Config, fit
from hightide.spec.pool import Pool


@dataclass(frozen=True)
class ResourcePolicy(ComputeResource):
    kind = "resource_policy"
    subject = "cluster"
    collection = "ResourcePolicies"
    scope = "region"
    iam_prefix = "compute.resourcePolicies"
    admin_role = INSTANCE_ADMIN

    @classmethod
    def of(cls, config: Config, pool: Pool) -> Self | None:
        if not pool.needs_policy:
            return cls(pool.policy, {"name": pool.policy}, config.region, attached=True) if pool.policy else None
        name = pool.policy or fit(f"{config.name}-{pool.shape}", 63)
        body = {
            "name": name,
            "description": marked_description(config),
            "workloadPolicy": {"type": "HIGH_THROUGHPUT", "acceleratorTopology": pool.shape},
        }
        return cls(name, body, config.region)
