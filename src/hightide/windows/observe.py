"""Looking at the cloud, for `decide`. What cannot be read is reported as unknown, never as absent."""

import asyncio
import logging
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from hightide.checks.view import has_notice
from hightide.cloud import maintenance, reservations
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError, Transient
from hightide.resources.cluster import Cluster
from hightide.resources.existing_cluster import read_our_cluster
from hightide.resources.node_pool import window_label
from hightide.session import Session
from hightide.spec.slices import Slice
from hightide.spec.values import Json
from hightide.state.maintenance import Announcement
from hightide.state.record import CLUSTER
from hightide.state.windows import WindowRecord

T = TypeVar("T")
log = logging.getLogger("hightide")

PATIENCE_SECONDS = 60


async def in_time(reading: Awaitable[T], seconds: float = PATIENCE_SECONDS) -> T:
    """Give a read a deadline, so that a server that hangs cannot hold up an alert or a close."""
    try:
        async with asyncio.timeout(seconds):
            return await reading
    except TimeoutError:
        raise Transient(f"there was no answer within {seconds:.0f} s") from None


async def read_pools(session: Session) -> dict[str, Json]:
    """Return our node pools as GKE has them. The cluster is there as CLUSTER, in place of its system pool.

    An existing cluster is there for as long as we have anything in it.
    """
    cloud, config = session.cloud, session.config
    cluster = Cluster(config.cluster_name, location=config.location)
    if (seen := await in_thread(read_our_cluster, cloud, config)) is None:
        return {}
    pools = {pool.name: pool.body for pool in cluster.pools(cloud, seen) if pool.is_ours(cloud, pool.body)}
    pools.pop(config.cluster.system_pool.name, None)
    return {CLUSTER: seen} | pools


def labels_of(pools: dict[str, Json]) -> dict[str, str]:
    return {name: window_label(pool) for name, pool in pools.items()}


async def pool_labels(session: Session) -> dict[str, str] | None:
    """Return each pool's window label, or None if GKE cannot be read. A window can be booked before its API is on."""
    with suppress(HightideError):
        return labels_of(await read_pools(session))
    return None


async def other_clusters(session: Session) -> dict[str, str]:
    """Return our clusters under another name or in another place, which a teardown would delete too."""
    cloud = session.cloud
    found = (one for one in await in_thread(Cluster.discover, cloud) if one.is_ours(cloud, one.body))
    return {f"(cluster {one.name})": "" for one in found if one.path(cloud) != session.config.cluster_path}


async def pools_in_use(session: Session) -> tuple[set[str] | None, set[str]]:
    """Return the pools on which users' pods run, or None if that cannot be read, and those where one has no notice."""

    def read() -> tuple[set[str], set[str]]:
        system = session.config.cluster.system_pool.name
        placed = [(CLUSTER if pool == system else pool, pod) for pool, pod in session.view.pods_by_pool()]
        return {pool for pool, _ in placed}, {pool for pool, pod in placed if not has_notice(pod)}

    with suppress(HightideError):
        return await in_time(in_thread(read), 20)
    return None, set()


async def announcements(session: Session, slices: Sequence[Slice]) -> list[Announcement] | None:
    """Return the host maintenance that the slices' reservations announce, or None if one cannot be read."""
    google = session.cloud.google

    def read() -> list[Announcement]:
        return [
            Announcement(place=f"reservation {replace(one.place, project=None)}", start=one.start, end=one.end)
            for (whole, zone), used in maintenance.reservations_of(slices).items()
            if (seen := reservations.reservation(google, whole, zone))
            for one in maintenance.upcoming(google, seen, zone, used)
        ]

    try:
        return await in_time(in_thread(read), 10)
    except (HightideError, LookupError, ValueError) as error:
        log.warning("The reservation's upcoming maintenance could not be read: %s", error)
        return None


async def reserved_times(session: Session, window: WindowRecord) -> dict[str, tuple[datetime, datetime]]:
    """Return the times that the window's future reservation has now, if it has one that can be read."""
    with suppress(HightideError):
        if window.reservation:
            reading = in_thread(reservations.future_of, session.cloud.google, session.config, window.source)
            return {window.id: reservations.times_of(await in_time(reading, 10))}
    return {}
