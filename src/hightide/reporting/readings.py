"""The latest that is known of each of a project's clusters, kept fresh for `metrics`."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from hightide.cloud.cloud import in_thread
from hightide.cloud.connection import Connection
from hightide.cloud.errors import HightideError
from hightide.lookup import Project
from hightide.reporting.ledger import Ledger, ledger_of
from hightide.reporting.slices import UNKNOWN
from hightide.reporting.status import Status, read_status
from hightide.resources.cluster import Cluster
from hightide.session import Session
from hightide.spec.config import Config
from hightide.spec.problems import InputError
from hightide.state.record import Record
from hightide.state.stored import now
from hightide.state.windows import WindowRecord

log = logging.getLogger("hightide")

PATIENCE_SECONDS = 120
SEARCH_EVERY = 5
"""A search asks every bucket of the project, so only one refresh in this many has one."""
KEEP_FINISHED = timedelta(days=1)


@dataclass(frozen=True)
class PoolReading:
    health: str = UNKNOWN
    nodes: int | None = None
    ready_nodes: int | None = None


@dataclass(frozen=True)
class JobReading:
    state: str = UNKNOWN
    restarts: int | None = None
    step: int | None = None
    checkpoint: int | None = None


@dataclass(frozen=True)
class Reading:
    """One cluster."""

    status: str = UNKNOWN
    pools: Mapping[str, PoolReading] = field(default_factory=dict)
    jobs: Mapping[str, JobReading] = field(default_factory=dict)
    windows: list[tuple[WindowRecord, Ledger]] = field(default_factory=list)
    time: datetime | None = None
    """When all of it was last read."""
    config: Config | None = None

    @property
    def is_dormant(self) -> bool:
        return self.status == "down" and not any(window.is_unfinished for window, _ in self.windows)

    def as_unknown(self) -> "Reading":
        """Keep the names and the windows, whose deadlines still hold, and forget the health."""
        pools, jobs = dict.fromkeys(self.pools, PoolReading()), dict.fromkeys(self.jobs, JobReading())
        return replace(self, status=UNKNOWN, pools=pools, jobs=jobs)


@dataclass(frozen=True)
class Snapshot:
    """A project. It is replaced and never changed, so that another thread can read it."""

    project: str
    clusters: Mapping[str, Reading] = field(default_factory=dict)
    searched: datetime | None = None
    """When a search for clusters last succeeded."""
    search_failed: bool = False
    unsearched: int = 0
    """How many buckets and lists that search could not read."""


def current_windows(record: Record, time: datetime) -> list[WindowRecord]:
    """Return the unfinished windows and, for a day, the latest finished one, so that its totals are seen."""
    finished = [
        window
        for window in record.windows.values()
        if not window.is_unfinished
        and window.start <= time < window.actual_end + KEEP_FINISHED
        and (window.state == "closed" or any(event.state != "gone" for event in window.timeline))
    ]
    return [*sorted(finished, key=lambda window: window.start)[-1:], *record.unfinished]


def blind_spot(status: Status) -> str:
    """Say what could not be read. It is normal for a cluster not to answer while GKE creates or deletes it."""
    if any(line.kind == Cluster.kind and line.state == "busy" for line in status.resources):
        return ""
    reasons = [f"{line.kind}/{line.name}: {line.detail}" for line in status.resources if line.state == UNKNOWN]
    reasons += [f"{slice_.name}: {slice_.cause}" for slice_ in status.slices if slice_.health == UNKNOWN]
    return next(iter(reasons), "")


def with_status(reading: Reading, status: Status, time: datetime) -> Reading:
    pools = {
        one.name: PoolReading("ready" if one.is_ready else one.health, one.nodes, one.ready_nodes)
        if one.health != UNKNOWN
        else PoolReading()
        for one in status.slices
    }
    jobs = {
        job.name: JobReading(job.state, job.restarts, job.step, job.checkpoint)
        if not job.detail.startswith("as last seen")
        else JobReading()
        for job in status.jobs
    }
    if blind_spot(status):
        return replace(reading, status=UNKNOWN, pools=pools, jobs=jobs)
    return replace(reading, status=status.status, pools=pools, jobs=jobs, time=time)


class Reader:
    """Reads each cluster by itself, so that one which does not answer holds up no other."""

    def __init__(self, connection: Connection, project: str, patience: float = PATIENCE_SECONDS) -> None:
        self.snapshot = Snapshot(project)
        self._connection = connection
        self._patience = patience
        self._project: Project | None = None
        self._listed: list[str] = []
        self._until_search = 0
        self._reads: dict[str, asyncio.Task[None]] = {}

    async def refresh(self) -> None:
        """Start to read each cluster that is not being read already, after a search for clusters if one is due."""
        is_search_due = self._until_search <= 0
        self._until_search -= 1
        self._reads = {name: task for name, task in self._reads.items() if not task.done()}
        if is_search_due:
            await self._search()
        for name, reading in self.snapshot.clusters.items():
            if name not in self._reads and (is_search_due or not reading.is_dormant):
                self._reads[name] = asyncio.create_task(self._read(name))

    async def finish(self) -> Snapshot:
        """Wait for the reads that are under way."""
        await asyncio.gather(*self._reads.values())
        return self.snapshot

    async def _search(self) -> None:
        try:
            async with asyncio.timeout(self._patience):
                project = await in_thread(Project, self._connection, self.snapshot.project)
                self._project, self._listed = project, await in_thread(project.names)
        except Exception as error:
            self._warn(f"The clusters of {self.snapshot.project} could not be listed", error)
            self.snapshot = replace(self.snapshot, search_failed=True)
            return
        self._until_search = SEARCH_EVERY - 1
        # One that a search misses is only dropped once it is seen to be gone, as the search may have had gaps.
        kept = {name: one for name, one in self.snapshot.clusters.items() if one.config or project.unsearched}
        clusters = dict.fromkeys(self._listed, Reading()) | kept
        self.snapshot = Snapshot(self.snapshot.project, clusters, now(), unsearched=len(project.unsearched))

    async def _read(self, name: str) -> None:
        reading, session = self.snapshot.clusters.get(name, Reading()), None
        cluster = f"{self.snapshot.project}/{name}"
        try:
            async with asyncio.timeout(self._patience):
                session = await in_thread(self._open, name, reading.config)
                # The windows come first, so that they are known even if the cluster then does not answer.
                record, time = await session.read(), now()
                windows = [(window, ledger_of(window, time, record.jobs)) for window in current_windows(record, time)]
                reading = replace(reading, windows=windows, config=session.config)
                status = await read_status(session)
            reading = with_status(reading, status, now())
            if reason := blind_spot(status):
                log.warning("%s could not be read: %s", cluster, reason)
        except Exception as error:
            self._warn(f"{cluster} could not be read", error)
            reading = reading.as_unknown()
        finally:
            if session:
                session.cloud.google.abandon_retries()
        clusters = {**self.snapshot.clusters, name: reading}
        if reading.is_dormant and name not in self._listed:
            del clusters[name]
        self.snapshot = replace(self.snapshot, clusters=clusters)

    def _open(self, name: str, known: Config | None) -> Session:
        assert self._project
        try:
            return Session(self._project.config_of(name), self._connection)
        except InputError:
            # Its record is gone or out of reach. The last configuration still tells whether the cluster is there.
            if known is None:
                raise
            return Session(known, self._connection)

    def _warn(self, what: str, error: Exception) -> None:
        if isinstance(error, TimeoutError):
            log.warning("%s: no answer within %g seconds", what, self._patience)
        else:
            log.warning("%s: %s", what, error if isinstance(error, HightideError | InputError) else repr(error))
