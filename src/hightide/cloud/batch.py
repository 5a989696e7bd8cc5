"""Batch's jobs, and their tasks' output in Cloud Logging."""

import json
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from hightide.cloud.apis import BATCH
from hightide.cloud.errors import CloudError, Conflict, NotFound, Refused, Transient
from hightide.cloud.google import Google, or_none
from hightide.cloud.logs import log_entries, printable
from hightide.spec.batch import Job, JobName
from hightide.spec.batch_rules import MARK
from hightide.spec.batch_secrets import Mask
from hightide.spec.problems import option
from hightide.spec.values import Json

ENDED = ("SUCCEEDED", "FAILED", "CANCELLED")
STOPPING = ("CANCELLATION_IN_PROGRESS", "DELETION_IN_PROGRESS")
# An entry can become readable some time after a later one.
_LOG_OVERLAP = timedelta(seconds=60)


def state_of(job: Json) -> str:
    return str(job.get("status", {}).get("state", "STATE_UNSPECIFIED"))


class Batch:
    def __init__(self, google: Google) -> None:
        self.google = google

    def find(self, name: JobName) -> Json | None:
        return self.google.find(BATCH, "get_job", name=str(name))

    def get(self, name: JobName) -> Json:
        if job := self.find(name):
            return job
        raise NotFound(f"There is no job {name}.")

    def submit(self, job: Job) -> tuple[Json, bool]:
        """The job as Batch has it, and whether it was there before this call."""
        request_id, sent = str(uuid.uuid4()), False

        def look_then_create() -> Json:
            nonlocal sent
            if found := self.find(job.path):
                return found
            sent = True
            request = {"parent": job.path.parent, "job_id": job.name, "job": job.body, "request_id": request_id}
            try:
                return self.google.write(BATCH, "create_job", **request)
            except Conflict as error:
                raise Transient(str(error)) from None

        try:
            seen = self.google.retried(look_then_create)
        except CloudError as error:
            # Google's refusals quote the request.
            error.args = (Mask(job.body)(str(error)),)
            raise
        if (digest := seen.get("labels", {}).get(MARK)) != job.digest:
            whose = "has different content" if digest else "was not submitted by hightide"
            raise Refused(f"A job named {job.path} exists and {whose}; choose another name with {option('name')}.")
        return seen, not sent

    def cancel(self, name: JobName, digest: str | None = None) -> None:
        """Asks Batch to stop the job, unless it has ended or is stopping, or its content is not the one given."""

        def look_then_cancel() -> None:
            job = self.get(name)
            if MARK not in job.get("labels", {}):
                raise Refused(f"{name} was not submitted by hightide; cancel it with gcloud.")
            if state_of(job) in ENDED + STOPPING or digest not in (None, job["labels"][MARK]):
                return
            try:
                self.google.write(BATCH, "cancel_job", name=str(name), request_id=request_id)
            except CloudError:
                # The job may have ended since it was read, or only the reply may be lost.
                if state_of(self.get(name)) not in ENDED + STOPPING:
                    raise

        request_id = str(uuid.uuid4())
        self.google.retried(look_then_cancel)

    def failed_tasks(self, job: Json) -> list[Json]:
        """A job can fail before it has any."""
        request = {"parent": job["taskGroups"][0]["name"], "filter": "State=FAILED"}
        return or_none(lambda: self.google.items(BATCH, "list_tasks", "tasks", **request)) or []


@dataclass(frozen=True)
class LogLine:
    time: str
    task: int | None
    severity: str
    text: str

    def __str__(self) -> str:
        return printable(self.text if self.task is None else f"task {self.task}: {self.text}")


class Logs:
    """Reads a job's output once, or again and again without repeating a line."""

    def __init__(self, google: Google, project: str, job: Json, containing: str | None = None) -> None:
        self._google = google
        self._project = project
        self._mask = Mask(job)
        self._terms = [
            ("logName=", f"projects/{project}/logs/batch_task_logs"),
            ("labels.job_uid=", job["uid"]),
            ("timestamp>=", job["createTime"]),
            *([("textPayload:", containing)] if containing else []),
        ]
        self._since = datetime.fromisoformat(job["createTime"])
        self._seen: dict[tuple[str, str], datetime] = {}

    def new_lines(self) -> Iterator[LogLine]:
        for entry in self._entries():
            key = entry["timestamp"], entry["insertId"]
            if key not in self._seen:
                self._seen[key] = datetime.fromisoformat(entry["receiveTimestamp"])
                yield _line(entry, self._mask)
        if self._seen:
            self._since = max(self._since, max(self._seen.values()) - _LOG_OVERLAP)
            self._seen = {key: received for key, received in self._seen.items() if received >= self._since}

    def _entries(self) -> Iterator[Json]:
        terms = [*self._terms, ("receiveTimestamp>=", self._since.isoformat())]
        query = " AND ".join(comparison + json.dumps(value, ensure_ascii=False) for comparison, value in terms)
        request = {"resourceNames": [f"projects/{self._project}"], "filter": query, "pageSize": 1000}
        return log_entries(self._google, request)


def _line(entry: Json, mask: Mask) -> LogLine:
    task = re.search(r"-group0-(\d+)(/\d+)*$", entry.get("labels", {}).get("task_id", ""))
    text = mask(json.dumps(entry["jsonPayload"]) if "jsonPayload" in entry else entry.get("textPayload", ""))
    return LogLine(entry["timestamp"], int(task[1]) if task else None, entry.get("severity", "DEFAULT"), text.rstrip())
