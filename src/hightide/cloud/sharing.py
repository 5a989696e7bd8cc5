"""Ways for many callers to go easy on one API."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from hightide.cloud.errors import Busy

T = TypeVar("T")


class SharedRead(Generic[T]):
    """One read that serves everyone who asks while it is fresh.

    A poll of a long list stays fresh for a multiple of the time that it took, so that it never keeps a server busy.
    """

    def __init__(self, read: Callable[[], T], fresh_for: float) -> None:
        self._read = read
        self._fresh_for = fresh_for
        self._lock = threading.Lock()
        self._latest: tuple[float, T] | None = None
        self._took = 0.0

    def __call__(self, since: float | None = None) -> T:
        """`since`, on the monotonic clock, asks for a read that began no earlier."""
        fresh_for = min(max(self._fresh_for, 4 * self._took), 8 * self._fresh_for)
        oldest = time.monotonic() - fresh_for if since is None else since
        with self._lock:
            if self._latest is None or self._latest[0] < oldest:
                began = time.monotonic()
                self._latest = began, self._read()
                self._took = time.monotonic() - began
            return self._latest[1]


class RateLimit:
    """At most `calls` in any `period` seconds."""

    def __init__(self, calls: int, period: float) -> None:
        self._period = period
        self._recent: deque[float] = deque(maxlen=calls)
        self._lock = threading.Lock()

    def admits(self) -> bool:
        with self._lock:
            now = time.monotonic()
            if len(self._recent) == self._recent.maxlen and now - self._recent[0] < self._period:
                return False
            self._recent.append(now)
            return True


class NoSlot(Busy):
    """Wait for a turn, then look again: much can have changed meanwhile."""


class Slots:
    """Room for a number of operations at once, with a line for the rest. For tasks of one event loop, not threads.

    The service may have less room than it promises. If all whom it refuses kept trying, they would use up its rate
    limit, so only the first in line does.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self.taken = 0
        self._line: deque[asyncio.Event] = deque()
        self._was_refused = False
        self._next_try = 0.0

    @contextmanager
    def slot(self) -> Iterator[Callable[[], None]]:
        """Held for a whole operation. Call what it yields once the service has accepted the operation."""
        if self.taken == self._size:
            raise NoSlot(f"{self._size} operations are running, which is the most allowed")
        self.taken += 1
        try:
            yield self._accepted
        except Busy as refusal:
            self._was_refused = True
            raise NoSlot(str(refusal)) from None
        else:
            self._call_next()
        finally:
            self.taken -= 1

    async def turn(self, retry_after: float) -> None:
        called = asyncio.Event()
        self._line.append(called)
        try:
            while not called.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(called.wait(), retry_after)
                if self.taken < self._size and time.monotonic() >= self._next_try:
                    self._next_try = time.monotonic() + retry_after
                    self._call_next()
        finally:
            with suppress(ValueError):
                self._line.remove(called)

    def _accepted(self) -> None:
        if self._was_refused:
            # Two for one, so that the line empties quickly once the obstacle is gone.
            self._call_next()
            self._call_next()

    def _call_next(self) -> None:
        if self._line:
            self._line.popleft().set()
