"""The state bucket, and the record of what is created."""

from prefect import task

from hightide.cloud.errors import Refused
from hightide.planning.steps import Plan
from hightide.resources.base import Resource
from hightide.resources.bucket import StateBucket
from hightide.resources.inventory import as_created
from hightide.resources.loop import Outcome
from hightide.session import Session
from hightide.spec.literals import without_secrets
from hightide.spec.slices import UNCHOSEN, slices
from hightide.state.record import CLUSTER, USER, Record
from hightide.state.windows import WindowRecord
from hightide.tasks.options import IDEMPOTENT


@task(task_run_name="state bucket", **IDEMPOTENT)
async def create_state_bucket(session: Session) -> Outcome:
    """Create the bucket that holds the cluster's lock and record. It is the one task that needs no lock."""
    bucket = StateBucket.of_config(session.config)
    try:
        with session.guarded_by(lambda: None):
            outcome = await session.reconciler.ensure(bucket)
    except Refused:
        raise Refused(f"gs://{bucket.name} is not this cluster's; name another under `state_bucket`.") from None
    session.report(bucket.key, outcome.state)
    return outcome


@task(task_run_name="record", **IDEMPOTENT)
async def record_plan(session: Session, plan: Plan) -> None:
    """Record the configuration and what is about to be created, so that it is known even after a crash."""
    created = {resource.key: as_created(resource) for resource in plan.resources if not resource.attached}
    config = without_secrets(session.config)
    pools = [*(step.slice.name for step in plan.node_pools), *[CLUSTER] * bool(plan.cluster)]

    def edit(record: Record) -> None:
        # A window has its frozen configuration, and the user's pools outlast it.
        record.config = record.config if session.window and record.config and record.pools_of(USER) else config
        record.sub_blocks = dict(plan.naming.sub_blocks)
        record.created.update(created)
        record.owners = dict.fromkeys(pools, session.window.id if session.window else USER) | record.owners

    def own(window: WindowRecord) -> None:
        paid = [slice_ for slice_ in slices(session.config, plan.naming) if slice_.pool.is_paid_capacity]
        names = [slice_.name for slice_ in paid]
        # A slice gets its name with its sub-block, and keeps the time that it has waited for one.
        for old in [name for name in window.slices if UNCHOSEN in name and name not in names]:
            pool = old.partition(UNCHOSEN)[0]
            chosen = (slice_.name for slice_ in paid if slice_.pool.name == pool and slice_.name not in window.slices)
            window.rename(old, next(chosen, old))
        window.slices = {name: chips for name, chips in window.slices.items() if name in names or UNCHOSEN not in name}
        window.own(paid)
        window.dropped = [name for name in window.slices if name not in names]

    session.state.note(edit)
    session.edit_window(session.window, own)


async def ensure(session: Session, resource: Resource) -> Outcome:
    """Create or update a resource until it matches its request, and record it."""
    outcome = await session.reconciler.ensure(resource)
    if not resource.attached:
        session.state.note(lambda record: record.created.update({resource.key: as_created(resource)}))
    session.report(resource.key, outcome.state, outcome.detail)
    return outcome
