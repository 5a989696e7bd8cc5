"""Child processes that cannot outlive the sandbox, and ports that nobody else can take."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

# Standard input is a pipe from the sandbox. When it closes, even by SIGKILL, the child's whole group is killed.
TETHER = 'exec 3<&0 </dev/null; (read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-'


@asynccontextmanager
async def running(
    command: Sequence[str | Path], log: Path, env: Mapping[str, str], cwd: Path
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run a command for as long as the block lasts, appending its output to `log`."""
    theirs, ours = os.pipe()
    process = None
    try:
        with log.open("ab") as output:
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", TETHER, "sh", *command),
                stdin=theirs,
                stdout=output,
                stderr=output,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        yield process
    finally:
        os.close(theirs)
        os.close(ours)
        if process:
            await process.wait()


def reserve_port() -> socket.socket:
    """Hold a loopback port without listening, so that only a child that shares ports can bind it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    holder.bind(("127.0.0.1", 0))
    return holder
