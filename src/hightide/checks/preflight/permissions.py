"""The caller may create and delete all that is planned."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.existing.operators import to_manage
from hightide.checks.preflight.existing.rights import not_in_rbac
from hightide.checks.preflight.findings import each, finding
from hightide.checks.preflight.needs import needs
from hightide.cloud.apis import PROJECTS
from hightide.cloud.cloud import Cloud, in_thread
from hightide.cloud.errors import CloudError, Denied
from hightide.resources.base import Resource
from hightide.resources.inventory import KINDS
from hightide.resources.permissions import KUBERNETES, PROJECT, Need
from hightide.resources.service_account import account_path
from hightide.spec.values import Json
from hightide.state.checks import Check, CheckStatus

_PER_CALL = 100


async def check(context: PreflightContext) -> list[Check]:
    # Using an account takes no permission to read it, and an existing cluster states what it needs.
    attached = [one for one in context.named if one.attached and one.kind not in ("service_account", "cluster")]
    return await each(
        {context.config.project: _planned(context)} | {one.key: _readable(context, one) for one in attached}
    )


async def _planned(context: PreflightContext) -> list[Check]:
    wanted = needs(context, await context.to_create(*KINDS), await to_manage(context))
    wanted = [need for need in wanted if not (context.cloud_only and need.holder == KUBERNETES)]
    names = sorted({need.permission for need in wanted})
    batches = (names[start : start + _PER_CALL] for start in range(0, len(names), _PER_CALL))
    answers = await asyncio.gather(*(in_thread(_held, context.cloud, PROJECT, batch) for batch in batches))
    held = set[str]().union(*answers)
    lacking: defaultdict[str, list[Need]] = defaultdict(list)
    for need in wanted:
        if need.permission not in held:
            lacking[need.holder].append(need)
    found = await each({holder: _lacking(context, holder, missing) for holder, missing in lacking.items()})
    return found or [finding(context.config.project, "passed", len(names), len(names))]


async def _lacking(context: PreflightContext, holder: str, missing: list[Need]) -> list[Check]:
    """What the project does not give may still be given lower down."""
    project, doubt = context.config.project, ""
    command = f"gcloud projects add-iam-policy-binding {project}"
    if holder == KUBERNETES and await context.live_cluster():
        doubt = "the cluster's own RBAC may grant this"
        if context.config.cluster.existing:
            with suppress(CloudError):
                missing, doubt = await not_in_rbac(context, missing), ""
    elif holder in context.graph and await _seen(context, context.graph[holder]) is not None:
        held = await in_thread(_held, context.cloud, holder, [need.permission for need in missing])
        missing = [need for need in missing if need.permission not in held]
    elif holder.startswith("bucket/"):
        doubt = "the bucket does not exist yet, and will grant this to the project's owners and editors"
    groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for need in missing:
        groups[need.role, need.only_for].append(need.permission)
    checks = []
    for (role, only_for), permissions in groups.items():
        listed = ", ".join(permissions)
        status: CheckStatus = "warning" if only_for else "unverified" if doubt else "failed"
        causes = [f"the caller lacks {listed}", only_for and f"only {only_for} needs it", doubt]
        remedy = f"run `{command} --member=CALLER --role={role}`"
        if holder == KUBERNETES and context.config.cluster.existing and not doubt:
            remedy += ", or have the cluster's owner grant the same with RBAC"
        target = project if holder == PROJECT else holder
        checks.append(finding(target, status, listed, "not granted", "; ".join(filter(None, [*causes, remedy]))))
    return checks


async def _seen(context: PreflightContext, resource: Resource) -> Json | None:
    try:
        return await context.observe(resource)
    except Denied:
        return {} if resource.attached else None


def _held(cloud: Cloud, holder: str, permissions: list[str]) -> set[str]:
    kind, _, name = holder.partition("/")
    if kind == "bucket":
        path = f"storage/v1/b/{name}/iam/testPermissions"
        answer = cloud.google.http_read("storage", "GET", path, permissions=permissions)
    elif kind == "service_account":
        path = f"{account_path(name)}:testIamPermissions"
        answer = cloud.google.http_read("iam", "POST", path, {"permissions": permissions})
    else:
        resource = f"projects/{cloud.project}"
        answer = cloud.google.read(PROJECTS, "test_iam_permissions", resource=resource, permissions=permissions)
    return set(answer.get("permissions", []))


async def _readable(context: PreflightContext, resource: Resource) -> list[Check]:
    """What is only attached may lie in another project, so reading it is the test."""
    try:
        await context.observe(resource)
    except Denied as denial:
        role = resource.user_role or resource.admin_role
        reason = f"it cannot be read ({denial}); grant the caller {role} on it or its project"
        return [finding(resource.key, "failed", f"{resource.iam_prefix}.get", "not granted", reason)]
    return []
