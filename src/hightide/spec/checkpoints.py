"""Where in Cloud Storage a job's checkpoints are."""

import posixpath
import re
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from hightide.spec.software import Job
from hightide.spec.storage import BucketVolume

if TYPE_CHECKING:
    from hightide.spec.config import Config


def checkpoint_folder(config: "Config", job: Job) -> tuple[str, str] | None:
    """Return the bucket and the prefix of the job's `checkpoints`, or None if they are in no bucket."""
    if job.checkpoints is None:
        return None
    if job.checkpoints.startswith("gs://"):
        bucket, _, folder = job.checkpoints.removeprefix("gs://").partition("/")
        return (bucket, _prefix(folder)) if bucket else None
    path = PurePosixPath(posixpath.normpath(job.checkpoints))
    holding = [volume for volume in config.volumes(job.volumes) if path.is_relative_to(volume.path)]
    volume = max(holding, key=lambda volume: len(volume.path), default=None)
    if not isinstance(volume, BucketVolume):
        return None
    only_dir = re.search(r"(?:^|,)only-dir[=:]([^,]*)", ",".join(volume.mount_options or []))
    mounted = only_dir[1] if only_dir else ""
    return config.storage_name(volume), _prefix(f"{mounted}/{path.relative_to(volume.path)}")


def _prefix(folder: str) -> str:
    return "".join(f"{part}/" for part in folder.split("/") if part not in ("", "."))
