"""Future reservations: approved, and covering the window."""

from collections.abc import Iterator
from datetime import UTC, datetime

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.findings import finding, judge
from hightide.cloud.apis import compute
from hightide.cloud.reservations import hosts_of, times_of
from hightide.resources.fields import at, last_part
from hightide.spec.pool import Pool
from hightide.spec.reservations import ReservationPath
from hightide.spec.values import Json
from hightide.state.checks import Check, CheckStatus

_APPROVED = ("APPROVED", "COMMITTED", "PROCURING", "PROVISIONING", "FULFILLED")
_UNCERTAIN = ("PENDING_APPROVAL", "PENDING_AMENDMENT_APPROVAL", "FAILED_PARTIALLY_FULFILLED")


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def makes(future: Json, reservation: str) -> bool:
    made = map(last_part, at(future, "status.autoCreatedReservations", []))
    return reservation in (future.get("reservationName"), *made)


async def behind(context: PreflightContext, path: ReservationPath, zone: str) -> Json | None:
    """The future reservation that fills this reservation; of several, the next to end, or else the last."""
    listed = await context.items("FutureReservations", project=path.project, zone=zone)
    futures = sorted((one for one in listed if makes(one, path.name)), key=lambda one: times_of(one)[1])
    since = context.times[0] if context.times else datetime.now(UTC)
    return next((one for one in futures if since < times_of(one)[1]), futures[-1] if futures else None)


def size(future: Json, pool: Pool) -> int:
    if "aggregateReservation" in future:
        return hosts_of(future, pool)[0]
    return int(at(future, "specificSkuProperties.totalCount", 0))


def standing(context: PreflightContext, future: Json, otherwise: CheckStatus = "failed") -> Iterator[Check]:
    target, state = f"future_reservation/{future['name']}", at(future, "status.procurementStatus", "unknown")
    reason = f"its machines are not guaranteed; see `gcloud compute future-reservations describe {future['name']}`"
    yield judge(
        f"{target} state",
        state in _APPROVED,
        "APPROVED",
        state,
        reason,
        "warning" if state in _UNCERTAIN else otherwise,
    )
    if context.times:
        (start, end), (opens, closes) = times_of(future), context.times
        # The part of a window that has passed needs no cover.
        covers = start <= max(opens, datetime.now(UTC)) and closes <= end
        expected, found = (f"{moment(first)} to {moment(last)}" for first, last in (context.times, (start, end)))
        reason = "it does not cover the window; set `window.future_reservation` to take the times from it"
        yield judge(f"{target} times", covers, expected, found, reason)


async def of_window(context: PreflightContext, text: str) -> list[Check]:
    """`window.future_reservation`. A run outside the window does not depend on it, so then it only warns."""
    config, path = context.config, ReservationPath.parse(text)
    target, project, zone = f"future_reservation/{path.name}", path.project or config.project, path.zone or config.zone
    otherwise: CheckStatus = "failed" if context.times else "warning"
    future = await context.find(
        compute("FutureReservations"), "get", project=project, zone=zone, future_reservation=path.name
    )
    if future is None:
        reason = f"{project} has no such future reservation in {zone}; see `gcloud compute future-reservations list`"
        return [finding(target, otherwise, f"in {project}, {zone}", "missing", reason)]
    used = sorted({one.reservation.name for one in context.slices if one.reservation})
    made = future.get("reservationName") or f"{future.get('namePrefix', path.name)}…"
    reason = f"no pool uses its reservation, which is billed even when idle; set a pool's `reservation` to {made}"
    is_used = any(makes(future, name) for name in used)
    in_use = judge(f"{target} use", is_used, made, ", ".join(used) or "none", reason, otherwise)
    return [*standing(context, future, otherwise), in_use]
