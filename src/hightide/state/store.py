"""A cluster's folder in the state bucket: the record, the lock and the windows' frozen configurations."""

import json
import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

from hightide.cloud.connection import Connection
from hightide.cloud.errors import CloudError, Conflict, HightideError, LockLost, Transient
from hightide.cloud.storage import Storage, StoredObject
from hightide.spec.config import Config
from hightide.spec.loading import as_frozen, from_frozen, frozen_name
from hightide.spec.model import STORED
from hightide.state.lock import LEASE_SECONDS, SHORTEST_LEASE_SECONDS, Lock
from hightide.state.migrations import Frozen, migrate
from hightide.state.record import CLUSTER, FORMAT, Record
from hightide.state.stored import now
from hightide.state.windows import WindowRecord

log = logging.getLogger("hightide")

T = TypeVar("T")
Edit = Callable[[Record], object]


class NewerRecord(HightideError):
    pass


def folder_of(project: str, name: str) -> str:
    return f"hightide/{project}/{name}"


def parse_record(content: bytes, written: datetime, frozen: Frozen) -> Record:
    """Read a stored record of any format up to today's. A damaged one raises ValueError."""
    data = json.loads(content)
    if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
        raise NewerRecord(
            f"The record has format {data['format']}, and this hightide knows up to {FORMAT}. Upgrade hightide."
        )
    return migrate(Record.model_validate(data), frozen, written)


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
        self.on_write: Callable[[Record, Record], None] = lambda before, after: None
        """Called after each write, so only in the run that made the change."""
        self._generation: int | None = None
        self._damaged: bytes | None = None
        self._pending: list[Edit] = []
        self._turn = threading.RLock()
        self._next_write = 0.0
        self._frozen: dict[str, Config] = {}
        self._has_backup = False

    def lock(self, purpose: str, urgent: bool = False) -> Lock:
        lease = self._connection.scaled(LEASE_SECONDS, SHORTEST_LEASE_SECONDS)
        return Lock(self._storage, self.bucket, self.folder, purpose, lease, urgent)

    def read(self) -> Record:
        with self._turn:
            stored = self._storage.read(self.bucket, self._name)
            try:
                record, self._damaged = self._parse(stored) if stored else Record(), None
            except (ValueError, RecursionError):
                if self._damaged is None:
                    log.warning(
                        "gs://%s/%s is damaged, so only what exists in the cloud counts.", self.bucket, self._name
                    )
                record, self._damaged = Record(), stored.content if stored else None
            if stored is None or self._damaged is not None:
                record = self._from_backup()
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

    def commit(self, edit: Edit) -> Record:
        """Apply an edit to the latest record, now or never. If it raises, nothing is written."""
        with self._turn:
            self.save()
            self.read()
            self.note(edit)
            try:
                return self.save()
            finally:
                if edit in self._pending:
                    self._pending.remove(edit)

    def _try_to_write(self) -> bool:
        time.sleep(max(0.0, self._next_write - time.monotonic()))
        earlier, token = self.record, uuid.uuid4().hex[:12]
        edits, record = list(self._pending), earlier.model_copy(deep=True)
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
            self._back_up(earlier, self.record)
            self.on_write(earlier, record)
        del self._pending[: len(edits)]
        return True

    def _back_up(self, before: Record, after: Record) -> None:
        """Keep a copy of the schedules and owners outside the record, so that windows close even if that is lost."""
        if after.windows and (copy := intent_of(after)) != (self._has_backup and intent_of(before)):
            try:
                self._storage.write(self.bucket, f"{self.folder}/bookings.json", copy)
                self._has_backup = True
            except CloudError as error:
                self._has_backup = False
                log.warning("The copy of the schedules could not be saved: %s", error)

    def _from_backup(self) -> Record:
        if record := self._open(self._parse, f"{self.folder}/bookings.json"):
            return record
        # Format 1 had a copy of each window.
        names = self._storage.names(self.bucket, f"{self.folder}/bookings/")
        copies = (self._open(lambda stored: WindowRecord.model_validate_json(stored.content), name) for name in names)
        windows = {window.id: window for window in copies if window}
        first_start = min((window.start for window in windows.values()), default=now())
        return migrate(Record(format=1, windows=windows), self.frozen, first_start)

    def _parse(self, stored: StoredObject) -> Record:
        return parse_record(stored.content, stored.updated, self.frozen)

    def _open(self, parse: Callable[[StoredObject], T], name: str) -> T | None:
        stored = self._storage.read(self.bucket, name)
        try:
            return parse(stored) if stored else None
        except (ValueError, RecursionError):
            log.warning("gs://%s/%s is damaged; going on without it.", self.bucket, name)
            return None

    def shares_bucket(self) -> bool:
        """Whether another cluster keeps its record there too."""
        return any(not name.startswith(f"{self.folder}/") for name in self._storage.names(self.bucket, ""))

    def recorded_config(self) -> Config | None:
        """Return the configuration of the running cluster, or else of its next window, or else the last one used."""
        record = self.read()
        applied = applied_config(record)
        if applied and has_cluster(record):
            return applied
        upcoming, windows = record.unfinished, sorted(record.windows.values(), key=lambda window: window.start)
        return (
            (upcoming and self.frozen(upcoming[0].config))
            or applied
            or (windows and self.frozen(windows[-1].config))
            or None
        )

    def frozen_uri(self, name: str) -> str:
        return f"gs://{self.bucket}/{self._frozen_path(name)}"

    def freeze(self, config: Config) -> None:
        """Store a configuration under a name made from its content. Nothing changes until the record names it."""
        self._storage.write(self.bucket, self._frozen_path(frozen_name(config)), as_frozen(config))

    def frozen(self, name: str) -> Config | None:
        if name not in self._frozen and (
            config := self._open(lambda stored: from_frozen(stored.content), self._frozen_path(name))
        ):
            self._frozen[name] = config
        return self._frozen.get(name)

    def _frozen_path(self, name: str) -> str:
        return f"{self.folder}/windows/{name}.json"


def has_cluster(record: Record) -> bool:
    """Return whether the record has a cluster of our own, or anything of ours in an existing one."""
    if (record.config or {}).get("cluster", {}).get("existing"):
        return CLUSTER in record.owners
    return any(created.kind == "cluster" for created in record.created.values())


def applied_config(record: Record) -> Config | None:
    """Return the configuration that was last provisioned."""
    with suppress(ValueError):
        return Config.model_validate(record.config, context=STORED)
    return None


def intent_of(record: Record) -> str:
    """Return what users have asked for and what must not be done twice, less all that changes often."""
    passing = {"timeline", "idle", "alerted", "watched", "tries"}
    windows = {window.id: window.model_dump(mode="json", exclude=passing) for window in record.unfinished}
    lasting = {"job", "state", "since", "launch", "settings", "windows"}
    ended = {name: job for name, job in record.jobs.items() if job.state in ("succeeded", "cancelled")}
    jobs = {name: job.model_dump(mode="json", include=lasting) for name, job in ended.items()}
    kept = record.model_dump(mode="json", include={"format", "recurrences", "owners"})
    return json.dumps(kept | {"windows": windows, "jobs": jobs})
