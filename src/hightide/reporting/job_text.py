"""The words for what a job and its attempts did in a window."""

from collections import Counter

from hightide.reporting.attempts import AttemptLedger, JobLedger

JOBS = ("Job", "Attempts", "Steps", "Checkpoint", "Steps lost", "How the attempts ended")
ENDINGS = {
    "running": "still running",
    "finished": "finished",
    "failed": "the program failed",
    "hung": "hung",
    "lost": "a host was lost",
    "notice": "the window ended",
    "maintenance": "stopped for host maintenance",
    "grown": "stopped to take more slices",
    "stopped": "stopped by a user",
    "continued": "ran on in another window",
    "unknown": "nobody saw why it ended",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def job_row(job: JobLedger) -> tuple[str, ...]:
    steps = f"{job.steps[0]:,} to {_last_step(job):,}" if job.steps else "none seen"
    return job.name, str(len(job.attempts)), steps, _checkpoint(job), _lost_steps(job), endings(job)


def job_summary(job: JobLedger) -> str:
    _, _, steps, checkpoint, lost, _ = job_row(job)
    if not job.steps:
        return "No step was seen."
    return f"Steps {steps}. Lost: {lost}." + f" Checkpoint: {checkpoint}." * bool(checkpoint)


def endings(job: JobLedger) -> str:
    counts = Counter(attempt.ending for attempt in job.attempts).most_common()
    return ", ".join(ENDINGS[ending] + f" ({count} times)" * (count > 1) for ending, count in counts)


def attempt_summary(attempt: AttemptLedger) -> str:
    if not attempt.steps:
        return f"no step seen; {ENDINGS[attempt.ending]}"
    parts = [f"steps {attempt.steps[0][1]:,} to {attempt.steps[-1][1]:,}", ENDINGS[attempt.ending]]
    if attempt.checkpoint is not None:
        parts.append(f"checkpoint {attempt.checkpoint:,}" if attempt.checkpoint >= 0 else "no checkpoint")
    if attempt.lost_steps is None:
        parts.append("what survived is not known")
    elif attempt.kept_step is not None:
        parts.append(f"{counted(attempt.lost_steps, 'step')} lost")
    return "; ".join(parts)


def _last_step(job: JobLedger) -> int:
    latest = next(attempt for attempt in reversed(job.attempts) if attempt.steps)
    # The last steps before a pod's end may be missing from its log.
    return max(latest.steps[-1][1], min(latest.checkpoint or 0, latest.kept_step or 0))


def _checkpoint(job: JobLedger) -> str:
    step = next((one.checkpoint for one in reversed(job.attempts) if one.checkpoint is not None), None)
    return "" if step is None else "none" if step < 0 else f"{step:,}"


def _lost_steps(job: JobLedger) -> str:
    losses = [attempt.lost_steps for attempt in job.attempts if attempt.steps]
    known = sum(filter(None, losses))
    if None in losses:
        return f"at least {known:,}" if known else "not known"
    return f"{known:,}" if losses else ""
