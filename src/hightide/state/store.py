"""A cluster's folder in the state bucket: the record, the lock and the windows' frozen configurations."""

import json
import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from pydantic import BaseModel

from hightide.cloud.connection import Connection
from hightide.cloud.errors import Conflict, HightideError, LockLost, Transient
from hightide.cloud.storage import Storage
from hightide.spec.config import Config
from hightide.spec.loading import as_data
from hightide.state.lock import LEASE_SECONDS, SHORTEST_LEASE_SECONDS, Lock
from hightide.state.record import FORMAT, Record, WindowRecord, now

log = logging.getLogger("hightide")

M = TypeVar("M", bound=BaseModel)
Edit = Callable[[Record], object]


class NewerRecord(HightideError):
    pass


def folder_of(project: str, name: str) -> str:
    return f"hightide/{project}/{name}"


def parse_record(content: bytes) -> Record:
    """Read a stored record. A damaged one raises ValueError."""
    data = json.loads(content)
    if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
        raise NewerRecord(
            f"The record has format {data['format']}, and this hightide knows up to {FORMAT}. Upgrade hightide."
        )
    return Record.model_validate(data)


class State:
    """Edits of the record are compare-and-swap, so they need no lock."""

    def __init__(self, connection: Connection, storage: Storage, bucket: str, project: str, name: str) -> None:
        self._connection = connection
        self._storage = storage
        self.bucket = bucket
        self.folder = folder_of(project, name)
        self._name = f"{self.folder}/record.json"
        self.record = Record()
        """As last read or written."""
        self.held: Lock | None = None
        """The lock under which the queued edits are made, if any."""
        self._generation: int | None = None
        self._damaged: bytes | None = None
        self._pending: list[Edit] = []
        self._turn = threading.RLock()
        self._next_write = 0.0

    def lock(self, purpose: str, urgent: bool = False) -> Lock:
        lease = self._connection.scaled(LEASE_SECONDS, SHORTEST_LEASE_SECONDS)
        return Lock(self._storage, self.bucket, self.folder, purpose, lease, urgent)

    def read(self) -> Record:
        with self._turn:
            stored = self._storage.read(self.bucket, self._name)
            try:
                record, self._damaged = parse_record(stored.content) if stored else Record(), None
            except (ValueError, RecursionError):
                if self._damaged is None:
                    log.warning(
                        "gs://%s/%s is damaged, so only what exists in the cloud counts.", self.bucket, self._name
                    )
                record, self._damaged = Record(), stored.content if stored else None
            if stored is None or self._damaged is not None:
                record.windows = self._booked_windows()
            self.record, self._generation = record, stored.generation if stored else 0
            return record

    def note(self, edit: Edit) -> None:
        """Queues an edit for the next `save`. It may be run more than once, each time on a fresh record."""
        self._pending.append(edit)

    def save(self) -> Record:
        """Writes all queued edits together, as an object takes only one write a second."""
        with self._turn:
            for _ in range(20):
                if self._generation is None:
                    self.read()
                if not self._pending or self._try_to_write():
                    return self.record
            raise Transient("the record could not be saved, as other runs keep changing it")

    def update(self, edit: Edit) -> Record:
        self.note(edit)
        return self.save()

    def _try_to_write(self) -> bool:
        time.sleep(max(0.0, self._next_write - time.monotonic()))
        edits, record, token = list(self._pending), self.record.model_copy(deep=True), uuid.uuid4().hex[:12]
        for edit in edits:
            edit(record)
        if record == self.record:
            # What this run last saw may be out of date, and the edits due after all.
            before = self._generation
            if self.read() != record or before != self._generation:
                return False
        else:
            if self.held and self.held.is_taken_over():
                # They describe a cluster that another run has changed since.
                self._pending.clear()
                raise LockLost(self.held.lost)
            record.revisions = [*record.revisions[-9:], token]
            if self._damaged:
                self._storage.write(self.bucket, f"{self._name}.damaged-{now():%Y%m%dT%H%M%S}", self._damaged)
            try:
                content = record.model_dump_json()
                self._generation = self._storage.write(self.bucket, self._name, content, self._generation)
                self.record, self._damaged = record, None
            except Conflict:
                if token not in self.read().revisions:
                    return False
            finally:
                self._next_write = time.monotonic() + self._connection.scaled(1, 0.002)
        del self._pending[: len(edits)]
        return True

    def keep_booking(self, window: WindowRecord) -> None:
        """Keep a copy of a window outside the record, so that it still closes if the record is lost."""
        name = f"{self.folder}/bookings/{window.id}.json"
        if window.is_unfinished:
            self._storage.write(self.bucket, name, window.model_dump_json(exclude={"timeline", "alerted"}))
        else:
            self._storage.delete(self.bucket, name)

    def _booked_windows(self) -> dict[str, WindowRecord]:
        names = self._storage.names(self.bucket, f"{self.folder}/bookings/")
        windows = [self._open(WindowRecord, name) for name in names]
        return {window.id: window for window in windows if window}

    def _open(self, model: type[M], name: str) -> M | None:
        stored = self._storage.read(self.bucket, name)
        try:
            return model.model_validate_json(stored.content) if stored else None
        except ValueError:
            log.warning("gs://%s/%s is damaged; going on without it.", self.bucket, name)
            return None

    def shares_bucket(self) -> bool:
        """Whether another cluster keeps its record there too."""
        return any(not name.startswith(f"{self.folder}/") for name in self._storage.names(self.bucket, ""))

    def recorded_config(self) -> Config | None:
        """Return the configuration of the running cluster, or else of its next window, or else the last one used."""
        record = self.read()
        applied = None
        with suppress(ValueError):
            applied = Config.model_validate(record.config)
        if applied and any(created.kind == "cluster" for created in record.created.values()):
            return applied
        windows = sorted(record.windows.values(), key=lambda window: window.start)
        upcoming = next((window for window in windows if window.is_unfinished), None)
        return (upcoming and self.frozen(upcoming.id)) or applied or (self.frozen(windows[-1].id) if windows else None)

    def frozen_uri(self, window_id: str) -> str:
        return f"gs://{self.bucket}/{self._frozen_name(window_id)}"

    def freeze(self, window_id: str, config: Config) -> None:
        content = json.dumps(as_data(config), separators=(",", ":"), ensure_ascii=False)
        self._storage.write(self.bucket, self._frozen_name(window_id), content)

    def frozen(self, window_id: str) -> Config | None:
        return self._open(Config, self._frozen_name(window_id))

    def _frozen_name(self, window_id: str) -> str:
        return f"{self.folder}/windows/{window_id}.json"
