"""What Compute Engine's kinds have in common."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from hightide.cloud import apis, operations
from hightide.cloud.cloud import Cloud
from hightide.cloud.operations import Operation
from hightide.resources.base import Resource
from hightide.resources.fields import last_part
from hightide.resources.permissions import NETWORK_ADMIN, Need, needs_of
from hightide.spec.values import Json


def network_path(project: str, name: str) -> str:
    return f"projects/{project}/global/networks/{name}"


@dataclass(frozen=True)
class ComputeResource(Resource):
    collection: ClassVar[str]
    scope: ClassVar[Literal["region", "zone"] | None] = None
    vpc_verbs: ClassVar[str] = ""
    """The `compute.networks` permissions that it needs on its VPC."""
    services = ("compute",)
    admin_role = NETWORK_ADMIN

    host_project: str | None = None
    """Where a Shared VPC's network and subnets are."""

    @property
    def network(self) -> str | None:
        return last_part(self.body["network"]) if "network" in self.body else None

    def permissions(self, is_absent: bool) -> Iterator[Need]:
        yield from super().permissions(is_absent)
        yield Need(f"compute.{self.scope or 'global'}Operations.get", NETWORK_ADMIN)
        yield from needs_of("compute.networks", self.vpc_verbs, NETWORK_ADMIN)

    @classmethod
    def discover(cls, cloud: Cloud) -> list[Self]:
        # Through the JSON API, so that a teardown need not import Compute's client (2 s) before it deletes the pools.
        name = cls.collection.removeprefix("Global")
        field, scope = name[0].lower() + name[1:], "aggregated" if cls.scope else "global"
        pages = cloud.google.http_pages("compute", f"compute/v1/projects/{cloud.project}/{scope}/{field}")
        if cls.scope is None:
            return [cls(one["name"], one) for page in pages for one in page.get("items", [])]
        places = [(place, listed) for page in pages for place, listed in page.get("items", {}).items()]
        return [cls(one["name"], one, last_part(place)) for place, listed in places for one in listed.get(field, [])]

    def observe(self, cloud: Cloud) -> Json | None:
        return cloud.google.find(apis.compute(self.collection), "get", **self._place(cloud), **{self.kind: self.name})

    def create(self, cloud: Cloud) -> Operation | None:
        return self._start(cloud, "insert", **{f"{self.kind}_resource": self.body})

    def delete(self, cloud: Cloud, seen: Json) -> Operation | None:
        return self.send(cloud, "delete")

    def patch(self, cloud: Cloud, fields: Json) -> Operation:
        return self.send(cloud, "patch", **{f"{self.kind}_resource": fields})

    def send(self, cloud: Cloud, method: str, **request: Any) -> Operation:
        return self._start(cloud, method, **{self.kind: self.name}, **request)

    def _start(self, cloud: Cloud, method: str, **request: Any) -> Operation:
        started = cloud.google.write(apis.compute(self.collection), f"{method}_unary", **self._place(cloud), **request)
        return operations.of_compute(cloud, started)

    def _place(self, cloud: Cloud) -> Json:
        return {"project": self.host_project or cloud.project} | ({self.scope: self.location} if self.scope else {})
