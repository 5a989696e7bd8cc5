"""Compute Engine's read methods for reservations, their blocks and future reservations."""

import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial

from hightide.sandbox.google import capacity
from hightide.sandbox.google.api import Call, Service
from hightide.sandbox.google.capacity import Capacity
from hightide.sandbox.google.cloud import number_of
from hightide.sandbox.google.collection import PROJECT, SCOPES, aggregated, listing, missing, parent
from hightide.sandbox.google.errors import ApiError
from hightide.sandbox.google.values import COMPUTE, Json, region_of, timestamp

_FAMILIES = {"ct4p": "POD_SLICE_CT4P", "ct5p": "POD_SLICE_CT5P", "tpu7x": "POD_SLICE_TPU7X"}
_MAINTENANCE_WINDOW = 4 * 3600
Reader = Callable[[Call, str], list[Json]]


def serve(api: Service) -> None:
    zone = f"{PROJECT}/{SCOPES['zones']}"
    blocks = zone + "/reservations/{reservation}/reservationBlocks"
    _serve(api, zone + "/reservations", _reservations)
    _serve(api, zone + "/futureReservations", _futures)
    _serve(api, zone.replace("/v1/", "/beta/") + "/reservations", partial(_reservations, beta=True), aggregates=False)
    _serve(api, zone.replace("/v1/", "/beta/") + "/futureReservations", partial(_futures, beta=True), aggregates=False)
    _serve(api, blocks, _blocks, aggregates=False)
    _serve(api, blocks + "/{block}/reservationSubBlocks", _sub_blocks, aggregates=False)


def _serve(api: Service, route: str, read: Reader, aggregates: bool = True) -> None:
    name = route.rpartition("/")[2]
    kind, nested = f"compute#{name[:-1]}", name.endswith("Blocks")

    @api.route("GET", route + "/{name}", f"compute.{name}.get")
    def get(call: Call) -> Json:
        for body in read(call, parent(call)):
            if body["name"] == call["name"]:
                return {"resource": body} if nested else body
        raise missing(f"{parent(call)}/{name}/{call['name']}")

    @api.route("GET", route, f"compute.{name}.list")
    def list_all(call: Call) -> Json:
        return listing(call, kind, read(call, parent(call)))

    if aggregates:

        @api.route("GET", f"{PROJECT}/aggregated/{name}", f"compute.{name}.list")
        def aggregate(call: Call) -> Json:
            return aggregated(call, kind, name, read(call, f"projects/{call.project}"))


def _readable(call: Call, under: str, name: str | None) -> list[Capacity]:
    found = [c for c in capacity.in_project(call.cloud, call.project) if c.path.startswith(f"{under}/")]
    for each in found:
        if each.spec.unreadable and name in (None, each.spec.name, each.spec.future_name):
            raise ApiError(403, f"Required 'compute.reservations.{'get' if name else 'list'}' permission for '{under}'")
    return found


def _reservations(call: Call, under: str, beta: bool = False) -> list[Json]:
    return [_reservation(each, beta) for each in _readable(call, under, call.params.get("name")) if each.exists]


def _futures(call: Call, under: str, beta: bool = False) -> list[Json]:
    found = _readable(call, under, call.params.get("name"))
    return [_future(each, beta) for each in found if each.spec.future and not each.spec.gone]


def _owner(call: Call, under: str) -> Capacity:
    for each in _readable(call, under, call["reservation"]):
        if each.exists and each.spec.name == call["reservation"]:
            return each
    raise missing(f"{under}/reservations/{call['reservation']}")


def _blocks(call: Call, under: str) -> list[Json]:
    owner = _owner(call, under)
    return [_block(owner, name) for name in {sub_block.block for sub_block in owner.sub_blocks()} if owner.has_begun]


def _sub_blocks(call: Call, under: str) -> list[Json]:
    owner, block = _owner(call, under), call["block"]
    if not (owner.has_begun and owner.sub_blocks(block)):
        raise missing(f"{owner.path}/reservationBlocks/{block}")
    return [_sub_block(owner, block, sub_block.name) for sub_block in owner.sub_blocks(block)]


def _head(owner: Capacity, kind: str, path: str) -> Json:
    zone = f"{COMPUTE}projects/{owner.project}/zones/{owner.spec.zone}"
    name = path.rpartition("/")[2]
    return {"kind": f"compute#{kind}", "id": number_of(path), "name": name, "selfLink": COMPUTE + path, "zone": zone}


def _reservation(each: Capacity, beta: bool) -> Json:
    body = _head(each, "reservation", each.path) | {
        "status": "READY",
        "specificReservationRequired": each.spec.specific,
        "shareSettings": _sharing(each),
    }
    if info := _maintenance(each):
        body["resourceStatus"] = {"reservationMaintenance": info}
    if each.spec.end:
        body["deleteAtTime"] = timestamp(each.spec.end.timestamp())
    if each.spec.sub_blocks:
        body["deploymentType"] = "DENSE"
    if each.spec.policy:
        region = f"{COMPUTE}projects/{each.project}/regions/{region_of(each.spec.zone or '')}"
        body["resourcePolicies"] = {"policy": f"{region}/resourcePolicies/{each.spec.policy}"}
    if each.machine.tpu:
        return body | {
            "aggregateReservation": _aggregate(each, each.delivered) | {"inUseResources": _chips(each, each.used(), {})}
        }
    counts = {
        "count": each.spec.hosts if each.has_begun else 0,
        "assuredCount": each.delivered,
        "inUseCount": each.used(),
    }
    specific = {key: str(count) for key, count in counts.items()}
    return body | {"specificReservation": specific | {"instanceProperties": _properties(each, beta)}}


