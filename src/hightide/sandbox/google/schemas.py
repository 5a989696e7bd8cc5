"""Checks request bodies against Google's discovery documents, and spells them as the server would."""

import base64
import importlib
import importlib.util
import json
import re
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from hightide.sandbox.google.errors import ApiError
from hightide.sandbox.google.values import Json

_TYPES: dict[str, Any] = {"string": str, "boolean": bool, "array": list, "object": dict, "any": object}
_PROTO_TYPES = {1: "number", 2: "number", 5: "integer", 8: "boolean", 9: "string", 12: "string", 13: "integer"}
_TEXT_FORMS = {"google-datetime": r".+T.+(Z|[-+]\d\d:\d\d)", "google-duration": r"-?\d+(\.\d+)?s"}
_WELL_KNOWN = {"Timestamp": "google-datetime", "Duration": "google-duration", "FieldMask": "google-fieldmask"}


def checked(body: object, schema: str, document: str, package: str = "") -> Json:
    """The body with enums by name and without default values.

    Discovery documents lack enum numbers and field presence, so these come from the messages in `package`.
    Without a document, those messages are the schema.
    """
    descriptor = None
    if package and (message := getattr(importlib.import_module(package), schema, None)):
        descriptor = message.pb().DESCRIPTOR
    schemas = _schemas(document) if document else {schema: _describe(descriptor)}
    result: Json = _Walk(schemas).value(body, schemas[schema], descriptor, "")
    return result


@cache
def _schemas(document: str) -> Json:
    spec = importlib.util.find_spec("googleapiclient")
    assert spec and spec.origin
    path = Path(spec.origin).parent / "discovery_cache" / "documents" / f"{document}.json"
    schemas: Json = json.loads(path.read_bytes())["schemas"]
    return schemas


@cache
def _describe(message: Any) -> Json:
    """A protobuf message in the form of a discovery schema."""
    if message.name in _WELL_KNOWN:
        return {"type": "string", "format": _WELL_KNOWN[message.name]}
    properties = {}
    for field in message.fields:
        schema: Json
        if field.message_type:
            schema = _describe(field.message_type)
        elif field.enum_type:
            schema = {"type": "string", "enum": list(field.enum_type.values_by_name)}
        elif field.type in _PROTO_TYPES:
            schema = {"type": _PROTO_TYPES[field.type]}
        else:
            schema = {"type": "string", "format": "int64"}
        if field.message_type and field.message_type.GetOptions().map_entry:
            schema = {"type": "object", "additionalProperties": schema["properties"]["value"]}
        elif field.is_repeated:
            schema = {"type": "array", "items": schema}
        properties[field.json_name] = schema
    return {"type": "object", "properties": properties}


@dataclass(frozen=True)
class _Walk:
    schemas: Json

    def value(self, value: Any, schema: Json, proto: Any, path: str) -> Any:
        """`proto` describes the value's message or enum, where that is known."""
        schema = self.schemas[schema["$ref"]] if "$ref" in schema else schema
        try:
            value = _scalar(value, schema, proto)
        except (ValueError, TypeError, KeyError):
            expected = (
                "one of " + ", ".join(schema["enum"]) if "enum" in schema else schema.get("format", schema["type"])
            )
            message = f"Invalid value at '{path}': {json.dumps(value)}. Expected {expected}."
            raise ApiError(400, message, reason="invalid") from None
        if schema["type"] == "array":
            return [self.value(item, schema["items"], proto, f"{path}[{i}]") for i, item in enumerate(value)]
        if "properties" in schema:
            return self._message(value, schema["properties"], proto, path)
        if entry := schema.get("additionalProperties"):
            proto = proto and _type_of(proto.fields_by_name.get("value"))
            return {k: v if v is None else self.value(v, entry, proto, f"{path}[{k}]") for k, v in value.items()}
        return value

    def _message(self, body: Json, properties: Json, proto: Any, path: str) -> Json:
        result: Json = {}
        for given, value in body.items():
            key = given if given in properties else re.sub(r"_(.)", lambda match: match[1].upper(), given)
            if key not in properties and proto is None and value in (None, []):
                continue  # Terraform's provider sends Compute Engine empty fields of its own.
            if key not in properties:
                message = f"Invalid JSON payload received. Unknown name \"{given}\" at '{path}': Cannot find field."
                raise ApiError(400, message, reason="invalid")
            field = proto and proto.fields_by_camelcase_name.get(key)
            if value is not None:
                value = self.value(value, properties[key], _type_of(field), f"{path}.{key}".lstrip("."))
            if not (field and _is_default(value, field)):
                result[key] = value
        return result


def _type_of(field: Any) -> Any:
    return field and (field.message_type or field.enum_type)


def _is_default(value: Any, field: Any) -> bool:
    if field.has_presence:
        return value is None
    if field.enum_type and not field.is_repeated:
        return value in (None, field.enum_type.values[0].name)
    return not value or (value == "0" and field.type != field.TYPE_STRING)


def _scalar(value: Any, schema: Json, proto: Any) -> Any:
    kind, form = schema["type"], schema.get("format")
    if "enum" in schema:
        if type(value) is int and proto:
            return proto.values_by_number[value].name
        if value not in schema["enum"]:
            raise ValueError(value)
    elif kind == "integer" or form in ("int64", "uint64"):
        number = int(str(value))
        return number if kind == "integer" else str(number)
    elif kind == "number":
        return float(str(value))
    elif not isinstance(value, _TYPES[kind]):
        raise TypeError(value)
    elif form == "byte":
        return base64.b64encode(base64.urlsafe_b64decode(value + "==")).decode()
    elif form in _TEXT_FORMS and not re.fullmatch(_TEXT_FORMS[form], value):
        raise ValueError(value)
    elif form == "google-datetime":
        datetime.fromisoformat(value)
    return value
