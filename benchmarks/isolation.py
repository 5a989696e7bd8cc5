"""A network namespace that has nothing but loopback. The Google provider tries outside addresses by itself."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence

_UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]
_SET_FLAGS, _UP = 0x8914, 0x1


class BenchmarkError(Exception):
    """Something could not be measured."""


def is_isolated() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def isolated(command: Sequence[str]) -> list[str]:
    """The same command, in a namespace of its own."""
    return [*_UNSHARE, sys.executable, "-P", __file__, *command]


def obstacle() -> str | None:
    """Why this machine cannot make such a namespace."""
    try:
        trial = subprocess.run(isolated(["true"]), capture_output=True, text=True)
    except FileNotFoundError:
        return "a network namespace needs Linux and `unshare`"
    return f"no network namespace can be made here: {trial.stderr.strip()}" if trial.returncode else None


def _enter(command: list[str]) -> None:
    if not is_isolated():
        sys.exit("the namespace has interfaces other than loopback")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    os.execvp(command[0], command)


if __name__ == "__main__":
    _enter(sys.argv[1:])
