"""Firewall rules and endpoint groups that GKE leaves behind, which would keep a VPC from being deleted."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass

from hightide.cloud.cloud import Cloud
from hightide.resources.base import Resource
from hightide.resources.cluster import Cluster
from hightide.resources.compute import ComputeResource
from hightide.resources.fields import last_part
from hightide.resources.firewall import Firewall
from hightide.resources.permissions import INSTANCE_ADMIN
from hightide.spec.values import Json

# Each of GKE's names has a hash in it, which a person's `gke-allow-ssh` has not.
_GKES_NAME = re.compile(r"(gke|k8s)-(.+-)?[0-9a-f]{8}|k8s\d-[0-9a-z]{8}-|gkegw\d-")


@dataclass(frozen=True)
class LeftoverFirewall(Firewall):
    search_verbs = "list delete"

    def is_ours(self, cloud: Cloud, seen: Json) -> bool:
        return seen.get("id") == self.body.get("id")


@dataclass(frozen=True)
class LeftoverEndpointGroup(ComputeResource, register=False):
    """Not a registered kind, since hightide never creates, records or labels one."""

    kind = "network_endpoint_group"
    collection = "NetworkEndpointGroups"
    scope = "zone"
    iam_prefix = "compute.networkEndpointGroups"
    admin_role = INSTANCE_ADMIN
    search_verbs = "list delete"

    def is_ours(self, cloud: Cloud, seen: Json) -> bool:
        return seen.get("id") == self.body.get("id")


LEFTOVER_KINDS: tuple[type[Resource], ...] = (LeftoverFirewall, LeftoverEndpointGroup)


def leftovers(cloud: Cloud, our_vpcs: Collection[str], cluster_ids: Collection[str]) -> list[Resource]:
    """GKE's own that are tied to our cluster's id, or that sit on our VPC while no cluster does."""
    clusters = [one.body for one in Cluster.discover(cloud)]
    vacated = set(our_vpcs) - {last_part(one.get("network", "")) for one in clusters}
    gone = [one[:8] for one in set(cluster_ids) - {one.get("id") for one in clusters}]

    def is_leftover(one: Resource) -> bool:
        text = json.dumps([one.name, one.body.get("targetTags"), one.body.get("description")])
        tied = any(re.search(rf'[-"]{re.escape(short)}', text) for short in gone)
        return bool(_GKES_NAME.match(one.name)) and (tied or one.network in vacated)

    return [one for kind in LEFTOVER_KINDS for one in kind.discover(cloud) if is_leftover(one)]
