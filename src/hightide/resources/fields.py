"""Comparing a request with what the server made of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hightide.spec.values import Json


@dataclass(frozen=True)
class Difference:
    path: str
    found: Any
    wanted: Any

    def is_under(self, *prefixes: str) -> bool:
        return any(self.path == prefix or self.path.startswith(f"{prefix}.") for prefix in prefixes)


def differences(wanted: Any, found: Any, path: str = "") -> Iterator[Difference]:
    """Only fields that `wanted` sets count. Servers omit empty values, quote big numbers and swap names and URLs."""
    if isinstance(wanted, dict):
        inner = found if isinstance(found, dict) else {}
        for key, value in wanted.items():
            yield from differences(value, inner.get(key), f"{path}.{key}".lstrip("."))
    elif not _same(wanted, found):
        yield Difference(path, found, wanted)


def label_differences(path: str, found: Json, wanted: Json) -> list[Difference]:
    """Here a key that only `found` has counts too, and an empty value is a value."""
    keys = [key for key in sorted(found | wanted) if found.get(key) != wanted.get(key)]
    return [Difference(f"{path}.{key}", found.get(key), wanted.get(key)) for key in keys]


def _same(wanted: Any, found: Any) -> bool:
    if isinstance(wanted, list):
        found = found or []
        matched = all(any(not any(differences(one, other)) for other in found) for one in wanted)
        return len(wanted) == len(found) and matched
    if not wanted or not found:
        return wanted in (None, False, "", "0") and found in (None, False, "", "0")
    one, other = str(wanted), str(found)
    is_expanded = other.startswith(("https://", "projects/")) and other.endswith(f"/{one}")
    return one == other or is_expanded or (one.startswith("projects/") and last_part(one) == other)


def merged(base: Any, extra: Any) -> Any:
    """`extra` wins. Mappings merge by key, and lists of named entries by name."""
    if isinstance(base, dict) and isinstance(extra, dict):
        return base | {key: merged(base.get(key), value) for key, value in extra.items()}
    if isinstance(base, list) and isinstance(extra, list) and base and all(map(_is_named, [*base, *extra])):
        return list(merged({one["name"]: one for one in base}, {one["name"]: one for one in extra}).values())
    return extra


def _is_named(entry: Any) -> bool:
    return isinstance(entry, dict) and "name" in entry


def without(body: Json, *paths: str) -> Json:
    result = dict(body)
    for key, _, rest in (path.partition(".") for path in paths):
        if not rest:
            result.pop(key, None)
        elif isinstance(result.get(key), dict):
            result[key] = without(result[key], rest)
    return result


def at(body: Any, path: str, default: Any = None) -> Any:
    for key in path.split("."):
        if not isinstance(body, dict) or body.get(key) is None:
            return default
        body = body[key]
    return body


def present(**fields: Any) -> Json:
    """The fields that have something to say."""
    return {key: value for key, value in fields.items() if value not in (None, [], {}, "")}


def last_part(url: str) -> str:
    return url.rsplit("/", 1)[-1]


def enum(choice: str) -> str:
    return choice.upper().replace("-", "_")
