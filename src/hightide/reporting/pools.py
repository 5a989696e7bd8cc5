"""The node pools of a cluster for `status`: those of its configuration, and those of every other owner."""

from collections import defaultdict
from dataclasses import dataclass, field

from hightide.checks.maintenance import is_in_maintenance, scheduled_starts
from hightide.checks.nodes import cordon_of, digest_of
from hightide.checks.view import is_ready
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError
from hightide.reporting.slices import SliceStatus, next_step, slice_status
from hightide.resources.fields import at
from hightide.resources.node_pool import NodePool, carries_accelerators, gke_fault, window_label, zone_sizes
from hightide.session import Session
from hightide.spec.slices import Slice
from hightide.spec.values import Json
from hightide.state.checks import Check
from hightide.state.record import CLUSTER, Record
from hightide.state.stored import now
from hightide.state.windows import WindowRecord
from hightide.windows import facts, observe
from hightide.windows.health import Facts, Health, all_fail_alike, judge


@dataclass
class Slices:
    states: list[SliceStatus] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    """Those that were run on the slices' present nodes."""


async def read_slices(session: Session, slices: list[Slice], unreadable: str, is_busy: bool) -> Slices:
    """Judge every node pool. A cluster that `is_busy` is being created or deleted, so Kubernetes is not asked."""
    nodes: facts.NodesByPool = defaultdict(list)
    wanted, pools = {slice_.name: slice_.nodes for slice_ in slices}, dict[str, Json]()
    others: list[str] = []
    try:
        if not (unreadable or is_busy):
            pools = await observe.read_pools(session)
            nodes = await facts.read_nodes(session)
            others = [name for name in pools if name not in (*wanted, CLUSTER)]
            wanted |= {name: sum(await in_thread(zone_sizes, session.cloud, pools[name])) for name in others}
    except HightideError as error:
        unreadable = str(error)
    if unreadable:
        healths = [facts.judge_now(session, one) for one in facts.unreadable(slices, unreadable)]
    else:
        healths = await facts.read_health(session, slices, pools, nodes)
        healths += [_judge_other(session, pools[name], nodes[name], wanted[name]) for name in others]
    found = Slices()
    record, speed = session.state.record, session.cloud.connection.speed
    for health in healths:
        name, verdict = health.name, record.verdicts.get(f"slice/{health.name}")
        window = _window_of(record, name, pools.get(name))
        if window and name in others and health.state == "waiting" and now() < window.start:
            # The next window's staged pools are empty on purpose.
            continue
        found.states.append(status := slice_status(health, wanted[name], nodes[name], verdict, window))
        found.checks += verdict.checks if verdict and verdict.basis == health.facts.basis else []
        if health.state == "waiting" and not (wanted[name] or health.facts.scales or name in others):
            status.next = "Nothing, until its pool is given a size above 0 nodes."
        elif not health.is_ready:
            peers = [other for other in healths if window and other.name in window.slices]
            is_alike = all_fail_alike(peers) and not (window and window.repairs_alike)
            status.next = next_step(health, window, is_alike, now(), speed)
    return found


def _judge_other(session: Session, pool: Json, nodes: list[Json], size: int) -> Health:
    """Judge a pool of another window or of the user's, by the size that GKE has been asked for."""
    name, record, ready = pool["name"], session.state.record, sum(map(is_ready, nodes))
    window = record.windows.get(record.owner_of(name, window_label(pool)))
    latest, scales = window.latest(name) if window else None, bool(at(pool, "autoscaling.enabled"))
    facts = Facts(
        name,
        is_paid=carries_accelerators(pool),
        scales=scales,
        pool="busy" if NodePool(name).is_busy(pool) else "there" if size or scales else "empty",
        fault=gke_fault(pool) or "",
        nodes=len(nodes),
        missing=f"{ready} of its {size} nodes are Ready" if ready < size else "",
        basis=digest_of(nodes),
        cordon=cordon_of(nodes, latest),
        maintenance_starts=scheduled_starts(nodes),
        is_in_maintenance=any(map(is_in_maintenance, nodes)),
        maintenance=window.maintenance.get(name) if window else None,
    )
    return judge(facts, record.verdicts.get(f"slice/{name}"), latest, now(), session.cloud.connection.speed)


def _window_of(record: Record, name: str, pool: Json | None) -> WindowRecord | None:
    """Return the window that owns a paid pool, or that is to create it."""
    owner = record.owner_of(name, window_label(pool)) if pool else None
    return next((one for one in record.unfinished if name in one.slices and owner in (None, one.id)), None)
