"""What the record adds to a configuration: its window, its pools' names and their sub-blocks."""

import logging
from collections.abc import Collection
from datetime import timedelta

from hightide.cloud import reservations
from hightide.cloud.cloud import Cloud
from hightide.cloud.errors import NoCapacity
from hightide.cloud.google import or_none
from hightide.cloud.record import Record, WindowRecord, now
from hightide.resources.cluster import WINDOW_EXCLUSION
from hightide.resources.graph import Situation
from hightide.spec.cluster import MaintenanceExclusion
from hightide.spec.config import Config
from hightide.spec.pool import Pool
from hightide.spec.slices import Naming, SubBlocks, slices

log = logging.getLogger("hightide")


def current_window(record: Record, config: Config) -> WindowRecord | None:
    """The window that a command is about: the one that the configuration names, else the earliest under way."""
    under_way = [one for one in record.windows.values() if one.is_live or (one.stands and one.start <= now() < one.end)]
    given = config.window
    named = [
        one
        for one in under_way
        if given and one.source in (given.future_reservation, given.start and given.start.isoformat())
    ]
    return min(named or under_way, key=lambda one: one.start, default=None)


def situation_of(record: Record, config: Config, window: WindowRecord | None) -> Situation:
    live = [one for one in record.windows.values() if one.is_live]
    hold = any(one.state == "draining" for one in live) and not any(one.state == "open" for one in live)
    naming = Naming(window.suffix if window else "", record.sub_blocks)
    return Situation(naming, [_exclusion(config, window)] if window else [], record.released, hold)


def _exclusion(config: Config, window: WindowRecord) -> MaintenanceExclusion:
    # GKE limits how long it can be kept from every upgrade, and offers the milder scope only on a channel.
    is_long = window.end - window.start > timedelta(days=29) and config.cluster.channel != "none"
    return MaintenanceExclusion(
        name=WINDOW_EXCLUSION + window.id,
        start=window.start - min(config.window.stage_before if config.window else timedelta(0), timedelta(days=1)),
        end=window.end,
        scope="no-minor-or-node-upgrades" if is_long else "no-upgrades",
    )


def with_sub_blocks(cloud: Cloud, config: Config, naming: Naming, must: bool) -> Naming:
    """Keeps earlier choices, so that changing `count` touches only the pools at the end."""
    choices = dict(naming.sub_blocks)
    for pool in (pool for pool in config.pools if pool.sub_blocks == "auto"):
        key, reservation = naming.choice_key(pool), pool.reservation or ""
        earlier = choices.pop(key, {})
        kept = [(name, path) for name, path in earlier.items() if path.split("/")[0] == reservation.rsplit("/", 1)[-1]]
        chosen = dict(kept[: pool.node_pools])
        if len(chosen) < pool.node_pools:
            taken = {path for others in [*choices.values(), chosen] for path in others.values()}
            chosen |= spare_sub_blocks(cloud, config, pool, taken, pool.node_pools - len(chosen))
        if len(chosen) < pool.node_pools and must:
            raise NoCapacity(
                f"{pool.name} needs {pool.node_pools} sub-blocks with {pool.max_nodes} healthy, free hosts each, "
                f"and {reservation} has {len(chosen)}."
            )
        choices |= {key: chosen} if chosen else {}
    return Naming(naming.suffix, choices)


def spare_sub_blocks(
    cloud: Cloud, config: Config, pool: Pool, taken: Collection[str], count: int, healthy_only: bool = False
) -> SubBlocks:
    one = next(one for one in slices(config, Naming()) if one.pool == pool)
    path = one.reservation
    assert path is not None
    listed = or_none(lambda: reservations.sub_blocks(cloud.google, path, one.zones[0])) or []
    fit = [block for block in listed if block.path not in taken and block.free_hosts >= pool.max_nodes]
    best = sorted(
        (block for block in fit if block.healthy or not healthy_only), key=lambda block: (not block.healthy, block.key)
    )
    for block in best[:count]:
        if not block.healthy:
            log.warning("%s takes the degraded sub-block %s, as too few healthy ones are free.", pool.name, block.path)
    return {block.key: block.path for block in best[:count]}
