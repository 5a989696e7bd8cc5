"""A project's clusters as Prometheus metrics."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple, get_args

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from hightide.reporting.ledger import Ledger
from hightide.reporting.maintenance import next_in_window
from hightide.reporting.readings import Reading, Snapshot
from hightide.reporting.slices import UNKNOWN
from hightide.state.jobs import JobState
from hightide.state.stored import now
from hightide.state.windows import WindowRecord, WindowState
from hightide.windows.spans import CAUSES

# All are gauges: the ledger can move time from one cause to another, so even chip-seconds may fall.
HELP = {
    "search_timestamp_seconds": "When the project was last searched for clusters, or 0.",
    "unsearched_places": "Buckets and lists that the search could not read, where it may have missed a cluster.",
    "cluster_status": "1 for the cluster's status, and 0 for the others.",
    "cluster_read_timestamp_seconds": "When all of the cluster was last read, or 0.",
    "node_pool_health": "1 for the node pool's health, and 0 for the others.",
    "node_pool_nodes": "Nodes that the pool should have.",
    "node_pool_ready_nodes": "Nodes of the pool that are Ready.",
    "job_state": "1 for the job's state, and 0 for the others.",
    "job_restarts": "Restarts that the job has spent.",
    "job_step": "The job's latest training step.",
    "job_checkpoint_step": "The step of the job's latest committed checkpoint.",
    "window_state": "1 for the window's state, and 0 for the others.",
    "window_chips": "Chips of the window's node pools.",
    "window_stage_timestamp_seconds": "When the window is to be staged.",
    "window_start_timestamp_seconds": "When the window starts.",
    "window_drain_timestamp_seconds": "When the window's drain begins.",
    "window_close_timestamp_seconds": "When the window's teardown begins.",
    "window_end_timestamp_seconds": "When the window ends, which an early close brings forward.",
    "window_watch_timestamp_seconds": "When a run last looked at the slices of an open window.",
    "window_maintenance_timestamp_seconds": "When the next announced host maintenance in the window may begin.",
    "window_late": "1 if the window has never been ready, and its alerts.not_ready_after has passed.",
    "window_overdue": "1 if the window is not closed, and its alerts.overdue_after has passed.",
    "window_paid_chip_seconds": "Chip time that the window has paid for so far.",
    "window_usable_chip_seconds": "Paid chip time in which the slices were usable, by what it was spent on.",
    "window_lost_chip_seconds": "Paid chip time in which the slices were not usable, by cause.",
    "window_cost": "What the paid chip time has cost so far, if its price is known.",
    "window_max_cost": "The window's max_cost, if it has one.",
}
STATUSES = ("ready", "degraded", "partial", "staged", "starting", "down", UNKNOWN)
HEALTHS = ("ready", "unchecked", "waiting", "starting", "draining", "maintenance", "dead", UNKNOWN)

Labels = dict[str, str]


class Sample(NamedTuple):
    name: str
    labels: Labels
    value: float | None
    """None if it is not known. Such a sample is left out."""


class SnapshotCollector(Collector):
    """Answers a scrape from the latest snapshot, with no call to Google."""

    def __init__(self, latest: Callable[[], Snapshot], clock: Callable[[], datetime] = now) -> None:
        self._latest = latest
        self._clock = clock

    def collect(self) -> Iterable[GaugeMetricFamily]:
        families = {name: GaugeMetricFamily(f"hightide_{name}", text) for name, text in HELP.items()}
        for name, labels, value in samples(self._latest(), self._clock()):
            if value is not None:
                families[name].add_sample(families[name].name, labels, value)
        return [family for family in families.values() if family.samples]


def samples(snapshot: Snapshot, time: datetime) -> Iterator[Sample]:
    project = {"project": snapshot.project}
    yield Sample("search_timestamp_seconds", project, _seconds(snapshot.searched))
    yield Sample("unsearched_places", project, snapshot.unsearched if snapshot.searched else None)
    for name, reading in sorted(snapshot.clusters.items()):
        # Prometheus servers commonly add labels of their own that are named `cluster` and `job`.
        yield from _of_cluster(project | {"cluster_name": name}, reading, time)


def _of_cluster(cluster: Labels, reading: Reading, time: datetime) -> Iterator[Sample]:
    yield from _one_of("cluster_status", cluster, STATUSES, reading.status)
    yield Sample("cluster_read_timestamp_seconds", cluster, _seconds(reading.time))
    for name, pool in reading.pools.items():
        labels = cluster | {"node_pool": name}
        yield from _one_of("node_pool_health", labels, HEALTHS, pool.health)
        yield Sample("node_pool_nodes", labels, pool.nodes)
        yield Sample("node_pool_ready_nodes", labels, pool.ready_nodes)
    for name, job in reading.jobs.items():
        labels = cluster | {"job_name": name}
        yield from _one_of("job_state", labels, (*get_args(JobState), UNKNOWN), job.state)
        yield Sample("job_restarts", labels, job.restarts)
        yield Sample("job_step", labels, job.step)
        yield Sample("job_checkpoint_step", labels, job.checkpoint)
    for window, ledger in reading.windows:
        labels = cluster | {"window": window.id}
        yield from _of_window(labels, window, time)
        yield from _of_ledger(labels, ledger) if window.start <= time else ()


def _of_window(labels: Labels, window: WindowRecord, time: datetime) -> Iterator[Sample]:
    yield from _one_of("window_state", labels, get_args(WindowState), window.state)
    yield Sample("window_chips", labels, sum(window.slices[name] for name in window.wanted))
    deadlines = {
        "stage": window.stage_time,
        "start": window.start,
        "drain": window.drain_time,
        "close": window.close_time,
        "end": window.actual_end,
        "watch": (window.watched or window.open_time) if window.state == "open" else None,
        "maintenance": next_in_window(window, time) if window.is_unfinished else None,
    }
    for name, moment in deadlines.items():
        yield Sample(f"window_{name}_timestamp_seconds", labels, moment.timestamp() if moment else None)
    should_be_ready = window.is_under_way(time) and time >= window.open_time + window.terms.not_ready_after
    yield Sample("window_late", labels, should_be_ready and not window.was_ready)
    should_be_closed = time >= window.actual_end + window.terms.overdue_after
    yield Sample("window_overdue", labels, should_be_closed and window.is_unfinished)
    yield Sample("window_max_cost", labels | {"currency": window.currency}, window.terms.max_cost)


def _of_ledger(labels: Labels, ledger: Ledger) -> Iterator[Sample]:
    yield Sample("window_paid_chip_seconds", labels, ledger.paid_chip_hours * 3600)
    for use, hours in ledger.goodput.parts.items():
        yield Sample("window_usable_chip_seconds", labels | {"use": use}, hours * 3600)
    for cause in CAUSES:
        yield Sample("window_lost_chip_seconds", labels | {"cause": cause}, ledger.lost_chip_hours.get(cause, 0) * 3600)
    if ledger.money:
        yield Sample("window_cost", labels | {"currency": ledger.money.currency}, ledger.money.paid)


def _one_of(name: str, labels: Labels, states: Iterable[str], current: str) -> Iterator[Sample]:
    """Yield a series for each state, under the label that ends the metric's name."""
    for state in dict.fromkeys([*states, current]):
        yield Sample(name, labels | {name.rpartition("_")[2]: state}, state == current)


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0
