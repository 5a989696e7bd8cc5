"""What is installed in the cluster."""

from prefect import task

from hightide.resources.base import Resource
from hightide.resources.loop import Outcome
from hightide.session import Session
from hightide.tasks.options import IDEMPOTENT
from hightide.tasks.state import ensure


@task(task_run_name="{resource.key}", **IDEMPOTENT)
async def apply_object(session: Session, resource: Resource) -> Outcome:
    """Apply one of hightide's own Kubernetes objects, such as a namespace, a volume's claim or a queue."""
    return await ensure(session, resource)


@task(task_run_name="{resource.key}", **IDEMPOTENT)
async def install_addon(session: Session, resource: Resource) -> Outcome:
    """Install or upgrade an operator, or an entry of `install`, and wait until it works."""
    return await ensure(session, resource)
