"""What GKE makes in Compute Engine on its own account, and sometimes leaves there."""

import json
import uuid

from hightide.sandbox.google import networks
from hightide.sandbox.google.cloud import Cloud, Resource
from hightide.sandbox.google.errors import precondition
from hightide.sandbox.google.gke import Cluster, Pool
from hightide.sandbox.google.values import Json, dig, digest


def add_firewalls(cloud: Cloud, cluster: Cluster) -> None:
    subnet = cloud.find("subnetwork", cluster.subnetwork)
    assert subnet
    for suffix, source in (("all", cluster.body["clusterIpv4Cidr"]), ("vms", subnet.body["ipCidrRange"])):
        rule = {"name": f"{_stem(cluster)}-{suffix}", "sourceRanges": [source], "allowed": [{"IPProtocol": "all"}]}
        _add_firewall(cloud, cluster, rule).listed = False


def remove_firewalls(cloud: Cloud, cluster: Cluster) -> None:
    for firewall in networks.on(cloud, "firewall", cluster.network):
        if not firewall.listed and firewall.name.startswith(f"{_stem(cluster)}-"):
            cloud.remove(firewall)


def add_leftovers(cloud: Cloud, cluster: Cluster) -> None:
    """The remains of a load balancer. Only the rule's target tag names the cluster."""
    token = digest(cluster.body["id"])
    if "firewall" in cloud.scenario.leftovers:
        rule = {
            "name": f"k8s-{token[:16]}-node-http-hc",
            "description": json.dumps({"kubernetes.io/cluster-id": token[:16]}),
            "sourceRanges": ["130.211.0.0/22", "35.191.0.0/16"],
            "allowed": [{"IPProtocol": "tcp", "ports": ["10256"]}],
        }
        _add_firewall(cloud, cluster, rule)
    if "network_endpoint_group" in cloud.scenario.leftovers:
        owner = {"cluster-uid": str(uuid.UUID(token[:32])), "namespace": "default", "service-name": "web", "port": "80"}
        group = {
            "name": f"k8s1-{token[:8]}-default-web-80-{token[-8:]}",
            "description": json.dumps(owner),
            "network": cluster.network,
            "subnetwork": cluster.subnetwork,
        }
        networks.ENDPOINT_GROUPS.add(cloud, _host(cluster), f"zones/{cluster.body['locations'][0]}", group)


def add_accelerator_networks(cloud: Cloud, pool: Pool) -> None:
    """Make the VPCs of the `auto` profile, which pools of one machine type in one zone share."""
    if not dig(pool.body, "networkConfig.acceleratorNetworkProfile"):
        return
    machine, zone, project = pool.machine, pool.zones[0], pool.project
    stem = f"gke-anp-{pool.cluster.short_id}-{digest([machine.name, zone])[:4]}"
    plain = 2 if machine.tpu else machine.extra_nics - machine.rdma_nics
    names = [f"{stem}-{index}" for index in range(plain)] + [f"{stem}-rdma"] * machine.rdma_nics
    interfaces = [{"network": name, "subnetwork": f"{stem}-sub-{index}"} for index, name in enumerate(names)]
    for index, interface in enumerate(interfaces):
        network = f"projects/{project}/global/networks/{interface['network']}"
        scope = f"regions/{pool.cluster.region}"
        subnet = f"projects/{project}/{scope}/subnetworks/{interface['subnetwork']}"
        if not cloud.find("network", network):
            body: Json = {"name": interface["network"], "autoCreateSubnetworks": False, "mtu": 8896}
            body |= {"networkProfile": f"{zone}-vpc-roce"} if index >= plain else {}
            networks.NETWORKS.add(cloud, project, "global", body).listed = False
        if not cloud.find("subnetwork", subnet):
            body = {"name": interface["subnetwork"], "network": network, "ipCidrRange": f"172.{16 + index}.0.0/16"}
            networks.SUBNETWORKS.add(cloud, project, scope, body).listed = False
        pool.uses |= {network, subnet}
    if interfaces:
        pool.body["networkConfig"]["additionalNodeNetworkConfigs"] = interfaces


def remove_accelerator_networks(cloud: Cloud, pool: Pool) -> None:
    """Remove the VPCs that no other pool uses. Anyone else's resource on one of them stops this."""
    stem = f"/gke-anp-{pool.cluster.short_id}-"
    paths = {path for path in pool.uses if stem in path}
    users = [user for user in cloud.everything() if user.uses & paths and user is not pool and user.path not in paths]
    if any(user.kind == "node_pool" for user in users):
        return
    if users:
        raise precondition(f"A network of node pool {pool.name} is already being used by '{users[0].path}'.")
    for resource in cloud.all("subnetwork") + cloud.all("network"):
        if resource.path in paths:
            cloud.remove(resource)


def _add_firewall(cloud: Cloud, cluster: Cluster, rule: Json) -> Resource:
    target = {"network": cluster.network, "targetTags": [f"{_stem(cluster)}-node"]}
    return networks.FIREWALLS.add(cloud, _host(cluster), "global", rule | target)


def _stem(cluster: Cluster) -> str:
    return f"gke-{cluster.name}-{cluster.short_id}"


def _host(cluster: Cluster) -> str:
    return cluster.network.split("/")[1]
