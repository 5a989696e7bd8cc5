"""One writer per cluster: an expiring lock in the state bucket, owned by a process."""

import json
import os
import socket
import threading
import time
import uuid
from contextlib import suppress

from hightide.cloud.errors import CloudError, Conflict, HightideError, Locked, LockLost
from hightide.cloud.storage import Storage, StoredObject
from hightide.spec.values import Json

LEASE_SECONDS = 60
SHORTEST_LEASE_SECONDS = 15
_TAKEN_OVER = "This run's lock expired, and another run took over."


def _holder(stored: StoredObject | None) -> Json:
    with suppress(ValueError):
        if stored and isinstance(holder := json.loads(stored.content), dict):
            return holder if isinstance(holder.get("lease"), int | float) else {}
    return {}


class Lock:
    """A lease. Other runs judge its expiry by Google's clock and its holder by time elapsed, so clocks may differ."""

    def __init__(self, storage: Storage, bucket: str, folder: str, purpose: str, lease: float, urgent: bool) -> None:
        self._storage = storage
        self._bucket = bucket
        self._name, self._stop_name = f"{folder}/lock.json", f"{folder}/stop"
        self._token = uuid.uuid4().hex
        self._lease = lease
        self._urgent = urgent
        self._purpose = purpose
        self._generation = 0
        self._renewed = (0.0, 0.0)
        self._asked: str | None = None
        self._writing = threading.Lock()
        self._ended = threading.Event()
        self.lost: str | None = None

    def acquire(self) -> None:
        """Takes the lock if it is free or expired. An urgent caller also asks the holder to stop."""
        stored = self._storage.read(self._bucket, self._name)
        holder = _holder(stored)
        if stored and holder.get("token") != self._token:
            age = (self._storage.server_time - stored.updated).total_seconds()
            if age <= holder.get("lease", self._lease):
                if self._urgent and not holder.get("urgent") and self._asked != holder.get("token"):
                    self._asked = holder.get("token")
                    self._storage.write(self._bucket, self._stop_name, self._asked or "")
                where = f"`{holder.get('purpose')}` on {holder.get('host')}, process {holder.get('pid')}"
                raise Locked(
                    f"Another run holds the lock: {where}. If it has died, the lock frees itself within a minute."
                )
        with self._writing:
            if self.lost:
                raise LockLost(self.lost)
            if not self._write(stored.generation if stored else 0):
                raise Locked("Another run has just taken the lock.")
        threading.Thread(target=self._keep, name="lock", daemon=True).start()

    def check(self) -> None:
        """Called before each write."""
        if not self.lost and not self._is_fresh():
            self._renew()
        if self.lost:
            raise LockLost(self.lost)

    def is_taken_over(self) -> bool:
        """A run that has only been asked to stop may still say what it did."""
        with suppress(LockLost):
            self.check()
        return self.lost == _TAKEN_OVER or bool(self.lost and not self._is_fresh())

    def is_held(self) -> bool:
        """By anyone, alive or not."""
        return self._storage.read(self._bucket, self._name) is not None

    @property
    def lease(self) -> float:
        return self._lease

    def release(self) -> None:
        with self._writing:
            self.lost = self.lost or "This run has ended."
            self._ended.set()
            # If this fails, the lease runs out.
            with suppress(CloudError):
                # A write whose reply was lost leaves a generation that this run has not seen.
                stored = self._storage.read(self._bucket, self._name)
                if stored and _holder(stored).get("token") == self._token:
                    self._storage.delete(self._bucket, self._name, if_generation_match=stored.generation)

    def _is_fresh(self) -> bool:
        # The monotonic clock stands still while a machine sleeps; the wall clock does not.
        elapsed = max(time.monotonic() - self._renewed[0], time.time() - self._renewed[1])
        return elapsed < self._lease * 0.75

    def _keep(self) -> None:
        while not self._ended.wait(self._lease / 6) and not self.lost:
            with suppress(HightideError):
                self._renew()

    def _renew(self) -> None:
        with self._writing:
            if self.lost:
                return
            stop = self._storage.read(self._bucket, self._stop_name)
            if stop and stop.content == self._token.encode():
                self.lost = "A teardown asked this run to stop."
            elif not self._write(self._generation):
                self.lost = _TAKEN_OVER

    def _write(self, over: int) -> bool:
        began = time.monotonic(), time.time()
        holder = {"token": self._token, "purpose": self._purpose, "lease": self._lease, "urgent": self._urgent}
        holder |= {"host": socket.gethostname(), "pid": os.getpid(), "write": uuid.uuid4().hex}
        try:
            self._generation = self._storage.write(self._bucket, self._name, json.dumps(holder), over)
        except Conflict:
            stored = self._storage.read(self._bucket, self._name)
            if stored is None or _holder(stored).get("token") != self._token:
                return False
            if _holder(stored) != holder:
                # An earlier renewal landed unseen, and may be old by now.
                return self._write(stored.generation)
            self._generation = stored.generation
        self._renewed = began
        return True
