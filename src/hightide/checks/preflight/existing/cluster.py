"""The existing cluster is where the configuration says, has what the plan needs, and answers this machine."""

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.existing.operators import to_install
from hightide.checks.preflight.existing.room import room_for
from hightide.checks.preflight.existing.settings import settings, state, unreachable
from hightide.checks.preflight.findings import each, finding
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError
from hightide.resources.existing_cluster import CREATED_HERE, ExistingCluster, was_created_for
from hightide.resources.kubernetes_object import manifest
from hightide.resources.losses import UNFINISHED
from hightide.spec.values import Json
from hightide.state.checks import Check


async def check(context: PreflightContext) -> list[Check]:
    config = context.config
    if not config.cluster.existing:
        return []
    if (cluster := await context.observe(context.cluster)) is None:
        return [await _missing(context)]
    if was_created_for(context.cloud, cluster):
        return [finding(context.cluster.key, "failed", "someone else's", "ours", CREATED_HERE)]
    if (running := state(config, cluster)).status == "failed":
        return [running]
    checks = [running, *settings(config, cluster)]
    if context.cloud_only:
        return checks
    checks.append(endpoint := await _endpoint(context, cluster))
    return checks + await each({"operators": _room(context, cluster)} if endpoint.status == "passed" else {})


async def _missing(context: PreflightContext) -> Check:
    wanted = ExistingCluster.named_by(context.config)
    try:
        clusters = await context.once(wanted.discover, context.cloud)
    except CloudError as error:
        reason = (
            f"it is not in {wanted.location}, and other places cannot be listed ({error}); "
            "check `cluster.name` and `cluster.location`"
        )
        return finding(wanted.key, "failed", "exists", "missing", reason)
    if place := wanted.place_among(clusters):
        return finding(wanted.key, "failed", wanted.location, place, wanted.why_elsewhere(place))
    names = ", ".join(sorted({one.name for one in clusters})) or "none"
    reason = f"{context.config.project} has no such cluster (it has {names}); correct `cluster.name` or `project`"
    return finding(wanted.key, "failed", "exists", "missing", reason)


async def _endpoint(context: PreflightContext, cluster: Json) -> Check:
    try:
        await in_thread(context.cloud.kubernetes.get, manifest("v1", "Namespace", context.config.namespace))
    except CloudError as error:
        # Kubernetes' own refusal is an answer. The topic `permission` names the rights that are missing.
        if "cannot get resource" not in str(error):
            return unreachable(context.config, cluster, error, await context.is_up())
    return finding("endpoint", "passed", "answers", "answers")


async def _room(context: PreflightContext, cluster: Json) -> list[Check]:
    if not (operators := await to_install(context)):
        return []
    nodes = await in_thread(context.cloud.kubernetes.items, "v1", "Node")
    pods = await in_thread(context.cloud.kubernetes.items, "v1", "Pod", fieldSelector=UNFINISHED)
    return [room_for(context.config, operators, cluster, nodes, pods)]
