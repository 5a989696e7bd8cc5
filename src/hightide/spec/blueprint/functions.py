"""Terraform's values and its common functions."""

import base64
import json
import math
import re
from collections.abc import Callable
from ipaddress import IPv4Network
from typing import Any

from hightide.spec.document import MAX_BYTES
from hightide.spec.loading import to_yaml
from hightide.spec.values import as_text

LARGEST_NUMBER = 10**30
LONGEST_RANGE = 1024


class ExpressionError(Exception):
    """An expression that has no value."""


def kind_of(value: Any) -> str:
    kinds = {bool: "true or false", int: "a number", float: "a number", list: "a list", dict: "a mapping"}
    return "null" if value is None else next((name for kind, name in kinds.items() if isinstance(value, kind)), "text")


def text(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise ExpressionError(f"expected text, not {kind_of(value)}")
    return str(as_text(value))


def number(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,30}(\.\d+)?([eE][-+]?\d+)?", value.strip()):
        value = int(value) if value.strip().lstrip("-").isdecimal() else float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ExpressionError(f"expected a number, not {f'`{value}`' if isinstance(value, str) else kind_of(value)}")
    if not abs(value) <= LARGEST_NUMBER:
        raise ExpressionError(f"a number is beyond the limit of {LARGEST_NUMBER:.0e}")
    return int(value) if value == int(value) else float(value)


def truth(value: Any) -> bool:
    if not isinstance(value, bool) and value not in ("true", "false"):
        raise ExpressionError(f"expected true or false, not {kind_of(value)}")
    return value in (True, "true")


def items(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise ExpressionError(f"expected a list, not {kind_of(value)}")
    return value


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ExpressionError(f"expected a mapping, not {kind_of(value)}")
    return value


def _room_for(length: int) -> None:
    if length > MAX_BYTES:
        raise ExpressionError(f"the text would be larger than the limit of {MAX_BYTES // 1024} KiB")


def _join(separator: Any, *lists: Any) -> str:
    parts = [text(part) for one in lists for part in items(one)]
    _room_for(len(text(separator)) * len(parts))
    return text(separator).join(parts)


def _replace(whole: Any, old: Any, new: Any) -> str:
    if re.fullmatch("/.+/", text(old)):
        raise ExpressionError("regular expressions are not supported")
    _room_for(text(whole).count(text(old)) * len(text(new)))
    return text(whole).replace(text(old), text(new))


def _indent(spaces: Any, whole: Any) -> str:
    _room_for(number(spaces))
    return _replace(whole, "\n", "\n" + " " * number(spaces))


def _format(pattern: Any, *values: Any) -> str:
    left = list(values)

    def fill(verb: re.Match[str]) -> str:
        if verb[0] == "%%":
            return "%"
        if not verb[2]:
            raise ExpressionError("`format` supports %s, %v, %q, %d, %f and %%")
        if verb[2] in "df":
            return str(verb[0] % number(left.pop(0)))
        return f"%{verb[1]}s" % (json.dumps(text(left.pop(0))) if verb[2] == "q" else text(left.pop(0)))

    return re.sub(r"%%|%([-0]?\d{0,2}(?:\.\d{1,2})?)([svqdf])|%", fill, text(pattern))


def _range(*bounds: Any) -> list[int]:
    numbers = range(*map(number, bounds))
    if len(numbers) > LONGEST_RANGE:
        raise ExpressionError(f"a range is longer than the limit of {LONGEST_RANGE}")
    return list(numbers)


def _flatten(values: Any) -> list[Any]:
    return [leaf for value in items(values) for leaf in (_flatten(value) if isinstance(value, list) else [value])]


def _distinct(values: Any) -> list[Any]:
    return list({json.dumps(value, sort_keys=True): value for value in items(values)}.values())


def _substr(whole: Any, offset: Any, length: Any) -> str:
    return text(whole)[number(offset) :][: None if number(length) < 0 else number(length)]


def cidrsubnet(prefix: Any, bits: Any, index: Any) -> str:
    whole = IPv4Network(text(prefix), strict=False)
    length = whole.prefixlen + number(bits)
    if not (whole.prefixlen <= length <= 32 and 0 <= number(index) < 2 ** number(bits)):
        raise ExpressionError(f"{prefix} has no subnet number {index} with {bits} more bits")
    return f"{whole.network_address + (number(index) << (32 - length))}/{length}"


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": lambda value: abs(number(value)),
    "alltrue": lambda values: all(map(truth, items(values))),
    "anytrue": lambda values: any(map(truth, items(values))),
    "base64encode": lambda value: base64.b64encode(text(value).encode()).decode(),
    "basename": lambda path: text(path).rstrip("/").rpartition("/")[2],
    "ceil": lambda value: math.ceil(number(value)),
    "chomp": lambda value: text(value).rstrip("\r\n"),
    "cidrhost": lambda prefix, index: str(IPv4Network(text(prefix), strict=False)[number(index)]),
    "cidrsubnet": cidrsubnet,
    "coalesce": lambda *values: next(value for value in values if value not in (None, "")),
    "compact": lambda values: [value for value in items(values) if value not in (None, "")],
    "concat": lambda *lists: [value for one in lists for value in items(one)],
    "contains": lambda values, value: value in items(values),
    "distinct": _distinct,
    "element": lambda values, index: items(values)[number(index) % len(values)],
    "endswith": lambda whole, end: text(whole).endswith(text(end)),
    "flatten": _flatten,
    "floor": lambda value: math.floor(number(value)),
    "format": _format,
    "indent": _indent,
    "join": _join,
    "jsondecode": lambda value: json.loads(text(value)),
    "jsonencode": lambda value: json.dumps(value, separators=(",", ":"), sort_keys=True),
    "keys": lambda values: sorted(mapping(values)),
    "length": len,
    "lookup": lambda values, key, default: mapping(values).get(text(key), default),
    "lower": lambda value: text(value).lower(),
    "max": lambda *values: max(map(number, values)),
    "merge": lambda *maps: {key: value for one in maps if one is not None for key, value in mapping(one).items()},
    "min": lambda *values: min(map(number, values)),
    "pow": lambda base, power: number(math.pow(number(base), number(power))),
    "range": _range,
    "replace": _replace,
    "reverse": lambda values: items(values)[::-1],
    "slice": lambda values, start, end: items(values)[number(start) : number(end)],
    "sort": lambda values: sorted(map(text, items(values))),
    "split": lambda separator, whole: text(whole).split(text(separator)),
    "startswith": lambda whole, start: text(whole).startswith(text(start)),
    "strcontains": lambda whole, part: text(part) in text(whole),
    "substr": _substr,
    "sum": lambda values: number(sum(map(number, items(values)))),
    "tobool": truth,
    "tolist": items,
    "tomap": mapping,
    "tonumber": number,
    "toset": lambda values: sorted(_distinct(values)),
    "tostring": text,
    "trim": lambda whole, characters: text(whole).strip(text(characters)),
    "trimprefix": lambda whole, start: text(whole).removeprefix(text(start)),
    "trimspace": lambda value: text(value).strip(),
    "trimsuffix": lambda whole, end: text(whole).removesuffix(text(end)),
    "upper": lambda value: text(value).upper(),
    "values": lambda values: [values[key] for key in sorted(mapping(values))],
    "yamlencode": lambda value: to_yaml(json.loads(json.dumps(value)), quoted=True).removesuffix("...\n"),
    "zipmap": lambda keys, values: dict(zip(map(text, items(keys)), items(values), strict=True)),
}
