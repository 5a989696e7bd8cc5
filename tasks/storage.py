"""Storage."""

from prefect import task

from hightide.resources.base import Resource
from hightide.resources.loop import Outcome
from hightide.session import Session
from hightide.tasks.options import IDEMPOTENT
from hightide.tasks.state import ensure


@task(task_run_name="{resource.key}", **IDEMPOTENT)
async def create_storage(session: Session, resource: Resource) -> Outcome:
    """Create or update a bucket, a disk, or a Filestore or Lustre instance."""
    return await ensure(session, resource)
