"""Checks of slices, volumes and software. Each skips what has already passed, unless it is given `recheck`."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from prefect import task

from hightide.checks import devices, performance, software, speeds, volumes
from hightide.checks.nodes import cordon_of, digest_of, shortfall
from hightide.checks.runner import Runner, skipped
from hightide.checks.view import uses_accelerators
from hightide.cloud.cloud import in_thread
from hightide.planning.steps import SliceStep, SoftwareCheck, VolumeCheck
from hightide.reporting.summary import CheckFailed
from hightide.resources.kubernetes_object import manifest
from hightide.resources.loop import Outcome
from hightide.session import Session
from hightide.spec.config import digest
from hightide.spec.values import Json
from hightide.state.checks import Check, Verdict
from hightide.state.stored import now
from hightide.tasks.drain import undo_drain
from hightide.tasks.options import IDEMPOTENT
from hightide.windows.facts import maintenance_of
from hightide.workloads.release import admit, update_queue, withdraw

NODES_READY_MINUTES = 10


@task(task_run_name="{step.key}", **IDEMPOTENT)
async def count_devices(session: Session, step: SliceStep, recheck: bool = False) -> Outcome:
    """Count and time a slice's devices, and run the user's own checks on it. One that users' pods hold is skipped."""
    slice_, pool = step.slice, step.slice.pool
    kind = devices.KIND if pool.resource else "nodes"
    nodes, unready = await _ready_nodes(session, step)
    hosts = max(slice_.nodes, len(nodes)) if unready else len(nodes) or pool.hosts
    expected = devices.expected_devices(pool, hosts) if pool.resource else None
    if reason := maintenance_of(session, slice_, nodes):
        return _conclude(session, step.key, [skipped(kind, slice_.name, reason, expected=expected)])
    wakes = pool.scales and pool.capacity != "queued" and session.config.checks.empty_pools == "wake"
    earlier = session.state.record.verdicts.get(step.key)
    earlier = earlier if earlier and earlier.basis == digest_of(nodes) else None
    cordon = cordon_of(nodes, session.latest(slice_.name))
    if cordon == "ours" and session.window and now() >= session.window.drain_time:
        return _conclude(session, step.key, [skipped(kind, slice_.name, "it is being drained", expected=expected)])
    if cordon == "ours":
        await undo_drain(session, nodes)
    if trouble := unready or "a node of it is cordoned" * (cordon == "other"):
        failed = Check(kind=kind, target=slice_.name, status="failed", reason=trouble, cause="nodes")
        checks = [failed.model_copy(update={"expected": expected, "found": 0})]
        if earlier:
            # What its checks found still holds if these very nodes come back.
            withdraw(session, slice_, trouble)
            await update_queue(session)
            return _conclude(session, step.key, checks)
    elif not recheck and (passed := _earlier_pass(session, step.key, digest_of(nodes))):
        admit(session, slice_, nodes, passed)
        return _conclude(session, step.key, passed.checks)
    elif any(map(uses_accelerators, await in_thread(session.view.users_pods, nodes))):
        if earlier and any(check.status == "failed" and check.cause != "nodes" for check in earlier.checks):
            return _conclude(session, step.key, earlier.checks)
        if earlier and not earlier.failed:
            admit(session, slice_, nodes, earlier)
        else:
            session.mark(slice_.name, "unchecked", "users' pods took it before its check")
        busy = skipped(kind, slice_.name, "it is busy with users' pods", expected=expected)
        return _conclude(session, step.key, [busy])
    elif not (nodes or pool.scales) and pool.is_paid_capacity:
        return _conclude(session, step.key, [skipped(kind, slice_.name, "its size is 0 nodes", expected=expected)])
    elif not (nodes or wakes):
        checks = [skipped(kind, slice_.name, "it has no nodes until a pod asks for them", expected=expected)]
    else:
        checks = await _check_slice(session, step, nodes)
        nodes = nodes or await in_thread(session.view.nodes, slice_.name)
    verdict = Verdict(basis=digest_of(nodes), checks=checks)
    if verdict.failed and (reason := maintenance_of(session, slice_, await in_thread(session.view.nodes, slice_.name))):
        # It began during the check.
        return _conclude(session, step.key, [skipped(kind, slice_.name, reason, expected=expected)])
    if verdict.failed:
        withdraw(session, slice_, next(check.reason for check in checks if check.status == "failed"), verdict)
        if recheck:
            await update_queue(session)
    else:
        admit(session, slice_, nodes, verdict)
    if measured := next((check for check in checks if check.kind == speeds.KIND and check.found), None):
        session.edit_window(session.window, lambda window: window.speeds.update({slice_.name: measured}))
        session.state.note(partial(performance.fail_the_slow, config=session.config))
    return _conclude(session, step.key, checks)


