"""A Cloud Router with NAT, by which private nodes reach the internet."""

from dataclasses import dataclass
from typing import Self

from hightide.cloud.cloud import Cloud
from hightide.resources.base import Change, Updates, marked_description
from hightide.resources.compute import ComputeResource, network_path
from hightide.resources.fields import differences
from hightide.spec.config import Config, fit
from hightide.spec.values import Json


@dataclass(frozen=True)
class Router(ComputeResource):
    kind = "router"
    subject = "network"
    collection = "Routers"
    scope = "region"
    stands_on = ("network",)
    iam_prefix = "compute.routers"
    vpc_verbs = "updatePolicy"

    @classmethod
    def of(cls, config: Config, network: str) -> Self:
        nat = {
            "name": fit(f"{network}-nat", 63),
            "natIpAllocateOption": "AUTO_ONLY",
            "sourceSubnetworkIpRangesToNat": "ALL_SUBNETWORKS_ALL_IP_RANGES",
        }
        name = fit(f"{network}-router", 63)
        body = {
            "name": name,
            "description": marked_description(config),
            "network": network_path(config.project, network),
            "nats": [nat],
        }
        return cls(name, body, config.region, (f"network/{network}",))

    def changes(self, cloud: Cloud, seen: Json) -> list[Change]:
        updates: Updates = {("nats",): lambda: self.patch(cloud, {"nats": self.body["nats"]})}
        return self.sort(list(differences(self.body, seen)), updates)
