"""A cluster as it is now, and how to use it."""

import time
from collections import defaultdict
from collections.abc import Mapping
from datetime import timedelta
from typing import Self

from pydantic import BaseModel, Field

from hightide.checks.nodes import digest_of
from hightide.checks.view import pool_of
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError
from hightide.planning.changes import assess_all
from hightide.planning.inputs import inputs_of
from hightide.reporting.slices import (
    UNKNOWN,
    SliceStatus,
    in_utc,
    next_in_a_window,
    next_outside_a_window,
    slice_status,
)
from hightide.reporting.summary import Line
from hightide.resources.cluster import Cluster
from hightide.resources.graph import build_graph
from hightide.resources.inventory import KINDS
from hightide.resources.jobs import workload
from hightide.resources.kubernetes_object import KubernetesObject
from hightide.resources.mirror import image_of
from hightide.resources.networking import rdma_interfaces
from hightide.resources.node_pool import NodePool
from hightide.session import Session
from hightide.spec.config import Config
from hightide.spec.slices import Slice, slices
from hightide.spec.software import Job
from hightide.spec.values import Json
from hightide.state.record import Check, WindowRecord
from hightide.windows.health import all_fail_alike

_JUST_SEEN_SECONDS = 300
_AS_LEFT = {"created": "ready", "updated": "ready", "unchanged": "ready", "attached": "ready", "deleted": "absent"}


class Status(BaseModel):
    status: str
    """`down`, `partial`, `degraded`, `ready`, or `unknown` if the cluster cannot be read."""
    resources: list[Line]
    slices: list[SliceStatus] = Field(default_factory=list)
    checks: list[Check] = Field(default_factory=list)
    windows: list[WindowRecord] = Field(default_factory=list)
    connect: str
    jobs: dict[str, list[Json]] = Field(default_factory=dict)
    """Manifests that fit the pools: a sample for each namespace, and each job with `run: manual`."""
    rdma: Json = Field(default_factory=dict)

    @classmethod
    def unknown(cls, session: Session, reason: str) -> Self:
        line = Line.of(Cluster(session.config.cluster_name).key, UNKNOWN, reason)
        return cls(status=UNKNOWN, resources=[line], connect=session.cloud.connection.connect_command(session.config))

    @property
    def headline(self) -> str:
        if self.status in ("down", UNKNOWN):
            return "There is no cluster." if self.status == "down" else "The cluster could not be read."
        return f"{sum(slice_.is_ready for slice_ in self.slices)} of {len(self.slices)} node pools are ready."

    @property
    def bad_slices(self) -> list[tuple[str, str, str, str]]:
        """Names, cause, since when and what happens next. Slices that agree in all three share a row."""
        groups = defaultdict(list)
        for slice_ in (slice_ for slice_ in self.slices if not slice_.is_ready):
            groups[slice_.cause, in_utc(slice_.since) if slice_.since else "", slice_.next].append(slice_.name)
        return [(_some(names), *row) for row, names in groups.items()]

    @property
    def problems(self) -> list[tuple[str, str, str]]:
        """State, names and detail of each failed check and each resource that is not ready, apart from the slices."""
        bad = {slice_.name for slice_ in self.slices if not slice_.is_ready}
        fine = ("ready", "absent") if self.status == "down" else ("ready",)
        groups = defaultdict(list)
        for check in self.checks:
            if check.status == "failed" and check.target.rpartition("/")[2] not in bad:
                groups["failed", check.reason].append(f"{check.kind} of {check.target}")
        for line in self.resources:
            if line.state not in fine and not (line.kind == NodePool.kind and line.name in bad):
                groups[line.state, line.detail].append(f"{line.kind}/{line.name}")
        return [(state, _some(names), detail) for (state, detail), names in groups.items()]

    @property
    def window_rows(self) -> list[tuple[str, str, str, str]]:
        return [
            (
                window.id,
                window.state,
                f"{in_utc(window.start)} to {in_utc(window.end)}",
                "repairs paused" * window.repairs_paused,
            )
            for window in self.windows
        ]


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


