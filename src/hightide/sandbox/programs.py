"""Finds etcd, Kubernetes and fio by running hightide's installer, since the sandbox imports no product code."""

import functools
import subprocess
import sys
from pathlib import Path


class ProgramError(Exception):
    """A program could not be installed."""


@functools.cache
def program(name: str) -> Path:
    """Return the path of a program. The first use on a machine downloads it, and blocks meanwhile."""
    done = subprocess.run([sys.executable, "-P", "-m", "hightide.local.programs", name], capture_output=True, text=True)
    if done.returncode:
        raise ProgramError(done.stderr.strip())
    return Path(done.stdout.strip())
