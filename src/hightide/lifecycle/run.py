"""One process's work on one cluster."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from hightide.checks.runner import Runner
from hightide.checks.view import ClusterView
from hightide.cloud.cloud import Cloud, in_thread
from hightide.cloud.errors import CloudError, Denied, Locked, LockLost, Refused
from hightide.lifecycle.steps import Launcher, Result, Step, launch_directly, run_steps
from hightide.resources.bucket import StateBucket
from hightide.resources.loop import Reconciler
from hightide.spec.config import Config
from hightide.state.lock import Lock
from hightide.state.record import Event, Record, SliceState, WindowRecord
from hightide.state.store import State

T = TypeVar("T")
log = logging.getLogger("hightide")

Notifier = Callable[[Config, str, str, str], Awaitable[None]]
"""Takes the configuration, the kind of alert, its subject and its text."""


def progress_log() -> Callable[[str, str, str], None]:
    """Logs each change, and not the same line at every poll of a long wait."""
    latest: dict[str, tuple[str, str]] = {}

    def report(key: str, state: str, detail: str) -> None:
        if state != "pending" and latest.get(key) != (state, detail):
            log.info("%s: %s%s", key, state, f" ({detail})" if detail else "")
        latest[key] = state, detail

    return report


async def log_alert(config: Config, kind: str, subject: str, text: str) -> None:
    log.warning("%s: %s", subject, text)


@dataclass
class Run:
    config: Config
    cloud: Cloud
    report: Callable[[str, str, str], None] = field(default_factory=progress_log)
    launch: Launcher = launch_directly
    notify: Notifier = log_alert
    state: State = field(init=False)
    _saving: dict[object, asyncio.Lock] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.state = State(self.cloud, self.config)
        self.use(self.config)

    def use(self, config: Config) -> None:
        """Goes on with another configuration of the same cluster."""
        self.config = config
        self.view = ClusterView(self.cloud, config)
        self.runner = Runner(self.cloud, config, self.view)

    def reconciler(self, evict: bool = False, unattended: bool = False) -> Reconciler:
        permit = (lambda pools: None) if evict else self.view.refuse_if_in_use
        patience = min(self.config.checks.timeout.total_seconds(), 600)
        return Reconciler(self.cloud, self.report, permit, patience, unattended)

    async def steps(self, steps: Sequence[Step]) -> dict[str, Result]:
        return await run_steps(steps, self.launch, self.report, self.cloud.connection.scaled(15))

    async def read(self) -> Record:
        return await in_thread(self.state.read)

    async def save(self) -> Record:
        # One thread waits for the record's turn, not one per slice.
        async with self._saving.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            return await in_thread(self.state.save)

    async def update(self, edit: Callable[[Record], object]) -> Record:
        self.state.note(edit)
        return await self.save()

    def edit_window(self, window: WindowRecord | None, edit: Callable[[WindowRecord], object]) -> None:
        """Queues an edit, which is dropped if the window has been scheduled anew since."""

        def apply(record: Record) -> None:
            stored = record.windows.get(window.id) if window else None
            if stored and window and stored.booking == window.booking:
                edit(stored)

        self.state.note(apply)

    def mark(self, window: WindowRecord | None, slice_name: str, state: SliceState, detail: str = "") -> None:
        """Puts a slice's change of state on the window's timeline."""
        event = Event(slice=slice_name, state=state, detail=detail[:500])

        def add(stored: WindowRecord) -> None:
            latest = stored.latest(slice_name)
            if slice_name in stored.slices and (latest is None or latest.state != state):
                stored.timeline.append(event)

        self.edit_window(window, add)

    async def has_state_bucket(self) -> bool:
        return await in_thread(self.sees_state_bucket)

    def sees_state_bucket(self) -> bool:
        """A stranger's bucket of that name is none."""
        bucket = StateBucket.of_config(self.config)
        try:
            seen = bucket.observe(self.cloud)
        except Denied:
            if bucket.named_by_user:
                raise
            seen = next((one.body for one in bucket.discover(self.cloud) if one.name == bucket.name), {})
            if bucket.is_ours(self.cloud, seen):
                raise
            return False
        return seen is not None and bucket.is_ours(self.cloud, seen)

    async def ensure_state_bucket(self) -> None:
        """It comes before the lock, which lives in it."""
        bucket, self.cloud.google.before_write = StateBucket.of_config(self.config), lambda: None
        try:
            self.report(bucket.key, (await self.reconciler().ensure(bucket)).state, "")
        except Refused:
            raise Refused(f"gs://{bucket.name} is not this cluster's; name another under `state_bucket`.") from None

    async def locked(self, purpose: str, work: Callable[[], Awaitable[T]], wait: float = 0, urgent: bool = False) -> T:
        """Does the work under the lock, with a fresh record, and stops it at once if the lock is lost."""
        lock = self.state.lock(purpose, urgent)
        try:
            await self._acquire(lock, max(wait, 2 * lock.lease) if urgent else wait)
            self.cloud.google.before_write, self.state.held = lock.check, lock
            return await self._while_held(lock, work)
        finally:
            self.state.held = None
            # Not on the shared threads, which may all be waiting for a cluster that does not answer.
            await asyncio.to_thread(lock.release)

    async def _while_held(self, lock: Lock, work: Callable[[], Awaitable[T]]) -> T:
        task: asyncio.Future[T] | None = None
        try:
            await self.read()
            task = asyncio.ensure_future(work())
            while not (await asyncio.wait([task], timeout=0.5))[0]:
                if lock.lost:
                    raise LockLost(lock.lost)
                with suppress(CloudError):
                    await self.save()
            return task.result()
        finally:
            if task and not task.done():
                task.cancel()
                await asyncio.wait([task], timeout=5)
                self.cloud.google.abandon_retries()
            try:
                await asyncio.to_thread(self.state.save)
            except (CloudError, LockLost) as error:
                log.warning("The record could not be saved: %s", error)

    async def _acquire(self, lock: Lock, wait: float) -> None:
        deadline = time.monotonic() + wait
        while True:
            try:
                return await in_thread(lock.acquire)
            except Locked as refusal:
                if time.monotonic() >= deadline:
                    raise
                self.report("lock/cluster", "waiting", str(refusal))
                await asyncio.sleep(self.cloud.connection.scaled(1, 0.25))
