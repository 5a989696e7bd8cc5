"""The `private-service-access` module."""

from ipaddress import IPv4Network
from typing import Annotated, Any

from pydantic import Field

from hightide.spec.blueprint.draft import Draft, slug
from hightide.spec.blueprint.firewall import find_vpc
from hightide.spec.blueprint.module import Module, Settings, ignored, refused
from hightide.spec.network import overlap
from hightide.spec.values import Count, Json, Text


class ServiceAccess(Settings):
    network_id: Text | None = None
    address: Text | None = None
    prefix_length: Annotated[Count, Field(ge=8, le=24)] = 16
    labels: Any = ignored("only the deployment's labels apply")
    deletion_policy: Any = ignored("the connection stays for as long as storage needs it")
    service_name: Text = refused("only Google's own services are peered", "servicenetworking.googleapis.com")

    def translate(self, module: Module, draft: Draft) -> Json:
        vpc = find_vpc(module, "network_id", self.network_id)
        if vpc.service_access:
            module.stop("", "is not supported: a VPC gets one range for private service access")
        if vpc.as_extra.get("project"):
            module.stop("", "is not supported on a Shared VPC; set it up in the host project, and remove this module")
        taken = ["10.0.0.0/16", *(cidr for one in draft.vpcs for cidr in one.ranges)]
        candidates = map(str, IPv4Network("10.0.0.0/8").subnets(new_prefix=min(self.prefix_length, 16)))
        free = (cidr.split("/")[0] for cidr in candidates if not any(overlap(cidr, other) for other in taken))
        if not (address := self.address or next(free, None)):
            module.stop("address", "is required, as 10.0.0.0/8 has no free range of this size")
        cidr = f"{address}/{self.prefix_length}"
        if not (self.address or vpc.ranges):
            module.warn("address", f"is not set, so the range is {cidr}; set it if the VPC already uses that")
        name = slug(f"{vpc.nics[0][0]}-services", 63)
        vpc.service_access = module.at("", {"name": name, "cidr": module.at("address", cidr)})
        return {
            "private_vpc_connection_peering": "servicenetworking-googleapis-com",
            "connect_mode": "PRIVATE_SERVICE_ACCESS",
            "reserved_ip_range": name,
            "cidr_range": cidr,
        }
