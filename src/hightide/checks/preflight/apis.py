"""The APIs that the plan calls are enabled."""

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.findings import judge
from hightide.cloud.apis import SERVICE_USAGE
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import HightideError
from hightide.resources.fields import last_part
from hightide.spec.secrets import references
from hightide.state.checks import Check


def needed(context: PreflightContext) -> list[str]:
    """Return the APIs that the plan's resources, keys and mirror need."""
    config = context.config
    # Every run reads the project's number.
    services = {"cloudresourcemanager", *(service for one in context.graph.values() for service in one.services)}
    keys = [config.encryption_key, *(volume.encryption_key for volume in config.storage)]
    if any(key and key.startswith(f"projects/{config.project}/") for key in keys):
        services.add("cloudkms")
    if f".pkg.dev/{config.project}/" in (config.mirror or ""):
        services.add("artifactregistry")
    secrets = [name for one in context.graph.values() for _, name in references(one.body)]
    if any(name.startswith(f"projects/{config.project}/") for name in secrets):
        services.add("secretmanager")
    return [f"{service}.googleapis.com" for service in sorted(services)]


async def check(context: PreflightContext) -> list[Check]:
    project, services = context.config.project, needed(context)
    request = {"parent": f"projects/{project}", "names": [f"projects/{project}/services/{one}" for one in services]}
    answer = await in_thread(context.cloud.google.read, SERVICE_USAGE, "batch_get_services", **request)
    states = {last_part(one["name"]): one.get("state", "DISABLED") for one in answer["services"]}
    checks = []
    for service in services:
        works = states[service] == "ENABLED" or (service.startswith("storage.") and await _storage_answers(context))
        remedy = f"it is not enabled; run `gcloud services enable {service} --project {project}`"
        checks.append(judge(service, works, "ENABLED", states[service], remedy))
    return checks


async def _storage_answers(context: PreflightContext) -> bool:
    """Cloud Storage goes by several service names, and may answer while this one is off."""
    try:
        await context.once(context.cloud.storage.buckets)
    except HightideError:
        return False
    return True
