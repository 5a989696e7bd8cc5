"""The range that private service access hands to Google's services."""

from dataclasses import dataclass
from typing import Self

from hightide.resources.base import marked_description
from hightide.resources.compute import ComputeResource, network_path
from hightide.spec.config import Config, fit
from hightide.spec.network import ServiceAccess


@dataclass(frozen=True)
class Address(ComputeResource):
    kind = "address"
    subject = "network"
    collection = "GlobalAddresses"
    stands_on = ("network",)
    iam_prefix = "compute.globalAddresses"
    # An internal range has permissions of its own.
    create_verb = "createInternal"
    delete_verb = "deleteInternal"
    vpc_verbs = "use"

    @classmethod
    def of(cls, config: Config, access: ServiceAccess) -> Self:
        name = access.name or fit(f"{config.network_name}-services", 63)
        start, length = access.cidr.split("/")
        body = {
            "name": name,
            "description": marked_description(config),
            "purpose": "VPC_PEERING",
            "addressType": "INTERNAL",
            "address": start,
            "prefixLength": int(length),
            "network": network_path(config.project, config.network_name),
        }
        return cls(name, body, needs=(f"network/{config.network_name}",))
