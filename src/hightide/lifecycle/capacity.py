"""Waiting for a reservation's machines. The reservation itself exists long before they do."""

import asyncio
import time
from collections import Counter
from dataclasses import replace

from hightide.cloud import reservations
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Denied, NoCapacity, Transient
from hightide.cloud.sharing import SharedRead
from hightide.lifecycle.run import Run
from hightide.resources.node_pool import NodePool, zone_sizes
from hightide.spec.slices import Slice
from hightide.spec.values import Json

POLL_SECONDS = 1
PATIENCE_MINUTES = 10


class Capacity:
    """Hands out what is free to one slice after another, so that a reservation that fills slowly is used as it does."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._reads: dict[str, SharedRead[Json | None]] = {}
        self._used_by_others: dict[str, int] = {}
        self._granted: Counter[str] = Counter()

    async def is_there(self, one: Slice) -> bool:
        free = await in_thread(self._free, one)
        return free is None or free - self._granted[self._key(one)] >= one.nodes

    async def claim(self, one: Slice) -> None:
        deadline = time.monotonic() + self._run.cloud.connection.scaled(PATIENCE_MINUTES * 60, at_least=2)
        checked = False
        while not await self.is_there(one):
            if not checked and await in_thread(self.is_filled, one):
                return
            if time.monotonic() > deadline:
                raise NoCapacity(f"{one.reservation} does not have {one.nodes} free hosts yet")
            checked = True
            self._run.report(f"node_pool/{one.name}", "waiting", "for the reservation's capacity")
            await asyncio.sleep(POLL_SECONDS / 2)
        self._granted[self._key(one)] += one.nodes

    def is_filled(self, one: Slice) -> bool:
        seen = NodePool.of(self._run.config, one).observe(self._run.cloud)
        return seen is not None and any(zone_sizes(self._run.cloud, seen))

    def _key(self, one: Slice) -> str:
        return str(one.reservation and replace(one.reservation, block=None, sub_block=None))

    def _free(self, one: Slice) -> int | None:
        """None where only trying can tell."""
        path, key = one.reservation, self._key(one)
        if path is None:
            return None
        read = SharedRead(
            lambda: reservations.reservation(self._run.cloud.google, path, one.zones[0]), POLL_SECONDS / 2
        )
        try:
            seen = self._reads.setdefault(key, read)()
        except Denied:
            return None
        except Transient:
            return 0
        if seen is None or seen.get("status") not in ("READY", "UPDATING"):
            return 0
        usable, used = reservations.hosts_of(seen, one.pool)
        # Once a slice is granted its hosts, `used` comes to include them.
        others = min(self._used_by_others.get(key, used), used) if self._granted[key] else used
        self._used_by_others[key] = others
        return usable - others
