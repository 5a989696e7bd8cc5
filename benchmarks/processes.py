"""What one command costs, as a whole process."""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.isolation import BenchmarkError


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str
    errors: str

    @property
    def figures(self) -> dict[str, float]:
        return {"seconds": self.seconds, "cpu_s": self.cpu_seconds, "peak_mb": self.peak_mb}


def measure(command: Sequence[str | Path], folder: Path, environment: Mapping[str, str] | None = None) -> Usage:
    """Raises unless the command succeeds."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.monotonic()
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=errors
        ) as process:
            try:
                _, status, used = os.wait4(process.pid, 0)
            except BaseException:
                process.kill()
                raise
        seconds = time.monotonic() - began
        output.seek(0)
        errors.seek(0)
        usage = Usage(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6, output.read(), errors.read())
    if code := os.waitstatus_to_exitcode(status):
        said = usage.output[-2000:] + usage.errors[-4000:]
        raise BenchmarkError(f"`{' '.join(map(str, command))}` ended with status {code}:\n{said}")
    return usage
