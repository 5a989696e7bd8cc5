"""The GKE cluster and its identities."""

from prefect import task

from hightide.cloud.cloud import in_thread
from hightide.resources.base import Resource
from hightide.resources.cluster import Cluster
from hightide.resources.loop import Outcome
from hightide.session import Session
from hightide.tasks.options import IDEMPOTENT
from hightide.tasks.state import ensure


@task(task_run_name="{resource.key}", **IDEMPOTENT)
async def create_account(session: Session, resource: Resource) -> Outcome:
    """Create a service account, or grant one IAM role."""
    return await ensure(session, resource)


@task(task_run_name="{resource.key}", **IDEMPOTENT)
async def create_cluster(session: Session, resource: Resource) -> Outcome:
    """Create or update the GKE cluster with its system pool, or a workload policy for its node pools."""
    outcome = await ensure(session, resource)
    is_new = isinstance(resource, Cluster) and outcome.state == "created"
    if is_new and (seen := await in_thread(resource.observe, session.cloud)):
        session.state.note(lambda record: record.remember_clusters({seen["id"]}))
    return outcome
