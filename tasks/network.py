"""Networks."""

from prefect import task

from hightide.resources.base import Resource
from hightide.resources.loop import Outcome
from hightide.session import Session
from hightide.tasks.options import IDEMPOTENT
from hightide.tasks.state import ensure


@task(task_run_name="{resource.key}", **IDEMPOTENT)
async def create_network(session: Session, resource: Resource) -> Outcome:
    """Create or update a VPC, a subnet, a router, a firewall rule, a private range or a peering."""
    return await ensure(session, resource)
