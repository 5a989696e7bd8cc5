"""Where hightide keeps its files on this machine."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """Return the folder of the sandbox and the local Prefect server."""
    return Path(os.environ.get("HIGHTIDE_HOME") or platformdirs.user_state_path("hightide")).absolute()


def private(path: str, flags: int) -> int:
    """Open a file that only its owner may read. Pass it to `open` as `opener`."""
    return os.open(path, flags, 0o600)
