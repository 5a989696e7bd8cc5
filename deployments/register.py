"""The deployments, each named FLOW/hightide."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from hightide.cloud.errors import HightideError
from hightide.flows.batch import batch
from hightide.flows.close import close
from hightide.flows.deadline import deadline
from hightide.flows.down import down
from hightide.flows.drain import drain
from hightide.flows.open import open_window
from hightide.flows.preflight import preflight
from hightide.flows.revive import revive
from hightide.flows.stage import stage
from hightide.flows.up import up
from hightide.flows.validate import validate
from hightide.flows.watch import watch
from hightide.local.server import QUIET

NAME = "hightide"
LOCAL_POOL = "hightide-local"
FLOWS: list[Flow[..., Any]] = [up, validate, down, preflight, stage, open_window, watch, drain, close, batch]
REVIVE_EVERY = timedelta(minutes=2)
RUN_ENVIRONMENT = QUIET | {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30"}


async def deploy(work_pool: str, image: str | None = None) -> list[str]:
    """None has a concurrency limit: a dead run would hold its slot, and the lock does that job."""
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
    deployments = [_deployment(one, work_pool_name=work_pool, job_variables=variables) for one in FLOWS]
    if work_pool != LOCAL_POOL:
        # `serve` revives runs itself.
        deployments.append(
            _deployment(revive, work_pool_name=work_pool, job_variables=variables, interval=REVIVE_EVERY)
        )
    for deployment in deployments:
        await deployment.aapply()
    return [deployment.full_name for deployment in deployments]


async def deploy_deadline() -> None:
    """It has no work pool, which `prefect deploy` does not allow, so it is made when it is first needed."""
    await _deployment(deadline).aapply()


def _deployment(flow: Flow[..., Any], **settings: Any) -> RunnerDeployment:
    return RunnerDeployment.from_flow(flow, NAME, entrypoint_type=EntrypointType.MODULE_PATH, **settings)


async def is_deployed() -> bool:
    async with get_client() as client:
        with suppress(ObjectNotFound):
            return bool(await client.read_deployment_by_name(f"{close.name}/{NAME}"))
    return False


async def has_worker() -> bool:
    async with get_client() as client:
        pool = (await client.read_deployment_by_name(f"{close.name}/{NAME}")).work_pool_name or LOCAL_POOL
        runs_itself = (await client.read_work_pool(pool)).type.endswith((":push", ":managed"))
        return runs_itself or any(one.status == "ONLINE" for one in await client.read_workers_for_work_pool(pool))
