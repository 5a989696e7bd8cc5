"""A subnet, with the ranges of pods and Services if it is the cluster's."""

from dataclasses import dataclass
from ipaddress import IPv4Network
from typing import Self

from hightide.cloud.cloud import Cloud
from hightide.cloud.operations import Operation
from hightide.resources.base import Change, marked_description
from hightide.resources.compute import ComputeResource, network_path
from hightide.resources.fields import differences
from hightide.resources.permissions import NETWORK_USER
from hightide.spec.config import Config, fit
from hightide.spec.network import Nic, Vpc
from hightide.spec.values import Json


@dataclass(frozen=True)
class Subnetwork(ComputeResource):
    kind = "subnetwork"
    subject = "network"
    collection = "Subnetworks"
    scope = "region"
    stands_on = ("network",)
    iam_prefix = "compute.subnetworks"
    user_role = NETWORK_USER
    vpc_verbs = "updatePolicy"

    @classmethod
    def of_cluster(cls, config: Config) -> Self:
        vpc = config.network
        ranges = [
            {"rangeName": vpc.pods_range, "ipCidrRange": vpc.pods_cidr},
            {"rangeName": vpc.services_range, "ipCidrRange": vpc.services_cidr},
        ]
        fields = {"ipCidrRange": vpc.cidr, "privateIpGoogleAccess": True, "secondaryIpRanges": ranges}
        return cls._of(config, config.subnet_name, config.network_name, vpc, fields)

    @classmethod
    def of_proxies(cls, config: Config) -> Self:
        vpc = config.network
        fields = {"ipCidrRange": vpc.proxy_cidr, "purpose": "REGIONAL_MANAGED_PROXY", "role": "ACTIVE"}
        name = vpc.proxy_subnet or fit(f"{config.subnet_name}-proxy", 63)
        return cls._of(config, name, config.network_name, vpc, fields)

    @classmethod
    def of_nic(cls, config: Config, nic: Nic) -> Self:
        fields = {"ipCidrRange": nic.cidr, "privateIpGoogleAccess": not nic.source.is_rdma}
        return cls._of(config, nic.subnet, nic.network, nic.source, fields)

    @classmethod
    def _of(cls, config: Config, name: str, network: str, vpc: Vpc, fields: Json) -> Self:
        body = {"name": name, "network": network_path(vpc.project or config.project, network)}
        body |= {} if vpc.existing else {"description": marked_description(config), **fields}
        return cls(name, body, config.region, (f"network/{network}",), vpc.existing, vpc.project)

    def changes(self, cloud: Cloud, seen: Json) -> list[Change]:
        # GKE adds secondary ranges of its own.
        ours = {one["rangeName"] for one in self.body.get("secondaryIpRanges", [])}
        ranges = [one for one in seen.get("secondaryIpRanges", []) if one["rangeName"] in ours]
        found = list(differences(self.body, seen | {"secondaryIpRanges": ranges}))
        cidr = {"ipCidrRange": self.body["ipCidrRange"]}
        grows = IPv4Network(seen["ipCidrRange"]).subnet_of(IPv4Network(cidr["ipCidrRange"]))

        def expand() -> Operation:
            return self.send(cloud, "expand_ip_cidr_range", subnetworks_expand_ip_cidr_range_request_resource=cidr)

        return self.sort(found, {("ipCidrRange",): expand} if grows else {})
