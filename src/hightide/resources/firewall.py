"""A VPC firewall rule."""

from dataclasses import dataclass
from typing import Self

from hightide.cloud.cloud import Cloud
from hightide.resources.base import Change, marked_description
from hightide.resources.compute import ComputeResource, network_path
from hightide.resources.fields import differences, enum, present
from hightide.spec.config import Config
from hightide.spec.network import FirewallRule
from hightide.spec.values import Json

_LISTS = ("allowed", "denied", "sourceRanges", "destinationRanges", "sourceTags", "targetTags")


def _traffic(entries: list[str]) -> list[Json]:
    parts = [entry.partition(":") for entry in entries]
    return [present(IPProtocol=protocol, ports=ports.split(",") if ports else None) for protocol, _, ports in parts]


@dataclass(frozen=True)
class Firewall(ComputeResource):
    kind = "firewall"
    subject = "network"
    collection = "Firewalls"
    stands_on = ("network",)
    iam_prefix = "compute.firewalls"
    admin_role = "roles/compute.securityAdmin"
    vpc_verbs = "updatePolicy"

    @classmethod
    def of(cls, config: Config, network: str, rule: FirewallRule) -> Self:
        body = present(
            name=rule.name,
            description=marked_description(config),
            network=network_path(config.project, network),
            direction=enum(rule.direction),
            priority=rule.priority,
            allowed=_traffic(rule.allow),
            denied=_traffic(rule.deny),
            sourceRanges=rule.ranges if rule.direction == "ingress" else None,
            destinationRanges=rule.ranges or ["0.0.0.0/0"] if rule.direction == "egress" else None,
            sourceTags=rule.source_tags,
            targetTags=rule.target_tags,
        )
        return cls(rule.name, body, needs=(f"network/{network}",))

    def changes(self, cloud: Cloud, seen: Json) -> list[Change]:
        wanted: Json = {key: [] for key in _LISTS} | self.body
        # Google cannot turn an allowing rule into a denying one.
        mutable = (*_LISTS, "priority") if ("allowed" in seen) == ("allowed" in self.body) else ()
        return self.sort(
            list(differences(wanted, seen)), {mutable: lambda: self.send(cloud, "update", firewall_resource=self.body)}
        )
