"""A Batch job from its submission to its end."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel, Field, computed_field

from hightide.cloud.batch import ENDED, Batch, LogLine, Logs, state_of
from hightide.cloud.errors import CloudError, HightideError, NotFound, Transient
from hightide.cloud.logs import printable
from hightide.spec import batch_rules as rules
from hightide.spec.batch import Job, JobName
from hightide.spec.batch_secrets import Mask
from hightide.spec.problems import option
from hightide.spec.values import Json, format_duration

POLL_SECONDS = 10
# A project may list log entries 60 times a minute, whoever asks.
LOG_SECONDS = 20
MOST_LINES = 5000
# Consecutive polls. A job that was just made can be missing from a read; an outage should not end the watch.
_MOST_MISSES = {NotFound: 6, Transient: 60}
_CAUSES = {
    rules.PREEMPTED: "Spot preemption",
    50002: "the VM stopped reporting",
    50003: "the VM rebooted",
    50004: "the task was unresponsive",
    rules.TIMED_OUT: "over its time limit",
    50006: "the VM was re-created",
}


class Report(BaseModel):
    """A job as `--json` prints it."""

    job: str
    state: str = Field(exclude=True)
    tasks: dict[str, int]
    """How many are in each state."""
    exit_codes: dict[int, int | None] = Field(default_factory=dict, exclude=True)
    """Of the failed tasks, by index."""
    events: list[str]
    reason: str
    simulated: bool

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> str:
        return self.state.lower().replace("_", "-")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def failed_tasks(self) -> list[Json]:
        return [{"task": index, "exit_code": code} for index, code in self.exit_codes.items()]

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def progress(self) -> str:
        counts = ", ".join(f"{count} {state}" for state, count in self.tasks.items())
        return f"{self.status} (tasks: {counts or 'none'})"

    def __str__(self) -> str:
        lines = [f"{self.job}: {self.progress}", self.reason]
        for index, code in itertools.islice(self.exit_codes.items(), 10):
            cause = f" ({_CAUSES[code]})" if code in _CAUSES else ""
            lines.append(f"Task {index} failed" + (f" with exit code {code}{cause}." if code else "."))
        if self.simulated:
            lines.append("Simulated: the sandbox runs no script or container.")
        return printable("\n".join(filter(None, lines)))


class JobFailed(HightideError):
    """What the flow raises when its job has failed or was cancelled."""

    def __init__(self, summary: Report) -> None:
        super().__init__(summary)
        self.summary = summary


def submit(batch: Batch, job: Job, say: Callable[[str], None]) -> Json:
    batch.google.connection.prepare(job.path.project, job)
    seen, existed = batch.submit(job)
    if not existed:
        say(f"Submitted {job.path}.")
    elif state_of(seen) in ENDED:
        say(f"{job.path} has already run. To run it again, give it another {option('name')}.")
    else:
        say(f"{job.path} is already submitted.")
    return seen


def report(batch: Batch, job: Json) -> Report:
    """The job with the exit codes of its failed tasks, where these can be read."""
    summary = _summary(batch, job)
    if not summary.tasks.get("failed") or summary.state == "CANCELLED":
        return summary
    try:
        codes = {int(task["name"].rpartition("/")[2]): _exit_code(task) for task in batch.failed_tasks(job)}
    except CloudError as error:
        return summary.model_copy(update={"reason": f"{summary.reason} The tasks could not be read: {error}".strip()})
    return summary.model_copy(update={"exit_codes": dict(sorted(codes.items()))})


def _summary(batch: Batch, job: Json) -> Report:
    status, state = job.get("status", {}), state_of(job)
    groups = status.get("taskGroups", {}).values()
    tasks = {name.lower(): int(n) for group in groups for name, n in sorted(group.get("counts", {}).items()) if int(n)}
    events = sorted(status.get("statusEvents", []), key=lambda event: event.get("eventTime", "")[:19])
    mask = Mask(job)
    texts = [mask(event.get("description", "")) for event in events]
    # Batch tells what stands in the way, such as quota, in events that change no state.
    notes = [text for text, event in zip(texts, events, strict=True) if event.get("type") != "STATUS_CHANGED"][-1:]
    reasons = {"FAILED": texts[-1:] + ([] if _has_run(job) else notes), "QUEUED": notes, "SCHEDULED": notes}
    reason = " ".join(dict.fromkeys(reasons.get(state, [])))
    simulated = batch.google.connection.simulated
    return Report(job=job["name"], state=state, tasks=tasks, events=texts, reason=reason, simulated=simulated)


def _exit_code(task: Json) -> int | None:
    """Earlier events belong to attempts that were retried."""
    events = task.get("status", {}).get("statusEvents", [])
    return next((event["taskExecution"].get("exitCode") for event in events[::-1] if "taskExecution" in event), None)


def _has_run(job: Json) -> bool:
    return state_of(job) == "RUNNING" or job.get("status", {}).get("runDuration", "0s") != "0s"


def cancel(batch: Batch, name: JobName) -> Report:
    """Returns once the job has ended, or after ten minutes."""
    connection = batch.google.connection
    batch.cancel(name)
    deadline = time.monotonic() + connection.scaled(600, 10)
    while state_of(job := batch.get(name)) not in ENDED and time.monotonic() < deadline:
        time.sleep(connection.scaled(POLL_SECONDS / 2))
    return report(batch, job)


def log_lines(batch: Batch, name: JobName, containing: str | None = None, follow: bool = False) -> Iterator[LogLine]:
    job = batch.get(name)
    if not _keeps_logs(job):
        raise HightideError(f"{name} has no logs in Cloud Logging: its logsPolicy.destination is not CLOUD_LOGGING.")
    logs = Logs(batch.google, name.project, job, containing)
    yield from logs.new_lines()
    while follow and state_of(job) not in ENDED:
        job = batch.get(name)
        time.sleep(batch.google.connection.scaled(LOG_SECONDS))
        yield from logs.new_lines()


def _keeps_logs(job: Json) -> bool:
    return bool(rules.at(job, ("logsPolicy", "destination")) == "CLOUD_LOGGING")


class Watch:
    """Follows a job, one poll at a time, so that its caller chooses how to sleep and can be cancelled between."""

    def __init__(
        self,
        batch: Batch,
        name: JobName,
        job: Json,
        start_within: timedelta,
        say: Callable[[str], None],
        not_after: datetime | None = None,
    ) -> None:
        self._batch, self._name, self._say, self._start_within = batch, name, say, start_within
        self._not_after = not_after
        self._scaled = batch.google.connection.scaled
        # From the job's creation, so that a run that picks the job up again does not extend the wait.
        allowed = timedelta(seconds=self._scaled(start_within.total_seconds(), 2))
        self._deadline = datetime.fromisoformat(job["createTime"]) + allowed if start_within else None
        self._logs = Logs(batch.google, name.project, job) if _keeps_logs(job) else None
        self._next_logs = 0.0
        self._lines = self._misses = 0
        self._told: set[str] = set()
        self._progress = self._gave_up = ""
        self._ending = state_of(job) in ENDED

    @property
    def pause(self) -> float:
        return self._scaled(POLL_SECONDS)

    def poll(self) -> Report | None:
        """The final report, once there is one."""
        try:
            job = self._batch.get(self._name)
        except (NotFound, Transient) as error:
            self._misses += 1
            if self._misses >= _MOST_MISSES[type(error)]:
                raise
            return None
        self._misses = 0
        summary = _summary(self._batch, job)
        self._tell(summary)
        if _has_run(job):
            self._deadline = None
        if self._deadline and summary.state in ("QUEUED", "SCHEDULED") and datetime.now(UTC) > self._deadline:
            self._give_up(summary)
        if self._not_after and summary.state not in ENDED and datetime.now(UTC) >= self._not_after:
            self._end_at(self._not_after)
        if summary.state not in ENDED or not self._ending:
            # An ended job gets one more poll, since its last lines reach Cloud Logging late.
            self._ending = summary.state in ENDED
            if time.monotonic() >= self._next_logs:
                self._tell_logs()
            return None
        self._tell_logs()
        final = report(self._batch, job)
        final.reason = self._gave_up if self._gave_up and final.state == "CANCELLED" else final.reason
        return final

    def _give_up(self, summary: Report) -> None:
        waited = format_duration(self._start_within)
        self._gave_up = f"Cancelled, as it did not start within {waited}. {summary.reason}".strip()
        self._say(f"The job has not started within {waited}; cancelling it.")
        self._batch.cancel(self._name)
        self._deadline = None

    def _end_at(self, end: datetime) -> None:
        self._gave_up = self._gave_up or f"Cancelled, as it had not ended by {end.isoformat()}."
        self._say(f"The job has not ended by {end.isoformat()}; cancelling it.")
        # After an outage, the next poll asks again.
        with suppress(Transient):
            self._batch.cancel(self._name)
            self._not_after = None

    def _tell(self, summary: Report) -> None:
        for event in summary.events:
            if event not in self._told:
                self._told.add(event)
                self._say(printable(event))
        if summary.progress != self._progress:
            self._progress = summary.progress
            self._say(f"The job is {summary.progress}.")

    def _tell_logs(self) -> None:
        """Trouble with the logs never fails the job."""
        try:
            for line in self._logs.new_lines() if self._logs else ():
                self._lines += 1
                if self._lines > MOST_LINES:
                    self._stop_logs(f"For the rest of the output, run `hightide batch logs {self._name}`.")
                    break
                self._say(str(line))
        except Transient as error:
            self._say(f"The output cannot be read for now: {error}")
        except CloudError as error:
            self._stop_logs(f"The output cannot be read: {error}")
        self._next_logs = time.monotonic() + self._scaled(LOG_SECONDS)

    def _stop_logs(self, why: str) -> None:
        self._logs = None
        self._say(why)
