"""Bringing a cluster to what its configuration says, and proving it."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from hightide.checks.preflight.run import preflight
from hightide.cloud import reservations
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Broken, CloudError, HightideError, LockLost, NoCapacity
from hightide.lifecycle.plan import NO_SUB_BLOCK, departed, obstacles, to_replace, without_kubernetes
from hightide.lifecycle.run import Run
from hightide.lifecycle.situation import current_window, situation_of, with_sub_blocks
from hightide.lifecycle.steps import Result, Step
from hightide.lifecycle.summary import Line, Summary, lines
from hightide.lifecycle.validation import Validation, shortfall
from hightide.resources.base import Resource
from hightide.resources.bucket import StateBucket
from hightide.resources.cluster import Cluster
from hightide.resources.graph import Graph, build_graph
from hightide.resources.inventory import as_created, removal_needs
from hightide.resources.loop import Outcome
from hightide.resources.node_pool import NodePool
from hightide.spec.loading import as_data
from hightide.spec.reservations import ReservationPath
from hightide.spec.slices import Slice, slices
from hightide.state.record import Check, Record, WindowRecord, WindowState, now

# What goes may have been renamed, and must leave no gap: these kinds wait for those that could take their place.
_SUCCESSOR_FIRST = {"node_pool": "cluster", "firewall": "firewall", "iam_grant": "iam_grant"}


@dataclass(frozen=True)
class Intent:
    window: WindowRecord | None = None
    replacing: Sequence[str] = ()
    evict: bool = False
    cloud_only: bool = False
    unattended: bool = False
    """Removes nothing, and leaves out changes that would need a person's permission."""
    staging: bool = False
    slices_but: Collection[str] | None = None
    """Just the window's slices other than these; the rest of the cluster is taken as it is."""
    await_capacity: Callable[[Slice], Awaitable[None]] | None = None

    def covers(self, one: Slice) -> bool:
        return self.slices_but is None or (one.pool.is_paid_capacity and one.name not in self.slices_but)


async def run_preflight(run: Run, window: WindowRecord | None = None) -> list[Check]:
    """Judged for the window's times if one is given, else for now."""
    config, record = run.config, Record()
    with suppress(CloudError):
        record = await run.read()
    situation = situation_of(record, config, window or current_window(record, config))
    times = (window.start, window.end) if window else None
    return await preflight(run.cloud, config, build_graph(config, situation), slices(config, situation.naming), times)


async def up(
    run: Run, replacing: Sequence[str] = (), evict: bool = False, cloud_only: bool = False, skip_preflight: bool = False
) -> Summary:
    findings = [] if skip_preflight else await run_preflight(run)
    if any(finding.status == "failed" for finding in findings):
        return Summary(status="failed", preflight=findings, notes=["Preflight failed, so nothing was changed."])
    await run.ensure_state_bucket()

    async def work() -> Summary:
        if refused := await obstacles(run, replacing, run.reconciler(evict).permit):
            failed = [Line.of(key, "failed", reason) for key, reason in refused.items()]
            return Summary(status="failed", resources=failed, notes=["Nothing was changed."])
        window = current_window(run.state.record, run.config)
        await _tell_windows(run, window)
        return await converge(run, Intent(window, replacing, evict, cloud_only))

    return (await run.locked("up", work)).model_copy(update={"preflight": findings})


async def _tell_windows(run: Run, window: WindowRecord | None) -> None:
    """Later phases go by this configuration, and a close that is long overdue must not take what is made now."""
    if window:
        booked = await in_thread(run.state.frozen, window.id)
        await in_thread(run.state.freeze, window.id, run.config.model_copy(update={"window": booked and booked.window}))
        begun: WindowState = "open" if window.start <= now() else "staged"
        run.edit_window(window, lambda stored: stored.become(stored.state if stored.state == "draining" else begun))
    for missed in run.state.record.windows.values():
        if missed.stands and missed.end <= now() and missed.suffix == (window.suffix if window else ""):
            run.edit_window(missed, lambda stored: stored.become("closed"))
            await in_thread(run.state.keep_booking, missed.model_copy(update={"state": "closed"}))


async def validate(run: Run) -> Summary:
    cluster = Cluster(run.config.cluster_name, location=run.config.location)
    seen = await in_thread(cluster.observe, run.cloud)
    if seen is None or not cluster.is_ours(run.cloud, seen):
        raise HightideError(f"{run.config.name} is not up; run `hightide up` first.")
    await run.ensure_state_bucket()

    async def work() -> Summary:
        window = current_window(run.state.record, run.config)
        situation = situation_of(run.state.record, run.config, window)
        parts, validation = (
            slices(run.config, situation.naming),
            Validation(run, build_graph(run.config, situation), window, anew=True),
        )
        results = await run.steps(
            [*validation.slice_steps(parts), *validation.shared_steps(parts, situation.naming.suffix)]
        )
        return Summary(status=_status(results, parts), checks=validation.checks, resources=lines(results))

    return await run.locked("validate", work)


