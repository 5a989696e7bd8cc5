"""One run's access to one cluster: its configuration, its cloud, its record and its lock."""

import asyncio
import copy
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import NamedTuple, Self

from hightide.checks.runner import Runner
from hightide.checks.view import ClusterView
from hightide.cloud.cloud import Cloud, in_thread
from hightide.cloud.concealing import conceal
from hightide.cloud.connection import Connection, to_google
from hightide.cloud.errors import CloudError, Denied, Locked, LockLost
from hightide.local.sandbox import to_sandbox
from hightide.resources.bucket import StateBucket
from hightide.resources.existing_cluster import read_our_cluster
from hightide.resources.loop import Reconciler
from hightide.resources.network_software import as_provisioned
from hightide.spec.config import Config
from hightide.spec.literals import literals_of
from hightide.state.lock import Lock
from hightide.state.record import Record
from hightide.state.store import State
from hightide.state.stored import now
from hightide.state.windows import Event, SliceState, WindowRecord

log = logging.getLogger("hightide")

Listener = Callable[[str, str, str], None]
"""Takes a step's key, its state and a detail."""
Notifier = Callable[[Sequence[str], str, str, str], Awaitable[None]]
"""Takes the notification blocks, the kind of alert, its subject and its text."""


class Progress(NamedTuple):
    state: str
    detail: str
    time: float


def connect(sandbox: bool) -> Connection:
    return to_sandbox() if sandbox else to_google()


async def log_alert(blocks: Sequence[str], kind: str, subject: str, text: str) -> None:
    log.warning("%s: %s", subject, text)


def _conceal_literals(config: Config) -> None:
    for text in literals_of(config).values():
        conceal(text)


