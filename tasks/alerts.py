"""Alerts through Prefect's notification blocks."""

from collections.abc import Sequence
from typing import Any

from prefect.blocks.core import Block
from prefect.blocks.notifications import AbstractAppriseNotificationBlock  # noqa: F401 (registers the built-in blocks)

from hightide.cloud.errors import HightideError
from hightide.tasks.logs import log


async def load_block(slug: str) -> Any:
    try:
        block = await Block.aload(slug)
    except (ValueError, KeyError) as error:
        raise HightideError(
            f"The Prefect server has no usable block {slug} ({error}). Create it under Blocks."
        ) from None
    if not hasattr(block, "notify"):
        raise HightideError(f"The block {slug} is not a notification block.")
    return block


async def send(slugs: Sequence[str], subject: str, text: str) -> None:
    """Send an alert to every block. Raise only if none took it, so that a broken one does not make the rest repeat."""
    log.warning("%s: %s", subject, text)
    errors = []
    for slug in slugs:
        try:
            block = await load_block(slug)
            with block.raise_on_failure():
                await block.notify(f"{subject}\n{text}", subject)
        except Exception as error:
            # A block's own errors can quote its secret address.
            errors.append(f"{slug}: {error if isinstance(error, HightideError) else type(error).__name__}")
            log.error("Could not alert through %s", errors[-1])
    if slugs and len(errors) == len(slugs):
        raise HightideError("; ".join(errors))
