"""Each reservation is there, fits its pools and has room for them, now or for the window."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from hightide.checks.preflight import capacity, futures, shapes
from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.findings import each, finding, judge, unverified
from hightide.checks.preflight.futures import moment
from hightide.cloud.errors import Denied, HightideError
from hightide.cloud.reservations import accelerator_of, hosts_of, in_beta, reservation, times_of
from hightide.resources.fields import at, last_part
from hightide.resources.resource_policy import ResourcePolicy
from hightide.spec.pool import Pool
from hightide.spec.reservations import ReservationPath
from hightide.spec.slices import Slice
from hightide.spec.values import Json
from hightide.state.checks import Check, CheckStatus


async def check(context: PreflightContext) -> list[Check]:
    # One reservation can hold several types of accelerator, each with a count of its own.
    groups: defaultdict[tuple[ReservationPath, str, str], list[Slice]] = defaultdict(list)
    for slice_ in context.slices:
        if path := slice_.reservation:
            groups[ReservationPath(path.name, path.project), slice_.zones[0], accelerator_of(slice_.pool)].append(
                slice_
            )
    looks = {
        f"reservation/{path} in {zone} for {kind}": _check(context, path, zone, slices)
        for (path, zone, kind), slices in groups.items()
    }
    # A window has one. Outside any, the pools name the first.
    for text in context.config.window.future_reservations[:1] if context.config.window else ():
        looks[f"future_reservation/{text}"] = futures.of_window(context, text)
    # Pools of one shape, and a window and its pool, can come to the same finding.
    return list({(one.target, str(one.expected), one.status): one for one in await each(looks)}.values())


async def _check(context: PreflightContext, path: ReservationPath, zone: str, slices: list[Slice]) -> list[Check]:
    target, pool = f"reservation/{path.name}", capacity.smallest(slices)
    # First, so that a pool of ours that goes meanwhile is not taken for someone else's use.
    await context.our_pools
    try:
        seen = await context.once(reservation, context.cloud.google, path, zone)
    except Denied as denial:
        return [unverified(target, f"it cannot be read ({denial}); grant roles/compute.viewer on {path.project}")]
    usable, used = hosts_of(seen, pool) if seen else (0, 0)
    needed, future, doubt = sum(capacity.hosts(one, one.nodes, pool) for one in slices), None, ""
    if usable < max(needed, 1):
        try:
            future = await futures.behind(context, path, zone)
        except Denied as denial:
            doubt = f"future reservations cannot be listed ({denial}); grant roles/compute.viewer on {path.project}"
    if not (described := future or seen):
        if doubt and context.times:
            return [unverified(target, f"it does not exist yet, and {doubt}")]
        return [await _missing(context, target, path, zone)]
    checks = [*_terms(context, target, described, seen), *await _shared(context, target, path, described)]
    pools = list({slice_.pool.name: slice_.pool for slice_ in slices}.values())
    for one in pools:
        policy = ResourcePolicy.of(context.config, one)
        checks += shapes.compare(target, described, one)
        checks += shapes.placement(target, seen or described, one, policy.name if policy else None)
    if any(one.status == "failed" for one in checks):
        return checks
    checks += await each({f"{target} maintenance interval": _maintenance(context, target, described, pools)})
    if future:
        checks += futures.standing(context, future)
    if context.times and doubt and not usable:
        checks.append(unverified(f"{target} hosts", f"it is empty now, and {doubt}", needed))
    elif context.times:
        size = futures.size(future, pool) if future else max(usable, int(at(seen, "specificReservation.count", 0)))
        reason = f"it has {needed - size} fewer hosts than the pools need; lower `count` or `nodes`"
        checks.append(judge(f"{target} hosts", needed <= size, needed, size, reason))
    elif future and not usable:
        checks.append(_not_started(target, future, needed, seen))
    elif doubt and needed and not usable:
        reason = "it is empty; if its future reservation has not started yet, use `hightide schedule` to wait for it"
        checks.append(finding(f"{target} free hosts", "failed", needed, 0, reason))
    else:
        checks.append(await capacity.room(context, target, path, slices, usable - used))
    if usable:
        checks += await each({f"{target} blocks": capacity.of_blocks(context, target, path, zone, slices)})
    elif any(one.pool.sub_blocks or (one.reservation and one.reservation.block) for one in slices):
        checks.append(unverified(f"{target} blocks", "blocks are listed only once the reservation has machines"))
    return checks


async def _maintenance(context: PreflightContext, target: str, described: Json, pools: list[Pool]) -> list[Check]:
    if not shapes.machine_of(described):
        reason = "an aggregate reservation does not tell; GKE is likely to refuse the pool unless it is periodic too"
        periodic = any(pool.maintenance_interval == "periodic" for pool in pools)
        return [unverified(f"{target} maintenance interval", reason, "periodic")] if periodic else []
    beta = await context.once(in_beta, context.cloud.google, described["selfLink"])
    return [shapes.maintenance(target, beta, pool) for pool in pools]


def _terms(context: PreflightContext, target: str, described: Json, seen: Json | None) -> Iterator[Check]:
    specific = described.get("specificReservationRequired", False)
    reason = "a pool can name only a specific reservation; set `capacity: any-reservation` in place of `reservation`"
    yield judge(f"{target} specific", specific, "specific", "specific" if specific else "automatic", reason)
    if seen is None or described is not seen:
        return
    state = seen.get("status", "unknown")
    reason = f"it cannot be used in this state; see `gcloud compute reservations describe {seen['name']}`"
    otherwise: CheckStatus = "warning" if state == "CREATING" and context.times else "failed"
    yield judge(f"{target} state", state in ("READY", "UPDATING"), "READY", state, reason, otherwise)
    if context.times and "deleteAtTime" in seen:
        end = datetime.fromisoformat(seen["deleteAtTime"])
        reason = "Google deletes it, with its machines, before the window ends; end the window earlier"
        yield judge(f"{target} end", context.times[1] <= end, moment(context.times[1]), moment(end), reason)


async def _shared(context: PreflightContext, target: str, path: ReservationPath, seen: Json) -> list[Check]:
    project, settings = context.config.project, seen.get("shareSettings", {})
    if path.project == project or settings.get("shareType") not in (None, "LOCAL", "SPECIFIC_PROJECTS"):
        return []
    users = sorted(settings.get("projectMap", {}))
    try:
        shared = project in users or await context.project_number() in users
    except HightideError as error:
        return [unverified(f"{target} owner", f"the project's number could not be read: {error}")]
    reason = (
        f"{path.project} does not share it with {project}; "
        f"its owner can run `gcloud compute reservations update {path.name} --add-share-with={project}`"
    )
    return [judge(f"{target} owner", shared, project, ", ".join(users) or f"{path.project} alone", reason)]


def _not_started(target: str, future: Json, needed: int, seen: Json | None) -> Check:
    (start, end), now = times_of(future), datetime.now(UTC)
    if end <= now:
        reason = f"its future reservation ended at {moment(end)}; name another"
    else:
        when = f"does not start until {moment(start)}" if now < start else "has started, but delivered no machines yet"
        reason = f"it is empty because its future reservation {when}; `hightide schedule` waits for the machines"
    return judge(f"{target} free hosts", seen is not None and needed == 0, needed, 0, reason)


async def _namesakes(context: PreflightContext, project: str | None, name: str) -> list[Json]:
    found = []
    for collection in "Reservations", "FutureReservations":
        with suppress(HightideError):
            found += await context.everywhere(collection, project)
    return [one for one in found if name in (one["name"], one.get("reservationName"))]


async def _missing(context: PreflightContext, target: str, path: ReservationPath, zone: str) -> Check:
    """Looks for it in the owner's other zones, and in the cluster's own project."""
    for one in await _namesakes(context, path.project, path.name):
        if (found := last_part(one["zone"])) != zone:
            return finding(f"{target} zone", "failed", zone, found, f"it is in {found}; move the pool there")
        if (made := one.get("reservationName", path.name)) != path.name:
            reason = f"that is a future reservation; set `reservation` to the reservation that it creates, {made}"
            return finding(f"{target} name", "failed", path.name, made, reason)
    own = context.config.project
    if path.project != own and await _namesakes(context, own, path.name):
        return finding(f"{target} owner", "failed", path.project, own, f"it is in {own}; write it as `{path.name}`")
    reason = (
        f"{path.project} has no such reservation; see `gcloud compute reservations list`, "
        f"or, if another project shares it, write it as projects/OWNER/reservations/{path.name}"
    )
    return finding(f"{target} owner", "failed", path.project, "no such reservation", reason)
