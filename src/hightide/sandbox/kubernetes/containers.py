"""Runs a user's command on this machine, confined, and signals it as a container runtime does."""

import asyncio
import os
import re
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import IO, NoReturn

from hightide.sandbox.kubernetes import runtime
from hightide.sandbox.kubernetes.accelerators import gke_variables, jax_variables
from hightide.sandbox.kubernetes.api import Api, ClusterError
from hightide.sandbox.kubernetes.configuration import Missing, is_projected, project
from hightide.sandbox.kubernetes.confinement import IMAGE_VARIABLES, bubblewrap_options
from hightide.sandbox.kubernetes.mounts import Mounted
from hightide.sandbox.kubernetes.networks import Networks, Peers, is_resolvable
from hightide.sandbox.kubernetes.pods import Pod, StartError
from hightide.sandbox.kubernetes.pools import Node
from hightide.sandbox.kubernetes.processes import pipe, running
from hightide.sandbox.kubernetes.waiting import first

JOIN_NETWORK = Path(__file__).with_name("join_network.py")
REFRESH_SECONDS = 0.5


class Container:
    """A command under bubblewrap, which reports its PID and its exit code in the file `status`."""

    def __init__(self, process: asyncio.subprocess.Process, status: IO[bytes]) -> None:
        self.process, self._status = process, status

    async def starts(self) -> bool:
        """Wait until the command runs or has run. False if it could not be started."""
        while self.process.returncode is None:
            with suppress(OSError):
                if (pid := self._reported("child-pid")) and Path(f"/proc/{pid}/comm").read_text() != "bwrap\n":
                    return True
            await asyncio.sleep(0.01)
        return self._reported("exit-code") is not None

    def signal(self, number: int) -> None:
        """Signal its PID 1. When that ends, the kernel kills the rest."""
        if self.process.returncode is None and (pid := self._reported("child-pid")):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def _reported(self, key: str) -> int | None:
        found = re.search(rf'"{key}": *(\d+)', os.pread(self._status.fileno(), 4096, 0).decode())
        return int(found[1]) if found else None


class Containers:
    def __init__(self, api: Api) -> None:
        self._api, self._networks = api, Networks()

    async def run(
        self, pod: Pod, node: Node, volumes: Mapping[str, Mounted], started: Callable[[], Awaitable[None]]
    ) -> int:
        """Return the command's exit code, or raise StartError. Cancelling kills it at once."""
        if not (bwrap := await asyncio.to_thread(runtime.bubblewrap)):
            raise StartError("the sandbox runs users' commands only under bubblewrap, which cannot run on this machine")
        if not pod.container.get("command"):
            raise StartError("the sandbox has no images, so a container that run_jobs names needs a command")
        pod.injected = gke_variables(pod)
        env = IMAGE_VARIABLES | {"HOSTNAME": pod.hostname} | pod.environment()
        env |= jax_variables(pod, node, env)
        peers, hosts = await Peers.of(self._api, pod), pod.folder / "hosts"
        resolvable = await is_resolvable(self._api, pod)
        pod.folder.mkdir(exist_ok=True)
        hosts.write_text(peers.hosts_file(pod, resolvable))
        options = bubblewrap_options(pod, volumes, hosts, env)
        async with AsyncExitStack() as stack:
            namespaces = await stack.enter_async_context(self._networks.joined(bwrap, peers))
            container = await _start(stack, pod, bwrap, namespaces, options)
            await started()
            code = await first(
                container.process.wait(),
                _stop_when_deleted(pod, container),
                self._refresh(pod, volumes, peers, resolvable),
            )
        return code if code >= 0 else 128 - code

    async def _refresh(self, pod: Pod, volumes: Mapping[str, Mounted], peers: Peers, resolvable: bool) -> NoReturn:
        """Keep the pod's projected files current, and give it its peers' names once their Service exists."""
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            for volume in filter(is_projected, pod.spec.get("volumes", [])):
                with suppress(Missing, ClusterError):
                    await project(self._api, pod, volume, volumes[volume["name"]].folder)
            with suppress(ClusterError):
                if not resolvable and (resolvable := await is_resolvable(self._api, pod)):
                    (pod.folder / "hosts").write_text(peers.hosts_file(pod, resolvable))


async def _start(
    stack: AsyncExitStack, pod: Pod, bwrap: Path, namespaces: tuple[int, int], options: list[str]
) -> Container:
    """Start the command. When `stack` closes, the command is killed and the rest of its output is logged."""
    if any("\0" in word for word in options):
        raise StartError("a path of the container holds a NUL character")
    # The options go through a file: they hold secrets, and the pod's variables must not affect bubblewrap itself.
    arguments, status = (stack.enter_context((pod.folder / name).open("w+b")) for name in ("arguments", "status"))
    os.pwrite(arguments.fileno(), "".join(f"{word}\0" for word in options).encode(), 0)
    (output, output_end), (errors, errors_end) = (stack.enter_context(pipe()) for _ in range(2))
    copies: list[asyncio.Task[None]] = []

    async def drain() -> None:
        await asyncio.gather(*copies)

    stack.push_async_callback(drain)
    command = [sys.executable, "-I", "-S", str(JOIN_NETWORK), *map(str, namespaces), str(bwrap)]
    command += ["--args", str(arguments.fileno()), "--json-status-fd", str(status.fileno()), "--", *pod.command()]
    shared = (*namespaces, arguments.fileno(), status.fileno())
    with output_end, errors_end:
        process = await stack.enter_async_context(running(command, (output_end, errors_end), {}, pod.folder, shared))
    container = Container(process, status)
    stack.callback(container.signal, signal.SIGKILL)
    if not await container.starts():
        cause = (await asyncio.to_thread(errors.read)).decode(errors="replace").removeprefix("bwrap: ").strip()
        raise StartError(f"unable to start container process: {cause}")
    copies += [asyncio.create_task(pod.log.copy(*stream)) for stream in ((output, "stdout"), (errors, "stderr"))]
    return container


async def _stop_when_deleted(pod: Pod, container: Container) -> int:
    await pod.deleted.wait()
    container.signal(signal.SIGTERM)
    while time.monotonic() < pod.kill_at:  # A second deletion can bring it forward.
        await asyncio.sleep(0.05)
    container.signal(signal.SIGKILL)
    return await container.process.wait()
