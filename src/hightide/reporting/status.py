"""A cluster as it is now, and how to use it."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, Field

from hightide.checks import speeds
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError
from hightide.planning.changes import assess_all
from hightide.planning.inputs import inputs_of, slices_of
from hightide.reporting.ends import notes_on_ends
from hightide.reporting.jobs import JobStatus, job_statuses, recorded_statuses
from hightide.reporting.maintenance import notes_on_maintenance
from hightide.reporting.pools import Slices, read_slices
from hightide.reporting.slices import UNKNOWN, SliceStatus
from hightide.reporting.summary import Line
from hightide.resources.cluster import Cluster
from hightide.resources.graph import build_graph
from hightide.resources.inventory import KINDS
from hightide.resources.jobs import workload
from hightide.resources.jobsets import jobset
from hightide.resources.kubernetes_object import KubernetesObject
from hightide.resources.mirror import image_of
from hightide.resources.networking import rdma_interfaces
from hightide.resources.node_pool import NodePool
from hightide.session import Session
from hightide.spec.config import Config
from hightide.spec.literals import without_secrets
from hightide.spec.secrets import masked
from hightide.spec.slices import Slice, slices
from hightide.spec.software import Job
from hightide.spec.values import Json
from hightide.state.checks import Check
from hightide.state.record import CLUSTER
from hightide.state.store import has_cluster
from hightide.state.stored import now
from hightide.state.windows import WindowRecord
from hightide.windows.alerts import SLOW_AFTER
from hightide.windows.commands import following
from hightide.windows.committing import as_recorded
from hightide.windows.words import in_utc, some
from hightide.workloads.observe import all_units

_JUST_SEEN_SECONDS = 300
_AS_LEFT = {"created": "ready", "updated": "ready", "unchanged": "ready", "attached": "ready", "deleted": "absent"}


class Status(BaseModel):
    status: str
    """`down`, `staged`, `starting`, `partial`, `degraded`, `ready`, or `unknown` if the cluster cannot be read."""
    resources: list[Line]
    slices: list[SliceStatus] = Field(default_factory=list)
    checks: list[Check] = Field(default_factory=list)
    windows: list[WindowRecord] = Field(default_factory=list)
    connect: str
    jobs: list[JobStatus] = Field(default_factory=list)
    manifests: dict[str, list[Json]] = Field(default_factory=dict)
    """Manifests that fit the pools: a sample for each namespace, and each job with `run: manual`."""
    rdma: Json = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)

    @classmethod
    def unknown(cls, session: Session, reason: str) -> Self:
        line = Line.of(Cluster(session.config.cluster_name).key, UNKNOWN, reason)
        return cls(status=UNKNOWN, resources=[line], connect=session.cloud.connection.connect_command(session.config))

    @property
    def headline(self) -> str:
        if self.status == "down" and any((one.kind, one.state) == (Cluster.kind, "ready") for one in self.resources):
            return "It has nothing in the existing cluster."
        if self.status in ("down", UNKNOWN):
            return "There is no cluster." if self.status == "down" else "The cluster could not be read."
        return f"{sum(slice_.is_ready for slice_ in self.slices)} of {len(self.slices)} node pools are ready."

    @property
    def bad_slices(self) -> list[tuple[str, str, str, str]]:
        """Names, cause, since when and what happens next. Slices that agree in all three share a row."""
        groups = defaultdict(list)
        for slice_ in (slice_ for slice_ in self.slices if not slice_.is_ready):
            groups[slice_.cause, in_utc(slice_.since) if slice_.since else "", slice_.next].append(slice_.name)
        return [(some(names), *row) for row, names in groups.items()]

    @property
    def problems(self) -> list[tuple[str, str, str]]:
        """State, names and detail of each failed check and each resource that is not ready, apart from the slices."""
        bad = {slice_.name for slice_ in self.slices if not slice_.is_ready}
        fine = ("ready", "absent") if self.status == "down" else ("ready", "waiting")
        groups = defaultdict(list)
        for check in self.checks:
            if check.status == "failed" and check.target.rpartition("/")[2] not in bad:
                groups["failed", check.reason].append(f"{check.kind} of {check.target}")
        for line in self.resources:
            if line.state not in fine and not (line.kind == NodePool.kind and line.name in bad):
                groups[line.state, line.detail].append(f"{line.kind}/{line.name}")
        return [(state, some(names), detail) for (state, detail), names in groups.items()]

    @property
    def speed_rows(self) -> list[tuple[str, str]]:
        """Names and figures. Slices of the same hardware share a row."""
        groups = defaultdict(list)
        for check in (check for check in self.checks if check.kind == speeds.KIND and check.found):
            groups[str(check.expected), check.simulated].append(check)
        return [
            (some([check.target for check in checks]), speeds.in_words(checks) + "; simulated" * simulated)
            for (_, simulated), checks in groups.items()
        ]

    @property
    def window_rows(self) -> list[tuple[str, str, str, str]]:
        return [
            (
                window.id,
                window.state,
                f"{in_utc(window.start)} to {in_utc(window.actual_end)}",
                "repairs paused" * window.repairs_paused,
            )
            for window in self.windows
        ]


async def read_status(session: Session, known: Mapping[str, Line] | None = None) -> Status:
    """Read the cluster as it runs, whatever the session's file says now. What is `known` is not read again."""
    given, session, known = session.config, await as_recorded(session), known or {}
    record = session.state.record
    config, window, cluster = session.config, session.window, Cluster(session.config.cluster_name).key
    expected = [slice_ for slice_ in slices_of(session) if _is_expected(session, slice_)]
    left_out = {NodePool(slice_.name).key for slice_ in slices_of(session) if slice_ not in expected}
    graph = {key: one for key, one in build_graph(config, inputs_of(session)).items() if key not in left_out}
    assessed = await assess_all(session, {key: one for key, one in graph.items() if key == cluster or key not in known})
    lines = {key: known[key] for key in graph if key in known} | {
        key: Line.of(key, UNKNOWN, str(found))
        if isinstance(found, CloudError)
        else Line.of(key, found.state, found.detail)
        for key, found in assessed.items()
    }
    is_up = lines[cluster].state not in ("absent", "foreign", "missing")
    if config.cluster.existing and lines[cluster].state == "ready":
        try:
            is_up = await in_thread(session.has_cluster)
        except CloudError as error:
            lines[cluster] = Line.of(cluster, UNKNOWN, str(error))
    inside = (key for key, one in graph.items() if one.kind in (Cluster.kind, KubernetesObject.kind))
    unreadable = next((lines[key].detail for key in inside if lines[key].state == UNKNOWN), "")
    found = await read_slices(session, expected, unreadable, lines[cluster].state == "busy") if is_up else Slices()
    found.checks += [
        check for key, one in record.verdicts.items() if is_up and not key.startswith("slice/") for check in one.checks
    ]
    whole = all(line.state in ("ready", "drifted") for line in lines.values())
    jobs = await _read_jobs(session, is_up, unreadable or "the cluster is busy" * (lines[cluster].state == "busy"))
    workloads = [job.name for job in config.jobs if job.run == "workload" and is_up]
    troubles = [
        Line.of(f"workload/{job.name}", "failed", job.problem) for job in jobs if job.problem and job.job in workloads
    ]
    has_failed = bool(troubles) or any(check.status == "failed" for check in found.checks)
    healthy = all(slice_.is_ready for slice_ in found.states) and not has_failed
    status = "down" if not is_up else "partial" if not whole else "ready" if healthy else "degraded"
    if window and status in ("partial", "degraded") and not has_failed and _is_on_its_way(window, found, lines):
        status = "staged" if now() < window.start else "starting"
        lines |= {key: Line.of(key, "waiting") for key, line in lines.items() if _is_to_come(line)}
    as_given = following(record, given, window).model_copy(update={"window": config.window})
    differs = is_up and without_secrets(as_given) != without_secrets(config)
    return Status(
        status=UNKNOWN if lines[cluster].state == UNKNOWN else status,
        resources=[*(lines[key] for key in graph), *troubles],
        slices=found.states,
        checks=found.checks,
        windows=[window.model_copy(update={"timeline": []}) for window in record.unfinished],
        connect=session.cloud.connection.connect_command(config),
        jobs=jobs,
        manifests=job_manifests(given, slices(given, inputs_of(session).naming)),
        rdma=rdma_interfaces(config),
        notes=[
            *["This is the cluster as it runs. The configuration given differs; `plan` shows how."] * differs,
            *notes_on_ends(record, now()),
            *speeds.warnings_in(found.checks),
            *notes_on_maintenance(record, {one.name: one.maintenance_at for one in found.states}, now()),
        ],
    )


