"""Reads the output of `all_gather_perf`, and NCCL's own lines in it."""

import re
from dataclasses import dataclass
from typing import Self

# NCCL's lines begin with HOST:PID:TID [GPU], and a pod's host name ends with its index.
_SOURCE = r"-(?P<pod>\d+):\d+:\d+ \[-?\d+\] "
_NETWORK = re.compile(_SOURCE + r"NCCL INFO Using network (?P<name>\S+)")
# With NCCL_NET set, NCCL stops where it would otherwise fall back.
_NO_NETWORK = re.compile(_SOURCE + r".*NCCL WARN (Error: network \S+ not found|Failed to initialize any NET plugin)")
# NCCL writes whole lines, also into the middle of a row.
_NCCL_LINE = re.compile(r"(\[[\d :.-]+\] )?[a-z][\w.-]*:\d+:\d+ \[-?\d+\] (\S+ )*?NCCL (INFO|WARN) .*\n")
_NUMBER = r"\d+(?:\.\d*)?(?:e[+-]?\d+)?"
_HALF = rf"\s+{_NUMBER}\s+{_NUMBER}\s+({_NUMBER})\s+({_NUMBER}|N/A)"
# Size, count and type; redop and root, which old versions leave out; then time, algbw, busbw and #wrong twice.
_ROW = re.compile(rf"^\s*(\d+)\s+\d+\s+float(?:\s+none\s+-?\d+)?{_HALF}{_HALF}", re.MULTILINE)
_HAS_STARTED = re.compile(r"# nThread|NCCL (INFO|WARN)|Test (CUDA |NCCL )?failure")
_OUT_OF_BOUNDS = re.compile(r"^# Out of bounds values\s*: \d+ FAILED", re.MULTILINE)


@dataclass(frozen=True)
class Output:
    has_started: bool
    """Whether mpirun got as far as the test."""
    bus_gbps: float | None
    """On the largest message, the better of out-of-place and in-place. The printed average covers every size."""
    is_wrong: bool
    """Whether any value that was gathered was wrong."""
    networks: dict[int, set[str]]
    """What each pod's ranks used, by the pod's index."""
    without_network: set[int]
    """The pods on which NCCL could not start the network that it was told to use."""

    @classmethod
    def parse(cls, log: str) -> Self:
        networks: dict[int, set[str]] = {}
        for line in _NETWORK.finditer(log):
            networks.setdefault(int(line["pod"]), set()).add(line["name"])
        rows = _ROW.findall(_NCCL_LINE.sub("", log + "\n"))
        largest = max(rows, key=lambda row: int(row[0]), default=None)
        wrong = [count for row in rows for count in (row[2], row[4]) if count != "N/A" and float(count) >= 1]
        return cls(
            has_started=bool(_HAS_STARTED.search(log)),
            bus_gbps=max(float(largest[1]), float(largest[3])) if largest else None,
            is_wrong=bool(wrong or _OUT_OF_BOUNDS.search(log)),
            networks=networks,
            without_network={int(line["pod"]) for line in _NO_NETWORK.finditer(log)},
        )

    @property
    def on_sockets(self) -> set[int]:
        """The pods that used TCP sockets. Google's FastSocket plug-in does too."""
        return {pod for pod, names in self.networks.items() if names & {"Socket", "FastSocket"}}
