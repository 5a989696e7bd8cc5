"""The deployments, each named FLOW/hightide."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from prefect import Flow
from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.flows import load_flow_from_entrypoint
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from hightide.cloud.errors import HightideError, Refused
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
    """Register the deployments, and keep the job variables and the work queue that they were given before.

    None has a concurrency limit: a dead run would hold its slot, and the lock suffices.
    """
    tags = {flow: tag for tag, flows in _FLOWS.items() for flow in flows}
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
        earlier = {flow: await read_deployment(client, flow) for flow in [*tags, "revive"]}
        # A deployment that is new in this release runs where the others do.
        settings = {flow: _settings(work_pool, image, old or earlier["close"]) for flow, old in earlier.items()}
        deployments = [_deployment(flow, tag, **settings[flow]) for flow, tag in tags.items()]
        if work_pool != LOCAL_POOL:
            deployments.append(_deployment("revive", AUTOMATIC, **settings["revive"], interval=REVIVE_EVERY))
        elif revive := earlier["revive"]:
            # `serve` revives runs itself, and these would pile up in the old pool.
            await client.delete_deployment(revive.id)
    for deployment in deployments:
        await deployment.aapply()
    return [deployment.full_name for deployment in deployments]


def _settings(work_pool: str, image: str | None, earlier: DeploymentResponse | None) -> dict[str, Any]:
    variables: dict[str, Any] = (earlier.job_variables if earlier else {}) | ({"image": image} if image else {})
    environment: Any = variables.get("env") or {}
    if isinstance(environment, list):
        # Kubernetes pools also take a container's own form of `env`.
        others = [entry for entry in environment if entry.get("name") not in RUN_ENVIRONMENT]
        variables["env"] = [*others, *({"name": name, "value": value} for name, value in RUN_ENVIRONMENT.items())]
    else:
        variables["env"] = environment | RUN_ENVIRONMENT
    queue = earlier.work_queue_name if earlier and earlier.work_pool_name == work_pool else None
    return {"work_pool_name": work_pool, "work_queue_name": queue, "job_variables": variables}


async def deploy_for_serve() -> list[str]:
    """Register the deployments on the pool of `hightide serve`, unless that would take them from another."""
    async with get_client() as client:
        close = await read_deployment(client, "close")
    if close and (pool := close.work_pool_name) not in (None, LOCAL_POOL):
        raise Refused(
            f"This server's deployments are on work pool {pool}, and `serve` would take them from it. Run that pool's "
            f"worker with `prefect worker start --pool {pool}`, or move them on purpose with "
            f"`hightide deploy --work-pool {LOCAL_POOL}`."
        )
    return await deploy(LOCAL_POOL)


async def read_deployment(client: PrefectClient, flow: str) -> DeploymentResponse | None:
    with suppress(ObjectNotFound):
        return await client.read_deployment_by_name(f"{flow}/{NAME}")
    return None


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
    async with get_client() as client:
        if not await read_deployment(client, "close"):
            await deploy(LOCAL_POOL)
