"""What the phases of a window share: knowing that it still stands, taking turns, and alerting."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError, Locked, LockLost, Transient
from hightide.lifecycle.run import Run
from hightide.lifecycle.situation import situation_of
from hightide.lifecycle.summary import Summary
from hightide.lifecycle.windows import settings_of
from hightide.resources.cluster import Cluster
from hightide.spec.slices import Slice, slices
from hightide.spec.values import Json
from hightide.spec.window import Window
from hightide.state.record import WindowRecord, WindowState, now

log = logging.getLogger("hightide")


class NothingToDo(Exception):
    """The window no longer stands, or the time for this phase has passed."""


@dataclass
class WindowRun:
    run: Run
    window: WindowRecord

    @classmethod
    async def of(cls, run: Run, window_id: str, booking: str | None = None) -> Self:
        window = (await run.read()).windows.get(window_id)
        if window is None or (booking and window.booking != booking):
            raise NothingToDo(f"Window {window_id} has been replaced or forgotten.")
        return await cls(run, window).refresh()

    async def refresh(self) -> Self:
        """Reads the window and its configuration again; an `up`, `down` or `unschedule` may have changed them."""
        await self.run.save()
        latest = (await self.run.read()).windows.get(self.window.id, self.window)
        if latest.booking != self.window.booking or not latest.stands:
            raise NothingToDo(f"Window {latest.id} is {latest.state if not latest.stands else 'scheduled anew'}.")
        self.window = latest
        config = await in_thread(self.run.state.frozen, latest.id)
        if config and config != self.run.config:
            self.run.use(config)
        return self

    @property
    def settings(self) -> Window:
        return settings_of(self.run.config)

    @property
    def drain_time(self) -> datetime:
        return self.window.end - self.settings.drain_before

    @property
    def slices(self) -> list[Slice]:
        naming = situation_of(self.run.state.record, self.run.config, self.window).naming
        return [one for one in slices(self.run.config, naming) if one.pool.is_paid_capacity]

    async def cluster(self) -> Json | None:
        config = self.run.config
        return await in_thread(Cluster(config.cluster_name, location=config.location).observe, self.run.cloud)

    async def edit(self, edit: Callable[[WindowRecord], object]) -> None:
        self.run.edit_window(self.window, edit)
        stored = (await self.run.save()).windows.get(self.window.id)
        self.window = stored if stored and stored.booking == self.window.booking else self.window

    async def become(self, state: WindowState) -> None:
        await self.edit(lambda stored: stored.become(state))
        await in_thread(self.run.state.keep_booking, self.window)

    async def in_turn(
        self, purpose: str, work: Callable[[], Awaitable[Summary]], until: datetime | None, urgent: bool = False
    ) -> Summary:
        """Waits for the lock, and starts over if another window's teardown takes it away."""

        async def checked() -> Summary:
            await self.refresh()
            return await work()

        with suppress(TimeoutError):
            async with asyncio.timeout((until - now()).total_seconds() if until else None):
                while until is None or now() < until:
                    try:
                        return await self.run.locked(f"{purpose} {self.window.id}", checked, wait=30, urgent=urgent)
                    except (Locked, LockLost, Transient) as obstacle:
                        log.info("%s", obstacle)
                        # Whoever asked for the lock must get it first.
                        await asyncio.sleep(3 if isinstance(obstacle, LockLost) else 1)
        raise NothingToDo(f"The time to {purpose} window {self.window.id} has passed.")

    async def alert(self, topic: str, kind: str, text: str, about: str = "") -> None:
        """Sends it unless the topic's latest alert said the same. One that cannot be sent is tried again next time."""
        news = f"{kind} {about}".strip()
        if self.window.alerted.get(topic) == news:
            return
        try:
            subject = f"hightide {self.run.config.name}, window {self.window.id}: {kind}"
            await self.run.notify(self.run.config, kind, subject, text)
        except HightideError as error:
            log.error("The alert could not be sent: %s", error)
            return
        await self.edit(lambda stored: stored.alerted.update({topic: news}))

    async def announce_health(self) -> None:
        await self.edit(lambda stored: None)
        events = {one.name: self.window.latest(one.name) for one in self.slices}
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
