"""Checks a Batch request against Google's own description of a Job, and normalises its spelling.

Protobuf's JSON parser would check it too, but it stops at the first mistake and gives neither a line nor a suggestion.
"""

import re
from collections.abc import Callable
from typing import Any

from hightide.spec.batch_rules import MULTI_HOST
from hightide.spec.document import Location
from hightide.spec.model import unknown
from hightide.spec.values import Json, as_text

OUTPUT_ONLY = ("name", "uid", "status", "createTime", "updateTime")
"""The fields that Batch fills in. The client's descriptors do not say which they are."""

Complain = Callable[[Location, str], None]


def camel(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def normalise(request: Json, complain: Complain) -> Json:
    """Return the request with camelCase keys, enums by name and unquoted numbers. Each mistake goes to `complain`."""
    # Imported here so that commands which read no job start without Google's libraries.
    from google.cloud.batch_v1 import Job

    fields = [field for field in Job.pb().DESCRIPTOR.fields if field.json_name not in OUTPUT_ONLY]
    given = {key: value for key, value in request.items() if camel(key) not in OUTPUT_ONLY}
    return _message(given, fields, (), complain)


def _message(given: Json, fields: list[Any], place: Location, complain: Complain) -> Json:
    known = {field.json_name: field for field in fields}
    message: Json = {}
    for key, value in given.items():
        name = camel(key)
        if name not in known:
            complain((*place, key), MULTI_HOST if "topology" in key.lower() else unknown("field", key, known))
        elif name in message:
            complain((*place, key), "is set twice, in two spellings; keep one")
        elif value is not None:
            message[name] = _field(value, known[name], (*place, key), complain)
    return message


def _field(value: Any, field: Any, place: Location, complain: Complain) -> Any:
    """Read a field's whole value, which may be a map or a list."""
    if field.message_type and field.message_type.GetOptions().map_entry:
        if not isinstance(value, dict):
            return complain(place, "must be an object of fields")
        entry = field.message_type.fields_by_name["value"]
        return {key: _item(item, entry, (*place, key), complain) for key, item in value.items()}
    if not field.is_repeated:
        return _item(value, field, place, complain)
    if not isinstance(value, list):
        return complain(place, "must be a list")
    return [_item(item, field, (*place, index), complain) for index, item in enumerate(value)]


def _item(value: Any, field: Any, place: Location, complain: Complain) -> Any:
    """Read one value of a field's type."""
    if field.message_type and not _is_duration(field):
        if not isinstance(value, dict):
            return complain(place, "must be an object of fields")
        return _message(value, field.message_type.fields, place, complain)
    try:
        return _scalar(value, field)
    except ValueError as error:
        return complain(place, str(error))


def _is_duration(field: Any) -> bool:
    return bool(field.message_type and field.message_type.full_name == "google.protobuf.Duration")


def _scalar(value: Any, field: Any) -> Any:
    text = as_text(value)
    if not isinstance(text, str):
        raise ValueError("must be a single value")
    if field.enum_type:
        by_number = {str(one.number): one.name for one in sorted(field.enum_type.values, key=lambda one: one.number)}
        if text not in by_number and text not in by_number.values():
            choices = (name for number, name in by_number.items() if number != "0")
            raise ValueError(f"`{text}` must be one of {', '.join(choices)}")
        return by_number.get(text, text)
    if field.cpp_type in (field.CPPTYPE_INT32, field.CPPTYPE_INT64):
        if not (whole := re.fullmatch(r"(-?[0-9]{1,18})(\.0+)?", text)):
            raise ValueError(f"`{text}` must be a whole number")
        return int(whole[1])
    if field.type == field.TYPE_BOOL:
        if text not in ("true", "false"):
            raise ValueError(f"`{text}` must be true or false")
        return text == "true"
    if _is_duration(field) and not re.fullmatch(r"[0-9]{1,11}(\.[0-9]{1,9})?s", text):
        raise ValueError(f"`{text}` must be seconds, such as `3600s`")
    if re.search("[\ud800-\udfff]", text):
        raise ValueError("holds half of a surrogate pair; write the character itself")
    return text
