"""Keeping jobs as `decide` says: look, record the decision, give the orders, and look again."""

import asyncio
import base64
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from hightide.checks.view import name_of
from hightide.checks.workloads import SUSPENDED_KEY, LiveJob
from hightide.cloud.cloud import in_thread
from hightide.cloud.concealing import conceal, concealed
from hightide.cloud.errors import CloudError, Conflict
from hightide.cloud.logs import printable
from hightide.planning.workloads import Unit
from hightide.resources.fields import at
from hightide.resources.jobs import secret_name
from hightide.resources.kubernetes_object import manifest, refuse_if_hidden, served_version
from hightide.resources.network_software import as_provisioned
from hightide.resources.pods import CONTAINER, VALIDATED_LABEL
from hightide.resources.queues import QUEUE_LABEL
from hightide.session import Session
from hightide.spec.operators import kueue_api
from hightide.spec.values import Json
from hightide.state.jobs import JobRecord
from hightide.state.record import Record
from hightide.windows.observe import in_time
from hightide.workloads import collective, first_start
from hightide.workloads.observe import Sight, host_pod, look_at
from hightide.workloads.supervision import SHORT_GRACE, Order, advance, is_unchanged, orders

log = logging.getLogger("hightide")

TAIL_LINES = 20


async def supervise(session: Session, units: Sequence[Unit], patience: float = 0, **options: Any) -> None:
    """Bring these jobs into line with their records. The options are fields of `Look`.

    It waits up to `patience` seconds for pods that must end first, and for a first start's collective. It needs no
    lock: a decision is recorded only if nobody has changed the job since it was read, and each order names the very
    object that it is for.
    """
    deadline, rounds = time.monotonic() + patience, 0
    while True:
        given = await turn(session, units, **options)
        rounds += bool(given - {"wait", "check"})
        if not given or rounds > 10 or (given == {"wait"} and time.monotonic() >= deadline):
            return
        # A user's word counts once, or a job that fails at once would be started for ever.
        options |= {} if "again" in given else {"attended": False}
        await asyncio.sleep(session.cloud.connection.scaled(1, 0.2) if given <= {"wait", "check"} else 0.1)


