"""What is due, given the record, what is seen and the time. Every run asks this, and carries out the answer."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from hightide.state.maintenance import Announcement
from hightide.state.record import CLUSTER, USER, Record
from hightide.state.windows import WindowRecord
from hightide.windows import early
from hightide.windows.actions import (
    OPENING,
    Action,
    Alert,
    Close,
    Delete,
    EndEarly,
    Evict,
    GiveNotice,
    Move,
    Note,
    Open,
    Stage,
)
from hightide.windows.alerts import alerts
from hightide.windows.health import Facts, Health, judge
from hightide.windows.maintenance import follow_maintenance
from hightide.windows.upkeep import HEARTBEAT, is_time_to_retry, marks, upkeep
from hightide.windows.words import in_utc


@dataclass(frozen=True)
class Observed:
    pools: Mapping[str, str] | None
    """Our node pools, and CLUSTER if that exists, each with its window's label. None if GKE could not be read."""
    deleting: Collection[str] = ()
    """The pools that GKE is deleting."""
    in_use: Collection[str] | None = None
    """The pools on which users' pods run, with CLUSTER for the system pool. None if that is not known."""
    unwarned: Collection[str] = ()
    """Those of them with a pod that has had no notice."""
    slices: Mapping[str, Sequence[Facts]] = field(default_factory=dict)
    """By window, its paid slices. A window that is not here has not been looked at."""
    reserved: Mapping[str, tuple[datetime, datetime]] = field(default_factory=dict)
    """By window, the start and end that its future reservation has now."""
    work: Mapping[str, early.Work] = field(default_factory=dict)
    """By window that closes when it is unused, what its chips are used for. One that is not here could not be read."""
    announcements: Mapping[str, Sequence[Announcement]] = field(default_factory=dict)
    """By window, the host maintenance on its reservations. One that is not here was not read."""
    speed: float = 1
    """How much faster than Google's own this cloud's operations are."""


def decide(record: Record, observed: Observed, now: datetime) -> list[Action]:
    """List what is due in every window of a record that `settle` has brought up to date."""
    actions: list[Action] = []
    for window in record.unfinished:
        if moved := list(_follow_reservation(window, observed, now)):
            actions += moved
        elif window.state == "closing" or now >= window.drain_time:
            # The watch's last look can come with the drain's first, and both would alert.
            actions += early.announce(window, now) if window.id not in observed.slices else ()
            actions += _end(record, window, observed, now)
        elif now >= window.start:
            actions += _keep_open(record, window, observed, now)
        else:
            if window.id in observed.announcements:
                actions += follow_maintenance(
                    record, window, [], observed.announcements[window.id], now, observed.speed
                )
            if now >= window.stage_time and not window.prepared and observed.pools is not None:
                actions.append(Stage(window.id, now, _claims(window, observed.pools)))
    return actions


def _follow_reservation(window: WindowRecord, observed: Observed, now: datetime) -> Iterator[Action]:
    start, end = observed.reserved.get(window.id, (window.start, window.end))
    start = start if window.state in ("scheduled", "staged") else window.start
    if (start, end) != (window.start, window.end) and window.state != "closing":
        text = f"{window.source} has moved, and the window with it: now from {in_utc(start)} to {in_utc(end)}."
        yield Alert(window.id, now, "times", "moved", text, f"{start.isoformat()} {end.isoformat()}")
        yield Move(window.id, now, start, end)


def _claims(window: WindowRecord, pools: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in (CLUSTER, *window.shared, *window.wanted) if name not in pools)


def _keep_open(record: Record, window: WindowRecord, observed: Observed, now: datetime) -> Iterator[Action]:
    if window.id not in observed.slices:
        return
    pools, speed = observed.pools, observed.speed
    healths = [
        judge(facts, record.verdicts.get(f"slice/{facts.name}"), window.latest(facts.name), now, speed)
        for facts in observed.slices[window.id]
    ]
    yield from marks(record, window, healths, now)
    yield from follow_maintenance(record, window, healths, observed.announcements.get(window.id), now, speed)
    if window.watched is None or now - window.watched >= HEARTBEAT:
        yield Note(window.id, now, {"watched": now})
    has_tried = window.opened or OPENING in window.tries
    for_work = [_for_work(record, health) for health in healths]
    yield from alerts(window, for_work, has_tried, now, speed)
    yield from early.read_meter(window, healths, pools, now)
    yield from (unused := list(early.end_if_unused(record, window, for_work, observed.work.get(window.id), now, speed)))
    if pools is None or any(isinstance(action, EndEarly) for action in unused):
        return
    if CLUSTER not in pools and window.opened:
        text = (
            "The cluster is gone, and is being created again. An `existing` one is left to its owner to create, "
            "and then gets its pools back. If that is not wanted, run `down`."
        )
        yield Alert(window.id, now, "cluster", "failed", text, f"gone {now.isoformat()}")
        yield Note(window.id, now, {"opened": False})
    elif not window.opened and not (window.repairs_paused and has_tried):
        # With no cluster there is plenty to do before capacity matters.
        can_start = CLUSTER not in pools or not healths or any(health.cause != "capacity" for health in healths)
        if can_start and is_time_to_retry(window, OPENING, now, speed, first=timedelta(minutes=5)):
            yield Open(window.id, now, _claims(window, pools))
            return
    if has_tried and CLUSTER in pools:
        ours = [health for health in healths if health.name not in pools or record.owner_of(health.name) == window.id]
        yield from upkeep(record, window, ours, now, speed)


