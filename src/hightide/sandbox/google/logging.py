"""Cloud Logging: reading entries, with filters that are comparisons of quoted values joined by AND."""

import json
import operator
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from multidict import MultiDict

from hightide.sandbox.google.api import Call, Service
from hightide.sandbox.google.cloud import Cloud
from hightide.sandbox.google.errors import ApiError, require, unsupported
from hightide.sandbox.google.values import Json, dig, timestamp

api = Service("logging", "logging.v2")
_COMPARISON = re.compile(r'\s*([\w.]+)\s*(>=|<=|[=:<>])\s*("(?:[^"\\]|\\.)*"|[-\w]+)(?:\s+AND\s+|\s+|$)')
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


@api.route("POST", "/v2/entries:list", "logging.logEntries.list", "ListLogEntriesRequest")
def list_entries(call: Call) -> Json:
    body, names = call.body, call.body.get("resourceNames", [])
    require(names and all(re.fullmatch("projects/[^/]+", name) for name in names), "resource_names must be projects.")
    require(0 <= body.get("pageSize", 0) <= 1000, "page_size must be between 0 and 1000.")
    if body.get("orderBy", "timestamp asc") != "timestamp asc":
        raise unsupported("any order of log entries but `timestamp asc`")
    projects = {call.cloud.project(name.removeprefix("projects/")) for name in names}
    tests = _parse(body.get("filter", ""))
    found = {
        entry["insertId"]: entry
        for entry in call.cloud.state(_Entries)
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
    return lambda entry: (found := dig(entry, field)) is not None and _OPERATORS[sign](read(found), wanted)
