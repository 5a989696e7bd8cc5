"""A job's attempts and their steps, from what is seen of its first host. These functions edit the record given."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from hightide.state.jobs import Attempt, Ending, JobRecord
from hightide.state.windows import SILENT_AFTER

STEPS_KEPT = 16
ATTEMPTS_KEPT = 500


@dataclass(frozen=True)
class Progress:
    """The pod of a job's first host."""

    pod: str
    began: datetime
    ended: datetime | None = None
    steps: Sequence[tuple[datetime, int]] | None = None
    """Those in the part of its log that was read, or None if it could not be."""
    unread_until: datetime | None = None
    """Set if that part did not reach back to the last reading."""
    is_stopping: bool = False


def follow(job: JobRecord, progress: Progress | None, checkpoint: int | None, now: datetime) -> None:
    """Bring the latest attempt up to date, and end it if its pod has ended or gone."""
    attempt = job.attempts[-1] if job.attempts else None
    is_same = attempt is not None and progress is not None and progress.pod == attempt.pod
    if checkpoint is not None:
        job.checkpoint = checkpoint if checkpoint >= 0 else None
        # A step that a later attempt has committed says nothing of what this one lost.
        if attempt and (is_same or progress is None or not progress.steps):
            attempt.checkpoint = checkpoint
    if attempt is None or attempt.ended:
        return
    if progress and is_same:
        _add_steps(attempt, progress, now)
        attempt.seen, attempt.ended = now, progress.ended
    else:
        ended = min(progress.began if progress else now, now if now - attempt.seen < SILENT_AFTER else attempt.seen)
        attempt.ended = max(ended, attempt.began)


def begin(job: JobRecord, progress: Progress | None, checkpoint: int | None, window: str, now: datetime) -> None:
    """Add an attempt if the first host has a new pod, or if another window now pays for the old one."""
    latest = job.attempts[-1] if job.attempts else None
    if progress is None or progress.is_stopping:
        return
    goes_on = latest is not None and latest.pod == progress.pod
    if latest and goes_on and (latest.window == window or latest.ended):
        return
    attempt = Attempt(pod=progress.pod, window=window, slices=list(job.slices), began=progress.began, seen=now)
    if latest and goes_on:
        latest.ended, attempt.began, attempt.steps = now, now, [(now, step) for _, step in latest.steps[-1:]]
    attempt.checkpoint, attempt.ended = checkpoint, progress.ended
    if not goes_on:
        _add_steps(attempt, progress, now)
    job.attempts = [*job.attempts, attempt][-ATTEMPTS_KEPT:]


def end(job: JobRecord, ending: Ending) -> None:
    """Say why the latest attempt ends, unless that is known. Its pods may still be saving."""
    if job.attempts and job.attempts[-1].ending is None:
        job.attempts[-1].ending = ending


def is_stalled(job: JobRecord, limit: timedelta | None, now: datetime) -> bool:
    """Return whether a log that has just been read has had no new step for this long."""
    attempt = job.attempts[-1] if job.attempts else None
    if limit is None or attempt is None or attempt.ended or attempt.read != now:
        return False
    times = [job.since, attempt.began, attempt.unread_until, *(time for time, _ in attempt.steps[-1:])]
    return now - max(filter(None, times)) >= limit


def _add_steps(attempt: Attempt, progress: Progress, now: datetime) -> None:
    if progress.steps is None:
        return
    attempt.read = now
    if progress.unread_until:
        attempt.unread_until = progress.unread_until
        attempt.first_step_unread |= not attempt.steps
    steps = attempt.steps
    for time, step in progress.steps:
        if not steps or (time >= steps[-1][0] and step > steps[-1][1]):
            steps.append((time, step))
            if len(steps) > STEPS_KEPT:
                # The one whose neighbours are closest says the least.
                del steps[min(range(1, len(steps) - 1), key=lambda at: steps[at + 1][0] - steps[at - 1][0])]