def _for_work(record: Record, health: Health) -> Health:
    """A sound slice that Kueue admits no jobs to is not usable yet."""
    if health.state == "ready" and health.name not in record.released:
        return Health(health.facts, "starting", "release", "it is not released for work yet")
    return health


def _end(record: Record, window: WindowRecord, observed: Observed, now: datetime) -> Iterator[Action]:
    """Give notice, evict, delete and close, as far as each is due."""
    existing = list(record.owners if observed.pools is None else observed.pools)
    owned = [name for name in existing if record.owner_of(name) == window.id]
    paid = tuple(name for name in owned if name in window.slices)
    heir = _heir(record, window, existing, now)
    to_delete = _to_delete(window, owned, heir)
    in_use = observed.in_use is None or any(name in observed.in_use for name in to_delete)

    if now < window.close_time and (window.state != "closing" or in_use) and owned:
        # A pod can start after the notice, and only the window's real end may stop it without one.
        has_newcomer = window.state == "closing" and any(name in observed.unwarned for name in to_delete)
        # A window that ends no later than this one keeps nothing alive.
        lasting = _heir(record, window, existing, now, outlasting=True)
        others = tuple(name for name in _to_delete(window, existing, lasting) if name not in paid)
        others = tuple(name for name in others if _goes_with(record, window, name, lasting))
        if window.evict_at is None or (has_newcomer and not window.may_evict):
            # A late drain still gives the whole period, as far as the close allows.
            evict_at = min(now + window.terms.checkpoint_period, window.close_time).replace(microsecond=0)
            yield GiveNotice(window.id, now, paid, others, evict_at)
            return
        in_use = in_use or any(name in (observed.in_use or ()) for name in others)
        if now < window.evict_at and in_use:
            return
        if window.state != "closing" and not window.evicted:
            yield Evict(window.id, now, paid, others)
        elif window.state != "closing" and not in_use:
            yield from early.close_now(window, now)
    elif now < window.close_time and not owned and observed.pools is not None:
        yield from early.close_now(window, now)
    if not window.is_due_to_close(now):
        return

    has_begun = window.state != "scheduled" or bool(owned)
    if heir is None and has_begun and observed.pools is not None and (existing or not window.torn_down):
        yield Delete(window.id, now, tuple(dict.fromkeys([*to_delete, CLUSTER])))
    elif pending := tuple(name for name in to_delete if name != CLUSTER):
        if pending := tuple(name for name in pending if name not in observed.deleting):
            yield Delete(window.id, now, pending)
    elif observed.pools is not None:
        yield Close(window.id, now, heir or USER, tuple(owned))


def _heir(
    record: Record, window: WindowRecord, existing: Collection[str], now: datetime, outlasting: bool = False
) -> str | None:
    """Return who still needs the cluster when this window has gone, if anyone does. A window comes before the user."""
    owners = {record.owner_of(name) for name in existing}
    others = [
        other
        for other in record.unfinished
        if other.id != window.id and (other.id in owners or other.is_live(now) or other.is_under_way(now))
        if not outlasting or (other.close_time > window.close_time and other.state != "closing")
    ]
    # One that goes on is a better heir than one that is closing too.
    others.sort(key=lambda other: other.is_due_to_close(now))
    return others[0].id if others else USER if USER in owners else None


def _to_delete(window: WindowRecord, owned: Sequence[str], heir: str | None) -> list[str]:
    """Another window inherits the pools that windows share; the user inherits only the cluster."""
    if heir is None:
        return list(owned)
    return [name for name in owned if name in window.slices or (heir == USER and name != CLUSTER)]


def _goes_with(record: Record, window: WindowRecord, name: str, lasting: str | None) -> bool:
    """Return whether a pool is deleted by the time this window has closed, and is no other window's paid slice."""
    owner = record.owner_of(name)
    return owner == window.id or (
        owner != USER and lasting in (None, USER) and name not in record.windows[owner].slices
    )
