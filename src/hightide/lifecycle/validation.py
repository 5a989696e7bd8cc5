"""The steps that check slices, volumes and operators, and release each slice that passes."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from hightide.checks import devices, software, volumes
from hightide.checks.runner import skipped
from hightide.checks.view import is_ready, name_of, uses_accelerators
from hightide.cloud.cloud import in_thread
from hightide.lifecycle.release import Releases, basis_of
from hightide.lifecycle.run import Run
from hightide.lifecycle.steps import Step
from hightide.lifecycle.summary import CheckFailed
from hightide.resources import queues
from hightide.resources.graph import Graph
from hightide.resources.identities import kubernetes_account_key
from hightide.resources.kubernetes_object import KubernetesObject
from hightide.resources.loop import Outcome
from hightide.resources.volumes import claim_key
from hightide.spec.config import digest
from hightide.spec.slices import Slice
from hightide.spec.software import Job
from hightide.spec.values import Json
from hightide.state.record import Check, Verdict, WindowRecord

NODES_READY_MINUTES = 10


@dataclass
class Validation:
    run: Run
    graph: Graph
    window: WindowRecord | None
    anew: bool = False
    """Check again even where a verdict stands."""
    checks: list[Check] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.releases = Releases(self.run, self.window)
        config = self.run.config
        self._cluster = f"cluster/{config.cluster_name}"
        self._namespace = f"{KubernetesObject.kind}/Namespace/{config.namespace}"
        self._queue = f"{KubernetesObject.kind}/LocalQueue/{config.namespace}/{queues.LOCAL_QUEUE}"
        self._installed = [key for key, one in self.graph.items() if one.is_installed]

    def slice_steps(self, parts: Sequence[Slice]) -> Iterator[Step]:
        config = self.run.config
        for one in parts:
            jobs = [job for job in config.jobs if job.pool == one.pool.name]
            own_checks, workloads = ([job for job in jobs if job.run == run] for run in ("check", "workload"))
            if not (one.pool.is_paid_capacity or own_checks or workloads):
                continue
            # GPUs may be waiting for the user's own driver, and checks for Kueue's webhook.
            earlier = self._installed if one.pool.gpus or own_checks else []
            needs = [f"node_pool/{one.name}", self._namespace, *self._needs_of(own_checks)]
            yield Step(f"slice/{one.name}", partial(self._check_slice, one, own_checks), needs, earlier)
            if workloads or queues.has_queues(config):
                needs = [f"slice/{one.name}", self._queue, *self._needs_of(workloads)]
                yield Step(
                    f"release/{one.name}", partial(self.releases.open_for_work, one, workloads), needs, self._installed
                )

    def shared_steps(self, parts: Sequence[Slice], suffix: str, staging: bool = False) -> Iterator[Step]:
        config, runner = self.run.config, self.run.runner
        egress = [key for key in self.graph if key.startswith("router/")]
        for volume in config.storage:
            pool = volumes.pool_for(config, volume)
            if not (staging and pool and pool.is_paid_capacity):
                nodes = [f"node_pool/{one.name}" for one in parts if one.pool == pool][:1]
                needs = [claim_key(volume, config.namespace), *egress, *nodes]
                yield self._step(
                    f"volume/{volume.name}",
                    partial(volumes.check_volume, runner, volume, pool),
                    needs,
                    volume.model_dump_json(),
                )
        for image in software.check_images(config) if staging else []:
            yield self._step(f"image/{image}", partial(_listed, software.check_image, runner, image), egress)
        if queues.has_queues(config):
            yield self._step("queue/user-queue", partial(_listed, software.check_queue, runner), [self._queue])
        tpu_pools = sorted((pool for pool in config.pools if pool.machine.tpu), key=lambda pool: -pool.hosts)
        if config.addons.ray and tpu_pools:
            check = partial(_listed, software.check_ray_webhook, runner, tpu_pools[0])
            yield self._step("webhook/ray", check, ["helm_release/kuberay-tpu-webhook"], None)
        if (ray := config.ray_cluster) and not staging:
            needs = [key for key in self.graph if "/RayCluster/" in key]
            yield self._step(
                "ray/workers", partial(software.check_ray_workers, runner, ray, ray.name + suffix), needs, None
            )
        for job in (job for job in config.jobs if job.pool is None):
            needs = [*self._needs_of([job]), *self._installed]
            if job.run == "check":
                yield self._step(
                    f"job/{job.name}",
                    partial(_listed, software.check_job, runner, job, None),
                    needs,
                    job.model_dump_json(),
                )
            elif job.run == "workload" and not staging:
                yield Step(
                    f"workload/{job.name}",
                    partial(self.releases.start, job, None, ""),
                    [self._cluster, self._queue, *needs],
                )

    def _needs_of(self, jobs: Sequence[Job]) -> list[str]:
        config = self.run.config
        claims = [claim_key(volume, config.namespace) for job in jobs for volume in config.volumes(job.volumes)]
        return [*claims, kubernetes_account_key(config, config.namespace)] if jobs else []

    def _step(
        self, key: str, check: Callable[[], Awaitable[list[Check]]], needs: Sequence[str], settings: str | None = ""
    ) -> Step:
        """Its verdict stands while the cluster and the settings do; with no settings it runs every time."""

        async def action() -> Outcome:
            home = await in_thread(self.run.cloud.kubernetes.get, _KUBE_SYSTEM) or {}
            basis = digest(json.dumps([home["metadata"]["uid"], settings]), 16)
            if settings is not None and (standing := self._standing(key, basis)):
                return self._conclude(standing.checks)
            self.run.report(key, "checking", "")
            verdict = Verdict(basis=basis, checks=await check())
            self.run.state.note(lambda record: record.verdicts.update({key: verdict}))
            return self._conclude(verdict.checks)

        return Step(key, action, [self._cluster, self._namespace, *needs])

    def _standing(self, key: str, basis: str) -> Verdict | None:
        verdict = self.run.state.record.verdicts.get(key)
        if self.anew or verdict is None or verdict.basis != basis:
            return None
        settled = verdict.by_hand or all(check.status == "passed" for check in verdict.checks)
        return verdict if settled else None

    def _conclude(self, checks: list[Check]) -> Outcome:
        self.checks += checks
        if failed := [check for check in checks if check.status == "failed"]:
            raise CheckFailed(failed[0].reason)
        if checks and all(check.status == "skipped" for check in checks):
            return Outcome("skipped", checks[0].reason)
        return Outcome("passed", "simulated" if any(check.simulated for check in checks) else "")

    async def _check_slice(self, one: Slice, own_checks: list[Job]) -> Outcome:
        run, key, pool = self.run, f"slice/{one.name}", one.pool
        kind = devices.KIND if pool.resource else "nodes"
        nodes, unready = await self._ready_nodes(one)
        expected = devices.expected_devices(pool, len(nodes) or pool.hosts) if pool.resource else None
        if unready:
            expected = devices.expected_devices(pool, max(one.nodes, len(nodes))) if pool.resource else None
            checks = [
                Check(
                    kind=kind,
                    target=one.name,
                    status="failed",
                    expected=expected,
                    found=0,
                    reason=unready,
                    cause="nodes",
                )
            ]
        elif standing := self._standing(key, basis_of(nodes)):
            self.releases.admit(one, nodes, standing)
            return self._conclude(standing.checks)
        elif any(map(uses_accelerators, await in_thread(run.view.users_pods, nodes))):
            return self._conclude([skipped(kind, one.name, "it is busy with users' pods", expected=expected)])
        elif not nodes and not (pool.scales and pool.capacity != "queued" and run.config.checks.empty_pools == "wake"):
            checks = [skipped(kind, one.name, "it has no nodes until a pod asks for them", expected=expected)]
        else:
            run.mark(self.window, one.name, "validating")
            run.report(key, "checking", "")
            checks = [await devices.count_devices(run.runner, one, nodes)] if pool.resource else []
            for job in own_checks:
                if all(check.status == "passed" for check in checks):
                    checks.append(await software.check_job(run.runner, job, one))
            nodes = nodes or await in_thread(run.view.nodes, one.name)
        verdict = Verdict(basis=basis_of(nodes), checks=checks)
        if verdict.failed:
            self.releases.withdraw(one, next(check.reason for check in checks if check.status == "failed"), verdict)
            if self.anew:
                await self.releases.sync_queue()
        else:
            self.releases.admit(one, nodes, verdict)
        return self._conclude(checks)

    async def _ready_nodes(self, one: Slice) -> tuple[list[Json], str | None]:
        """A pool is RUNNING before its nodes are Ready, and they are Ready before their device plug-in is."""
        deadline = time.monotonic() + self.run.cloud.connection.scaled(NODES_READY_MINUTES * 60, at_least=8)
        while True:
            nodes = await in_thread(self.run.view.nodes, one.name)
            unready = shortfall(one, nodes)
            offering = all(devices.allocatable(node, one.pool) >= one.pool.allocatable_per_node for node in nodes)
            if (not unready and offering) or time.monotonic() > deadline:
                return nodes, unready
            self.run.report(f"slice/{one.name}", "waiting", unready or "its nodes do not offer all their devices yet")
            await asyncio.sleep(self.run.cloud.connection.scaled(1, 0.3))


_KUBE_SYSTEM = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kube-system"}}


def shortfall(one: Slice, nodes: list[Json]) -> str | None:
    """Why the slice's nodes are not all there and Ready."""
    if unready := [name_of(node) for node in nodes if not is_ready(node)]:
        return f"node {', '.join(sorted(unready)[:8])} is not Ready"
    pool = one.pool
    per_zone = pool.autoscale.min if pool.autoscale and not pool.waits_for_pods else 0
    wanted = max(per_zone * len(one.zones) if pool.scales else one.nodes, pool.hosts if nodes else 0)
    return f"{len(nodes)} of its {wanted} nodes are there" if len(nodes) < wanted else None


async def _listed(check: Callable[..., Awaitable[Check]], *arguments: object) -> list[Check]:
    return [await check(*arguments)]
