"""How a topic says what it found."""

import asyncio
from collections.abc import Awaitable, Mapping

from hightide.cloud.errors import HightideError
from hightide.state.checks import Check, CheckStatus

Value = int | str | None


def finding(target: str, status: CheckStatus, expected: Value, found: Value, reason: str = "") -> Check:
    """Its kind is filled in from the topic that returns it."""
    return Check(kind="", target=target, status=status, expected=expected, found=found, reason=reason)


def judge(
    target: str, ok: bool, expected: Value, found: Value, reason: str, otherwise: CheckStatus = "failed"
) -> Check:
    return finding(target, "passed" if ok else otherwise, expected, found, "" if ok else reason)


def unverified(target: str, reason: str, expected: Value = None) -> Check:
    return finding(target, "unverified", expected, None, reason)


async def each(looks: Mapping[str, Awaitable[list[Check]]]) -> list[Check]:
    """Takes all looks at once. One that cannot be taken leaves its target unverified and spoils no other."""

    async def attempt(target: str, look: Awaitable[list[Check]]) -> list[Check]:
        try:
            return await look
        except HightideError as error:
            return [unverified(target, f"it could not be read: {error}")]
        except (LookupError, ValueError) as error:
            return [unverified(target, f"Google's answer was not understood: {error!r}")]

    answers = await asyncio.gather(*(attempt(target, look) for target, look in looks.items()))
    return [check for checks in answers for check in checks]
