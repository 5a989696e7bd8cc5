"""The base of everything in the record."""

from datetime import UTC, datetime

from pydantic import BaseModel, ConfigDict


class Stored(BaseModel):
    # A later release may add fields within a format, and an older worker must not drop them.
    model_config = ConfigDict(extra="allow")


def now() -> datetime:
    return datetime.now(UTC)
