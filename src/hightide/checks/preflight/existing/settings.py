"""Judges a cluster's state and settings against a configuration. Nothing here reads."""

from collections.abc import Iterator

from hightide.checks.preflight.existing.owner import NEEDS_NEW_CLUSTER, ask_owner, place_of
from hightide.checks.preflight.findings import finding, judge
from hightide.cloud.errors import CloudError, Transient
from hightide.resources.fields import at, last_part
from hightide.spec.config import Config
from hightide.spec.projects import workload_pool
from hightide.spec.values import Json
from hightide.state.checks import Check, CheckStatus

# An add-on's field in the API, and its name in gcloud.
_RAY = "rayOperatorConfig", "RayOperator"
_DRIVERS = {
    "bucket": ("gcsFuseCsiDriverConfig", "GcsFuseCsiDriver"),
    "filestore": ("gcpFilestoreCsiDriverConfig", "GcpFilestoreCsiDriver"),
    "lustre": ("lustreCsiDriverConfig", "LustreCsiDriver"),
    "hyperdisk": ("gcePersistentDiskCsiDriverConfig", "GcePersistentDiskCsiDriver"),
}
_REMARKS = {"LustreCsiDriver": ", which needs GKE 1.33.2-gke.4780000 or later and may re-create nodes"}
_STATES: dict[str, CheckStatus] = {
    "RUNNING": "passed",
    # A cluster is RECONCILING whenever a pool changes, and serves all the while.
    "RECONCILING": "passed",
    "PROVISIONING": "warning",
    "DEGRADED": "warning",
}


def state(config: Config, cluster: Json) -> Check:
    target, status = f"cluster/{config.cluster_name}", cluster.get("status", "unknown")
    if at(cluster, "autopilot.enabled"):
        reason = f"an Autopilot cluster takes no node pools, and {NEEDS_NEW_CLUSTER}; use a Standard cluster"
        return finding(target, "failed", "Standard", "Autopilot", reason)
    causes = [one["message"] for one in cluster.get("conditions", []) if "message" in one]
    cause = "; ".join(causes) or cluster.get("statusMessage")
    reason = (
        f"it is {status}{f' ({cause})' if cause else ''}; "
        f"`gcloud container operations list {place_of(config)}` shows what GKE is doing"
    )
    verdict = _STATES.get(status, "failed")
    return judge(target, verdict == "passed", "RUNNING", status, reason, verdict)


def unreachable(config: Config, cluster: Json, error: CloudError, is_up: bool) -> Check:
    """Say how to open an endpoint that has not let this machine in."""
    if at(cluster, "controlPlaneEndpointsConfig.dnsEndpointConfig.allowExternalTraffic"):
        remedy = (
            "its DNS endpoint needs `container.clusters.connect`, a way out to `*.gke.goog`, "
            "and a caller inside any VPC Service Controls perimeter"
        )
    else:
        remedy = (
            "its DNS endpoint is off, and its IP endpoint may be private or limited to authorized networks; "
            f"{ask_owner(config, 'update', '--enable-dns-access')}, which lets in those whom IAM allows"
        )
    # A control plane that is being upgraded may not answer, and that must not stop a window or a repair.
    may_pass = isinstance(error, Transient) and (is_up or cluster.get("status") != "RUNNING")
    found = "no answer" if isinstance(error, Transient) else "refused"
    reason = f"this machine cannot use the cluster ({error}); {remedy}"
    return finding("endpoint", "warning" if may_pass else "failed", "answers", found, reason)


def settings(config: Config, cluster: Json) -> list[Check]:
    pool = workload_pool(config.project)
    identity = (
        f"pods reach Google Cloud through Workload Identity; {ask_owner(config, 'update', f'--workload-pool={pool}')}, "
        "which leaves the existing pools as they are"
    )
    return [
        *_network(config, cluster),
        _switch("Workload Identity", at(cluster, "workloadIdentityConfig.workloadPool"), identity),
        *_addons(config, cluster),
        *_extra_nics(config, cluster),
    ]


def _switch(target: str, is_on: object, reason: str) -> Check:
    return judge(target, bool(is_on), "on", "on" if is_on else "off", reason)


def _network(config: Config, cluster: Json) -> Iterator[Check]:
    reason = f"hightide's pools set their pods per node, which a routes-based cluster refuses; {NEEDS_NEW_CLUSTER}"
    yield _switch("VPC-native", at(cluster, "ipAllocationPolicy.useIpAliases"), reason)
    if config.network.name:
        path, subnet = cluster["networkConfig"]["network"], last_part(cluster["networkConfig"]["subnetwork"])
        host, name = path.split("/")[-4], last_part(path)
        wanted = f"{config.network.project or config.project}/{config.network_name}/{config.subnet_name}"
        found = f"{host}/{name}/{subnet}"
        keys = f"name: {name}, subnet: {subnet}" + f", project: {host}" * (host != config.project)
        reason = (
            f"the cluster is on another network, and {NEEDS_NEW_CLUSTER}; set `network: {{existing: true, {keys}}}`"
        )
        yield judge("network", wanted == found, wanted, found, reason)


def _addons(config: Config, cluster: Json) -> Iterator[Check]:
    users = {_DRIVERS[volume.kind]: f"the volume {volume.name}" for volume in reversed(config.storage)}
    users |= {_RAY: "`addons.ray: managed`"} if config.addons.ray == "managed" else {}
    for (field, name), user in sorted(users.items()):
        remedy = ask_owner(config, "update", f"--update-addons={name}=ENABLED") + _REMARKS.get(name, "")
        yield _switch(name, at(cluster, f"addonsConfig.{field}.enabled"), f"{user} needs this add-on; {remedy}")


def _extra_nics(config: Config, cluster: Json) -> Iterator[Check]:
    is_automatic = any(pool.networks == "auto" for pool in config.pools)
    has_dataplane_v2 = at(cluster, "networkConfig.datapathProvider") == "ADVANCED_DATAPATH"
    if is_automatic or config.extra_networks:
        reason = (
            f"extra NICs need it, and {NEEDS_NEW_CLUSTER}; remove `extra_networks` and the pools' `networks`, "
            "or use a cluster made with `--enable-dataplane-v2`"
        )
        yield _switch("Dataplane V2", has_dataplane_v2, reason)
    if config.extra_networks and has_dataplane_v2:
        reason = f"`extra_networks` needs it; {ask_owner(config, 'update', '--enable-multi-networking')}"
        yield _switch("multi-networking", at(cluster, "networkConfig.enableMultiNetworking"), reason)
    if is_automatic and cluster["networkConfig"]["network"].split("/")[-4] != config.project:
        reason = "GKE makes no automatic networks on a Shared VPC; list the networks under `extra_networks`"
        yield finding("networks: auto", "failed", "a VPC of the project", "a Shared VPC", reason)
