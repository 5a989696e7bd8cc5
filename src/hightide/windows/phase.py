"""One run's dealings with one window: it looks, asks `decide`, tells people, and takes the lock for the work."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Self, TypeVar

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError, Locked, LockLost, Transient
from hightide.planning.inputs import slices_of
from hightide.session import Session
from hightide.spec.slices import Slice
from hightide.spec.values import Json
from hightide.state.maintenance import Announcement
from hightide.state.record import CLUSTER, Record
from hightide.state.stored import now
from hightide.state.windows import WindowRecord
from hightide.windows import facts, observe, turns, usage
from hightide.windows.actions import Action, Alert
from hightide.windows.booking import settle
from hightide.windows.decide import Observed
from hightide.windows.turns import Begun

T = TypeVar("T")
log = logging.getLogger("hightide")

LOOK_SECONDS = 20
ANNOUNCEMENT_SECONDS = 600
"""How often a run reads its reservations' upcoming maintenance."""
EARLY = timedelta(minutes=5)
"""How long before its time a worker may start a run."""


class NothingToDo(Exception):
    """The window is cancelled, replaced or closed, or nothing is due for this phase."""


@dataclass
class WindowRun:
    session: Session
    window: WindowRecord
    unreadable: str = ""
    """Why GKE could not be read at the last look."""
    _cluster_id: str | None = None
    _announcements_due: float = 0

    @classmethod
    async def of(cls, session: Session, window_id: str, booking: str | None = None) -> Self:
        window = (await session.read()).windows.get(window_id)
        if window is None or (booking and window.booking != booking):
            raise NothingToDo(f"Window {window_id} has been replaced, or is no longer in the record.")
        return await cls(session, window)._follow()

    async def refresh(self) -> Self:
        """Read the window and its configuration again; a command may have changed them."""
        await self.session.save()
        await self.session.read()
        return await self._follow()

    async def _follow(self) -> Self:
        latest = self.session.state.record.windows.get(self.window.id)
        if latest is None or latest.booking != self.window.booking:
            raise NothingToDo(f"Window {self.window.id} has been replaced, or is no longer in the record.")
        self.window = latest
        if not latest.is_unfinished:
            raise NothingToDo(f"Window {latest.id} is {latest.state}.")
        config = await in_thread(self.session.state.frozen, latest.config)
        # Any configuration of the cluster will do for deleting, but not for creating.
        if config is None and latest.state != "closing" and now() < latest.drain_time:
            raise HightideError(
                f"{self.session.state.frozen_uri(latest.config)} is missing or damaged. `schedule` stores it again."
            )
        self.session = self.session.for_window(latest, config or self.session.config, unattended=True)
        return self

    @property
    def slices(self) -> list[Slice]:
        return [slice_ for slice_ in slices_of(self.session) if slice_.pool.is_paid_capacity]

    async def wait_until(self, moment: datetime) -> None:
        """Sleep, if the run has only been started a little early."""
        if timedelta(0) < (wait := moment - now()) < EARLY:
            await asyncio.sleep(wait.total_seconds() + 0.01)

    async def look(self, phase: str) -> list[Action]:
        """Observe and decide without the lock. Send the alerts, record what is seen, and return the phase's work."""
        await self.refresh()
        moment, record = now(), self.session.state.record.model_copy(deep=True)
        observed, announcements = await asyncio.gather(self._observe(phase), self._announcements(phase))
        observed = replace(observed, announcements=announcements)
        actions = turns.due(record, observed, moment, self.window.id)
        if record != self.session.state.record:
            self.session.state.note(partial(settle, pools=observed.pools, now=moment))
        await self._record(actions)
        return [action for action in actions if isinstance(action, turns.WORK[phase])]

    async def work(
        self,
        phase: str,
        perform: Callable[[list[Begun]], Awaitable[T]],
        until: datetime | None = None,
    ) -> T | None:
        """Take the lock, decide again, and perform the phase's work, or return None if none is due.

        It starts again if a teardown takes the lock away.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout((until - now()).total_seconds() if until else None):
                while until is None or now() < until:
                    try:
                        urgent = phase in ("drain", "close")
                        async with self.session.locked(f"{phase} {self.window.id}", wait=30, urgent=urgent):
                            begun = await self.begin(phase)
                            return await perform(begun) if begun else None
                    except (Locked, LockLost, Transient) as obstacle:
                        if isinstance(obstacle, Transient) and until is None:
                            raise
                        log.info("%s", obstacle)
                        # Whoever asked for the lock must get it first.
                        await asyncio.sleep(3 if isinstance(obstacle, LockLost) else 1)
        raise NothingToDo(f"The time to {phase} window {self.window.id} has passed.")

    async def begin(self, phase: str) -> list[Begun]:
        """Observe, decide, and record that the phase's work has begun. The caller holds the lock."""
        await self.session.save()
        await self._follow()
        observed = await self._observe(phase)
        moment, begun = now(), list[Begun]()

        def edit(record: Record) -> None:
            begun[:] = turns.begin_locked(record, observed, moment, self.window.id, phase)

        await self.session.commit(edit)
        with suppress(NothingToDo):
            await self._follow()
        return begun

    async def conclude(self, begun: Begun, succeeded: bool = True) -> None:
        await self.session.update(partial(turns.conclude, begun=begun, succeeded=succeeded, now=now()))
        self.window = self.session.state.record.windows.get(self.window.id, self.window)

    async def announce(self, begun: Begun, succeeded: bool) -> None:
        """Send the alerts that are due once this work is concluded, and then conclude it.

        In the other order, the watch would find the same alerts due, and both runs would send them.
        """
        record, moment = (await self.session.save()).model_copy(deep=True), now()
        observed = await self._observe("open")
        turns.conclude(record, begun, succeeded, moment)
        await self._record(turns.due(record, observed, moment, self.window.id))
        await self.conclude(begun, succeeded)

    async def alert(self, topic: str, kind: str, text: str, about: str = "") -> None:
        """Send an alert, unless the topic's latest one said the same. One that fails is tried again next time."""
        alert = Alert(self.window.id, now(), topic, kind, text, about)
        if self.window.alerted.get(topic) != alert.news and await self._send(alert):
            self.session.edit_window(self.window, lambda stored: stored.alerted.update({topic: alert.news}))
            self.window = (await self.session.save()).windows.get(self.window.id, self.window)

    async def tell(self, kind: str, text: str) -> bool:
        """Send an alert, without the record. Return whether it went."""
        subject = f"hightide {self.session.config.name}, window {self.window.id}: {kind}"
        try:
            await self.session.notify(self.window.terms.notify, kind, subject, text)
        except HightideError as error:
            log.error("The alert could not be sent: %s", error)
            return False
        return True

    async def _send(self, alert: Alert) -> bool:
        return alert.quiet or await self.tell(alert.kind, alert.text)

    async def _record(self, actions: Sequence[Action]) -> None:
        simple = [action for action in actions if isinstance(action, turns.WITHOUT_LOCK)]
        if done := [action for action in simple if not isinstance(action, Alert) or await self._send(action)]:
            self.session.state.note(partial(turns.note, actions=done, decided_on=self.window))
        await self.session.save()
        await self._follow()

    async def _observe(self, phase: str) -> Observed:
        session, window = self.session, self.window
        pools: dict[str, Json] | None = None
        labels: dict[str, str] | None = None
        reserved = asyncio.ensure_future(observe.reserved_times(session, window))
        try:
            pools = await observe.in_time(observe.read_pools(session))
            others = await observe.in_time(observe.other_clusters(session)) if phase == "close" else {}
            labels, self.unreadable = observe.labels_of(pools) | others, ""
        except HightideError as error:
            self.unreadable = str(error)
        if pools is not None and (cluster_id := pools.get(CLUSTER, {}).get("id")) != self._cluster_id:
            self._cluster_id = cluster_id
            session.cloud.forget_cluster()
        deleting = [name for name, pool in (pools or {}).items() if pool.get("status") == "STOPPING"]
        observed = Observed(labels, deleting, speed=session.cloud.connection.speed)
        if phase in ("open", "watch"):
            observed = await self._with_slices(observed, pools)
        elif pools == {}:
            observed = replace(observed, in_use=())
        elif phase in ("drain", "close") and now() < window.close_time:
            in_use, unwarned = await observe.pools_in_use(session)
            observed = replace(observed, in_use=in_use, unwarned=unwarned)
        return replace(observed, reserved=await reserved)

    async def _announcements(self, phase: str) -> dict[str, list[Announcement]]:
        if phase not in ("preflight", "stage", "watch") or time.monotonic() < self._announcements_due:
            return {}
        self._announcements_due = time.monotonic() + self.session.cloud.connection.scaled(ANNOUNCEMENT_SECONDS, 5)
        found = await observe.announcements(self.session, self.slices)
        return {} if found is None else {self.window.id: found}

    async def _with_slices(self, observed: Observed, pools: dict[str, Json] | None) -> Observed:
        session, window_id = self.session, self.window.id
        if pools is None:
            return replace(observed, slices={window_id: facts.unreadable(self.slices, self.unreadable)})
        seen = [health.facts for health in await facts.read_health(session, self.slices, pools)]
        work = await usage.read_work(session, self.window, self.slices, has_cluster=CLUSTER in pools)
        return replace(observed, slices={window_id: seen}, work={window_id: work} if work else {})

    async def announce_cut_off(self) -> None:
        self.window = (await self.session.save()).windows.get(self.window.id, self.window)
        if self.window.cut_off:
            await self.alert("drain", "jobs cut off", "\n".join(self.window.cut_off))
