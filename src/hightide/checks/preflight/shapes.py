"""Whether a reservation's machines are the ones that a pool asks for."""

from collections.abc import Iterator

from hightide.checks.preflight.findings import judge, unverified
from hightide.resources.fields import at, last_part
from hightide.spec.hardware import ACCELERATED
from hightide.spec.pool import Pool
from hightide.spec.values import Json
from hightide.state.record import Check

_TPU_FAMILIES = {one.family for one in ACCELERATED.values() if one.tpu}


def compare(target: str, seen: Json, pool: Pool) -> Iterator[Check]:
    """`seen` is a reservation or a future reservation."""

    def same(field: str, expected: int | str, found: int | str) -> Check:
        reason = f"pool {pool.name} asks for {field} {expected}, the reservation has {found}; change one to match"
        return judge(f"{target} {field}", expected == found, expected, found, reason)

    machine = at(seen, "specificReservation.instanceProperties") or at(seen, "specificSkuProperties.instanceProperties")
    if machine:
        yield same("machine type", pool.machine_type, last_part(machine["machineType"]))
        # What always comes with a machine type need not be listed.
        if not pool.machine.tpu and (machine.get("guestAccelerators") or not pool.machine.gpu):
            yield same("accelerators", _gpus_of(pool), _gpus_in(machine))
        is_bundled = pool.machine_type.endswith("lssd") or pool.machine.local_ssds
        if not is_bundled or (pool.local_ssd_count and machine.get("localSsds")):
            yield same("local SSDs", pool.local_ssd_count, len(machine.get("localSsds", [])))
    elif (family := _tpu_family(seen)) in _TPU_FAMILIES:
        yield same("machine type", pool.machine.family if pool.machine.tpu else pool.machine_type, family)
    else:
        reason = f"hightide does not recognise the reservation's machine type ({family or 'none is given'})"
        yield unverified(f"{target} machine type", reason, pool.machine_type)


def _gpus_of(pool: Pool) -> str:
    return f"{pool.gpus} {pool.gpu_type}" if pool.gpus else "none"


def _gpus_in(machine: Json) -> str:
    listed = machine.get("guestAccelerators", [])
    return ", ".join(f"{one['acceleratorCount']} {last_part(one['acceleratorType'])}" for one in listed) or "none"


def _tpu_family(seen: Json) -> str:
    for one in at(seen, "aggregateReservation.reservedResources", []):
        if kind := at(one, "accelerator.acceleratorType"):
            return last_part(kind)
    return str(at(seen, "aggregateReservation.vmFamily", "")).rpartition("_")[2].lower()
