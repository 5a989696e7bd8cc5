"""A cluster's folder in the state bucket: the record, the lock and the windows' frozen configurations."""

import json
import logging
import threading
import time
import uuid
from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel

from hightide.cloud.cloud import Cloud
from hightide.cloud.errors import Conflict, HightideError, LockLost, Transient
from hightide.spec.config import Config
from hightide.spec.loading import as_data
from hightide.state.lock import LEASE_SECONDS, SHORTEST_LEASE_SECONDS, Lock
from hightide.state.record import FORMAT, Record, WindowRecord, now

log = logging.getLogger("hightide")

M = TypeVar("M", bound=BaseModel)
Edit = Callable[[Record], object]


class NewerRecord(HightideError):
    pass


def parse_record(content: bytes) -> Record:
    """Raises ValueError for a damaged record."""
    data = json.loads(content)
    if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
        raise NewerRecord(
            f"The record has format {data['format']}, and this hightide knows up to {FORMAT}. Upgrade hightide."
        )
    return Record.model_validate(data)


class State:
    """Edits of the record are compare-and-swap, so they need no lock."""

    def __init__(self, cloud: Cloud, config: Config) -> None:
        self._cloud = cloud
        self.bucket = config.state_bucket_name
        self.folder = f"hightide/{config.project}/{config.name}"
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
        lease = self._cloud.connection.scaled(LEASE_SECONDS, SHORTEST_LEASE_SECONDS)
        return Lock(self._cloud.storage, self.bucket, self.folder, purpose, lease, urgent)

    def read(self) -> Record:
        with self._turn:
            stored = self._cloud.storage.read(self.bucket, self._name)
            try:
                record, self._damaged = parse_record(stored.content) if stored else Record(), None
            except (ValueError, RecursionError):
                if self._damaged is None:
                    log.warning("gs://%s/%s is damaged; going by the cloud alone.", self.bucket, self._name)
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
            raise Transient("the record keeps changing under this run")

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
                self._cloud.storage.write(self.bucket, f"{self._name}.damaged-{now():%Y%m%dT%H%M%S}", self._damaged)
            try:
                content = record.model_dump_json()
                self._generation = self._cloud.storage.write(self.bucket, self._name, content, self._generation)
                self.record, self._damaged = record, None
            except Conflict:
                if token not in self.read().revisions:
                    return False
            finally:
                self._next_write = time.monotonic() + self._cloud.connection.scaled(1, 0.002)
        del self._pending[: len(edits)]
        return True

    def keep_booking(self, window: WindowRecord) -> None:
        """A copy outside the record, so that a window still closes if the record is lost."""
        name = f"{self.folder}/bookings/{window.id}.json"
        if window.stands:
            self._cloud.storage.write(self.bucket, name, window.model_dump_json(exclude={"timeline", "alerted"}))
        else:
            self._cloud.storage.delete(self.bucket, name)

    def _booked_windows(self) -> dict[str, WindowRecord]:
        names = self._cloud.storage.names(self.bucket, f"{self.folder}/bookings/")
        windows = [self._open(WindowRecord, name) for name in names]
        return {window.id: window for window in windows if window}

    def _open(self, model: type[M], name: str) -> M | None:
        stored = self._cloud.storage.read(self.bucket, name)
        try:
            return model.model_validate_json(stored.content) if stored else None
        except ValueError:
            log.warning("gs://%s/%s is damaged; going on without it.", self.bucket, name)
            return None

    def shares_bucket(self) -> bool:
        """Whether another cluster keeps its record there too."""
        return any(not name.startswith(f"{self.folder}/") for name in self._cloud.storage.names(self.bucket, ""))

    def frozen_uri(self, window_id: str) -> str:
        return f"gs://{self.bucket}/{self._frozen_name(window_id)}"

    def freeze(self, window_id: str, config: Config) -> None:
        content = json.dumps(as_data(config), separators=(",", ":"), ensure_ascii=False)
        self._cloud.storage.write(self.bucket, self._frozen_name(window_id), content)

    def frozen(self, window_id: str) -> Config | None:
        return self._open(Config, self._frozen_name(window_id))

    def _frozen_name(self, window_id: str) -> str:
        return f"{self.folder}/windows/{window_id}.json"
