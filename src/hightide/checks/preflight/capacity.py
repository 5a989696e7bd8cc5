"""Whether a reservation, and the blocks and sub-blocks that pools name, have hosts to spare."""

from collections.abc import Sequence
from dataclasses import replace

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.findings import finding, judge
from hightide.cloud.reservations import SubBlock, sub_blocks
from hightide.resources.fields import at
from hightide.spec import hardware
from hightide.spec.pool import Pool
from hightide.spec.reservations import ReservationPath
from hightide.spec.slices import Slice
from hightide.state.checks import Check, CheckStatus


def _within(path: ReservationPath | None, place: ReservationPath) -> bool:
    return (
        path is not None
        and (path.name, path.project or place.project) == (place.name, place.project)
        and place.block in (None, path.block)
        and place.sub_block in (None, path.sub_block)
    )


def smallest(slices: Sequence[Slice]) -> Pool:
    """Return the pool in whose hosts all are counted. TPUs are reserved as chips, which hosts of any size share."""
    return min((one.pool for one in slices), key=lambda pool: pool.machine.chips)


def hosts(one: Slice, nodes: int, unit: Pool) -> int:
    return _in_hosts_of(unit, one.pool.machine_type, nodes)


def _in_hosts_of(unit: Pool, machine_type: str, nodes: int) -> int:
    machine = hardware.machine(machine_type)
    if not (machine and machine.tpu and unit.machine.tpu):
        return nodes
    return nodes * machine.chips // unit.machine.chips if machine.family == unit.machine.family else 0


async def _held(context: PreflightContext, place: ReservationPath, unit: Pool) -> dict[str, int]:
    """Hosts that each of our node pools has there."""
    return {
        name: _in_hosts_of(unit, at(pool.body, "config.machineType"), pool.nodes)
        for name, pool in (await context.our_pools).items()
        if at(pool.body, "config.reservationAffinity.consumeReservationType") == "SPECIFIC_RESERVATION"
        and _within(ReservationPath.parse(at(pool.body, "config.reservationAffinity.values")[0]), place)
    }


async def room(
    context: PreflightContext, target: str, place: ReservationPath, slices: Sequence[Slice], free: int
) -> Check:
    unit = smallest(slices)
    held, free = await _held(context, place, unit), max(free, 0)
    slices = [one for one in slices if _within(one.reservation, place)]
    sizes = {one.name: hosts(one, one.nodes, unit) for one in slices}
    kept = sum(min(size, held.get(name, 0)) for name, size in sizes.items())
    needed, found, spare = sum(sizes.values()), free + kept, sum(held.values()) - kept
    target = f"{target} free hosts"
    if needed <= found:
        most = sum(hosts(one, one.pool.max_nodes, unit) for one in slices)
        if most <= found + spare:
            return finding(target, "passed", needed, found)
        return finding(target, "warning", most, found, "the pools can start, but not grow to their `autoscale.max`")
    if needed <= found + spare:
        reason = f"this cluster's other node pools hold {spare} of its hosts, and must be deleted first"
        return finding(target, "warning", needed, found, reason)
    reason = f"{needed - found} short; lower `count` or `nodes`, or stop other VMs that use the reservation"
    return finding(target, await _shortfall(context), needed, found, reason)


async def _shortfall(context: PreflightContext) -> CheckStatus:
    """Hosts may be free by a window's time or once our pools are gone; a cluster that cannot be read may hold them."""
    emptying = any(one.body.get("status") == "STOPPING" for one in (await context.our_pools).values())
    return (
        "warning"
        if context.times or emptying
        else "failed"
        if await context.can_read(context.cluster)
        else "unverified"
    )


async def of_blocks(
    context: PreflightContext, target: str, whole: ReservationPath, zone: str, slices: Sequence[Slice]
) -> list[Check]:
    checks: list[Check] = []
    places = [one for one in dict.fromkeys(slice_.reservation for slice_ in slices) if one and one.block]
    unchosen = [one for one in slices if one.pool.sub_blocks == "auto" and one.sub_block_key is None]
    free: dict[tuple[str | None, str | None], int] = {}
    listed: list[SubBlock] = []
    if any(place.sub_block is None for place in places):
        for block in await context.items("ReservationBlocks", project=whole.project, zone=zone, reservation=whole.name):
            free[block["name"], None] = block.get("count", 0) - block.get("inUseCount", 0)
    if unchosen or any(place.sub_block for place in places):
        listed = await context.once(sub_blocks, context.cloud.google, whole, zone)
    by_place = {(path.block, path.sub_block): one for one in listed for path in [ReservationPath.parse(one.path)]}
    free |= {key: one.free_hosts for key, one in by_place.items()}
    for place in places:
        key, name = (place.block, place.sub_block), "/".join(filter(None, [target, place.block, place.sub_block]))
        if key not in free:
            known = ", ".join("/".join(filter(None, one)) for one in free if bool(one[1]) == bool(place.sub_block))
            reason = f"no such block or sub-block; see `gcloud compute reservations blocks list {whole.name}`"
            checks.append(finding(name, "failed", "/".join(filter(None, key)), known or "none", reason))
            continue
        checks.append(await room(context, name, place, slices, free[key]))
        if key in by_place and not by_place[key].healthy:
            reason = "some of its hosts are faulty; prefer a healthy sub-block"
            checks.append(finding(f"{name} health", "warning", "HEALTHY", "DEGRADED", reason))
    if unchosen:
        named = {(place.block, place.sub_block) for place in places}
        left = [one for key, one in by_place.items() if key not in named]
        checks += await _choice(context, target, unchosen, left, whole)
    return checks


async def _choice(
    context: PreflightContext,
    target: str,
    unchosen: Sequence[Slice],
    listed: Sequence[SubBlock],
    whole: ReservationPath,
) -> list[Check]:
    """`sub_blocks: auto` needs a sub-block for each node pool that holds all of its hosts."""
    sizes, healthy = [], []
    for one in listed:
        held = await _held(context, replace(ReservationPath.parse(one.path), project=whole.project), smallest(unchosen))
        sizes.append(one.free_hosts + sum(held.values()))
        healthy += sizes[-1:] if one.healthy else []
    needed, placed, in_health = len(unchosen), _placed(unchosen, sizes), _placed(unchosen, healthy)
    reason = "too few sub-blocks have enough healthy, free hosts for a node pool; lower `count` or `nodes`"
    checks = [judge(f"{target} sub-blocks", placed == needed, needed, placed, reason, await _shortfall(context))]
    if in_health < placed:
        reason = f"{placed - in_health} degraded sub-blocks will be used, because too few healthy ones are free"
        checks.append(finding(f"{target} healthy sub-blocks", "warning", needed, in_health, reason))
    return checks


def _placed(slices: Sequence[Slice], sizes: Sequence[int]) -> int:
    left = sorted(sizes)
    for hosts in sorted((one.pool.max_nodes for one in slices), reverse=True):
        if left and hosts <= left[-1]:
            left.pop()
    return len(sizes) - len(left)
