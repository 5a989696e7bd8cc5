"""Opening a slice for work: its verdict, its quota in the queue, and the workload."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from hightide.checks.view import is_ready
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import Conflict, Refused
from hightide.lifecycle.run import Run
from hightide.lifecycle.situation import current_window, situation_of
from hightide.resources import queues
from hightide.resources.base import OWNER_LABEL
from hightide.resources.fields import at, merged
from hightide.resources.jobs import workload
from hightide.resources.loop import Outcome
from hightide.spec.config import digest
from hightide.spec.model import unknown
from hightide.spec.problems import InputError
from hightide.spec.slices import Slice, slices
from hightide.spec.software import Job
from hightide.spec.values import Json
from hightide.state.record import Check, Record, Verdict, WindowRecord

_NODES_KEY, _WINDOW_KEY = "hightide/nodes", "hightide/window"


def basis_of(nodes: Sequence[Json]) -> str:
    return digest(",".join(sorted(node["metadata"]["uid"] for node in nodes)), 16)


class Releases:
    def __init__(self, run: Run, window: WindowRecord | None) -> None:
        self._run = run
        self._window = window
        self._syncing = asyncio.Lock()

    def admit(self, one: Slice, nodes: list[Json], verdict: Verdict) -> None:
        # A pool that scales needs quota before it has nodes, or no pod would ever ask for them.
        share = queues.quota_of(one.pool, one.pool.max_nodes * len(one.zones))

        def edit(record: Record) -> None:
            record.verdicts[f"slice/{one.name}"] = verdict
            if one.pool.is_paid_capacity:
                record.released[one.name] = share

        self._run.state.note(edit)
        self._run.mark(self._window, one.name, "usable", "" if nodes else "no nodes until a pod asks")

    def withdraw(self, one: Slice, reason: str, verdict: Verdict | None = None) -> None:
        def edit(record: Record) -> None:
            record.released.pop(one.name, None)
            record.verdicts.update({f"slice/{one.name}": verdict} if verdict else {})

        self._run.state.note(edit)
        self._run.mark(self._window, one.name, "dead", reason)

    async def sync_queue(self) -> None:
        run = self._run
        if queues.has_queues(run.config):
            async with self._syncing:
                situation = situation_of(await run.save(), run.config, self._window)
                await run.reconciler().ensure(
                    queues.cluster_queue(run.config, situation.released, situation.hold_queue)
                )

    async def open_for_work(self, one: Slice, workloads: Sequence[Job]) -> Outcome:
        record = await self._run.save()
        verdict = record.verdicts.get(f"slice/{one.name}")
        if verdict is None or verdict.failed:
            return Outcome("skipped", "it has not been validated")
        await self.sync_queue()
        for job in workloads:
            await self.start(job, one, "" if one.pool.scales else verdict.basis)
        return Outcome("released")

    async def start(self, job: Job, on: Slice | None, basis: str) -> Outcome:
        """Once per window, and again on new nodes if it had not finished on the old ones."""
        kubernetes = self._run.cloud.kubernetes
        notes = {_NODES_KEY: basis, _WINDOW_KEY: self._window.id if self._window else ""}
        service, batch_job = workload(self._run.config, job, on)
        if earlier := await in_thread(kubernetes.get, batch_job):
            if at(earlier, "metadata.labels", {}).get(OWNER_LABEL) != self._run.cloud.mark:
                raise Refused(f"the Job {earlier['metadata']['name']} exists without this cluster's mark")
            was, status = at(earlier, "metadata.annotations", {}), earlier.get("status", {})
            same_window, same_nodes = (was.get(key, "") == notes[key] for key in (_WINDOW_KEY, _NODES_KEY))
            if (same_window and (same_nodes or "completionTime" in status)) or (same_nodes and status.get("active")):
                return Outcome("unchanged")
            await in_thread(kubernetes.delete, earlier)
        for one in service, merged(batch_job, {"metadata": {"annotations": notes}}):
            with suppress(Conflict):
                await in_thread(kubernetes.create, one)
        return Outcome("started")


async def release_by_hand(run: Run, name: str) -> None:
    """Opens a slice for work whatever its checks said, for as long as it keeps its nodes."""

    async def work() -> None:
        window = current_window(run.state.record, run.config)
        parts = {one.name: one for one in slices(run.config, situation_of(run.state.record, run.config, window).naming)}
        if name not in parts:
            raise InputError(unknown("slice", name, parts))
        one, nodes = parts[name], await in_thread(run.view.nodes, name)
        if not any(map(is_ready, nodes)):
            raise Refused(f"{name} has no Ready node, so there is nothing to release.")
        check = Check(kind="device-count", target=name, status="skipped", reason="released by hand")
        releases = Releases(run, window)
        releases.admit(one, nodes, Verdict(basis=basis_of(nodes), checks=[check], by_hand=True))
        await releases.open_for_work(
            one, [job for job in run.config.jobs if (job.pool, job.run) == (one.pool.name, "workload")]
        )

    if not await run.has_state_bucket():
        raise Refused(f"{run.config.name} is not up.")
    await run.locked("release", work, wait=60)
