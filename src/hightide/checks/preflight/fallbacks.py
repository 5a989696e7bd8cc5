"""Each entry of `fallback` is checked as a pool of its own would be. A shortage is then only a warning."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace

from hightide.checks.preflight.context import PreflightContext
from hightide.checks.preflight.findings import finding
from hightide.spec.slices import Slice, alternatives
from hightide.state.checks import Check

RunTopics = Callable[[PreflightContext, Collection[str]], Awaitable[list[Check]]]

_OF_A_SOURCE = ("service-agent", "place", "reservation", "quota")


def as_asked(slices: Sequence[Slice]) -> list[Slice]:
    """Return the slices with the pools that GKE is asked for, which have no fallback."""
    return [replace(slice_, pool=slice_.asked, alternative=0) for slice_ in slices]


async def with_fallbacks(
    context: PreflightContext, slices: Sequence[Slice], found: list[Check], run: RunTopics
) -> list[Check]:
    """Add the entries' findings to `found`, which are those of the slices on their pools' own capacity."""
    pools = [pool for pool in context.config.pools if pool.fallback]
    if not pools:
        return found
    certain = await _findings(context, [slice_ for slice_ in slices if not slice_.pool.fallback], run)
    unavoidable = {check.target for check in certain if _is_shortage(check)}
    checks = [check if check.target in unavoidable else _tolerated(check) for check in found]
    known = {(check.target, check.status, str(check.expected)) for check in [*checks, *certain]}
    by_pool = ([slice_ for slice_ in slices if slice_.pool == pool] for pool in pools)
    for some in await asyncio.gather(*(_of_pool(context, of_pool, run) for of_pool in by_pool)):
        for source, check in some:
            if (check.target, check.status, str(check.expected)) not in known:
                checks.append(check.model_copy(update={"target": f"{source}{check.target}"}))
    return checks


async def _of_pool(context: PreflightContext, slices: Sequence[Slice], run: RunTopics) -> list[tuple[str, Check]]:
    """Return the findings on each entry with its name, and a failure if no source has room for one slice now."""
    name = slices[0].pool.name
    own, *entries = zip(*(alternatives(context.config, slice_) for slice_ in slices), strict=True)
    answers = await asyncio.gather(*(_findings(context, on_entry, run) for on_entry in entries))
    checks = [
        (f"{name} on {on_entry[0].source}: ", _tolerated(check))
        for on_entry, found in zip(entries, answers, strict=True)
        for check in found
    ]
    if context.times:
        return checks
    for_one = await asyncio.gather(*(_findings(context, on_source[:1], run) for on_source in (own, *entries)))
    if all(any(map(_is_shortage, found)) for found in for_one):
        reason = "neither its own capacity nor an entry of its `fallback` has the hosts or the quota for one slice"
        checks.append(("", finding(name, "failed", 1, 0, reason).model_copy(update={"kind": "fallback"})))
    return checks


async def _findings(context: PreflightContext, slices: Sequence[Slice], run: RunTopics) -> list[Check]:
    # The copy shares the reads. The window's future reservation has been checked, and is not these slices' concern.
    part = replace(context, config=context.config.model_copy(update={"window": None}), slices=as_asked(slices))
    return await run(part, _OF_A_SOURCE)


def _is_shortage(check: Check) -> bool:
    is_of_machines = check.target.endswith(" hosts") if check.kind == "reservation" else check.kind == "quota"
    return check.status == "failed" and is_of_machines


def _tolerated(check: Check) -> Check:
    if not _is_shortage(check):
        return check
    return check.model_copy(update={"status": "warning", "reason": f"{check.reason}. Until then, slices fall back"})