async def read_status(session: Session, known: Mapping[str, Line] | None = None) -> Status:
    """Read the cluster. Resources whose state is `known` are not read again."""
    config, record, known = session.config, await session.read(), known or {}
    inputs, cluster = inputs_of(session), Cluster(config.cluster_name).key
    graph, all_slices = build_graph(config, inputs), slices(config, inputs.naming)
    assessed = await assess_all(session, {key: one for key, one in graph.items() if key == cluster or key not in known})
    lines = {key: known[key] for key in graph if key in known} | {
        key: Line.of(key, UNKNOWN, str(found))
        if isinstance(found, CloudError)
        else Line.of(key, found.state, found.detail)
        for key, found in assessed.items()
    }
    is_up = lines[cluster].state not in ("absent", "foreign")
    unreadable = [
        lines[key]
        for key, one in graph.items()
        if lines[key].state == UNKNOWN and one.kind in (Cluster.kind, KubernetesObject.kind)
    ]
    states, checks = list[SliceStatus](), list[Check]()
    if is_up and unreadable:
        states = [_unreadable(slice_, unreadable[0].detail) for slice_ in all_slices]
    elif is_up:
        nodes = [] if lines[cluster].state == "busy" else await in_thread(session.view.nodes)
        states, checks = await in_thread(_slices, session, all_slices, nodes, lines)
    checks += [
        check for key, one in record.verdicts.items() if is_up and not key.startswith("slice/") for check in one.checks
    ]
    whole = all(line.state in ("ready", "drifted") for line in lines.values())
    healthy = all(slice_.is_ready for slice_ in states) and not any(check.status == "failed" for check in checks)
    status = "down" if not is_up else "partial" if not whole else "ready" if healthy else "degraded"
    return Status(
        status=UNKNOWN if lines[cluster].state == UNKNOWN else status,
        resources=[lines[key] for key in graph],
        slices=states,
        checks=checks,
        windows=[
            window.model_copy(update={"timeline": []}) for window in record.windows.values() if window.is_unfinished
        ],
        connect=session.cloud.connection.connect_command(config),
        jobs=job_manifests(config, all_slices),
        rdma=rdma_interfaces(config),
    )


async def status_after_run(session: Session) -> Status:
    """Read the cluster, less what this run has just seen, and less Kubernetes if hightide has put nothing there."""
    known = {
        key: Line.of(key, _AS_LEFT[progress.state])
        for key, progress in session.progress.items()
        if progress.state in _AS_LEFT and time.monotonic() - progress.time < _JUST_SEEN_SECONDS
    }
    created = session.state.record.created.values()
    if any(entry.kind == Cluster.kind for entry in created) and not any(
        KINDS[entry.kind].in_cluster for entry in created if entry.kind in KINDS
    ):
        inside = (
            key for key, resource in build_graph(session.config, inputs_of(session)).items() if resource.in_cluster
        )
        known |= {
            key: Line.of(key, UNKNOWN, "Kubernetes was not read, as `up` has put nothing there") for key in inside
        }
    return await read_status(session, known)


def _unreadable(slice_: Slice, reason: str) -> SliceStatus:
    return SliceStatus(
        name=slice_.name,
        ready_nodes=0,
        nodes=slice_.nodes,
        state=UNKNOWN,
        cause=reason,
        next="`status` reads it again.",
    )


def _slices(
    session: Session, all_slices: list[Slice], nodes: list[Json], lines: Mapping[str, Line]
) -> tuple[list[SliceStatus], list[Check]]:
    """Describe each slice, and collect the checks that were run on its present nodes."""
    record, window, by_pool = session.state.record, session.window, defaultdict(list)
    for node in nodes:
        by_pool[pool_of(node)].append(node)
    states, checks = [], []
    for slice_ in all_slices:
        own, verdict = by_pool[slice_.name], record.verdicts.get(f"slice/{slice_.name}")
        latest = record.windows.get(window.id, window).latest(slice_.name) if window else None
        states.append(slice_status(slice_, own, verdict, lines[NodePool(slice_.name).key].detail, latest))
        checks += verdict.checks if verdict and verdict.basis == digest_of(own) else []
    # The window's settings may have come from flags, which this configuration then lacks.
    settings = window and (session.state.frozen(window.id) or session.config).window
    for slice_, state in (
        (slice_, state) for slice_, state in zip(all_slices, states, strict=True) if not state.is_ready
    ):
        if window and settings and slice_.name in window.slices:
            grace = timedelta(seconds=session.cloud.connection.scaled(settings.repair.grace.total_seconds()))
            alike = all_fail_alike(
                [status.failure for status in states if status.failure and status.name in window.slices],
                len(window.slices),
            )
            state.next = next_in_a_window(state, slice_, record.windows.get(window.id, window), settings, grace, alike)
        else:
            state.next = next_outside_a_window(state)
    return states, checks


def job_manifests(config: Config, slices: list[Slice]) -> dict[str, list[Json]]:
    manifests = {}
    if on := min(slices, key=lambda slice_: slice_.pool.resource is None, default=None):
        for namespace in config.namespaces:
            name = "sample" if namespace == config.namespace else f"sample-{namespace}"
            manifests[name] = workload(config.model_copy(update={"namespace": namespace}), _sample(config, on), on)
    for job in (job for job in config.jobs if job.run == "manual"):
        manifests[job.name] = workload(
            config, job, next((slice_ for slice_ in slices if slice_.pool.name == job.pool), None)
        )
    return manifests


def _sample(config: Config, on: Slice) -> Job:
    if on.pool.machine.tpu:
        field, command = "jax_image", ["python3", "-c", "import jax; print(jax.device_count(), 'devices')"]
    else:
        field, command = ("gpu_image", ["nvidia-smi"]) if on.pool.gpus else ("fio_image", ["df"])
    return Job(name="sample", image=image_of(config, config.checks, field), command=command, pool=on.pool.name)
