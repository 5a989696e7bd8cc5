"""Programs from conda-forge, installed into a cache on first use."""

import hashlib
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

# One prefix per package, so that asking for one program downloads no other.
PACKAGES = {
    "etcd": "etcd >=3.4.16,<3.7",
    "kubernetes-server": "kubernetes-server 1.34.*",
    "kubernetes-client": "kubernetes-client >=1.33,<1.36",
    "kubernetes-helm": "kubernetes-helm >=3.19,<5",
    "fio": "fio >=3.35,<4",
    "bubblewrap": "bubblewrap >=0.8,<1",
}
PROGRAMS = {
    "etcd": "etcd",
    "kube-apiserver": "kubernetes-server",
    "kube-scheduler": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "kubectl": "kubernetes-client",
    "helm": "kubernetes-helm",
    "fio": "fio",
    "bwrap": "bubblewrap",
}
COMPLETE = ".complete"


class ProgramError(Exception):
    """A program is unknown or could not be installed."""


def cache() -> Path:
    if folder := os.environ.get("HIGHTIDE_CACHE"):
        return Path(folder).absolute()
    import platformdirs

    return platformdirs.user_cache_path("hightide")


def program(name: str) -> Path:
    """The path of a program. The first call downloads it and blocks meanwhile."""
    if name not in PROGRAMS:
        raise ProgramError(f"Unknown program {name!r}; choose from {', '.join(PROGRAMS)}.")
    package = PROGRAMS[name]
    return install(package, [PACKAGES[package]]) / "bin" / name


def install_all() -> None:
    """Install everything that the sandbox uses on this platform."""
    for package in _platform_packages():
        install(package, [PACKAGES[package]])


def installed() -> bool:
    """Whether `install_all` has nothing left to download."""
    return all((_prefix(package, [PACKAGES[package]]) / COMPLETE).exists() for package in _platform_packages())


def install(name: str, specs: Sequence[str]) -> Path:
    """Install conda-forge packages, such as `["opentofu 1.*"]`, once, and return their prefix."""
    prefix = _prefix(name, specs)
    if (prefix / COMPLETE).exists():
        return prefix

    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from filelock import FileLock

    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{prefix}.lock"):
            if not (prefix / COMPLETE).exists():
                shutil.rmtree(prefix, ignore_errors=True)
                # A thread of its own, because the caller may be inside an event loop.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(asyncio.run, _download(specs, prefix)).result()
                (prefix / COMPLETE).touch()
    except Exception as error:  # rattler's errors share no base class
        raise ProgramError(
            f"Could not install {', '.join(specs)} from conda-forge into {cache()}: {str(error).strip()}\n"
            "The first use needs the internet and a writable cache (set HIGHTIDE_CACHE to move it)."
        ) from error
    return prefix


def _platform_packages() -> list[str]:
    return [package for package in PACKAGES if package != "bubblewrap" or sys.platform == "linux"]


def _prefix(name: str, specs: Sequence[str]) -> Path:
    digest = hashlib.sha256("\n".join(sorted(specs)).encode()).hexdigest()[:8]
    return cache() / "programs" / f"{name}-{digest}"


async def _download(specs: Sequence[str], prefix: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache() / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache() / "packages", show_progress=False)


if __name__ == "__main__":
    try:
        print(program(sys.argv[1]))
    except ProgramError as failure:
        sys.exit(str(failure))
