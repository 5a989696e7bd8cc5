"""Taking a cluster down."""

import asyncio
from contextlib import suppress
from functools import partial

from prefect import flow
from prefect.context import FlowRunContext

from hightide import tasks
from hightide.cloud import apis
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError, HightideError, LockLost, Refused
from hightide.deployments.parameters import ConfigText, Credentials, Evict, Sandbox
from hightide.deployments.runs import try_to_sync
from hightide.lookup import Project
from hightide.planning.guests import why_another_cluster
from hightide.planning.steps import Removal
from hightide.planning.teardown import Teardown, forget_all_but
from hightide.reporting.summary import Line, Summary, lines
from hightide.resources.bucket import StateBucket
from hightide.resources.cluster import Cluster
from hightide.session import Session
from hightide.spec.loading import as_data
from hightide.spec.problems import option
from hightide.state.record import CLUSTER, Record
from hightide.state.stored import now
from hightide.tasks.artifacts import publish_summary
from hightide.tasks.flow_runs import final_state, flow_session
from hightide.tasks.graph import TaskGraph, run_task
from hightide.tasks.teardown import delete_guest_objects
from hightide.windows import commands
from hightide.windows.committing import as_recorded, commit
from hightide.workloads.keeper import last_look

ROUNDS = 3


@flow(name="down")
@final_state()
async def down(
    config: ConfigText, sandbox: Sandbox = False, evict: Evict = False, credentials: Credentials = ""
) -> Summary:
    """Take a cluster down now. Its data is kept, and it is refused while users' pods run, unless `evict` is on."""
    async with flow_session(config, sandbox, credentials) as session:
        return await publish_summary(session, await take_down(session, evict=evict))


async def take_down(session: Session, delete_data: bool = False, evict: bool = False) -> Summary:
    """Take the lock from any other run, close the windows that have begun, and tear the cluster down."""
    session = session.evicting(evict)
    # Before another run is asked to stop for nothing.
    await in_thread(_refuse_another_cluster, session)
    await in_thread(_refuse_if_in_use, session)
    if not await in_thread(session.has_state_bucket):
        with session.guarded_by(partial(_yield_to_a_new_run, session)):
            summary = await tear_down(Teardown(session, delete_data), recorded=False)
        summary.notes += await in_thread(_nothing_found, session) if summary.did_nothing else []
        return summary
    async with session.locked("down", urgent=True):
        await in_thread(_refuse_if_in_use, session)
        if session.state.record.config not in (None, as_data(session.config)):
            await in_thread(_refuse_another_cluster, session)
        if session.state.record.jobs:
            await last_look(await as_recorded(session), [CLUSTER])
        summary = await _close_and_tear_down(session, delete_data)
    if session.state.record.windows and FlowRunContext.get():
        await try_to_sync(session)
    if summary.did_nothing:
        summary.notes += await in_thread(_nothing_found, session)
    if delete_data and summary.status == "down":
        await _delete_state_bucket(session, summary)
    return summary


async def _close_and_tear_down(session: Session, delete_data: bool) -> Summary:
    if not (session.state.record.unfinished or session.state.record.recurrences):
        return await tear_down(Teardown(session, delete_data))
    begun = await commit(session, partial(commands.down, evict=session.evict, pools=None, now=now()))
    closing = [window.id for window in begun.windows]
    summary = await tear_down(Teardown(session, delete_data))
    if summary.status == "down":
        notes = (await commit(session, partial(commands.after_down, closing=closing, now=now()))).notes
    else:
        notes = [f"Window {one} is not closed yet: its close is tried again until all is gone." for one in closing]
    summary.notes[:0] = [*notes, *begun.notes]
    return summary


