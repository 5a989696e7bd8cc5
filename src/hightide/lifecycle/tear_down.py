"""Taking a cluster down. It goes by the marks in the cloud, and needs neither record nor old configuration."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError, LockLost, Refused
from hightide.lifecycle.run import Run
from hightide.lifecycle.steps import Result, Step
from hightide.lifecycle.summary import Line, Summary, lines
from hightide.resources.base import Resource
from hightide.resources.bucket import STATE_LABEL, StateBucket
from hightide.resources.cluster import Cluster
from hightide.resources.disk import Disk
from hightide.resources.fields import at, last_part
from hightide.resources.grant import Grant
from hightide.resources.graph import Graph, GraphInputs, build_graph
from hightide.resources.inventory import KINDS, Survey, from_created, needed_by_data, removal_needs, survey
from hightide.resources.leftovers import leftovers
from hightide.resources.loop import Outcome
from hightide.resources.node_request import POOL_LABEL
from hightide.state.record import Record, WindowRecord, WindowState, now

CLEANUP_SECONDS = 90
ROUNDS = 3
_BILLING = "holds data, and goes on billing"


async def down(run: Run, delete_data: bool = False, evict: bool = False) -> Summary:
    teardown = Teardown(run, delete_data, evict)

    async def work() -> Summary:
        await teardown.refuse_if_in_use()
        notes = await _end_windows(run)
        summary = await teardown.go()
        return summary.model_copy(update={"notes": notes + summary.notes})

    if not await run.has_state_bucket():
        run.cloud.google.before_write = partial(_yield_to_a_new_run, run)
        await teardown.refuse_if_in_use()
        return await teardown.go(recorded=False)
    if not evict:
        # Before another run is asked to stop for nothing.
        await teardown.refuse_if_in_use()
    summary = await run.locked("down", work, urgent=True)
    return await _without_state_bucket(run, summary) if delete_data else summary


def _yield_to_a_new_run(run: Run) -> None:
    """With no bucket there is no lock that anyone could hold, and an `up` begins by making one."""
    if run.sees_state_bucket():
        raise LockLost("Another run has begun to bring this cluster up.")


async def _end_windows(run: Run) -> list[str]:
    """Otherwise the watch would bring back what the user has just taken down."""
    notes = []
    for window in [one for one in run.state.record.windows.values() if one.stands]:
        if window.start <= now():
            await end_window(run, window, "closed")
            notes.append(f"Window {window.id} is closed; its remaining runs will do nothing.")
        else:
            run.edit_window(window, lambda stored: stored.become("scheduled"))
            notes.append(f"Window {window.id} is still scheduled; `hightide unschedule` cancels it.")
    await run.save()
    return notes


async def end_window(run: Run, window: WindowRecord, state: WindowState) -> None:
    for name in window.slices if state == "closed" else ():
        run.mark(window, name, "gone")
    run.edit_window(window, lambda stored: stored.become(state))
    await run.save()
    await in_thread(run.state.keep_booking, window.model_copy(update={"state": state}))


async def _without_state_bucket(run: Run, summary: Summary) -> Summary:
    bucket = StateBucket.of_config(run.config)
    in_use = any(window.stands for window in run.state.record.windows.values())
    if summary.status != "down" or in_use or run.config.state_bucket:
        return summary
    if await in_thread(run.state.shares_bucket) or await in_thread(run.state.lock("down").is_held):
        return summary
    run.cloud.google.before_write = lambda: None
    outcome = await run.reconciler().remove(bucket)
    summary.resources.append(Line.of(bucket.key, outcome.state))
    return summary.model_copy(update={"kept": [line for line in summary.kept if line.name != bucket.name]})


@dataclass
class Teardown:
    run: Run
    delete_data: bool = False
    evict: bool = False
    keep_accounts: bool = False
    _cluster_ids: set[str] = field(default_factory=set)
    _claimed_disks: set[str] = field(default_factory=set)

    async def refuse_if_in_use(self) -> None:
        run = self.run
        if self.evict:
            return
        for one in await in_thread(Cluster.discover, run.cloud):
            if one.is_ours(run.cloud, one.body) and one.path(run.cloud) != run.config.cluster_path:
                raise Refused(f"the cluster is now {one.path(run.cloud)}, which may be running jobs. Give --evict.")
        cluster = Cluster(run.config.cluster_name, location=run.config.location)
        seen = await in_thread(cluster.observe, run.cloud)
        if seen and cluster.is_ours(run.cloud, seen):
            await in_thread(run.view.refuse_if_in_use, ["*"])

    async def preview(self) -> tuple[list[Resource], dict[str, str]]:
        """What would be deleted, and what would be kept and why."""
        return self._sorted(await survey(self.run.cloud, self._expected()))

    async def go(self, recorded: bool = True) -> Summary:
        run, results = self.run, dict[str, Result]()
        self._cluster_ids |= set(run.state.record.cluster_ids)
        expected = self._expected()
        found = await survey(run.cloud, expected)
        doomed, kept = self._sorted(found)
        for _ in range(ROUNDS):
            self._cluster_ids |= {one.body["id"] for one in doomed if one.kind == "cluster" and "id" in one.body}
            if recorded and self._cluster_ids - set(run.state.record.cluster_ids):
                with suppress(CloudError):
                    await run.update(partial(Record.remember_clusters, ids=self._cluster_ids))
            latest = await run.steps(list(self._steps(doomed, found)))
            results |= {key: one for key, one in latest.items() if not _says_less(one, results.get(key))}
            # A read can lag, and a write of the run that we took over from can land late.
            failed = {key for key, one in results.items() if not one.ok}
            gone = {key for key, one in results.items() if one.outcome.state == "deleted"}
            found = await survey(run.cloud, [one for one in expected if one.key not in gone])
            doomed, kept = self._sorted(found)
            kept |= {
                key: one.outcome.detail
                for key, one in results.items()
                if one.outcome.state == "kept" and key in found.ours
            }
            doomed = [one for one in doomed if one.key not in kept]
            if all(one.key in failed for one in doomed):
                break
        remaining = {one.key: results[one.key].outcome.detail if one.key in results else "" for one in doomed}
        remaining |= {key: one.outcome.detail for key, one in results.items() if one.error and key not in kept}
        for one in (one for one in expected if one.key in found.unknown and one.key not in gone):
            (kept if one.holds_data and not self.delete_data else remaining)[one.key] = found.unknown[one.key]
        kept |= {one.key: "behind a user's claim, and goes on billing" for one in found.others if self._is_claimed(one)}
        if recorded:
            run.state.note(partial(_forget, kept.keys() | remaining.keys()))
        return Summary(
            status="incomplete" if remaining else "down",
            resources=[line for line in lines(results) if line.state != "absent"],
            kept=[Line.of(key, "kept", reason) for key, reason in kept.items()],
            remaining=[Line.of(key, "remains", reason) for key, reason in remaining.items()],
            notes=[f"Could not list each {kind}: {why}" for kind, why in found.unreadable.items()],
        )

    def _sorted(self, found: Survey) -> tuple[list[Resource], dict[str, str]]:
        run, kept = self.run, {}
        protected = {
            run.config.storage_name(volume) for volume in run.config.storage if volume.protect or volume.existing
        }
        for key, one in found.ours.items():
            if one.kind == "bucket" and (one.name == run.config.state_bucket_name or STATE_LABEL in one.body["labels"]):
                kept[key] = "holds the record"
            elif one.holds_data and (reason := one.reason_to_keep(run.cloud, one.body)):
                kept[key] = f"{reason}, and goes on billing"
            elif one.holds_data and (one.name in protected or not self.delete_data):
                kept[key] = _BILLING
            elif self.keep_accounts and _belongs_to_accounts(one):
                kept[key] = "outlives a window, as it may have been granted access elsewhere"
        needed = needed_by_data(found.ours.values(), [found.ours[key] for key in kept])
        kept |= {key: f"{user} needs it" for key, user in needed.items()}
        return [one for key, one in found.ours.items() if key not in kept and not self._is_system_pool(one)], kept

    def _is_system_pool(self, one: Resource) -> bool:
        """It goes with its cluster, and serves the in-cluster cleanup until then."""
        return (
            one.kind == "node_pool"
            and at(one.body, "config.labels", {}).get(POOL_LABEL) == self.run.config.cluster.system_pool.name
        )

    def _expected(self) -> list[Resource]:
        """What the record and the configuration say there is."""
        run = self.run
        recorded = run.state.record.created
        known: Graph = {key: from_created(one) for key, one in recorded.items() if one.kind in KINDS}
        known |= build_graph(run.config, GraphInputs())
        ours = {key: one for key, one in known.items() if not (one.attached or isinstance(one, StateBucket))}

        def goes_with_its_holder(grant: Grant) -> bool:
            return grant.location in ours and (grant.is_for_gke or grant.location.startswith("service_account/"))

        return [one for one in ours.values() if not (isinstance(one, Grant) and goes_with_its_holder(one))]

    def _steps(self, doomed: list[Resource], found: Survey) -> Iterator[Step]:
        needs, reconciler = removal_needs(doomed), self.run.reconciler(evict=True)
        clusters = [one for one in doomed if isinstance(one, Cluster)]
        going = [one.path(self.run.cloud) for one in clusters if not self._foreign_pools(one, found)]
        # Pools come first: they are what costs money, and nothing may hold them up.
        for one in sorted(doomed, key=lambda one: one.kind != "node_pool"):
            if isinstance(one, Cluster):
                yield Step(
                    one.key, partial(self._remove_cluster, one, found), after=[*needs[one.key], "cleanup/kubernetes"]
                )
            else:
                blockers = ["cleanup/leftovers"] if one.kind in ("network", "subnetwork") else []
                yield Step(one.key, partial(reconciler.remove, one), needs[one.key], blockers)
        if self.run.config.cluster_path in going:
            yield Step("cleanup/kubernetes", self._clean_cluster)
        vpcs = [one.name for one in found.ours.values() if one.kind == "network"]
        if vpcs or self._cluster_ids:
            yield Step("cleanup/leftovers", partial(self._remove_leftovers, vpcs), [one.key for one in clusters])

    def _foreign_pools(self, cluster: Cluster, found: Survey) -> list[str]:
        path = cluster.path(self.run.cloud)
        pools = [one for one in found.others if one.kind == "node_pool" and one.location == path]
        return [one.name for one in pools if not at(one.body, "autoscaling.autoprovisioned")]

    async def _remove_cluster(self, cluster: Cluster, found: Survey) -> Outcome:
        if foreign := self._foreign_pools(cluster, found):
            raise Refused(f"it has node pools that hightide did not create: {', '.join(foreign)}. Delete them first.")
        return await self.run.reconciler(evict=True).remove(cluster)

    async def _clean_cluster(self) -> Outcome:
        """GKE may leave a load balancer behind if its Service is still there when the cluster goes."""
        kubernetes = self.run.cloud.kubernetes

        def balanced() -> list[dict[str, object]]:
            services = [one for one in kubernetes.items("v1", "Service") if one["spec"].get("type") == "LoadBalancer"]
            return [*services, *kubernetes.items("networking.k8s.io/v1", "Ingress")]

        try:
            async with asyncio.timeout(self.run.cloud.connection.scaled(CLEANUP_SECONDS, at_least=10)):
                for volume in await in_thread(kubernetes.items, "v1", "PersistentVolume"):
                    self._claimed_disks.add(last_part(at(volume, "spec.csi.volumeHandle", "")))
                while left := await in_thread(balanced):
                    for one in left:
                        await in_thread(kubernetes.delete, one)
                    await asyncio.sleep(1)
        except (TimeoutError, CloudError) as error:
            return Outcome("skipped", f"the cluster goes regardless: {str(error) or 'it ran out of time'}")
        return Outcome("done")

    async def _remove_leftovers(self, vpcs: list[str]) -> Outcome:
        reconciler = self.run.reconciler(evict=True)
        found = await in_thread(leftovers, self.run.cloud, vpcs, self._cluster_ids)
        await asyncio.gather(*map(reconciler.remove, found))
        return Outcome("done", ", ".join(one.name for one in found))

    def _is_claimed(self, one: Resource) -> bool:
        made_here = at(one.body, "labels", {}).get("goog-k8s-cluster-name") == self.run.config.cluster_name
        return isinstance(one, Disk) and (made_here or one.name in self._claimed_disks)


def _says_less(result: Result, earlier: Result | None) -> bool:
    return result.outcome.state == "absent" and earlier is not None and earlier.outcome.state == "deleted"


def _belongs_to_accounts(one: Resource) -> bool:
    return one.kind == "service_account" or (one.kind == "iam_grant" and "condition" not in one.body)


def _forget(still_there: set[str], record: Record) -> None:
    has_cluster = any(key.startswith("cluster/") for key in still_there)
    record.created = {
        key: one
        for key, one in record.created.items()
        if key in still_there or (has_cluster and one.kind in KINDS and KINDS[one.kind].in_cluster)
    }
    record.released, record.sub_blocks = {}, record.sub_blocks if has_cluster else {}
    record.verdicts = {key: one for key, one in record.verdicts.items() if has_cluster and not key.startswith("slice/")}
