"""Turns Gemini's own `Schema`, a subset of OpenAPI, into JSON Schema."""

from contextlib import suppress
from typing import Any

from agentpier.core.messages import Json
from agentpier.formats.gemini.client_schema import camel

_COUNTS = frozenset({
    "minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties",
})  # fmt: skip
_NESTED = frozenset({"items", "additionalProperties", "anyOf", "oneOf", "allOf"})
_BY_NAME = {"properties": "properties", "defs": "$defs", "$defs": "$defs"}
_NUMBERS = {"integer": int, "number": float}


def json_schema(schema: Json) -> Json:
    """What is not understood is kept, for the provider to judge."""
    result: Json = {}
    for name, value in schema.items():
        name = camel(name) if "_" in name else name
        if value is None and name not in ("default", "const"):
            continue
        if name == "type" and type(value) is str:
            if value != "TYPE_UNSPECIFIED":
                result[name] = value.lower()
        elif name in _BY_NAME and type(value) is dict:
            result[_BY_NAME[name]] = {key: _nested(each) for key, each in value.items()}
        elif name in _NESTED:
            result[name] = _nested(value)
        elif name in _COUNTS:
            result[name] = _number(value, int)  # Protobuf writes 64-bit integers as text.
        elif name == "ref" and type(value) is str:
            result["$ref"] = value.replace("#/defs/", "#/$defs/", 1)
        elif name == "example":
            result["examples"] = [value]
        elif (name, value) != ("format", "enum"):
            result[name] = value
    if type(order := result.pop("propertyOrdering", None)) is list:
        _put_in_order(result, order)
    if type(result.get("enum")) is list and (kind := _NUMBERS.get(str(result.get("type")))):
        result["enum"] = [_number(value, kind) for value in result["enum"]]
    return _or_null(result) if result.pop("nullable", False) else result


def _nested(value: Any) -> Any:
    if type(value) is list:
        return list(map(_nested, value))
    return json_schema(value) if type(value) is dict else value


def _number(value: Any, kind: type) -> Any:
    with suppress(ValueError):
        return kind(value) if type(value) is str else value
    return value


def _put_in_order(schema: Json, order: list[Any]) -> None:
    """Other providers write properties in the order in which the schema lists them."""
    if type(properties := schema.get("properties")) is dict:
        first = {n: properties[n] for n in order if type(n) is str and n in properties}
        schema["properties"] = first | properties


def _or_null(schema: Json) -> Json:
    if "$ref" in schema:
        return {"anyOf": [schema, {"type": "null"}]}
    if type(kind := schema.get("type")) is str and kind != "null":
        schema["type"] = [kind, "null"]
    if type(schema.get("enum")) is list and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    if type(schema.get("anyOf")) is list:
        schema["anyOf"].append({"type": "null"})
    return schema
