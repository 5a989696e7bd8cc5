"""How a run ended, for the terminal, `--json` and Prefect's artifact alike."""

from collections.abc import Mapping

from pydantic import BaseModel, Field

from hightide.cloud.errors import HightideError
from hightide.lifecycle.steps import Result
from hightide.resources.inventory import KINDS
from hightide.state.record import Check

_EXIT_STATUS = {"failed": 1, "degraded": 3, "incomplete": 3}


class Line(BaseModel):
    kind: str
    name: str
    state: str
    detail: str = ""

    @classmethod
    def of(cls, key: str, state: str, detail: str = "") -> "Line":
        kind, _, name = key.partition("/")
        return cls(kind=kind, name=name, state=state, detail=detail)


class Summary(BaseModel):
    status: str
    checks: list[Check] = Field(default_factory=list)
    resources: list[Line] = Field(default_factory=list)
    preflight: list[Check] = Field(default_factory=list)
    kept: list[Line] = Field(default_factory=list)
    remaining: list[Line] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS.get(self.status, 0)

    @property
    def problems(self) -> list[str]:
        failed = [f"{one.kind}/{one.name}: {one.detail}" for one in self.resources if one.state == "failed"]
        failed += [
            f"{one.kind} of {one.target}: {one.reason}"
            for one in self.preflight + self.checks
            if one.status == "failed"
        ]
        return failed or [f"{one.kind}/{one.name} remains: {one.detail}" for one in self.remaining]


class CheckFailed(HightideError):
    """Fails a check's step. What was found is in the summary's checks."""


def figures(check: Check) -> str:
    """What a check found, in a few words."""
    if isinstance(found := check.found, dict) and check.kind == "fio":
        return (
            "read {read_mibps:,.0f} MiB/s, write {write_mibps:,.0f} MiB/s, {iops:,} IOPS, p99 {latency_ms:g} ms".format(
                **found
            )
        )
    return "" if found is None else f"{found} of {check.expected}{' devices' * (check.kind == 'device-count')}"


def lines(results: Mapping[str, Result]) -> list[Line]:
    """Resources, and any other step that failed for a reason of its own."""
    return [
        Line.of(key, result.outcome.state, result.outcome.detail)
        for key, result in results.items()
        if key.partition("/")[0] in KINDS or (result.error and not isinstance(result.error, CheckFailed))
    ]