class Session:
    """The first argument of every task. It is a plain class, as Prefect would search each field of a dataclass."""

    def __init__(
        self, config: Config, connection: Connection, listener: Listener | None = None, notify: Notifier = log_alert
    ) -> None:
        connection.prepare(config.project, config)
        _conceal_literals(config)
        self.config = config
        self.cloud = Cloud(connection, config)
        self.state = State(connection, self.cloud.storage, config.state_bucket_name, config.project, config.name)
        self.view = ClusterView(self.cloud, config)
        self.notify = notify
        self.evict = False
        """Whether users' running pods may be stopped."""
        self.delete_data = False
        """Whether an edit of `install` may delete claims."""
        self.progress: dict[str, Progress] = {}
        """The latest report on each step."""
        self._window: WindowRecord | None = None
        self._has_chosen = False
        self._unattended = False
        self._listener = listener
        self._turns: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    def evicting(self, evict: bool = True, delete_data: bool = False) -> Self:
        """Return a session that may stop users' pods, and shares this one's record and lock."""
        session = copy.copy(self)
        session.evict, session.delete_data = evict, delete_data
        return session

    def for_window(self, window: WindowRecord | None, config: Config, unattended: bool = False) -> Self:
        """Return a session for a window's pools, or with None the user's, which shares this one's record and lock."""
        _conceal_literals(config)
        session = copy.copy(self)
        session._window, session._has_chosen, session._unattended = window, True, unattended
        session.config, session.view = config, ClusterView(self.cloud, config)
        return session

    def for_any_window(self) -> Self:
        """Return a session that goes by whichever window is staged or open, as a new one does."""
        session = copy.copy(self)
        session._has_chosen = False
        return session

    def fork(self) -> "Session":
        """Return a session for the same cluster with a lock of its own."""
        session = Session(self.config, self.cloud.connection, self._listener, self.notify)
        session.cloud.google.before_write, session.state.on_write = self.cloud.google.before_write, self.state.on_write
        return session

    def without_lock(self) -> "Session":
        """Return a session for the same window that writes without the lock, for jobs, which cannot wait for it."""
        session = Session(self.config, self.cloud.connection, self._listener, self.notify)
        session.state.on_write = self.state.on_write
        return session.for_window(self._window, self.config, self._unattended) if self._has_chosen else session

    @property
    def window(self) -> WindowRecord | None:
        """The window that the session is for, or else the one that is staged or open."""
        return self._window if self._has_chosen else self.state.record.current_window(self.config, now())

    @property
    def runner(self) -> Runner:
        return Runner(self.cloud, as_provisioned(self.config, self.state.record.created), self.view)

    @property
    def reconciler(self) -> Reconciler:
        permit = (lambda pools: None) if self.evict else self.view.refuse_if_in_use
        patience = min(self.config.checks.timeout.total_seconds(), 600)
        return Reconciler(self.cloud, self.report, permit, patience, self._unattended, self.evict, self.delete_data)

    def report(self, key: str, state: str, detail: str = "") -> None:
        """Log a step's progress and tell the listener, unless it is the same as last time."""
        latest, self.progress[key] = self.progress.get(key), Progress(state, detail, time.monotonic())
        if latest and (latest.state, latest.detail) == (state, detail):
            return
        if state != "pending":
            log.info("%s: %s%s", key, state, f" ({detail})" if detail else "")
        if self._listener:
            self._listener(key, state, detail)

    def one_at_a_time(self, what: str) -> asyncio.Lock:
        """Return a lock for this session's tasks. A task that is started with `.submit()` has a loop of its own."""
        return self._turns[what, asyncio.get_running_loop()]

    def has_cluster(self) -> bool:
        """Return whether the GKE cluster is ours or, for an existing one, whether we have anything in it."""
        return read_our_cluster(self.cloud, self.config) is not None

    def has_state_bucket(self) -> bool:
        """Return whether the state bucket exists and is ours."""
        bucket = StateBucket.of_config(self.config)
        try:
            seen = bucket.observe(self.cloud)
        except Denied:
            listed = [] if bucket.named_by_user else bucket.discover(self.cloud)
            if bucket.is_ours(self.cloud, next((found.body for found in listed if found.name == bucket.name), {})):
                raise
            return False
        return seen is not None and bucket.is_ours(self.cloud, seen)

    async def read(self) -> Record:
        return await in_thread(self.state.read)

    async def save(self) -> Record:
        """Write the queued edits of the record."""
        # One thread waits for the record, not one per slice.
        async with self.one_at_a_time("save"):
            return await in_thread(self.state.save)

    async def update(self, edit: Callable[[Record], object]) -> Record:
        self.state.note(edit)
        return await self.save()

    async def commit(self, edit: Callable[[Record], object]) -> Record:
        """Apply an edit to the latest record. If it raises, nothing is written."""
        async with self.one_at_a_time("save"):
            return await in_thread(self.state.commit, edit)

    def latest(self, slice_name: str) -> Event | None:
        """Return a slice's last event in the session's window, as last read or saved."""
        window = self.window
        return self.state.record.windows.get(window.id, window).latest(slice_name) if window else None

    def edit_window(self, window: WindowRecord | None, edit: Callable[[WindowRecord], object]) -> None:
        """Queue an edit of a window. It is dropped if the window has been scheduled again since."""

        def apply(record: Record) -> None:
            stored = record.windows.get(window.id) if window else None
            if stored and window and stored.booking == window.booking:
                edit(stored)

        self.state.note(apply)

    def mark(self, slice_name: str, state: SliceState, detail: str = "") -> None:
        """Put a slice's change of state on the timeline of the session's window, if there is one."""
        event = Event(slice=slice_name, state=state, detail=detail[:500])
        self.edit_window(self.window, lambda stored: stored.add(event))

    @asynccontextmanager
    async def locked(self, purpose: str, wait: float = 0, urgent: bool = False) -> AsyncIterator[None]:
        """Hold the cluster's lock, with a fresh record. If the lock is lost, the block stops at once with LockLost.

        `wait` is how many seconds to wait for another run. An `urgent` caller asks that run to stop.
        """
        lock = self.state.lock(purpose, urgent)
        try:
            await self._acquire(lock, max(wait, 2 * lock.lease) if urgent else wait)
            self.cloud.google.before_write, self.state.held = lock.check, lock
            await self.read()
            async with self._saving_while_held(lock):
                yield
        finally:
            self.state.held = None
            # Not on the shared threads, which may all be waiting for a cluster that does not answer.
            await asyncio.to_thread(lock.release)

    @contextmanager
    def guarded_by(self, check: Callable[[], None]) -> Iterator[None]:
        """Call `check` before each write in place of the lock's, for when there is no bucket to hold a lock."""
        google = self.cloud.google
        google.before_write, earlier = check, google.before_write
        try:
            yield
        finally:
            google.before_write = earlier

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

    @asynccontextmanager
    async def _saving_while_held(self, lock: Lock) -> AsyncIterator[None]:
        interruption = asyncio.timeout(None)

        async def keep_saving() -> Exception:
            try:
                while True:
                    await asyncio.sleep(0.5)
                    if lock.lost:
                        raise LockLost(lock.lost)
                    with suppress(CloudError):
                        await self.save()
            except Exception as error:
                interruption.reschedule(0)
                return error

        saving = asyncio.create_task(keep_saving())
        try:
            async with interruption:
                yield
        except (TimeoutError, LockLost, asyncio.CancelledError):
            self.cloud.google.abandon_retries()
            if interruption.expired():
                raise saving.result() from None
            raise
        finally:
            saving.cancel()
            try:
                await asyncio.to_thread(self.state.save)
            except (CloudError, LockLost) as error:
                log.warning("The record could not be saved: %s", error)