def _nothing_found(session: Session) -> list[str]:
    """Say that there was nothing to delete, and name the project's other clusters, in case the name is mistyped."""
    name, project = session.config.name, session.config.project
    notes = [f"Nothing of {name} was found to delete in {project}."]
    with suppress(HightideError):
        others = [other for other in Project(session.cloud.connection, project).names() if other != name]
        notes.append(
            f"Its other hightide clusters: {', '.join(others)}." if others else "It has no other hightide cluster."
        )
    return notes


async def tear_down(teardown: Teardown, recorded: bool = True) -> Summary:
    """Delete what the cluster has, and look again: a read can lag, and a stopped run's last write can land late."""
    session = teardown.session.evicting(delete_data=teardown.delete_data)
    await teardown.look()
    # By then the pools' deletions have been asked for, and there is only waiting to do.
    asyncio.get_running_loop().call_later(10, apis.load_in_background, apis.compute("Networks"))
    for _ in range(ROUNDS):
        if recorded and teardown.cluster_ids - set(session.state.record.cluster_ids):
            with suppress(CloudError):
                await session.update(partial(Record.remember_clusters, ids=teardown.cluster_ids))
        plan = teardown.plan()
        async with TaskGraph(session) as graph:
            # Pools come first: they are what costs money, and nothing may hold them up.
            graph.map(tasks.delete_resource, plan.node_pools, forget=False)
            graph.map(tasks.delete_load_balancers, plan.load_balancers)
            graph.map(delete_guest_objects, plan.guest_objects)
            graph.map(tasks.delete_resource, plan.clusters, forget=False)
            graph.map(tasks.delete_leftovers, plan.leftovers)
            graph.map(tasks.delete_resource, plan.rest, forget=False)
        await teardown.look(graph.outcomes)
        if not teardown.has_more_to_try:
            break
    kept, remaining = teardown.result()
    if recorded:
        session.state.note(partial(forget_all_but, kept.keys() | remaining.keys()))
    resources = [line for line in lines(teardown.outcomes) if line.state != "absent"]
    return Summary(
        status="incomplete" if remaining else "down",
        resources=resources,
        kept=[Line.of(key, "kept", reason) for key, reason in kept.items()],
        remaining=[Line.of(key, "remains", reason) for key, reason in remaining.items()],
        notes=teardown.notes(),
        did_nothing=not (resources or remaining),
    )


def _refuse_another_cluster(session: Session) -> None:
    if reason := why_another_cluster(session):
        raise Refused(f"{reason}.")


def _refuse_if_in_use(session: Session) -> None:
    if session.evict:
        return
    cloud = session.cloud
    for cluster in Cluster.discover(cloud):
        if cluster.is_ours(cloud, cluster.body) and cluster.path(cloud) != session.config.cluster_path:
            raise Refused(
                f"the cluster is now {cluster.path(cloud)}, which may be running jobs. Give {option('evict')}."
            )
    if session.config.cluster.existing or session.has_cluster():
        session.view.refuse_if_in_use(["*"])


def _yield_to_a_new_run(session: Session) -> None:
    """Stop if a state bucket has appeared. Without one there is no lock, and an `up` begins by creating it."""
    if session.has_state_bucket():
        raise LockLost("Another run has begun to bring this cluster up.")


async def _delete_state_bucket(session: Session, summary: Summary) -> None:
    """Delete the default state bucket, unless a window, another cluster or another run still uses it."""
    state, bucket = session.state, StateBucket.of_config(session.config)
    if bucket.named_by_user or any(window.is_unfinished for window in state.record.windows.values()):
        return
    if await in_thread(state.shares_bucket):
        summary.notes.append(f"gs://{bucket.name} is kept, as it holds more than this cluster's record.")
        return
    if await in_thread(state.lock("down").is_held):
        return
    with session.guarded_by(lambda: None):
        outcome = await run_task(tasks.delete_resource, session, Removal(bucket.key, bucket), forget=False)
    summary.resources.append(Line.of(bucket.key, outcome.state, outcome.detail))
    if outcome.state != "kept":
        summary.kept, summary.did_nothing = [line for line in summary.kept if line.name != bucket.name], False
