"""A VPC."""

from dataclasses import dataclass
from typing import Self

from hightide.cloud.cloud import Cloud
from hightide.resources.base import Change, marked_description
from hightide.resources.compute import ComputeResource
from hightide.resources.fields import Difference, differences, enum, last_part, without
from hightide.resources.permissions import NETWORK_USER
from hightide.spec.config import Config
from hightide.spec.network import ExtraNetwork, Vpc
from hightide.spec.values import Json


@dataclass(frozen=True)
class Network(ComputeResource):
    kind = "network"
    subject = "network"
    collection = "Networks"
    iam_prefix = "compute.networks"
    user_role = NETWORK_USER

    @classmethod
    def of(cls, config: Config, name: str, vpc: Vpc) -> Self:
        if vpc.existing:
            return cls(name, {"name": name}, attached=True, host_project=vpc.project)
        body: Json = {
            "name": name,
            "description": marked_description(config),
            "autoCreateSubnetworks": False,
            "mtu": vpc.mtu,
            "routingConfig": {"routingMode": enum(vpc.routing)},
        }
        if isinstance(vpc, ExtraNetwork) and vpc.is_rdma:
            body["networkProfile"] = f"projects/{config.project}/global/networkProfiles/{config.zone}-vpc-{vpc.profile}"
        return cls(name, body)

    @property
    def network(self) -> str:
        return self.name

    def changes(self, cloud: Cloud, seen: Json) -> list[Change]:
        found = list(differences(without(self.body, "networkProfile"), seen))
        profiles = [last_part(one.get("networkProfile", "")) for one in (seen, self.body)]
        found += [Difference("networkProfile", *profiles)] if profiles[0] != profiles[1] else []
        # The MTU cannot change under running machines, so it counts as fixed.
        return self.sort(
            found, {("routingConfig",): lambda: self.patch(cloud, {"routingConfig": self.body["routingConfig"]})}
        )
