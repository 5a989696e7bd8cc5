"""Child processes that cannot outlive the sandbox, and ports that nobody else can take."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import BinaryIO

# Standard input is a pipe from the sandbox. When it closes, even by SIGKILL, the child's whole group is killed.
TETHER = 'exec 3<&0 </dev/null; (read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-'


@asynccontextmanager
async def running(
    command: Sequence[str | Path],
    log: Path | tuple[BinaryIO, BinaryIO],
    env: Mapping[str, str],
    cwd: Path,
    descriptors: Sequence[int] = (),
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run a command for as long as the block lasts. `log` is a file to append to, or its two output streams."""
    theirs, ours = os.pipe()
    process = None
    try:
        with ExitStack() as files:
            output, errors = (files.enter_context(log.open("ab")),) * 2 if isinstance(log, Path) else log
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", TETHER, "sh", *command),
                stdin=theirs,
                stdout=output,
                stderr=errors,
                env=env,
                cwd=cwd,
                start_new_session=True,
                pass_fds=descriptors,
            )
        yield process
    finally:
        os.close(theirs)
        os.close(ours)
        if process:
            await process.wait()


@contextmanager
def pipe() -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """The reading and the writing end of a new pipe."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb", buffering=0) as source, os.fdopen(writing, "wb", buffering=0) as sink:
        yield source, sink


def reserve_port() -> socket.socket:
    """Hold a loopback port without listening, so that only a child that shares ports can bind it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    holder.bind(("127.0.0.1", 0))
    return holder
