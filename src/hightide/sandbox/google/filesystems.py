"""What Filestore and Managed Lustre share: instances with a folder, behind the same REST methods."""

import ipaddress
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from hightide.sandbox.google import constraints, longrunning, networks, places, servicenetworking
from hightide.sandbox.google.api import Call, Service
from hightide.sandbox.google.cloud import Cloud, Resource
from hightide.sandbox.google.collection import path_of
from hightide.sandbox.google.errors import ApiError, aborted, precondition, require
from hightide.sandbox.google.values import Json, check_labels, is_name, last, merged, timestamp

LOCATION = "/{version=v1|v1beta1}/projects/{project}/locations/{location}"


@dataclass(eq=False)
class Instance(Resource):
    """Its `path` starts with its kind, since the two services name their instances alike."""

    folder: Path = Path()
    address: str = ""
    share: str = ""
    peering: str = ""

    @property
    def location(self) -> str:
        return self.path.split("/")[3]

    def contents(self) -> list[str]:
        return sorted(str(path.relative_to(self.folder)) for path in self.folder.rglob("*") if path.is_file())


class _Requests(dict[tuple[str, str], Json]):
    """Operations by kind and request id."""


@dataclass(frozen=True)
class FileService:
    api: Service
    kind: str
    message: str
    metadata: str
    ready: str
    mutable: tuple[str, ...]
    check: Callable[[Instance, Instance | None], None]  # Takes the instance, and what it was before an update.
    connect: Callable[[Cloud, Instance], None]
    release: Callable[[Cloud, Instance], None] = lambda _, instance: None

    def serve(self) -> None:
        route, many, may = self.api.route, LOCATION + "/instances", f"{self.api.name}.instances"
        route("POST", many, f"{may}.create", "Instance")(self._create)
        route("GET", many, f"{may}.list")(self._list)
        route("GET", many + "/{name}", f"{may}.get")(lambda call: self._find(call).body)
        route("PATCH", many + "/{name}", f"{may}.update", "Instance")(self._patch)
        route("DELETE", many + "/{name}", f"{may}.delete")(self._delete)
        route("GET", LOCATION + "/operations", f"{self.api.name}.operations.list")(self._list_operations)
        route("GET", LOCATION + "/operations/{name}", f"{self.api.name}.operations.get")(self._get_operation)

    def _create(self, call: Call) -> Json:
        cloud, name = call.cloud, call.query.get("instanceId", "")
        requests, request = cloud.state(_Requests), (self.kind, call.query.get("requestId", ""))
        if request[1] and request in requests:
            return requests[request]
        require(is_name(name), f"The instance id '{name}' must be a lowercase DNS label.")
        path = f"{_parent(call)}/instances/{name}"
        if cloud.find(self.kind, f"{self.kind}:{path}"):
            raise ApiError(409, f"Resource '{path}' already exists")
        constraints.enforce_location(cloud, call["location"])
        check_labels(call.body.get("labels", {}))
        instance = _new(self.kind, path, call.body | {"state": "CREATING"})
        self.check(instance, None)
        self.connect(cloud, instance)
        instance.folder = cloud.volume(cloud.add(instance))
        requests[request] = self._operate(call, instance, "create", instance.body)
        return requests[request]

    def _list(self, call: Call) -> Json:
        return call.page("instances", (i.body for i in call.cloud.all(self.kind, f"{self.kind}:{_under(call)}")))

    def _patch(self, call: Call) -> Json:
        instance = self._idle(call)
        mask = re.sub(r"_(.)", lambda match: match[1].upper(), call.query.get("updateMask", "")).split(",")
        require(set(mask) <= set(self.mutable), f"The update mask may name only {', '.join(self.mutable)}.")
        body = {key: value for key, value in instance.body.items() if key not in mask}
        body = merged(body, {key: call.body.get(key) for key in mask})
        check_labels(body.get("labels", {}))
        self.check(replace(instance, body=body), instance)
        return self._operate(call, instance, "update", body)

    def _delete(self, call: Call) -> Json:
        instance = self._idle(call)
        if instance.body.get("deletionProtectionEnabled"):
            raise precondition(f"Instance {instance.name} is protected from deletion.")
        instance.body["state"] = "DELETING"
        return self._operate(call, instance, "delete", instance.body)

    def _operate(self, call: Call, instance: Instance, verb: str, body: Json) -> Json:
        async def work() -> Json:
            await call.cloud.work(self.kind, verb)
            instance.busy = False
            if verb == "delete":
                call.cloud.remove(instance)
                self.release(call.cloud, instance)
                return longrunning.EMPTY
            instance.body = body | {"state": self.ready}
            return longrunning.typed(self.message, instance.body)

        instance.busy = True
        metadata = {"target": instance.body["name"], "verb": verb, "apiVersion": call["version"]}
        return longrunning.begin(
            call.cloud, self.api.name, _parent(call), work, longrunning.typed(self.metadata, metadata)
        )

    def _find(self, call: Call) -> Instance:
        path = f"{_parent(call)}/instances/{call['name']}"
        instance = call.cloud.find(self.kind, f"{self.kind}:{path}")
        if not isinstance(instance, Instance):
            raise ApiError(404, f"Resource '{path}' was not found")
        return instance

    def _idle(self, call: Call) -> Instance:
        instance = self._find(call)
        if instance.busy:
            raise aborted(f"Unable to queue the operation: another is running on instance {instance.name}.")
        return instance

    def _list_operations(self, call: Call) -> Json:
        return call.page("operations", longrunning.under(call.cloud, self.api.name, _under(call)))

    def _get_operation(self, call: Call) -> Json:
        return longrunning.get(call, self.api.name, f"{_parent(call)}/operations/{call['name']}")


