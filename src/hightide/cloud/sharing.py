"""Ways for many threads to go easy on one API."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class SharedRead(Generic[T]):
    """One read that serves everyone who asks while it is fresh."""

    def __init__(self, read: Callable[[], T], fresh_for: float) -> None:
        self._read = read
        self._fresh_for = fresh_for
        self._lock = threading.Lock()
        self._latest: tuple[float, T] | None = None

    def __call__(self, since: float | None = None) -> T:
        """`since`, on the monotonic clock, asks for a read that began no earlier."""
        oldest = time.monotonic() - self._fresh_for if since is None else since
        with self._lock:
            if self._latest is None or self._latest[0] < oldest:
                began = time.monotonic()
                self._latest = began, self._read()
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
