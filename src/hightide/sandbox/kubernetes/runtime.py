"""Runs a check pod's command on this machine, under bubblewrap where that works."""

import asyncio
import functools
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hightide.sandbox.kubernetes.mounts import Mounted
from hightide.sandbox.kubernetes.pods import Pod
from hightide.sandbox.kubernetes.processes import pipe, running
from hightide.sandbox.programs import ProgramError, program

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
CORRUPTING_FIO = Path(__file__).with_name("corrupting-fio.sh")
FLAT_MV = Path(__file__).with_name("flat-mv.sh")

# Bound one by one, because bubblewrap cannot make mount points in a read-only root.
SYSTEM = [
    word for name in ("usr", "bin", "sbin", "lib", "lib64", "etc") for word in ("--ro-bind-try", f"/{name}", f"/{name}")
]
CONTAINER = ["--unshare-all", "--die-with-parent", *SYSTEM, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]


@functools.cache
def bubblewrap() -> Path | None:
    """Bubblewrap, if this machine lets it make namespaces."""
    with suppress(ProgramError, OSError):
        path = program("bwrap") if sys.platform == "linux" else None
        if path and subprocess.run([path, *CONTAINER, "/bin/sh", "-c", ":"], capture_output=True).returncode == 0:
            return path
    return None


async def run_python(pod: Pod, env: Mapping[str, str]) -> int:
    """Run the pod's `python3 …` with this interpreter. The hosts of a slice talk over loopback."""
    command = pod.command()
    if command[:1] not in (["python3"], ["python"]):
        pod.say(f"The sandbox counts TPU devices only with python3, not with {shlex.join(command[:1])}")
        return 127
    prefix: list[str | Path] = []
    if bwrap := await asyncio.to_thread(bubblewrap):
        # JAX's collectives listen on the address of the host's name.
        prefix = [bwrap, "--unshare-uts", "--hostname", "localhost", "--ro-bind", "/", "/", "--dev", "/dev"]
        prefix += ["--bind", pod.folder, pod.folder]
    inherited = {name: os.environ[name] for name in ("HOME", "PYTHONPATH", "LD_LIBRARY_PATH") if name in os.environ}
    local = {"HOSTNAME": pod.hostname, "PATH": SYSTEM_PATH, "TMPDIR": str(pod.folder), "PYTHONUNBUFFERED": "1"}
    return await _run(pod, [*prefix, sys.executable, *command[1:]], {**pod.environment(), **inherited, **local, **env})


async def run_command(pod: Pod, volumes: Mapping[str, Mounted]) -> int:
    """Run the pod's command with its volumes and with fio on the path."""
    command, env = pod.command(), {"HOSTNAME": pod.hostname} | pod.environment()
    if not command:
        pod.say("The sandbox has no images, so a check's container needs a command")
        return 127
    fio = await asyncio.to_thread(program, "fio")
    bwrap = await asyncio.to_thread(bubblewrap)
    tools = pod.folder / "bin"
    tools.mkdir(parents=True)
    env |= {"PATH": f"{tools}:{fio.parent}:{SYSTEM_PATH}", "HOME": "/tmp" if bwrap else str(pod.folder)}
    binds: list[str | Path] = ["--ro-bind", fio.parents[1], fio.parents[1], "--ro-bind", tools, tools]

    for mount in sorted(pod.container.get("volumeMounts", []), key=lambda mount: mount["mountPath"]):
        volume, target = volumes[mount["name"]], mount["mountPath"]
        folder = volume.folder / mount.get("subPath", "")
        if not folder.exists():
            folder.mkdir(parents=True)
        binds += ["--ro-bind" if volume.read_only or mount.get("readOnly") else "--bind", folder, target]
        if not volume.renames_directories:
            (tools / "mv").write_bytes(FLAT_MV.read_bytes())
            (tools / "mv").chmod(0o700)
            env["FLAT_FOLDER"] = target if bwrap else str(folder)
        if "corrupt" in volume.faults:
            (tools / "fio").write_bytes(CORRUPTING_FIO.read_bytes())
            (tools / "fio").chmod(0o700)
            env |= {"REAL_FIO": str(fio), "CORRUPT_FOLDER": target if bwrap else str(folder)}
        if not bwrap and Path(env.get("MOUNT", "")).is_relative_to(target):
            if "read-only" in volume.faults:
                pod.say(f"{target}: Read-only file system (simulated, because bubblewrap cannot run here)")
                return 1
            env["MOUNT"] = str(folder / Path(env["MOUNT"]).relative_to(target))

    if not bwrap:
        return await _run(pod, command, env | {"TMPDIR": str(pod.folder)})
    place = ["--hostname", env["HOSTNAME"][:63], "--chdir", pod.container.get("workingDir", "/")]
    return await _run(pod, [bwrap, *CONTAINER, *binds, *place, "--", *command], env)


async def _run(pod: Pod, command: Sequence[str | Path], env: Mapping[str, str]) -> int:
    pod.folder.mkdir(exist_ok=True)
    with pipe() as (output, output_end):
        copying = asyncio.create_task(pod.log.copy(output, "stdout"))
        try:
            async with running(command, (output_end, output_end), env, pod.folder) as process:
                code = await process.wait()
        finally:
            output_end.close()
            await copying
    return code if code >= 0 else 128 - code
