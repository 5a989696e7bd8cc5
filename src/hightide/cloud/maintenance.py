"""The host maintenance that Google has announced on reservations."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from hightide.cloud.apis import compute
from hightide.cloud.google import Google
from hightide.spec.reservations import ReservationPath
from hightide.spec.slices import Slice
from hightide.spec.values import Json


class Upcoming(NamedTuple):
    place: ReservationPath
    start: datetime
    end: datetime | None


def reservations_of(slices: Iterable[Slice]) -> dict[tuple[ReservationPath, str], set[ReservationPath]]:
    """Return each reservation that the slices use, with its zone, and the parts of it that they name."""
    used = defaultdict(set)
    for slice_ in slices:
        if path := slice_.reservation:
            used[ReservationPath(path.name, path.project), slice_.zones[0]].add(path)
    return used


def upcoming(google: Google, reservation: Json, zone: str, used: Collection[ReservationPath]) -> list[Upcoming]:
    """List the maintenance windows of a reservation that bear on the parts of it that are `used`.

    It takes one call for the blocks of a reservation that has some, and one more for each block that reports any.
    """
    whole = replace(next(iter(used)), block=None, sub_block=None)
    info = reservation.get("resourceStatus", {}).get("reservationMaintenance", {})
    found = list(_window_in(info, whole))
    if reservation.get("deploymentType") == "DENSE" or any(path.block for path in used):
        found += _of_blocks(google, whole, zone, used)
    # A reservation and a block repeat what is announced below them, and that may concern other hosts.
    exact = [one for one in found if not any(_repeats(one, other) for other in found)]
    return [one for one in exact if any(_overlap(one.place, path) for path in used)]


def _of_blocks(
    google: Google, whole: ReservationPath, zone: str, used: Collection[ReservationPath]
) -> Iterator[Upcoming]:
    where = {"project": whole.project, "zone": zone}
    for block in google.items(compute("ReservationBlocks"), "list", **where, reservation=whole.name):
        place, info = replace(whole, block=block["name"]), block.get("reservationMaintenance", {})
        yield from _window_in(info, place)
        has_any = any(value for key, value in info.items() if key.endswith(("Count", "GroupMaintenance")))
        if has_any and any(_overlap(place, path) for path in used):
            parent = f"reservations/{whole.name}/reservationBlocks/{block['name']}"
            for one in google.items(compute("ReservationSubBlocks"), "list", **where, parent_name=parent):
                info = one.get("reservationSubBlockMaintenance", {})
                yield from _window_in(info, replace(place, sub_block=one["name"]))


def _window_in(info: Json, place: ReservationPath) -> Iterator[Upcoming]:
    window = info.get("upcomingGroupMaintenance", {})
    start, end = (window.get(key) for key in ("windowStartTime", "windowEndTime"))
    if start:
        yield Upcoming(place, _time(start), _time(end) if end else None)


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


def _contains(outer: ReservationPath, inner: ReservationPath) -> bool:
    return outer.block in (None, inner.block) and outer.sub_block in (None, inner.sub_block)


def _overlap(one: ReservationPath, other: ReservationPath) -> bool:
    return _contains(one, other) or _contains(other, one)


def _repeats(outer: Upcoming, inner: Upcoming) -> bool:
    return outer.place != inner.place and outer.start == inner.start and _contains(outer.place, inner.place)