def join(cloud: Cloud, instance: Instance, reference: str) -> Resource:
    network = cloud.find("network", path_of(cloud, reference, f"projects/{instance.project}/global/networks"))
    if network is None or network.busy:
        raise ApiError(400, f"The network '{reference}' does not exist.")
    require(not networks.rdma_zone(network), f"The profile of network '{network.name}' does not allow peering.")
    instance.uses.add(network.path)
    return network


def take_private_range(cloud: Cloud, instance: Instance, network: Resource, prefix: int) -> ipaddress.IPv4Network:
    """Give the instance a block of the ranges behind the network's private connection."""
    peering = servicenetworking.connection(cloud, network.path)
    if peering is None:
        raise precondition(f"The network '{network.name}' has no private services access connection.")
    taken = [ipaddress.IPv4Address(user.address) for user in cloud.users(peering) if isinstance(user, Instance)]
    for address in servicenetworking.ranges(cloud, peering):
        whole = ipaddress.IPv4Network(networks.ranges_of(address)[0])
        for block in whole.subnets(new_prefix=prefix) if whole.prefixlen <= prefix else ():
            if not any(host in block for host in taken):
                instance.address, instance.peering = str(block[2]), peering.path
                instance.uses.add(peering.path)
                return block
    raise precondition(f"The allocated ranges of network '{network.name}' have no free /{prefix} block.")


def add_existing(cloud: Cloud, kind: str, path: str, network: str, given: Json) -> Instance | None:
    """A ready instance that someone else made, reachable from any network. None if it is there already."""
    if cloud.find(kind, f"{kind}:{path}"):
        return None
    address = f"172.31.{len(cloud.all('filestore') + cloud.all('lustre'))}.2"
    if kind == "lustre":
        share = given.get("filesystem", "lustre")
        body = {"state": "ACTIVE", "filesystem": share, "network": network, "mountPoint": f"{address}@tcp:/{share}"}
        body |= {"capacityGib": "18000", "perUnitStorageThroughput": "1000"}
    else:
        shares = given.get("fileShares", [{"name": "share", "capacityGb": "2560"}])
        share, reach = shares[0]["name"], {"network": last(network), "modes": ["MODE_IPV4"], "ipAddresses": [address]}
        body = {"state": "READY", "tier": "BASIC_SSD", "fileShares": shares, "networks": [reach]}
    instance = cloud.add(_new(kind, path, body | given))
    instance.address, instance.share, instance.folder = address, share, cloud.volume(instance)
    return instance


def _new(kind: str, path: str, body: Json) -> Instance:
    body = merged(body, {"name": path, "createTime": timestamp()})
    return Instance(kind, last(path), f"{kind}:{path}", path.split("/")[1], body)


def _parent(call: Call) -> str:
    require(places.exists(call["location"]), f"Location '{call['location']}' does not exist.")
    return f"projects/{call.project}/locations/{call['location']}"


def _under(call: Call) -> str:
    return f"projects/{call.project}/" if call["location"] == "-" else f"{_parent(call)}/"