async def _read_jobs(session: Session, is_up: bool, unreadable: str) -> list[JobStatus]:
    try:
        if not (is_up and unreadable):
            return await job_statuses(session, all_units(session), is_up)
    except CloudError as error:
        unreadable = str(error)
    return recorded_statuses(session, unreadable)


def _is_expected(session: Session, slice_: Slice) -> bool:
    """A window that has gone leaves its configuration in the record, with pools that nobody owns any more."""
    owners = session.state.record.owners
    return session.window is not None or CLUSTER not in owners or slice_.name in owners


def _is_on_its_way(window: WindowRecord, found: Slices, lines: Mapping[str, Line]) -> bool:
    """Return whether all that is lacking is what a window has still to create, and it is not yet late."""
    is_early = window.is_unfinished and now() < window.open_time + SLOW_AFTER
    coming = ("waiting", "starting", "unchecked")
    return (
        is_early
        and not window.opened
        and all(one.is_ready or (one.name in window.slices and one.health in coming) for one in found.states)
        and all(line.state in ("ready", "drifted", "absent", "busy") for line in lines.values())
    )


def _is_to_come(line: Line) -> bool:
    return line.state == "absent" or (line.kind == NodePool.kind and line.state == "drifted")


async def status_after_run(session: Session) -> Status:
    """Read the cluster, less what this run has just seen, and less Kubernetes if hightide has put nothing there."""
    known = {
        key: Line.of(key, _AS_LEFT[progress.state])
        for key, progress in session.progress.items()
        if progress.state in _AS_LEFT and time.monotonic() - progress.time < _JUST_SEEN_SECONDS
    }
    created = session.state.record.created.values()
    if has_cluster(session.state.record) and not any(
        KINDS[entry.kind].in_cluster for entry in created if entry.kind in KINDS
    ):
        inside = (
            key for key, resource in build_graph(session.config, inputs_of(session)).items() if resource.in_cluster
        )
        known |= {
            key: Line.of(key, UNKNOWN, "Kubernetes was not read, as `up` has put nothing there") for key in inside
        }
    return await read_status(session.for_any_window(), known)