@task(task_run_name="{step.key}", **IDEMPOTENT)
async def run_fio(session: Session, step: VolumeCheck, recheck: bool = False) -> Outcome:
    """Write, read and verify files on a volume with FIO, from a pod."""
    check = partial(volumes.check_volume, volume=step.volume, pool=step.pool)
    return await _check_cluster(session, step.key, check, step.volume.model_dump_json(), recheck)


@task(task_run_name="{step.key}", **IDEMPOTENT)
async def check_software(session: Session, step: SoftwareCheck, recheck: bool = False) -> Outcome:
    """Check an image, the queue, Ray, or a job of the user's that names no pool."""
    return await _check_cluster(session, step.key, step.run, step.settings, recheck or step.settings is None)


async def _ready_nodes(session: Session, step: SliceStep) -> tuple[list[Json], str | None]:
    """Wait for the nodes: a pool is RUNNING before they are Ready, and they are Ready before their device plug-in."""
    slice_, scaled = step.slice, session.cloud.connection.scaled
    deadline = time.monotonic() + scaled(NODES_READY_MINUTES * 60, 8)
    while True:
        nodes = await in_thread(session.view.nodes, slice_.name)
        unready = shortfall(slice_, nodes)
        offering = all(devices.allocatable(node, slice_.pool) >= slice_.pool.allocatable_per_node for node in nodes)
        if (not unready and offering) or time.monotonic() > deadline or maintenance_of(session, slice_, nodes):
            return nodes, unready
        session.report(step.key, "waiting", unready or "its nodes do not offer all their devices yet")
        await asyncio.sleep(scaled(1, 0.3))


async def _check_slice(session: Session, step: SliceStep, nodes: list[Json]) -> list[Check]:
    session.mark(step.slice.name, "validating")
    session.report(step.key, "checking")
    runner, slice_, checks = session.runner, step.slice, []
    if slice_.pool.resource:
        count, logs = await devices.count_devices(runner, slice_, nodes)
        checks.append(count)
        if count.status == "passed":
            nodes = nodes or await in_thread(session.view.nodes, slice_.name)
            checks += await performance.check_speed(runner, session.state.record, slice_, nodes, logs)
    for job in step.jobs:
        if all(check.status != "failed" for check in checks):
            checks.append(await software.check_job(runner, job, slice_))
    return checks


async def _check_cluster(
    session: Session,
    key: str,
    check: Callable[[Runner], Awaitable[Check | list[Check]]],
    settings: str | None,
    recheck: bool,
) -> Outcome:
    # This namespace's UID changes when the cluster is re-created.
    namespace = await in_thread(session.cloud.kubernetes.get, manifest("v1", "Namespace", "kube-system")) or {}
    basis = digest(json.dumps([namespace["metadata"]["uid"], settings]), 16)
    if not recheck and (earlier := _earlier_pass(session, key, basis)):
        return _conclude(session, key, earlier.checks)
    session.report(key, "checking")
    found = await check(session.runner)
    verdict = Verdict(basis=basis, checks=found if isinstance(found, list) else [found])
    session.state.note(lambda record: record.verdicts.update({key: verdict}))
    return _conclude(session, key, verdict.checks)


def _earlier_pass(session: Session, key: str, basis: str) -> Verdict | None:
    verdict = session.state.record.verdicts.get(key)
    if verdict is None or verdict.basis != basis:
        return None
    # A lone GPU node has nobody to be timed with, and never will.
    due = [check for check in verdict.checks if (check.kind, check.status) != (speeds.KIND, "skipped")]
    return verdict if verdict.by_hand or all(check.status == "passed" for check in due) else None


def _conclude(session: Session, key: str, checks: Sequence[Check]) -> Outcome:
    if any(check.status == "failed" for check in checks):
        raise CheckFailed(checks)
    if checks and all(check.status == "skipped" for check in checks):
        outcome = Outcome("skipped", checks[0].reason, checks)
    else:
        outcome = Outcome("passed", "simulated" if any(check.simulated for check in checks) else "", checks)
    session.report(key, outcome.state, outcome.detail)
    return outcome