async def converge(run: Run, intent: Intent) -> Summary:
    """The caller holds the lock."""
    return await _BringUp(run, intent).go()


class _BringUp:
    def __init__(self, run: Run, intent: Intent) -> None:
        self.run, self.intent = run, intent
        self.reconciler = run.reconciler(intent.evict, intent.unattended)

    async def go(self) -> Summary:
        run, intent, config = self.run, self.intent, self.run.config
        record = await run.save()
        situation = situation_of(record, config, intent.window)
        naming = await in_thread(with_sub_blocks, run.cloud, config, situation.naming, not intent.unattended)
        graph = build_graph(config, replace(situation, naming=naming))
        everything = slices(config, naming)
        if not intent.unattended and (homeless := [one for one in everything if not one.is_placed]):
            pool = homeless[0].pool
            raise NoCapacity(
                f"{pool.name} needs {pool.node_pools} sub-blocks with {pool.max_nodes} healthy, free hosts each, "
                f"and {pool.reservation} is {sum(one.pool == pool for one in homeless)} short."
            )
        parts = [one for one in everything if one.is_placed and intent.covers(one)]
        gone = [] if intent.unattended else await in_thread(departed, run, record, graph, intent.window)
        doomed = [one for one in gone if not one.holds_data] + to_replace(graph, intent.replacing)
        doomed = [one for one in doomed if not (intent.cloud_only and one.in_cluster)]
        if pools := [pool for one in doomed for pool in one.stops_pods_on]:
            await in_thread(self.reconciler.permit, pools)
        wanted = await self._wanted(graph, parts)
        self._remember(wanted, everything, dict(naming.sub_blocks))

        validation = Validation(run, graph, intent.window)
        removals = list(self._removals(doomed, graph))
        steps = [*removals, *self._resource_steps(wanted, parts, removals)]
        if not intent.cloud_only:
            steps += [] if intent.staging else validation.slice_steps(parts)
            steps += validation.shared_steps(parts, naming.suffix, intent.staging) if intent.slices_but is None else []
        results = await run.steps(steps)
        unplaced = (
            []
            if intent.staging or intent.slices_but is not None
            else [one.name for one in everything if not one.is_placed]
        )
        for name in unplaced:
            results[f"node_pool/{name}"] = Result(Outcome("failed", NO_SUB_BLOCK))
        kept = [
            Line.of(one.key, "kept", "no longer configured; it holds data and goes on billing")
            for one in gone
            if one.holds_data
        ]
        status = _status(results, everything if unplaced else parts)
        notes = [f"Left as it is: {text}" for text in self.reconciler.left_out]
        return Summary(status=status, checks=validation.checks, resources=lines(results), kept=kept, notes=notes)

    async def _wanted(self, graph: Graph, parts: list[Slice]) -> Graph:
        intent, names = self.intent, {one.name for one in parts}
        wanted = {
            key: one
            for key, one in (without_kubernetes(graph) if intent.cloud_only else graph).items()
            if (
                one.name in names
                if isinstance(one, NodePool)
                else intent.slices_but is None and not isinstance(one, StateBucket)
            )
        }
        if intent.staging:
            wanted = {key: one for key, one in wanted.items() if "/RayCluster/" not in key or one.is_installed}
            paid = [one for one in parts if one.pool.is_paid_capacity]
            places = list({(one.reservation, one.zones[0]) for one in paid if one.reservation and not one.pool.scales})
            found = await asyncio.gather(*(in_thread(self._is_reserved, *place) for place in places))
            reserved = {place for place, exists in zip(places, found, strict=True) if exists}
            for one in paid:
                del wanted[f"node_pool/{one.name}"]
                if (one.reservation, one.zones[0]) in reserved and not one.pool.scales:
                    wanted[f"node_pool/{one.name}"] = NodePool.of(self.run.config, one, staged=True)
        return wanted

    def _is_reserved(self, path: ReservationPath, zone: str) -> bool:
        with suppress(CloudError):
            return reservations.reservation(self.run.cloud.google, path, zone) is not None
        return False

    def _remember(self, wanted: Graph, parts: list[Slice], sub_blocks: dict[str, dict[str, str]]) -> None:
        created = {key: as_created(one) for key, one in wanted.items() if not one.attached}
        config = as_data(self.run.config)

        def edit(record: Record) -> None:
            record.config, record.sub_blocks = config, sub_blocks
            record.created.update(created)

        self.run.state.note(edit)
        known = set(self.run.state.record.created)

        def own(window: WindowRecord) -> None:
            # A pool that has left the configuration stays the window's until it is gone.
            window.slices = {name: chips for name, chips in window.slices.items() if f"node_pool/{name}" in known}
            window.own([one for one in parts if one.pool.is_paid_capacity])

        self.run.edit_window(self.intent.window, own)

    def _removals(self, doomed: list[Resource], graph: Graph) -> Iterator[Step]:
        keeps_cluster = all(one.kind != "cluster" for one in doomed)
        doomed = [one for one in doomed if keeps_cluster or not (one.in_cluster and one.key in graph)]
        needs = removal_needs(doomed)
        staying = graph.keys() - {one.key for one in doomed}
        for one in doomed:
            successors = [key for key in staying if graph[key].kind == _SUCCESSOR_FIRST.get(one.kind)]
            yield Step(
                f"remove/{one.key}", partial(self._remove, one), [f"remove/{key}" for key in needs[one.key]], successors
            )

    async def _remove(self, resource: Resource) -> Outcome:
        outcome = await self.reconciler.remove(resource)
        if resource.kind == "node_pool":
            self.run.mark(self.intent.window, resource.name, "gone")
            self.run.state.note(lambda record: record.forget_slice(resource.name))
        self.run.state.note(lambda record: record.created.pop(resource.key, None))
        return outcome

    def _resource_steps(self, wanted: Graph, parts: list[Slice], removals: list[Step]) -> Iterator[Step]:
        by_name = {one.name: one for one in parts}
        # A renamed pool needs its reservation back.
        pools_gone = [step.key for step in removals if step.key.startswith("remove/node_pool/")]
        subnets_gone = [step.key for step in removals if step.key.startswith("remove/subnetwork/")]
        keeps_cluster = all(step.key != f"remove/cluster/{self.run.config.cluster_name}" for step in removals)
        for key, one in wanted.items():
            needs = [*one.needs, f"remove/{key}"]
            if isinstance(one, NodePool):
                yield Step(key, partial(self._ensure_pool, one, by_name[one.name]), needs, pools_gone)
            elif one.kind == "subnetwork" and not (keeps_cluster and one.name == self.run.config.subnet_name):
                # Its range may overlap that of a subnet that is going.
                yield Step(key, partial(self._ensure, one), needs, subnets_gone)
            else:
                # Ray's workers would take the chips that the checks need.
                checks = [need.replace("node_pool/", "slice/") for need in one.needs] if "/RayCluster/" in key else []
                yield Step(
                    key,
                    partial(self._ensure, one),
                    [need for need in needs if not (checks and need.startswith("node_pool/"))],
                    checks,
                )

    async def _ensure(self, resource: Resource) -> Outcome:
        outcome = await self.reconciler.ensure(resource)
        if not resource.attached:
            self.run.state.note(lambda record: record.created.update({resource.key: as_created(resource)}))
        if isinstance(resource, Cluster) and outcome.state == "created":
            seen = await in_thread(resource.observe, self.run.cloud) or {}
            self.run.state.note(lambda record: record.remember_clusters({seen["id"]} if seen else set()))
        return outcome

    async def _ensure_pool(self, resource: NodePool, one: Slice) -> Outcome:
        run, window = self.run, None if resource.staged else self.intent.window
        if self.intent.await_capacity:
            await self.intent.await_capacity(one)
        latest = window and run.state.record.windows.get(window.id, window).latest(one.name)
        if not latest or latest.state in ("waiting", "gone"):
            run.mark(window, one.name, "starting")
        try:
            return await self._ensure(resource)
        except HightideError as error:
            # GKE's ERROR can outlast the trouble, so nodes that are Ready get their check.
            if isinstance(error, Broken | NoCapacity) and not self.intent.cloud_only:
                nodes = await in_thread(run.view.nodes, one.name)
                if nodes and not shortfall(one, nodes):
                    return Outcome("unchanged", f"all its nodes are Ready, although {error}")
            if not isinstance(error, LockLost):
                run.mark(window, one.name, "waiting" if isinstance(error, NoCapacity) else "dead", str(error))
            raise


def _status(results: dict[str, Result], parts: Sequence[Slice]) -> str:
    """`degraded` when some slices are good and all that failed is other slices."""
    names = {one.name for one in parts if one.pool.is_paid_capacity}
    failed = [key.partition("/") for key, result in results.items() if not result.ok]
    of_slices = {name for kind, _, name in failed if kind in ("node_pool", "slice", "release") and name in names}
    if not failed:
        return "ready"
    only_slices = all(name in of_slices for _, _, name in failed)
    return "degraded" if only_slices and of_slices != names else "failed"
