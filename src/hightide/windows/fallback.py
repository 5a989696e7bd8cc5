"""Finding machines for slices that have a fallback. `Search` decides, and this carries it out under the lock."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TypeVar, cast

from hightide.checks.nodes import shortfall
from hightide.checks.view import is_ready
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Broken, CloudError, Denied, Invalid, NoCapacity, NotFound, Refused, is_stockout
from hightide.planning.sources import slices_needed
from hightide.resources.loop import assess
from hightide.resources.node_pool import NodePool, cause_of_error, source_of, zone_sizes
from hightide.session import Session
from hightide.spec.fallback import Source
from hightide.spec.slices import Slice, alternatives, on_source
from hightide.spec.values import Json
from hightide.state.record import Record
from hightide.state.stored import now
from hightide.state.windows import Choice
from hightide.windows import flex_start
from hightide.windows.capacity import PATIENCE_MINUTES, Capacity
from hightide.windows.facts import maintenance_of
from hightide.windows.search import Ask, GiveUp, Search

T = TypeVar("T")
POLL_SECONDS = 15
FILLED = "filled"
"""The progress of a node pool whose machines have just come."""


class Finder:
    """For one slice, or for all that must end in one zone."""

    def __init__(self, session: Session, slices: Sequence[Slice], capacity: Capacity, reads_nodes: bool) -> None:
        self._session, self._capacity, self._reads_nodes = session, capacity, reads_nodes
        self._slices = {slice_.name: slice_ for slice_ in slices}
        self._scaled = session.cloud.connection.scaled
        # Other slices' repairs need the lock too, and the watch goes on with the search.
        patience = self._scaled(PATIENCE_MINUTES * 60, 30) if session.reconciler.unattended else float("inf")
        self._give_way_at = time.monotonic() + patience
        self._filled: dict[str, Source] = {}
        self._reasons: list[str] = []

    async def find(self) -> str:
        """Try the sources in order, and return why those that had no machines had none."""
        session, first = self._session, next(iter(self._slices.values()))
        waits = [(one.source, self._wait_of(one)) for one in alternatives(session.config, first)]
        choices = [choice for name, choice in (await session.save()).choices.items() if name in self._slices]
        search = Search(list(self._slices), slices_needed(session.config, first.pool), waits).resume(choices, now())
        await asyncio.gather(*map(self._look, self._slices.values()))
        while step := search.next_step(self._filled, await self._in_use(), now()):
            if isinstance(step, GiveUp):
                await _together([self._give_up(name) for name in step.slices])
            elif any(await _together([self._ask(name, step) for name in step.slices])):
                return "; ".join(dict.fromkeys([*self._reasons, f"still waiting for {step.source}"]))
        for name in self._slices.keys() - self._filled.keys():
            session.state.note(partial(Record.forget_slice, name=name))
        await session.save()
        return "; ".join(dict.fromkeys(self._reasons))

    def _wait_of(self, slice_: Slice) -> timedelta:
        # However fast the cloud is, a scheduler and an autoscaler have to see flex-start's pods.
        least = 20 if slice_.asked.waits_for_pods else 1
        return timedelta(seconds=self._scaled(slice_.asked.time_to_wait.total_seconds(), least))

    async def _look(self, slice_: Slice) -> None:
        """Note whether the slice has machines already. One that has lost some of them is left to its repair."""
        found = await in_thread(assess, _unsized(self._session, slice_), self._session.cloud)
        if found.state == "foreign":
            raise Refused(found.detail)
        if found.seen is None or found.seen.get("status") == "STOPPING":
            return
        source, choice = source_of(found.seen), self._session.state.record.choices.get(slice_.name)
        choice = choice if choice and choice.source == source else None
        is_awaited = choice is not None and not choice.is_filled
        if not self._reads_nodes:
            has_machines = bool(choice and choice.is_filled) or await self._runs_in_gke(found.seen)
        elif nodes := await self._nodes(slice_):
            has_machines = not (is_awaited and shortfall(slice_, nodes))
        else:
            is_away = found.state == "busy" or bool(maintenance_of(self._session, slice_, nodes))
            has_machines = is_away and choice is not None and choice.is_filled
        if has_machines:
            await self._settle(slice_, choice or Choice(source=source, since=now()))

    async def _in_use(self) -> list[str]:
        """List the filled slices on which users' pods run, or may."""
        if len(self._filled) == len(self._slices) and len({source.zone for source in self._filled.values()}) == 1:
            return []
        return [name for name in self._filled if not self._reads_nodes or await self._has_pods(self._slices[name])]

    async def _ask(self, name: str, ask: Ask) -> bool:
        """Make one attempt, and leave no pool behind if it fails. Return whether it is left for a later run."""
        session, choice = self._session, Choice(source=ask.source, since=ask.since)
        slice_ = on_source(session.config, self._slices[name], ask.source)
        if await self._is_in_the_way(slice_):
            await self._delete(slice_)
        if session.latest(name) is None:
            # The timeline drops an attempt that ends where it began, so one that gets no machines is not billed.
            session.mark(name, "waiting", str(ask.source))
        await self._record(name, choice)
        while error := await self._try(slice_, ask):
            nodes = [node for node in await self._nodes(slice_) if is_ready(node)]
            # GKE's ERROR can outlast the trouble, so nodes that are Ready count.
            if not shortfall(slice_, nodes):
                break
            reason = f"{ask.source}: {error}".removesuffix(".")
            session.mark(name, "starting" if nodes else "waiting", reason)
            session.report(NodePool(name).key, "waiting", reason)
            if not isinstance(error, NoCapacity) or now() >= ask.until:
                if await self._has_pods(slice_):
                    break
                await self._delete(slice_)
                session.mark(name, "waiting", reason)
                self._reasons.append(reason)
                return False
            if time.monotonic() > self._give_way_at:
                return True
            await asyncio.sleep(self._scaled(POLL_SECONDS, 0.3))
        await self._settle(slice_, choice)
        session.report(NodePool(name).key, FILLED)
        return False

    async def _is_in_the_way(self, slice_: Slice) -> bool:
        """Return whether the slice's pool is of another source, has lost its machines, or is being deleted."""
        seen = await in_thread(_unsized(self._session, slice_).observe, self._session.cloud)
        choice = self._session.state.record.choices.get(slice_.name)
        was_filled = choice is not None and choice.is_filled
        return seen is not None and (source_of(seen) != slice_.source or was_filled or seen.get("status") == "STOPPING")

    async def _try(self, slice_: Slice, ask: Ask) -> CloudError | None:
        """Ask for the machines, or see whether they have come. Return what this source has against it."""
        try:
            await self._request(slice_, ask)
        except (NoCapacity, Broken, Denied, Invalid, NotFound) as error:
            return error
        return None

    async def _request(self, slice_: Slice, ask: Ask) -> None:
        session, window = self._session, self._session.window
        pool = replace(NodePool.of(session.config, slice_), window=window.id if window else "")
        seen = await in_thread(pool.observe, session.cloud)
        if seen and (cause := cause_of_error(seen)):
            # In a stockout its instance group goes on trying.
            raise (NoCapacity if is_stockout(seen) else Broken)(cause)
        if slice_.asked.waits_for_pods:
            if not self._reads_nodes:
                raise Invalid("its nodes come only for pods, and this run leaves Kubernetes alone")
            await session.reconciler.ensure(pool)
            await in_thread(flex_start.ask_for_nodes, session, slice_, ask.until - now())
            raise NoCapacity("its nodes have not come")
        if not await self._capacity.take(slice_) and not await in_thread(self._capacity.is_filled, slice_):
            raise NoCapacity("it has too few free hosts")
        session.mark(slice_.name, "starting", str(slice_.source))
        await session.reconciler.ensure(pool)

    async def _settle(self, slice_: Slice, choice: Choice) -> None:
        session = self._session
        if choice.source.capacity == "flex-start" and self._reads_nodes and not choice.is_filled:
            await in_thread(flex_start.keep, session, await self._nodes(slice_))
            await in_thread(flex_start.stop_asking, session, slice_)
        if (latest := session.latest(slice_.name)) and latest.state == "waiting":
            session.mark(slice_.name, "starting", str(choice.source))
        self._filled[slice_.name] = choice.source
        await self._record(slice_.name, choice.model_copy(update={"is_filled": True}))

    async def _record(self, name: str, choice: Choice) -> None:
        session = self._session
        session.edit_window(session.window, lambda window: window.choose(name, choice))
        await session.update(lambda record: record.choices.update({name: choice}))

    async def _give_up(self, name: str) -> None:
        session, slice_ = self._session, self._slices[name]
        # No job may start on it from here on.
        await session.update(lambda record: record.released.pop(name, None))
        await self._delete(slice_)
        session.mark(name, "waiting", f"it left {self._filled.pop(name).zone}, so that its job's slices share a zone")
        await session.update(partial(Record.forget_slice, name=name))

    async def _delete(self, slice_: Slice) -> None:
        session = self._session
        if self._reads_nodes and any(one.waits_for_pods for one in slice_.pool.alternatives):
            await in_thread(flex_start.stop_asking, session, slice_)
        # Where pods cannot be listed: none can run on a slice that comes whole and has not come.
        choice, comes_whole = session.state.record.choices.get(slice_.name), slice_.nodes == slice_.pool.hosts
        is_empty = not self._reads_nodes and comes_whole and choice is not None and not choice.is_filled
        await session.evicting(is_empty).reconciler.remove(NodePool.of(session.config, slice_))
        self._capacity.give_back(slice_)

        def forget_its_checks(record: Record) -> None:
            record.verdicts.pop(f"slice/{slice_.name}", None)
            record.released.pop(slice_.name, None)

        session.state.note(forget_its_checks)

    async def _nodes(self, slice_: Slice) -> list[Json]:
        return await in_thread(self._session.view.nodes, slice_.name) if self._reads_nodes else []

    async def _has_pods(self, slice_: Slice) -> bool:
        nodes = list(filter(is_ready, await self._nodes(slice_)))
        return bool(nodes and await in_thread(self._session.view.users_pods, nodes))

    async def _runs_in_gke(self, seen: Json) -> bool:
        return seen.get("status") == "RUNNING" and any(await in_thread(zone_sizes, self._session.cloud, seen))


def _unsized(session: Session, slice_: Slice) -> NodePool:
    return NodePool.of(session.config, slice_, staged=True)


async def _together(attempts: Sequence[Awaitable[T]]) -> list[T]:
    """Let all end before an error is raised, so that none writes after the lock is released."""
    ends = await asyncio.gather(*attempts, return_exceptions=True)
    if error := next((end for end in ends if isinstance(end, BaseException)), None):
        raise error
    return cast(list[T], ends)
