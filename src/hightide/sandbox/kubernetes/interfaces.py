"""GKE's multi-network pods: each `Network` that a pod names must be a NIC of its node that no other pod holds."""

import json

from hightide.sandbox.kubernetes.api import Api, Json
from hightide.sandbox.kubernetes.dra import extra_nics, runs_dranet
from hightide.sandbox.kubernetes.pods import Pod
from hightide.sandbox.kubernetes.pools import Node

INTERFACES, DEFAULT_INTERFACE = "networking.gke.io/interfaces", "networking.gke.io/default-interface"
NETWORKING = "/apis/networking.gke.io/v1"


class Refusal(Exception):
    """Why a pod cannot have the interfaces that it names."""


class Interfaces:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._holders: dict[tuple[str, str], Pod] = {}  # by node and subnet

    async def attach(self, pod: Pod, node: Node) -> str | None:
        """Give the pod all the NICs that it names, or none and say why."""
        try:
            subnets = {name: await self._subnet(name, node) for name in _networks_of(pod, node)}
        except Refusal as refusal:
            return str(refusal)
        wanted = {(node.name, subnet): name for name, subnet in subnets.items() if subnet}
        for nic in wanted.keys() & self._holders.keys():
            return f"Insufficient networking.gke.io.networks/{wanted[nic]}.IP: pod {self._holders[nic].name} has it"
        self._holders |= dict.fromkeys(wanted, pod)
        return None

    def release(self, pod: Pod) -> None:
        self._holders = {nic: holder for nic, holder in self._holders.items() if holder is not pod}

    async def _subnet(self, name: str, node: Node) -> str | None:
        """Return the subnet of the NIC that a `Device` network moves into the pod. Other types share their NIC."""
        if not (network := await self._api.get(f"{NETWORKING}/networks/{name}")):
            raise Refusal(f'the Network "{name}" does not exist')
        reference = network.get("spec", {}).get("parametersRef", {}).get("name")
        parameters: Json = (await self._api.get(f"{NETWORKING}/gkenetworkparamsets/{reference}")).get("spec", {})
        if not parameters:
            raise Refusal(f'the Network "{name}" is not ready: it has no GKENetworkParamSet')
        is_device, nic = network["spec"].get("type") == "Device", (parameters.get("vpc"), parameters.get("vpcSubnet"))
        if is_device and nic not in extra_nics(node.pool):
            raise Refusal(f"Insufficient networking.gke.io.networks/{name}.IP: {node.name} has no NIC on {nic[1]}")
        return nic[1] if is_device else None


def _networks_of(pod: Pod, node: Node) -> list[str]:
    """Return the networks that the pod names, besides the default one."""
    if INTERFACES not in pod.annotations:
        return []
    try:
        pairs = [(str(one["interfaceName"]), str(one["network"])) for one in json.loads(pod.annotations[INTERFACES])]
    except (ValueError, TypeError, KeyError):
        raise Refusal(f"{INTERFACES} must be a JSON list, each entry with an interfaceName and a network") from None
    named = dict(pairs)
    if len(set(named.values())) < len(pairs):
        raise Refusal(f"{INTERFACES} names an interface or a network twice")
    if pod.annotations.get(DEFAULT_INTERFACE) not in named:
        raise Refusal(f"{DEFAULT_INTERFACE} must name one of the pod's interfaces")
    others = [name for name in named.values() if name != "default"]
    if others and pod.spec.get("hostNetwork"):
        raise Refusal(f"a pod with hostNetwork cannot have {INTERFACES}")
    if others and runs_dranet(node.pool):
        raise Refusal(f"{node.name} gives out its NICs through DRA, so pods must claim them")
    return others
