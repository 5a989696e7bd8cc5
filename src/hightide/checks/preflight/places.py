"""Each zone exists and offers the machine types that are asked of it."""

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.findings import each, judge
from hightide.cloud.apis import compute
from hightide.state.record import Check


async def check(context: PreflightContext) -> list[Check]:
    machines: dict[str, set[str]] = {
        getattr(one, "zone", None) or context.config.zone: set() for one in context.config.storage
    }
    for slice_ in context.all_slices:
        for zone in slice_.zones:
            machines.setdefault(zone, set()).add(slice_.pool.machine_type)
    looks = {f"zone/{zone}": _zone(context, zone) for zone in machines}
    for zone, names in machines.items():
        # Custom machine types are made to order, and not listed.
        looks |= {f"{zone}/{name}": _machine(context, zone, name) for name in sorted(names) if "custom-" not in name}
    return await each(looks)


async def _zone(context: PreflightContext, zone: str) -> list[Check]:
    seen = await context.find(compute("Zones"), "get", project=context.config.project, zone=zone)
    status = seen.get("status") if seen else "no such zone"
    remedy = f"the project cannot use {zone}; pick one from `gcloud compute zones list`"
    return [judge(f"zone/{zone}", status == "UP", "UP", status, remedy)]


async def _machine(context: PreflightContext, zone: str, name: str) -> list[Check]:
    seen = await context.find(
        compute("MachineTypes"), "get", project=context.config.project, zone=zone, machine_type=name
    )
    remedy = f"{zone} does not offer {name}; `gcloud compute machine-types list --filter=name={name}` shows where it is"
    return [judge(f"{zone}/{name}", seen is not None, name, name if seen else "not offered", remedy)]
