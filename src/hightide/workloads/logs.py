"""A job's output: from its pod while that is there, and from Cloud Logging for pods that have gone."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

from hightide.checks.view import name_of
from hightide.checks.workloads import JOBSET_LABEL
from hightide.cloud.concealing import concealed
from hightide.cloud.errors import CloudError, HightideError
from hightide.cloud.logs import log_entries, printable
from hightide.planning.workloads import Unit
from hightide.resources import jobsets
from hightide.resources.fields import at
from hightide.resources.jobs import pods_of
from hightide.resources.pods import CONTAINER
from hightide.session import Session
from hightide.spec.problems import InputError, option
from hightide.spec.values import Json
from hightide.state.stored import now
from hightide.workloads.observe import host_pod, read_unit
from hightide.workloads.progress import timed_lines
from hightide.workloads.supervisor import conceal_secrets

KEPT_BY_GOOGLE = timedelta(days=30)
_FOLLOW_SECONDS = 2


@dataclass(frozen=True)
class LogLine:
    time: datetime
    pod: str
    text: str


class JobLog:
    """The output of one host of a Job or JobSet. Hosts count from 0, through all its slices."""

    def __init__(self, session: Session, unit: Unit, host: int = 0) -> None:
        per_slice = pods_of(unit.job, next(iter(unit.slices), None))
        is_by_slice = unit.is_jobset and unit.slices[0].pool.is_multi_host
        hosts = unit.job.pods or per_slice * max(unit.most, 1)
        if not 0 <= host < hosts:
            raise InputError(f"{option('host')}: {unit.name} has the hosts 0 to {hosts - 1}")
        self._session, self._unit = session, unit
        self._host = divmod(host, per_slice) if is_by_slice else (0, host)
        self._is_up = session.has_cluster()
        if self._is_up:
            with suppress(CloudError):
                conceal_secrets(session, unit)

    def lines(self, previous: int = 0, tail: int | None = None) -> list[LogLine]:
        """Return the output of the latest attempt, or of the one that is so many before it."""
        pod = self._pod()
        if pod and not previous:
            # Its node may be dead.
            with suppress(CloudError):
                return self._of_pod(pod, tail)
        name = name_of(pod) if pod else self._pod_before(None)
        for _ in range(previous):
            first = next(self._entries(name, "asc", 1), None) if name else None
            name = name and self._pod_before(first.time if first else None)
        if name is None:
            which = f"{previous} attempt{'s' * (previous > 1)} back" if previous else "yet"
            raise HightideError(f"{self._unit.name} has no output {which}, in a pod or in Cloud Logging.")
        return list(self._entries(name, "desc", tail))[::-1] if tail else list(self._entries(name, "asc"))

    def follow(self, is_over: Callable[[], bool], tail: int | None = None) -> Iterator[LogLine]:
        """Yield each line once, through restarts and repairs, until the job is over."""
        latest: LogLine | None = None
        while True:
            was_over = is_over()
            with suppress(CloudError):
                pod = self._pod()
                if latest and latest.pod != (pod and name_of(pod)):
                    # Its last words went with it.
                    since, latest = latest, None
                    yield from self._entries(since.pod, "asc", after=since.time)
                since_time = {"sinceTime": f"{latest.time:%Y-%m-%dT%H:%M:%SZ}"} if latest else {}
                for line in self._of_pod(pod, None if latest else tail, **since_time) if pod else ():
                    if latest is None or line.time > latest.time or not since_time:
                        yield (latest := line)
                tail = None if pod else tail
            if was_over:
                return
            time.sleep(self._session.cloud.connection.scaled(_FOLLOW_SECONDS, 0.5))

    def _pod(self) -> Json | None:
        pod = host_pod(read_unit(self._session, self._unit), self._host) if self._is_up else None
        return pod if pod and at(pod, "status.phase") != "Pending" else None

    def _of_pod(self, pod: Json, tail: int | None, **options: str) -> list[LogLine]:
        kubernetes, namespace = self._session.cloud.kubernetes, self._session.config.namespace
        log = kubernetes.log(namespace, name_of(pod), CONTAINER, tail, timestamps="true", **options)
        return [LogLine(moment, name_of(pod), printable(concealed(text))) for moment, text in timed_lines(log)]

    def _pod_before(self, moment: datetime | None) -> str | None:
        """Each attempt has pods of its own, so the line before one's first is the last of the attempt before."""
        line = next(self._entries(None, "desc", 1, before=moment), None)
        return line.pod if line else None

    def _entries(
        self,
        pod: str | None,
        order: str,
        most: int | None = None,
        before: datetime | None = None,
        after: datetime | None = None,
    ) -> Iterator[LogLine]:
        config, tick = self._session.config, timedelta(microseconds=1)
        labels = {JOBSET_LABEL if self._unit.is_jobset else "job-name": self._unit.name}
        labels |= {jobsets.HOST_INDEX: str(self._host[1])}
        labels |= {f"{jobsets.PREFIX}job-index": str(self._host[0])} if self._unit.is_jobset else {}
        terms = {
            "resource.type=": "k8s_container",
            "resource.labels.location=": config.location,
            "resource.labels.cluster_name=": config.cluster_name,
            "resource.labels.namespace_name=": config.namespace,
            "resource.labels.container_name=": CONTAINER,
            "resource.labels.pod_name=": pod,
            **{f'labels."k8s-pod/{key.replace(".", "_")}"=': value for key, value in labels.items()},
            "timestamp>=": (after + tick if after else now() - KEPT_BY_GOOGLE).isoformat(),
            "timestamp<=": before and (before - tick).isoformat(),
        }
        request = {
            "resourceNames": [f"projects/{config.project}"],
            "filter": " AND ".join(term + json.dumps(value) for term, value in terms.items() if value),
            "orderBy": f"timestamp {order}",
            "pageSize": min(most or 1000, 1000),
        }
        for entry in islice(log_entries(self._session.cloud.google, request), most):
            text = json.dumps(entry["jsonPayload"]) if "jsonPayload" in entry else entry.get("textPayload", "")
            moment, name = datetime.fromisoformat(entry["timestamp"]), entry["resource"]["labels"]["pod_name"]
            yield LogLine(moment, name, printable(concealed(text.rstrip("\n"))))
