"""The steps that check slices, volumes and operators, and those that then start users' work."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from hightide.checks import software, volumes
from hightide.planning.installs import after_checks
from hightide.planning.steps import SliceStep, SoftwareCheck, VolumeCheck, Workload
from hightide.resources import queues
from hightide.resources.addons import operator_key
from hightide.resources.cluster import Cluster
from hightide.resources.graph import Graph
from hightide.resources.identities import kubernetes_account_key
from hightide.resources.jobs import job_secrets
from hightide.resources.kubernetes_object import KubernetesObject
from hightide.resources.network_software import network_needs
from hightide.resources.node_pool import NodePool
from hightide.resources.ray import RayClusterObject, ray_name
from hightide.resources.router import Router
from hightide.resources.volumes import claim_key
from hightide.spec.config import Config
from hightide.spec.slices import Naming, Slice, slices
from hightide.spec.software import Job


class CheckSteps:
    def __init__(self, config: Config, graph: Graph, naming: Naming) -> None:
        self._config, self._graph, self._suffix = config, graph, naming.suffix
        self._slices = slices(config, naming)
        self._queue = KubernetesObject(f"LocalQueue/{config.namespace}/{queues.local_queue(config)}").key
        self._addons = tuple(key for key, resource in graph.items() if resource.is_installed)
        late = after_checks(graph)
        self._early_addons = tuple(key for key in self._addons if key not in late)
        self._nat = [key for key, resource in graph.items() if isinstance(resource, Router)]
        self._secrets = [secret.key for secret in job_secrets(config)]

    def device_counts(self) -> Iterator[SliceStep]:
        for slice_ in filter(self._is_checked, self._slices):
            jobs = self._jobs("check", slice_)
            uses_nics = slice_.pool.machine.tpu or self._config.checks.performance.enabled
            network = network_needs(self._config, slice_.pool) if uses_nics else []
            needs = self._needs([NodePool(slice_.name).key, *network], jobs)
            # GPUs may be waiting for the user's own driver, and checks for Kueue's webhook.
            after = self._early_addons if slice_.pool.gpus or jobs else ()
            yield SliceStep(_count_key(slice_), slice_, jobs, needs=needs, after=after)

    def releases(self) -> Iterator[SliceStep]:
        for slice_ in filter(self._is_checked, self._slices):
            if (jobs := self._own_jobs(slice_)) or queues.has_queues(self._config):
                workloads = [job for job in jobs if job.run == "workload"]
                needs = (_count_key(slice_), *self._needs([self._queue], workloads))
                yield SliceStep(f"release/{slice_.name}", slice_, jobs, needs=needs, after=self._early_addons)

    def volumes(self) -> Iterator[VolumeCheck]:
        for volume in self._config.storage:
            pool = volumes.pool_for(self._config, volume)
            nodes = [NodePool(slice_.name).key for slice_ in self._slices if slice_.pool == pool][:1]
            needs = self._needs([claim_key(self._config, volume, self._config.namespace), *self._nat, *nodes])
            yield VolumeCheck(f"volume/{volume.name}", volume, pool, needs=needs)

    def images(self) -> Iterator[SoftwareCheck]:
        for image in software.check_images(self._config):
            yield SoftwareCheck(
                f"image/{image}", partial(software.check_image, image=image), needs=self._needs(self._nat)
            )

    def job_images(self) -> Iterator[SoftwareCheck]:
        for job in (job for job in self._config.jobs if job.run == "workload"):
            needs = self._needs([*self._nat, *self._secrets, *self._early_addons], [job])
            check = partial(software.check_job_image, job=job)
            yield SoftwareCheck(f"image/{job.name}", check, _settings(job), needs=needs)

    def operators(self) -> Iterator[SoftwareCheck]:
        config = self._config
        if queues.has_queues(config):
            yield SoftwareCheck(
                f"queue/{queues.local_queue(config)}", software.check_queue, needs=self._needs([self._queue])
            )
        if config.addons.ray and (tpu_pools := [pool for pool in config.pools if pool.machine.tpu]):
            check = partial(software.check_ray_webhook, pool=max(tpu_pools, key=lambda pool: pool.hosts))
            yield SoftwareCheck(
                "webhook/ray", check, None, needs=self._needs([operator_key(config, "kuberay-tpu-webhook")])
            )

    def ray_workers(self) -> Iterator[SoftwareCheck]:
        if ray := self._config.ray_cluster:
            check = partial(software.check_ray_workers, ray=ray, name=ray_name(self._config, ray, self._suffix))
            clusters = [key for key, resource in self._graph.items() if isinstance(resource, RayClusterObject)]
            yield SoftwareCheck("ray/workers", check, None, needs=self._needs(clusters))

    def users_checks(self) -> Iterator[SoftwareCheck]:
        """Yield the user's checks that name no pool."""
        for job in self._jobs("check"):
            check = partial(software.check_job, job=job, on=None)
            yield SoftwareCheck(f"job/{job.name}", check, _settings(job), needs=self._needs(self._addons, [job]))

    def workloads(self) -> Iterator[Workload]:
        """Yield the jobs that name no pool, and those that span slices, which wait until each has had its turn."""
        releases = {step.slice.name: step.key for step in self.releases()}
        for job in (job for job in self._config.jobs if job.run != "check" and (job.slices or not job.pool)):
            on = [slice_ for slice_ in self._slices if slice_.pool.name == job.pool]
            after = tuple(releases.get(slice_.name, _count_key(slice_)) for slice_ in on)
            needs = self._needs([self._queue, *(self._early_addons if on else self._addons)], [job])
            yield Workload(f"workload/{job.name}", job, needs=needs, after=after)

    def _is_checked(self, slice_: Slice) -> bool:
        return slice_.pool.is_paid_capacity or any(job.pool == slice_.pool.name for job in self._config.jobs)

    def _own_jobs(self, on: Slice) -> list[Job]:
        """Return the jobs that run on each slice of the pool by itself."""
        return [job for job in self._config.jobs if job.run != "check" and job.pool == on.pool.name and not job.slices]

    def _jobs(self, run: str, on: Slice | None = None) -> list[Job]:
        return [job for job in self._config.jobs if (job.run, job.pool) == (run, on.pool.name if on else None)]

    def _needs(self, keys: Iterable[str], jobs: Sequence[Job] = ()) -> tuple[str, ...]:
        """Add what every pod needs to these keys. Not every cluster has a queue, or a namespace of its own."""
        config = self._config
        needs = [Cluster(config.cluster_name).key, KubernetesObject(f"Namespace/{config.namespace}").key, *keys]
        for job in jobs:
            needs += [claim_key(config, volume, config.namespace) for volume in config.volumes(job.volumes)]
            needs += [kubernetes_account_key(config, config.namespace)]
            pools = [pool for pool in config.pools if pool.name == job.pool and job.fast_network]
            needs += [key for pool in pools for key in network_needs(config, pool)]
        return tuple(key for key in dict.fromkeys(needs) if key in self._graph)


def _count_key(slice_: Slice) -> str:
    return f"slice/{slice_.name}"


def _settings(job: Job) -> str:
    """The checks that take these run on no pool, so the network changes nothing for them."""
    return job.model_dump_json(exclude={"fast_network"})
