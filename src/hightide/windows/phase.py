"""What the phases of a window share: checking that it is still booked, taking the lock, and alerting."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Self, TypeVar

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError, Locked, LockLost, Transient
from hightide.planning.inputs import slices_of
from hightide.resources.cluster import Cluster
from hightide.session import Session
from hightide.spec.slices import Slice
from hightide.spec.values import Json
from hightide.spec.window import Window
from hightide.state.record import WindowRecord, WindowState, now
from hightide.windows.booking import settings_of

T = TypeVar("T")
log = logging.getLogger("hightide")


class NothingToDo(Exception):
    """The window is cancelled, replaced or closed, or the time for this phase has passed."""


@dataclass
class WindowRun:
    session: Session
    window: WindowRecord

    @classmethod
    async def of(cls, session: Session, window_id: str, booking: str | None = None) -> Self:
        window = (await session.read()).windows.get(window_id)
        if window is None or (booking and window.booking != booking):
            raise NothingToDo(f"Window {window_id} has been replaced, or is no longer in the record.")
        return await cls(session, window).refresh()

    async def refresh(self) -> Self:
        """Read the window and its configuration again; an `up`, `down` or `unschedule` may have changed them."""
        await self.session.save()
        latest = (await self.session.read()).windows.get(self.window.id, self.window)
        if latest.booking != self.window.booking or not latest.is_unfinished:
            raise NothingToDo(
                f"Window {latest.id} is {latest.state if not latest.is_unfinished else 'scheduled again'}."
            )
        config = await in_thread(self.session.state.frozen, latest.id)
        self.window, self.session = latest, self.session.for_window(latest, config or self.session.config)
        return self

    @property
    def settings(self) -> Window:
        return settings_of(self.session.config)

    @property
    def drain_time(self) -> datetime:
        return self.window.end - self.settings.drain_before

    @property
    def slices(self) -> list[Slice]:
        return [slice_ for slice_ in slices_of(self.session) if slice_.pool.is_paid_capacity]

    async def cluster(self) -> Json | None:
        config = self.session.config
        return await in_thread(Cluster(config.cluster_name, location=config.location).observe, self.session.cloud)

    async def edit(self, edit: Callable[[WindowRecord], object]) -> None:
        self.session.edit_window(self.window, edit)
        stored = (await self.session.save()).windows.get(self.window.id)
        self.window = stored if stored and stored.booking == self.window.booking else self.window

    async def become(self, state: WindowState) -> None:
        await self.edit(lambda stored: stored.become(state))
        await in_thread(self.session.state.keep_booking, self.window)

    async def run_locked(
        self, purpose: str, work: Callable[[], Awaitable[T]], until: datetime | None, urgent: bool = False
    ) -> T:
        """Wait for the lock and do the work. Start again if another window's teardown takes the lock away."""
        with suppress(TimeoutError):
            async with asyncio.timeout((until - now()).total_seconds() if until else None):
                while until is None or now() < until:
                    try:
                        async with self.session.locked(f"{purpose} {self.window.id}", wait=30, urgent=urgent):
                            await self.refresh()
                            return await work()
                    except (Locked, LockLost, Transient) as obstacle:
                        log.info("%s", obstacle)
                        # Whoever asked for the lock must get it first.
                        await asyncio.sleep(3 if isinstance(obstacle, LockLost) else 1)
        raise NothingToDo(f"The time to {purpose} window {self.window.id} has passed.")

    async def alert(self, topic: str, kind: str, text: str, about: str = "") -> None:
        """Send an alert, unless the topic's latest one said the same. One that fails is tried again next time."""
        news = f"{kind} {about}".strip()
        if self.window.alerted.get(topic) == news:
            return
        try:
            subject = f"hightide {self.session.config.name}, window {self.window.id}: {kind}"
            await self.session.notify(self.session.config, kind, subject, text)
        except HightideError as error:
            log.error("The alert could not be sent: %s", error)
            return
        await self.edit(lambda stored: stored.alerted.update({topic: news}))

    async def announce_health(self) -> None:
        await self.edit(lambda stored: None)
        events = {slice_.name: self.window.latest(slice_.name) for slice_ in self.slices}
        lost = {name: event for name, event in events.items() if event is None or event.state != "usable"}
        was = self.window.alerted.get("health", "ready").split()[0]
        if lost:
            text = "\n".join(
                f"{name}: {event.detail or event.state if event else 'waiting'}" for name, event in lost.items()
            )
            usable = f"{len(events) - len(lost)} of {len(events)} slices are usable."
            await self.alert(
                "health", "failed" if len(lost) == len(events) else "degraded", f"{usable}\n{text}", " ".join(lost)
            )
        else:
            kind = "ready" if was == "ready" else "repaired"
            await self.alert("health", kind, f"All {len(events)} slices are validated and released.")

    async def announce_cut_off(self) -> None:
        await self.edit(lambda stored: None)
        if self.window.cut_off:
            await self.alert("drain", "jobs cut off", "\n".join(self.window.cut_off))