def job_manifests(config: Config, slices: list[Slice]) -> dict[str, list[Json]]:
    manifests = {}
    if on := min(slices, key=lambda slice_: slice_.pool.resource is None, default=None):
        for namespace in config.namespaces:
            name = "sample" if namespace == config.namespace else f"sample-{namespace}"
            manifests[name] = workload(config.model_copy(update={"namespace": namespace}), _sample(config, on), on)
    for job in (job for job in config.jobs if job.run == "manual"):
        pool = [slice_ for slice_ in slices if slice_.pool.name == job.pool]
        spanned = pool[: job.slices] if isinstance(job.slices, int) else pool
        bodies = [jobset(config, job, spanned)] if job.slices else workload(config, job, next(iter(pool), None))
        manifests[job.name] = masked(bodies, config.not_secret)
    return manifests


def _sample(config: Config, on: Slice) -> Job:
    if on.pool.machine.tpu:
        field, command = "jax_image", ["python3", "-c", "import jax; print(jax.device_count(), 'devices')"]
    else:
        field, command = ("gpu_image", ["nvidia-smi"]) if on.pool.gpus else ("fio_image", ["df"])
    image = image_of(config, config.checks, field)
    return Job(name="sample", run="manual", image=image, command=command, pool=on.pool.name, restarts=0)
