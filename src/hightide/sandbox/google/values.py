"""Small helpers for the JSON values that all of Google's APIs share."""

import base64
import copy
import hashlib
import ipaddress
import json
import re
import secrets
import time
from datetime import UTC, datetime
from typing import Any

from hightide.sandbox.google.errors import ApiError, require

Json = dict[str, Any]
COMPUTE = "https://www.googleapis.com/compute/v1/"


def timestamp(epoch: float | None = None) -> str:
    moment = datetime.fromtimestamp(time.time() if epoch is None else epoch, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def new_id() -> str:
    return str(10**18 + secrets.randbelow(8 * 10**18))


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def fingerprint(value: object) -> str:
    return base64.b64encode(bytes.fromhex(digest(value)[:16])).decode()


def dig(body: Json, path: str, default: Any = None) -> Any:
    value: Any = body
    for key in path.split("."):
        if key not in value:
            return default
        value = value[key]
    return value


def merged(base: Json, patch: Json) -> Json:
    """A copy of `base` under a JSON merge patch: objects merge, null removes and everything else replaces."""
    result = copy.deepcopy(base)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = merged(result.get(key, {}), value)
        else:
            result[key] = copy.deepcopy(value)
    return result


def last(path: str) -> str:
    return path.rpartition("/")[2]


def is_zone(location: str) -> bool:
    return location.count("-") == 2


def region_of(location: str) -> str:
    return location.rpartition("-")[0] if is_zone(location) else location


def is_name(name: str, longest: int = 63) -> bool:
    return len(name) <= longest and re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", name) is not None


def check_labels(labels: dict[str, str]) -> None:
    require(len(labels) <= 64, "A resource can have at most 64 labels.", "invalid")
    for key, value in labels.items():
        valid = re.fullmatch(r"[a-z][-_a-z0-9]{0,62}", key) and re.fullmatch(r"[-_a-z0-9]{0,63}", value)
        rule = "Keys and values hold at most 63 lowercase letters, digits, _ and -, and keys start with a letter."
        require(valid, f"Invalid label '{key}: {value}'. {rule}", "invalid")


def cidr(text: str, field: str) -> ipaddress.IPv4Network:
    try:
        return ipaddress.IPv4Network(text)
    except ValueError:
        message = f"Invalid value for field '{field}': '{text}'. Must be a CIDR address range."
        raise ApiError(400, message, reason="invalid") from None
