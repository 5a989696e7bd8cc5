"""The base of everything in the record."""

from pydantic import BaseModel, ConfigDict


class Stored(BaseModel):
    # A later release may add fields within a format, and an older worker must not drop them.
    model_config = ConfigDict(extra="allow")
