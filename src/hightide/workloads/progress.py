"""How far a job has got: the steps in its log, and the checkpoints in its bucket."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from hightide.checks.view import name_of
from hightide.cloud.cloud import Cloud
from hightide.cloud.errors import CloudError
from hightide.cloud.storage import Storage
from hightide.resources.pods import CONTAINER
from hightide.spec.values import Json

MOST_LINES = 5000
_OVERLAP = timedelta(seconds=30)
_LONGEST_LINE = 2000


def timed_lines(log: str) -> Iterator[tuple[datetime, str]]:
    """Split a log that was read with timestamps. The kubelet's own complaints have none, and are left out."""
    for line in log.split("\n"):
        time, _, text = line.partition(" ")
        with suppress(ValueError):
            yield datetime.fromisoformat(time), text


def steps_in(lines: list[tuple[datetime, str]], pattern: str) -> list[tuple[datetime, int]]:
    """Return the last step of each line that has one. A progress bar puts many on a line."""
    found = ((time, re.findall(pattern, text[-_LONGEST_LINE:])) for time, text in lines)
    return [(time, int(float(texts[-1]))) for time, texts in found if texts and _is_step(texts[-1])]


def _is_step(text: str) -> bool:
    return bool(re.fullmatch(r"\d{1,15}(\.0*)?", text, re.ASCII))


def read_steps(
    cloud: Cloud, pod: Json, pattern: str, last_read: datetime | None, now: datetime
) -> tuple[list[tuple[datetime, int]], datetime | None]:
    """Return the steps logged since the last reading, and until when lines were left out, if there were too many."""
    since = {"sinceSeconds": int((now - last_read + _OVERLAP).total_seconds()) + 1} if last_read else {}
    log = cloud.kubernetes.log(
        pod["metadata"]["namespace"], name_of(pod), CONTAINER, MOST_LINES, timestamps="true", **since
    )
    lines = list(timed_lines(log))
    if log.strip() and not lines:
        raise CloudError(log.strip()[:200])
    return steps_in(lines, pattern), lines[0][0] if len(lines) >= MOST_LINES else None


def why_it_gave_up(cloud: Cloud, pod: Json) -> str:
    """Return the line in which MaxText says that it stopped short. It exits with 0 even then."""
    log = cloud.kubernetes.log(pod["metadata"]["namespace"], name_of(pod), CONTAINER, 200)
    found = re.search(r"Training stopped: (Job is preempted|Checkpointing failed|`load_next_batch\(\)` failed)", log)
    return found[0] if found else ""


def latest_checkpoint(storage: Storage, bucket: str, prefix: str, known: int | None = None) -> int:
    """Return the highest step that Orbax has committed in a folder, or -1. One that is `known` is not read again."""
    names = (name.removeprefix(prefix).rstrip("/") for name in storage.folders(bucket, prefix))
    # A step that is being written through FUSE has a longer name.
    steps = {int(found[1]): name for name in names if (found := re.fullmatch(r"(?:\w*_)?(\d{1,15})", name, re.ASCII))}
    for step in sorted(steps, reverse=True):
        if step == known or _is_committed(storage, bucket, f"{prefix}{steps[step]}/"):
            return step
    return -1


def _is_committed(storage: Storage, bucket: str, folder: str) -> bool:
    if storage.read(bucket, f"{folder}commit_success.txt"):
        return True
    # Before 0.12.3, Orbax wrote that file only to gs:// paths.
    metadata = storage.read(bucket, f"{folder}_CHECKPOINT_METADATA")
    with suppress(ValueError, AttributeError):
        return bool(metadata and json.loads(metadata.content).get("commit_timestamp_nsecs"))
    return False
