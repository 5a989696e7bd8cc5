"""A plan: lists of steps, each of which one task carries out."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

from hightide.checks.runner import Runner
from hightide.resources.base import Resource
from hightide.resources.node_pool import NodePool
from hightide.spec.pool import Pool
from hightide.spec.slices import Naming, Slice
from hightide.spec.software import Job
from hightide.spec.storage import Storage
from hightide.state.checks import Check


@dataclass(frozen=True)
class Step:
    """Like a resource, it has a key and says what it waits for."""

    key: str
    _: KW_ONLY
    needs: tuple[str, ...] = ()
    """It is blocked if one of these fails."""
    after: tuple[str, ...] = ()
    """It waits for these, however they end."""


@dataclass(frozen=True)
class Removal(Step):
    resource: Resource
    refusal: str = ""
    """Why it must not be deleted after all."""
    is_replaced: bool = False
    """The same plan creates it again."""


@dataclass(frozen=True)
class PoolStep(Step):
    slice: Slice
    resource: NodePool
    reads_nodes: bool = True
    """Whether Kubernetes may be asked about a pool that GKE calls broken."""
    zone_mates: Sequence[Slice] = ()
    """With a fallback, the slices that must end in its zone, itself among them."""
    finder: str = ""
    """The one of them whose step finds machines for all."""


@dataclass(frozen=True)
class SliceStep(Step):
    slice: Slice
    jobs: Sequence[Job] = ()
    """The user's checks to run on it, or the jobs to start."""


@dataclass(frozen=True)
class VolumeCheck(Step):
    volume: Storage
    pool: Pool | None


@dataclass(frozen=True)
class SoftwareCheck(Step):
    run: Callable[[Runner], Awaitable[Check | list[Check]]]
    settings: str | None = ""
    """A pass counts until these change or the cluster is re-created. With None, the check runs every time."""


@dataclass(frozen=True)
class Workload(Step):
    job: Job


@dataclass(frozen=True)
class Plan:
    removals: list[Removal]
    network: list[Resource]
    accounts: list[Resource]
    cluster: list[Resource]
    storage: list[Resource]
    objects: list[Resource]
    addons: list[Resource]
    node_pools: list[PoolStep]
    device_counts: list[SliceStep]
    volumes: list[VolumeCheck]
    software: list[SoftwareCheck]
    releases: list[SliceStep]
    workloads: list[Workload]

    _: KW_ONLY
    naming: Naming
    unplaced: Sequence[Slice] = ()
    """Slices for which no sub-block has room."""
    kept: Sequence[Resource] = ()
    """Resources that have left the configuration, and stay because they hold data."""

    @property
    def steps(self) -> Iterator[Step | Resource]:
        for steps in self._lists().values():
            yield from steps

    @property
    def resources(self) -> list[Resource]:
        return [step for step in self.steps if isinstance(step, Resource)] + [step.resource for step in self.node_pools]

    def only(self, wanted: Callable[[Step | Resource], bool]) -> Self:
        """Return the plan with just the wanted steps, which no longer wait for the others."""
        dropped = {step.key for step in self.steps if not wanted(step)}

        def pruned(step: Any) -> Any:
            needs, after = (tuple(key for key in keys if key not in dropped) for keys in (step.needs, step.after))
            return replace(step, needs=needs, after=after)

        lists: dict[str, Any] = {
            name: [pruned(step) for step in steps if step.key not in dropped] for name, steps in self._lists().items()
        }
        return replace(self, **lists)

    def _lists(self) -> dict[str, list[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self) if not field.kw_only}
