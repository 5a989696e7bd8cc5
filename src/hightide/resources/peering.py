"""A VPC's private connection to Google's services. It has no field for a mark: it is ours if all its ranges are."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from hightide.cloud import operations
from hightide.cloud.cloud import Cloud
from hightide.cloud.google import or_none
from hightide.cloud.operations import Operation
from hightide.resources.address import Address
from hightide.resources.base import Change, Resource
from hightide.resources.compute import network_path
from hightide.resources.fields import differences
from hightide.resources.network import Network
from hightide.resources.permissions import Need, needs_of
from hightide.spec.values import Json

_SERVICE = "servicenetworking"
_CONNECTIONS = "v1/services/servicenetworking.googleapis.com/connections"
_PEERING = "servicenetworking-googleapis-com"


@dataclass(frozen=True)
class Peering(Resource):
    """Named after its VPC, which has at most one."""

    kind = "peering"
    subject = "network"
    stands_on = ("network", "address")
    is_listed = False
    services = (_SERVICE,)
    iam_prefix = "servicenetworking.services"
    admin_role = "roles/servicenetworking.networksAdmin"

    @classmethod
    def of(cls, address: Address) -> Self:
        body = {"network": address.body["network"], "reservedPeeringRanges": [address.name]}
        return cls(address.network or "", body, needs=(address.key,))

    @property
    def network(self) -> str:
        return self.name

    def permissions(self, is_absent: bool) -> Iterator[Need]:
        yield from needs_of(self.iam_prefix, "addPeering get deleteConnection", self.admin_role)
        yield Need("servicenetworking.operations.get", self.admin_role)

    def observe(self, cloud: Cloud) -> Json | None:
        # Asking the VPC first spares projects without this API, or this VPC, a misleading 403.
        vpc = Network(self.name).observe(cloud) or {}
        if not any(peering["name"] == _PEERING for peering in vpc.get("peerings", [])):
            return None
        listed = cloud.google.http_read(_SERVICE, "GET", _CONNECTIONS, network=self._vpc(cloud))
        return next(iter(listed.get("connections", [])), None)

    def is_ours(self, cloud: Cloud, seen: Json) -> bool:
        ranges = [Address(name) for name in seen.get("reservedPeeringRanges", [])]
        return bool(ranges) and all(one.is_ours(cloud, one.observe(cloud) or {}) for one in ranges)

    def changes(self, cloud: Cloud, seen: Json) -> list[Change]:
        return self.sort(list(differences({"reservedPeeringRanges": self.body["reservedPeeringRanges"]}, seen)), {})

    def create(self, cloud: Cloud) -> Operation:
        return self._start(cloud, _CONNECTIONS, self.body | {"network": self._vpc(cloud)})

    def delete(self, cloud: Cloud, seen: Json) -> Operation:
        return self._start(cloud, f"{_CONNECTIONS}/{_PEERING}", {"consumerNetwork": self._vpc(cloud)})

    def _vpc(self, cloud: Cloud) -> str:
        return network_path(cloud.project_number, self.name)

    def _start(self, cloud: Cloud, path: str, body: Json) -> Operation:
        name = cloud.google.http_write(_SERVICE, "POST", path, body)["name"]
        return operations.long_running(lambda: or_none(lambda: cloud.google.http_read(_SERVICE, "GET", f"v1/{name}")))
