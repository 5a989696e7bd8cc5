"""What the record holds of checks."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from hightide.spec.values import Json
from hightide.state.stored import Stored, now

CheckStatus = Literal["passed", "failed", "skipped", "unverified", "warning"]
"""The last two are preflight's."""


class Check(Stored):
    kind: str
    target: str
    status: CheckStatus
    expected: int | str | Json | None = None
    found: int | str | Json | None = None
    simulated: bool = False
    reason: str = ""
    cause: str = ""
    """A word for the kind of failure, which is the same on every slice that fails the same way."""


class Verdict(Stored):
    """Results of checks. They count until `basis` changes: a slice's node UIDs, or else the cluster and settings."""

    basis: str
    checks: list[Check]
    time: datetime = Field(default_factory=now)
    by_hand: bool = False

    @property
    def failed(self) -> bool:
        return any(check.status == "failed" for check in self.checks)
