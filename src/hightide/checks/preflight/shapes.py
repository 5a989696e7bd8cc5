"""Whether a reservation's machines are the ones that a pool asks for."""

from collections.abc import Iterator

from hightide.checks.preflight.findings import judge, unverified
from hightide.cloud.reservations import accelerator_of, accelerators_in
from hightide.resources.fields import at, last_part
from hightide.spec.hardware import ACCELERATOR_TYPES
from hightide.spec.pool import Pool
from hightide.spec.values import Json
from hightide.state.checks import Check, CheckStatus


def compare(target: str, seen: Json, pool: Pool) -> Iterator[Check]:
    """`seen` is a reservation or a future reservation."""

    def same(field: str, expected: int | str, found: int | str) -> Check:
        reason = f"pool {pool.name} asks for {field} {expected}, the reservation has {found}; change one to match"
        return judge(f"{target} {field}", expected == found, expected, found, reason)

    if machine := machine_of(seen):
        yield same("machine type", pool.machine_type, last_part(machine["machineType"]))
        # What always comes with a machine type need not be listed.
        if not pool.machine.tpu and (machine.get("guestAccelerators") or not pool.machine.gpu):
            yield same("accelerators", _gpus_of(pool), _gpus_in(machine))
        if not pool.machine.comes_with_ssds or (pool.local_ssd_count and machine.get("localSsds")):
            yield same("local SSDs", pool.local_ssd_count, len(machine.get("localSsds", [])))
        return
    kinds, wanted = _accelerator_types(seen), accelerator_of(pool)
    if wanted in kinds or ACCELERATOR_TYPES.issuperset(kinds):
        yield same("machine type", wanted, wanted if wanted in kinds else ", ".join(kinds))
    else:
        reason = f"hightide does not recognise the reservation's machine type ({', '.join(kinds) or 'none is given'})"
        yield unverified(f"{target} machine type", reason, pool.machine_type)


def machine_of(seen: Json) -> Json:
    """Return the reserved machine's properties. An aggregate reservation has none."""
    found = at(seen, "specificReservation.instanceProperties") or at(seen, "specificSkuProperties.instanceProperties")
    return dict(found or {})


def placement(target: str, seen: Json, pool: Pool, policy: str | None) -> Iterator[Check]:
    """A reservation with a placement policy takes only VMs with that policy. For a dense one this is unconfirmed."""
    if theirs := sorted(map(last_part, seen.get("resourcePolicies", {}).values())):
        reason = f"its VMs must have its placement policy; give pool {pool.name} the policy {theirs[0]}"
        otherwise: CheckStatus = "warning" if seen.get("deploymentType") == "DENSE" else "failed"
        yield judge(f"{target} placement policy", policy in theirs, policy or "none", theirs[0], reason, otherwise)


def maintenance(target: str, beta: Json, pool: Pool) -> Check:
    """Only a warning: that GKE refuses a pool with another interval is reported, but not documented."""
    ours = pool.maintenance_interval or "as-needed"
    theirs = "periodic" if machine_of(beta).get("maintenanceInterval") == "PERIODIC" else "as-needed"
    reason = f"GKE is likely to refuse pool {pool.name}; set its maintenance interval to {theirs}"
    return judge(f"{target} maintenance interval", ours == theirs, ours, theirs, reason, "warning")


def _gpus_of(pool: Pool) -> str:
    return f"{pool.gpus} {pool.gpu_type}" if pool.gpus else "none"


def _gpus_in(machine: Json) -> str:
    listed = machine.get("guestAccelerators", [])
    return ", ".join(f"{one['acceleratorCount']} {last_part(one['acceleratorType'])}" for one in listed) or "none"


def _accelerator_types(seen: Json) -> list[str]:
    aggregate = seen.get("aggregateReservation", {})
    listed = sorted(filter(None, accelerators_in(aggregate)))
    return listed or [aggregate.get("vmFamily", "").rpartition("_")[2].lower()]
