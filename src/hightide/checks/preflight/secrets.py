"""The secrets that the configuration names can be read."""

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.findings import each, finding
from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError, Transient
from hightide.cloud.secrets import read_secret
from hightide.spec.secrets import references
from hightide.state.checks import Check


async def check(context: PreflightContext) -> list[Check]:
    names = {name for resource in context.graph.values() for _, name in references(resource.body)}
    return await each({name: _readable(context, name) for name in sorted(names)})


async def _readable(context: PreflightContext, name: str) -> list[Check]:
    """The role for reading a secret's value does not include reading its metadata, so only this call tells."""
    try:
        version = await in_thread(read_secret, context.cloud.google, name)
    except Transient:
        raise
    except CloudError as error:
        return [finding(name, "failed", "readable", "not readable", str(error))]
    return [finding(name, "passed", "readable", f"version {version.name.rpartition('/')[2]}")]
