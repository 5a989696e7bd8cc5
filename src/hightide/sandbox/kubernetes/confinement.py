"""What a user's command sees of this machine: its programs, read-only, and the pod's volumes."""

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from hightide.sandbox.kubernetes.mounts import Mounted
from hightide.sandbox.kubernetes.pods import Pod, StartError
from hightide.sandbox.kubernetes.runtime import SYSTEM_PATH

# The rest of /etc can hold credentials.
PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
# The network namespace is the one that the pod's peers share.
ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--cap-drop", "ALL", "--as-pid-1", "--new-session", "--die-with-parent", "--clearenv"),
)
# What an image would set. `python3` is the sandbox's own interpreter.
IMAGE_VARIABLES = {"PATH": f"{Path(sys.executable).parent}:{SYSTEM_PATH}", "HOME": "/tmp"}


def bubblewrap_options(pod: Pod, volumes: Mapping[str, Mounted], hosts: Path, env: Mapping[str, str]) -> list[str]:
    mounts = [
        ("--proc", "/proc"),
        ("--dev", "/dev"),
        ("--tmpfs", "/tmp"),
        *(("--ro-bind-try", folder, folder) for folder in (*PROGRAMS, *_python_folders())),
        ("--ro-bind", str(hosts), "/etc/hosts"),
        *_system_files(pod),
        *_volume_mounts(pod, volumes),
    ]
    mounts.sort(key=lambda mount: Path(mount[-1]).parts)  # A mount must come after any that it lies in.
    folder = pod.container.get("workingDir", "/")
    return [
        *ISOLATION,
        *(word for mount in mounts for word in mount),
        *("--dir", folder, "--chdir", folder, "--remount-ro", "/", "--hostname", pod.hostname[:63]),
        # A NUL ends a value, and here would start a new option.
        *(word for name, value in env.items() for word in ("--setenv", name, value.partition("\0")[0])),
    ]


def _python_folders() -> list[str]:
    """The interpreter's installation and its environment."""
    folders = {sys.prefix, sys.base_prefix, str(Path(sys.base_prefix).resolve())}
    for folder in folders:
        if Path.home().is_relative_to(folder):
            raise StartError(f"the sandbox cannot give a pod Python in {folder} without showing it your home folder")
    return sorted(folder for folder in folders if not Path(folder).is_relative_to("/usr"))


def _system_files(pod: Pod) -> Iterator[tuple[str, ...]]:
    files = {
        "passwd": f"user:x:{os.getuid()}:{os.getgid()}::/tmp:/bin/sh\n",
        "group": f"user:x:{os.getgid()}:\n",
        "nsswitch.conf": "hosts: files\n",
    }
    for name, text in files.items():
        (pod.folder / name).write_text(text)
        yield "--ro-bind", str(pod.folder / name), f"/etc/{name}"


def _volume_mounts(pod: Pod, volumes: Mapping[str, Mounted]) -> Iterator[tuple[str, ...]]:
    for mount in pod.container.get("volumeMounts", []):
        volume = volumes[mount["name"]]
        part = mount.get("subPath") or pod.expand(mount.get("subPathExpr", ""))
        source = (volume.folder / part).resolve()
        if not source.is_relative_to(volume.folder.resolve()):
            raise StartError(f"the subPath {part} leads out of the volume {mount['name']}")
        if not source.exists():
            source.mkdir(parents=True)
        yield "--ro-bind" if volume.read_only or mount.get("readOnly") else "--bind", str(source), mount["mountPath"]