def _maintenance(each: Capacity, block: str = "", name: str = "") -> Json:
    """The next maintenance of a reservation or of a part of it. Each level repeats what is announced below it."""
    parts = [sub_block.name for sub_block in each.sub_blocks(block, name)] or [""]
    periods = [
        (event.at.timestamp(), event.at.timestamp() + event.delay + (event.seconds or _MAINTENANCE_WINDOW))
        for event in each.cloud.scenario.maintenance
        if event.at and fnmatchcase(each.spec.name, event.reservation)
        if any(fnmatchcase(part, event.sub_block) for part in parts)
    ]
    if not (periods := [(start, end) for start, end in periods if time.time() < end]):
        return {}
    start = min(periods)[0]
    is_pending = time.time() < start
    return {
        "schedulingType": "GROUPED",
        "maintenancePendingCount" if is_pending else "maintenanceOngoingCount": each.size(block, name),
        "upcomingGroupMaintenance": {
            "type": "SCHEDULED",
            "maintenanceStatus": "PENDING" if is_pending else "ONGOING",
            "canReschedule": is_pending,
            "windowStartTime": timestamp(start),
            "windowEndTime": timestamp(start + _MAINTENANCE_WINDOW),
        },
    }


def _sharing(each: Capacity) -> Json:
    users = {number: {"projectId": number} for number in map(number_of, each.shared_with)}
    return {"shareType": "SPECIFIC_PROJECTS", "projectMap": users} if users else {"shareType": "LOCAL"}


def _future(each: Capacity, beta: bool) -> Json:
    spec, hosts = each.spec, each.spec.hosts or 0
    path = f"projects/{each.project}/zones/{spec.zone}/futureReservations/{spec.future_name or spec.name}"
    started = spec.start is None or time.time() >= spec.start.timestamp()
    usual = "FULFILLED" if each.delivered == hosts else "PROVISIONING" if started else "PROCURING"
    status: Json = {"procurementStatus": spec.procurement_status or usual, "fulfilledCount": str(each.delivered)}
    if each.exists:
        status["autoCreatedReservations"] = [COMPUTE + each.path]
    times = {"startTime": spec.start, "endTime": spec.end}
    body = _head(each, "futureReservation", path) | {
        "reservationMode": "CALENDAR",
        "reservationName": spec.name,
        "planningStatus": "SUBMITTED",
        "shareSettings": _sharing(each),
        "specificReservationRequired": spec.specific,
        "autoDeleteAutoCreatedReservations": True,
        "timeWindow": {key: timestamp(moment.timestamp()) for key, moment in times.items() if moment},
        "status": status,
    }
    if each.machine.tpu:
        return body | {"aggregateReservation": _aggregate(each, hosts)}
    return body | {"specificSkuProperties": {"totalCount": str(hosts), "instanceProperties": _properties(each, beta)}}


def _aggregate(each: Capacity, hosts: int) -> Json:
    family = _FAMILIES.get(each.machine.family, f"LITE_POD_SLICE_{each.machine.family.upper()}")
    return {
        "vmFamily": f"VM_FAMILY_CLOUD_TPU_{family}",
        "reservedResources": _chips(each, hosts, each.spec.other_chips),
    }


def _chips(each: Capacity, hosts: int, others: dict[str, int]) -> list[Json]:
    assert each.machine.tpu
    types = f"projects/{number_of(each.project)}/zones/{each.spec.zone}/acceleratorTypes"
    chips = others | {each.machine.family: hosts * each.machine.tpu.chips}
    return [
        {"accelerator": {"acceleratorType": f"{types}/{family}", "acceleratorCount": count}}
        for family, count in chips.items()
    ]


def _properties(each: Capacity, beta: bool) -> Json:
    properties: Json = {"machineType": each.spec.machine_type}
    if beta and each.spec.periodic_maintenance:
        properties["maintenanceInterval"] = "PERIODIC"
    if each.gpus:
        properties["guestAccelerators"] = [{"acceleratorType": each.gpus[0], "acceleratorCount": each.gpus[1]}]
    if each.local_ssds:
        properties["localSsds"] = [{"diskSizeGb": "375", "interface": "NVME"}] * each.local_ssds
    return properties


def _block(owner: Capacity, name: str) -> Json:
    members = owner.sub_blocks(name)
    degraded = sum(owner.broken(name, member.name) > 0 for member in members)
    return _head(owner, "reservationBlock", f"{owner.path}/reservationBlocks/{name}") | {
        "status": "READY",
        "count": owner.size(name),
        "inUseCount": owner.used(name),
        "reservationSubBlockCount": len(members),
        "reservationMaintenance": _maintenance(owner, name),
        "healthInfo": {
            "healthStatus": "DEGRADED" if degraded else "HEALTHY",
            "healthySubBlockCount": len(members) - degraded,
            "degradedSubBlockCount": degraded,
        },
    }


def _sub_block(owner: Capacity, block: str, name: str) -> Json:
    size, broken = owner.size(block, name), owner.broken(block, name)
    return _head(
        owner, "reservationSubBlock", f"{owner.path}/reservationBlocks/{block}/reservationSubBlocks/{name}"
    ) | {
        "status": "READY",
        "count": size,
        "inUseCount": owner.used(block, name),
        "reservationSubBlockMaintenance": _maintenance(owner, block, name),
        "healthInfo": {
            "healthStatus": "DEGRADED" if broken else "HEALTHY",
            "healthyHostCount": max(size - broken, 0),
            "degradedHostCount": broken,
        },
    }
