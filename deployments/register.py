"""The deployments, each named FLOW/hightide."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.flows import load_flow_from_entrypoint
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from hightide.cloud.errors import HightideError
from hightide.local.server import QUIET

NAME = "hightide"
LOCAL_POOL = "hightide-local"
FOR_PEOPLE, AUTOMATIC = "for-people", "run-by-hightide"
"""The tags that tell the two kinds of deployment apart."""
_FLOWS = {
    FOR_PEOPLE: ["up", "validate", "status", "down", "schedule", "unschedule", "report", "batch"],
    AUTOMATIC: ["preflight", "stage", "open", "watch", "drain", "close"],
}
REVIVE_EVERY = timedelta(minutes=2)
RUN_ENVIRONMENT = QUIET | {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30"}


async def deploy(work_pool: str, image: str | None = None) -> list[str]:
    """Register the deployments. None has a concurrency limit: a dead run would hold its slot, and the lock suffices."""
    async with get_client() as client:
        if work_pool == LOCAL_POOL:
            template = ProcessWorker.get_default_base_job_template()
            with suppress(ObjectAlreadyExists):
                await client.create_work_pool(
                    WorkPoolCreate(name=work_pool, type="process", base_job_template=template)
                )
        try:
            await client.read_work_pool(work_pool)
        except ObjectNotFound:
            raise HightideError(
                f"There is no work pool {work_pool}; run `prefect work-pool create {work_pool}`."
            ) from None
    variables: dict[str, Any] = {"env": RUN_ENVIRONMENT} | ({"image": image} if image else {})
    settings = {"work_pool_name": work_pool, "job_variables": variables}
    deployments = [_deployment(flow, tag, **settings) for tag, flows in _FLOWS.items() for flow in flows]
    if work_pool != LOCAL_POOL:
        # `serve` revives runs itself.
        deployments.append(_deployment("revive", AUTOMATIC, **settings, interval=REVIVE_EVERY))
    for deployment in deployments:
        await deployment.aapply()
    return [deployment.full_name for deployment in deployments]


async def deploy_deadline() -> None:
    """Register the timer. It has no work pool, which `prefect deploy` does not allow, so it is made when needed."""
    await _deployment("deadline", AUTOMATIC).aapply()


def _deployment(name: str, tag: str, **settings: Any) -> RunnerDeployment:
    flow: Flow[..., Any] = load_flow_from_entrypoint(
        f"hightide.flows.{name}.{'open_window' if name == 'open' else name}"
    )
    return RunnerDeployment.from_flow(flow, NAME, tags=[tag], entrypoint_type=EntrypointType.MODULE_PATH, **settings)


async def ensure_deployed() -> None:
    """Register the deployments for `hightide serve`, unless the server has them already."""
    try:
        async with get_client() as client:
            await client.read_deployment_by_name(f"close/{NAME}")
    except ObjectNotFound:
        await deploy(LOCAL_POOL)


async def has_worker() -> bool:
    async with get_client() as client:
        pool = (await client.read_deployment_by_name(f"close/{NAME}")).work_pool_name or LOCAL_POOL
        runs_itself = (await client.read_work_pool(pool)).type.endswith((":push", ":managed"))
        return runs_itself or any(worker.status == "ONLINE" for worker in await client.read_workers_for_work_pool(pool))
