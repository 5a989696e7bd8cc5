"""A GKE cluster that someone else manages. hightide is a guest there, and only reads it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn, Self

from hightide.cloud.cloud import Cloud
from hightide.cloud.errors import Busy, CloudError, Refused
from hightide.resources.base import GUEST_LABEL, OWNER_LABEL
from hightide.resources.cluster import Cluster
from hightide.resources.fields import at, last_part, present
from hightide.resources.node_pool import NodePool, resource_labels
from hightide.resources.permissions import Need, needs_of
from hightide.spec.config import Config
from hightide.spec.values import Json, region_of


@dataclass(frozen=True)
class ExistingCluster(Cluster):
    """The body holds what the configuration says of the cluster's network, if anything."""

    says_zonal: bool = False
    """The configuration has `cluster.zonal`, which cannot stand beside `cluster.location`."""

    @classmethod
    def named_by(cls, config: Config) -> Self:
        vpc = config.network
        body = present(name=config.cluster_name, network=vpc.name, subnetwork=vpc.subnet, hostProject=vpc.project)
        return cls(config.cluster_name, body, config.location, attached=True, says_zonal=config.cluster.zonal)

    def permissions(self, is_absent: bool) -> Iterator[Need]:
        yield from needs_of(self.iam_prefix, "get list", "roles/container.clusterViewer")

    def create(self, cloud: Cloud) -> NoReturn:
        raise Refused("hightide never creates a cluster that is marked `existing`")

    def delete(self, cloud: Cloud, seen: Json) -> NoReturn:
        raise Refused("hightide never deletes a cluster that is marked `existing`")

    def why_missing(self, cloud: Cloud) -> str:
        with suppress(CloudError):
            if place := self.place_among(self.discover(cloud)):
                return self.why_elsewhere(place)
        return super().why_missing(cloud)

    def place_among(self, clusters: Iterable[Cluster]) -> str | None:
        """Return where a cluster of this name is. Of several, one in the configured region comes first."""
        places = [one.location for one in clusters if one.name == self.name]
        return min(places, key=lambda place: (_region(place) != _region(self.location), place), default=None)

    def why_elsewhere(self, place: str) -> str:
        """Say which keys to change so that the configuration finds the cluster at this place."""
        reason = f"the cluster is in {place}; set `cluster.location: {place}`"
        reason += " in place of `cluster.zonal`" * self.says_zonal + f" (in a blueprint, `region: {place}`)"
        if _region(place) != _region(self.location):
            reason += f". Its nodes can run only in {_region(place)}, so set `zone` to a zone there"
        return reason

    def why_unusable(self, cloud: Cloud, seen: Json) -> str | None:
        if was_created_for(cloud, seen):
            return CREATED_HERE
        for key in (key for key in ("network", "subnetwork") if key in self.body):
            path = at(seen, f"networkConfig.{key}", "")
            host, wanted = path.partition("/")[2].partition("/")[0], self.body.get("hostProject", cloud.project)
            if (host, last_part(path)) != (wanted, self.body[key]):
                return f"its {key} is {last_part(path)} in {host}, not {self.body[key]} in {wanted}; correct `network`"
        return None

    def confirm(self, cloud: Cloud) -> str:
        if self.is_busy(seen := self.observe(cloud) or {}):
            raise Busy(f"it is {seen['status']}")
        return ""

    def has_guest(self, cloud: Cloud, seen: Json) -> bool:
        """Return whether we have anything in it. Between pools, that is told by the service account of our pods."""
        if guest_pools(cloud, self, seen):
            return True
        if self.is_busy(seen):
            return False
        # Its owner may have re-created it, with another endpoint.
        cloud.forget_cluster()
        return bool(cloud.kubernetes.items("v1", "ServiceAccount", labelSelector=f"{OWNER_LABEL}={cloud.mark}"))


CREATED_HERE = (
    "hightide created the cluster for this configuration, so it cannot be `existing` here. "
    "Remove `existing`, or give the configuration another `name` to add pools as a guest"
)


def _region(location: str) -> str:
    return region_of(location) if location.count("-") > 1 else location


def was_created_for(cloud: Cloud, seen: Json) -> bool:
    """The description counts too: with the label removed by hand, the cluster's network would still be ours."""
    is_described = f"{OWNER_LABEL}={cloud.mark}" in seen.get("description", "").split()
    return is_described or at(seen, "resourceLabels", {}).get(OWNER_LABEL) == cloud.mark


def guest_of(pool: Json) -> str:
    """Return the name of the configuration that added a node pool as a guest, if one did."""
    return resource_labels(pool).get(GUEST_LABEL, "")


def guest_pools(cloud: Cloud, cluster: Cluster, seen: Json) -> list[NodePool]:
    """List the node pools that we have added to a cluster as a guest."""
    return [pool for pool in cluster.pools(cloud, seen) if guest_of(pool.body) and pool.is_ours(cloud, pool.body)]


def read_our_cluster(cloud: Cloud, config: Config) -> Json | None:
    """Return the configuration's cluster if it is ours or, for an existing one, if we have anything in it."""
    cluster = ExistingCluster.named_by(config)
    if (seen := cluster.observe(cloud)) is None:
        return None
    return seen if (cluster.has_guest if config.cluster.existing else cluster.is_ours)(cloud, seen) else None