async def turn(session: Session, units: Sequence[Unit], **options: Any) -> set[str]:
    """Look once and act. Return the kinds of order that were due, or `again` after a race."""
    await session.save()
    before = dict((await session.read()).jobs)
    sight = await look_at(session, units)
    sight = replace(sight, look=replace(sight.look, **options))
    decided: list[Unit] = []

    def edit(record: Record) -> None:
        decided[:] = [unit for unit in units if is_unchanged(before.get(unit.name), record.jobs.get(unit.name))]
        look = replace(sight.look, window=record.windows.get(sight.look.window_id, sight.look.window))
        for unit in decided:
            advance(record, unit, sight.seen[unit.name], look)

    record = await session.update(edit)
    due = {unit.name: orders(record, unit, sight.seen[unit.name], sight.look) for unit in decided}
    recorded = [unit for unit in decided if unit.name in record.jobs]
    for unit in recorded:
        _log_change(unit.name, before.get(unit.name), record.jobs[unit.name])
    acts = (_act(session, unit, record.jobs[unit.name], due[unit.name], sight) for unit in recorded)
    # One job's trouble must not keep the orders from the others.
    for result in await asyncio.gather(*acts, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
    return {order for some in due.values() for order in some} | ({"again"} if decided != [*units] else set())


def _log_change(name: str, before: JobRecord | None, after: JobRecord) -> None:
    if before is None or (before.state, before.detail) != (after.state, after.detail):
        log.info("job/%s: %s%s", name, after.state, f" ({after.detail})" if after.detail else "")


async def _act(session: Session, unit: Unit, job: JobRecord, due: list[Order], sight: Sight) -> None:
    if job.alert and job.alert.tail is None:
        await _keep_tail(session, unit, job, sight)
    if job.is_on and unit.needs_checked_nodes:
        await _label_nodes(session, job, sight)
    if unit.is_jobset and ("check" in due or not first_start.is_checking(job)):
        await collective.follow(session, unit, job, sight.jobsets)
    for order in due:
        # Another run has changed the object since it was read, and the next look sees how.
        with suppress(Conflict):
            await _give(session, unit, job, order, sight)


async def _give(session: Session, unit: Unit, job: JobRecord, order: Order, sight: Sight) -> None:
    kubernetes, found = session.cloud.kubernetes, sight.found[unit.name]
    match order, found.job:
        case "create", _:
            restarts = max(unit.job.restarts - len(job.failures), 0)
            unit = replace(unit, config=as_provisioned(unit.config, session.state.record.created))
            for body in unit.manifests(job.launch, job.slices, sight.look.window_id, restarts):
                refuse_if_hidden(body)
                with suppress(Conflict):
                    await in_thread(kubernetes.create, body)
        case "delete", LiveJob() as live:
            await in_thread(_delete, session, live)
        case "suspend" | "resume", LiveJob() as live:
            await in_thread(_set_suspended, session, live, order == "suspend")
        case "hurry", _:
            stopping = [pod for pod in found.pods if at(pod, "metadata.deletionGracePeriodSeconds", 0) > SHORT_GRACE]
            await asyncio.gather(
                *(in_thread(kubernetes.delete, pod, gracePeriodSeconds=SHORT_GRACE) for pod in stopping)
            )


def _delete(session: Session, live: LiveJob) -> None:
    session.cloud.kubernetes.delete(live.body, preconditions={"uid": live.body["metadata"]["uid"]})


def _set_suspended(session: Session, live: LiveJob, suspend: bool) -> None:
    """Kueue undoes a change of `suspend` at once, so a job in its queue has its Workload turned off instead."""
    kubernetes, uid, config = session.cloud.kubernetes, live.body["metadata"]["uid"], session.config
    patch: Json = {"metadata": {"uid": uid, "annotations": {SUSPENDED_KEY: "true" if suspend else None}}}
    if QUEUE_LABEL not in at(live.body, "metadata.labels", {}):
        return kubernetes.patch(live.body, patch | {"spec": {"suspend": suspend}})
    selector = f"kueue.x-k8s.io/job-uid={uid}"
    workloads = kubernetes.items(
        served_version(session.cloud, kueue_api(config), "Workload"),
        "Workload",
        config.namespace,
        labelSelector=selector,
    )
    if suspend and not workloads:
        return _delete(session, live)
    for workload in workloads:
        kubernetes.patch(workload, {"spec": {"active": not suspend}})
    return kubernetes.patch(live.body, patch)


async def _label_nodes(session: Session, job: JobRecord, sight: Sight) -> None:
    """Let the job's pods onto the nodes that passed their checks. A node that replaces one has no such label."""
    healths = sight.look.healths
    checked = [name for name, basis in job.slices.items() if name in healths and healths[name].facts.basis == basis]
    nodes = [node for name in checked for node in sight.nodes[name]]

    def label(node: Json) -> None:
        fields = {"uid": node["metadata"]["uid"], "labels": {VALIDATED_LABEL: "true"}}
        with suppress(Conflict):
            session.cloud.kubernetes.patch(node, {"metadata": fields})

    await asyncio.gather(
        *(in_thread(label, node) for node in nodes if VALIDATED_LABEL not in node["metadata"]["labels"])
    )


async def _keep_tail(session: Session, unit: Unit, job: JobRecord, sight: Sight) -> None:
    """Read the end of the log for an alert, before the pod goes."""
    found = sight.found[unit.name]
    pod = (found.job and found.job.failed_pod) or host_pod(found)
    try:
        tail = await in_time(in_thread(_tail, session, unit, pod), 10) if pod else ""
    except CloudError as error:
        tail = f"(its log could not be read: {error})"

    def edit(record: Record) -> None:
        if (stored := record.jobs.get(unit.name)) and stored.alert and stored.alert == job.alert:
            stored.alert.tail = tail

    await session.update(edit)


def _tail(session: Session, unit: Unit, pod: Json) -> str:
    conceal_secrets(session, unit)
    text = session.cloud.kubernetes.log(session.config.namespace, name_of(pod), CONTAINER, TAIL_LINES)
    return "\n".join(printable(line[:300]) for line in concealed(text).splitlines()[-TAIL_LINES:])


def conceal_secrets(session: Session, unit: Unit) -> None:
    """Learn the job's secrets, so that one that it prints goes no further."""
    secret = session.cloud.kubernetes.get(
        manifest("v1", "Secret", secret_name(session.config, unit.job), session.config.namespace)
    )
    for value in at(secret, "data", {}).values():
        conceal(base64.b64decode(value).decode(errors="replace"))
