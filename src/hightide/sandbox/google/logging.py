"""Cloud Logging: reading entries, with filters that are comparisons of quoted values joined by AND."""

import json
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from multidict import MultiDict

from hightide.sandbox.google.api import Call, Service
from hightide.sandbox.google.cloud import Cloud
from hightide.sandbox.google.errors import ApiError, require
from hightide.sandbox.google.values import Json, timestamp
from hightide.sandbox.kubernetes.cloud import LogEntry

api = Service("logging", "logging.v2")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_FIELD = rf"\w+(?:\.(?:\w+|{_QUOTED}))*"
_COMPARISON = re.compile(rf"\s*({_FIELD})\s*(>=|<=|[=:<>])\s*({_QUOTED}|[-\w]+)(?:\s+AND\s+|\s+|$)")
_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    ":": lambda found, part: str(part).lower() in str(found).lower(),
}


class _Entries(list[Json]):
    """Oldest first."""


def write(cloud: Cloud, project: str, log: str, text: str, labels: dict[str, str]) -> None:
    entries, now = cloud.state(_Entries), timestamp()
    times = {"insertId": f"{len(entries):012}", "timestamp": now, "receiveTimestamp": now}
    content = {"logName": f"projects/{project}/logs/{log}", "severity": "INFO", "textPayload": text, "labels": labels}
    entries.append(times | content)


def write_container_line(cloud: Cloud, cluster: dict[str, str], line: LogEntry) -> None:
    """Store a line as GKE's logging agent does. `cluster` holds the resource labels that name the cluster."""
    entries = cloud.state(_Entries)
    source = {"namespace_name": line.namespace, "pod_name": line.pod, "container_name": line.container}
    labels = {f"k8s-pod/{key.replace('.', '_')}": value for key, value in line.labels.items()}
    payload: Json = {"textPayload": line.text}
    if line.text.startswith("{"):
        with suppress(ValueError):
            payload = {"jsonPayload": json.loads(line.text, parse_constant=int)}  # `int` refuses NaN, as JSON does.
    entry = {
        "insertId": f"{len(entries):012}",
        "timestamp": line.timestamp,
        "receiveTimestamp": timestamp(),
        "logName": f"projects/{cluster['project_id']}/logs/{line.stream}",
        "severity": "ERROR" if line.stream == "stderr" else "INFO",
        "resource": {"type": "k8s_container", "labels": cluster | source},
        "labels": labels | {"compute.googleapis.com/resource_name": line.node},
    }
    entries.append(entry | payload)


@api.route("POST", "/v2/entries:list", "logging.logEntries.list", "ListLogEntriesRequest")
def list_entries(call: Call) -> Json:
    body, names = call.body, call.body.get("resourceNames", [])
    require(names and all(re.fullmatch("projects/[^/]+", name) for name in names), "resource_names must be projects.")
    require(0 <= body.get("pageSize", 0) <= 1000, "page_size must be between 0 and 1000.")
    order = body.get("orderBy") or "timestamp asc"
    require(order in ("timestamp asc", "timestamp desc"), "order_by must be `timestamp asc` or `timestamp desc`.")
    projects = {call.cloud.project(name.removeprefix("projects/")) for name in names}
    tests = _parse(body.get("filter", ""))
    found = {
        f"{position if order.endswith('asc') else 10**12 - position:013}": entry
        for position, entry in enumerate(call.cloud.state(_Entries))
        if entry["logName"].split("/")[1] in projects and all(test(entry) for test in tests)
    }
    call.query = MultiDict(pageToken=body.get("pageToken", ""), pageSize=str(body.get("pageSize") or 50))
    entries, token = call.cut(found, most=1000)
    return ({"entries": entries} if entries else {}) | token


def _parse(text: str) -> list[Callable[[Json], bool]]:
    tests, position = [], 0
    while text[position:].strip():
        if not (match := _COMPARISON.match(text, position)):
            raise ApiError(400, f"Unparseable filter, or beyond the sandbox, at: {text[position:]}")
        try:
            tests.append(_test(*match.groups()))
        except ValueError as error:
            raise ApiError(400, f"Unparseable filter: {match[3]}: {error}") from None
        position = match.end()
    return tests


def _test(field: str, sign: str, literal: str) -> Callable[[Json], bool]:
    read: Callable[[str], Any] = datetime.fromisoformat if field in ("timestamp", "receiveTimestamp") else str
    wanted = read(json.loads(literal) if literal.startswith('"') else literal)
    if isinstance(wanted, datetime) and wanted.tzinfo is None:
        wanted = wanted.replace(tzinfo=UTC)
    path = [json.loads(key) if key.startswith('"') else key for key in re.findall(rf"{_QUOTED}|\w+", field)]

    def holds(entry: Json) -> bool:
        found: Any = entry
        for key in path:
            found = found.get(key) if isinstance(found, dict) else None
        return found is not None and _OPERATORS[sign](read(found), wanted)

    return holds
