"""The VPCs of a configuration, and all that belongs to them."""

from collections.abc import Iterator

from hightide.resources.address import Address
from hightide.resources.base import Resource
from hightide.resources.firewall import Firewall
from hightide.resources.kubernetes_object import KubernetesObject, manifest
from hightide.resources.network import Network
from hightide.resources.network_software import network_software
from hightide.resources.peering import Peering
from hightide.resources.router import Router
from hightide.resources.subnetwork import Subnetwork
from hightide.spec.config import Config, fit
from hightide.spec.network import FirewallRule, Nic, Vpc
from hightide.spec.values import Json

_API = "networking.gke.io"


def cluster_vpc(config: Config) -> Iterator[Resource]:
    vpc, name = config.network, config.network_name
    yield Network.of(config, name, vpc)
    yield Subnetwork.of_cluster(config)
    if vpc.proxy_cidr:
        yield Subnetwork.of_proxies(config)
    yield from _firewall(config, name, vpc, list(filter(None, [vpc.cidr, vpc.pods_cidr, vpc.proxy_cidr])))
    if vpc.nat and not vpc.existing:
        yield Router.of(config, name)
    if (access := config.service_access) and not access.existing:
        address = Address.of(config, access)
        yield from (address, Peering.of(address))
        if any(volume.kind == "lustre" for volume in config.storage):
            rule = FirewallRule(name=fit(f"{name}-lustre", 63), ranges=[access.cidr], allow=["tcp:988"])
            yield Firewall.of(config, name, rule)


def extra_vpcs(config: Config) -> Iterator[Resource]:
    """Yield the VPCs of the pools' extra NICs, and what the cluster needs so that pods can use those NICs."""
    for nic in config.nics:
        source = nic.source
        yield Network.of(config, nic.network, source)
        if not source.is_metal:
            yield Subnetwork.of_nic(config, nic)
        if not source.is_rdma:
            yield from _firewall(config, nic.network, source, [nic.cidr or ""], source.count > 1)
        if source.nat and not source.existing:
            yield Router.of(config, nic.network)
        if source.pod_networks:
            yield from _pod_network(config, nic)
    yield from network_software(config)


def _firewall(
    config: Config, network: str, vpc: Vpc, ranges: list[str], one_of_several: bool = False
) -> list[Firewall]:
    if vpc.firewall is None and not vpc.existing:
        internal = FirewallRule(name=fit(f"{network}-internal", 63), ranges=ranges, allow=["tcp", "udp", "icmp"])
        return [Firewall.of(config, network, internal)]
    ending = "-" + network.rsplit("-", 1)[-1] if one_of_several else ""
    rules = [rule.model_copy(update={"name": fit(rule.name + ending, 63)}) for rule in vpc.firewall or []]
    return [Firewall.of(config, network, rule) for rule in rules]


def _pod_network(config: Config, nic: Nic) -> Iterator[Resource]:
    name = nic.kubernetes_name
    device = {"vpc": nic.network, "vpcSubnet": nic.subnet, "deviceMode": "RDMA" if nic.source.is_rdma else "NetDevice"}
    parameters = KubernetesObject.of(
        config,
        manifest(f"{_API}/v1", "GKENetworkParamSet", name, spec=device),
        f"network/{nic.network}",
        f"subnetwork/{nic.subnet}",
    )
    spec = {"type": "Device", "parametersRef": {"group": _API, "kind": "GKENetworkParamSet", "name": name}}
    yield from (
        parameters,
        KubernetesObject.of(config, manifest(f"{_API}/v1", "Network", name, spec=spec), parameters.key),
    )


def rdma_interfaces(config: Config) -> Json:
    """For each RDMA VPC, its NICs as Slurm and VM modules take them, and as GKE's do."""
    outputs: Json = {}
    for nic in config.nics:
        if not nic.source.is_rdma:
            continue
        project = nic.source.project or config.project
        link = (
            f"https://www.googleapis.com/compute/v1/projects/{project}/regions/{config.region}/subnetworks/{nic.subnet}"
        )
        common: Json = {
            "nic_type": "IRDMA" if nic.source.is_falcon else "MRDMA",
            "network_ip": None,
            "stack_type": "IPV6_ONLY" if nic.source.is_metal else None,
            "queue_count": None,
            "access_config": [],
            "ipv6_access_config": [],
            "alias_ip_range": [],
        }
        lists = outputs.setdefault(nic.network, {"subnetwork_interfaces": [], "subnetwork_interfaces_gke": []})
        lists["subnetwork_interfaces"] += [{"network": None, "subnetwork": link, "subnetwork_project": None, **common}]
        for_gke = {"network": nic.network, "subnetwork": nic.subnet, "subnetwork_project": project, **common}
        lists["subnetwork_interfaces_gke"].append(for_gke)
    return outputs
