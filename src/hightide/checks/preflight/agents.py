"""Grants to Google's own agents. They may come from any level of another project, so they are named, not verified."""

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.findings import unverified
from hightide.cloud.errors import HightideError
from hightide.state.checks import Check

_GKE = "container-engine-robot"
_COMPUTE = "compute-system"
_OF_STORAGE = {"bucket": "gs-project-accounts", "filestore": "cloud-filer", "lustre": "gcp-sa-lustre"}
_USE_KEY = "roles/cloudkms.cryptoKeyEncrypterDecrypter"


async def check(context: PreflightContext) -> list[Check]:
    config = context.config
    grants: list[tuple[str, str, str]] = []
    for key, agents in _key_users(context).items():
        grants += [(key, agent, _USE_KEY) for agent in agents]
    # GKE could not have made an existing cluster without these two.
    if (host := config.network.project) and not config.cluster.existing:
        grants.append((f"subnetwork/{config.subnet_name}", _GKE, "roles/compute.networkUser"))
        grants.append((f"project/{host}", _GKE, "roles/container.hostServiceAgentUser"))
    owners = {one.reservation.project for one in context.slices if one.reservation} - {config.project}
    grants += [(f"project/{owner}", _GKE, "compute.reservations.list") for owner in sorted(map(str, owners))]
    if any(pool.networks == "auto" for pool in config.pools):
        grants.append((f"project/{config.project}", _GKE, "roles/compute.networkAdmin"))
    if not grants:
        return []
    try:
        number = await context.project_number()
    except HightideError:
        number = "PROJECT_NUMBER"
    return [
        unverified(target, f"make sure that service-{number}@{agent}.iam.gserviceaccount.com has {role} on it", role)
        for target, agent, role in grants
    ]


def _key_users(context: PreflightContext) -> dict[str, list[str]]:
    config = context.config
    of_secrets = [] if config.cluster.existing else [_GKE]
    users = {config.encryption_key: [*of_secrets, _COMPUTE, _OF_STORAGE["bucket"]]} if config.encryption_key else {}
    for volume in config.storage:
        if not volume.existing and (key := volume.encryption_key or config.encryption_key):
            users.setdefault(key, []).append(_OF_STORAGE.get(volume.kind, _COMPUTE))
    return {key: list(dict.fromkeys(agents)) for key, agents in users.items()}
