"""Checks our output against the Open Responses specification, where its file is at hand."""

import json
from functools import cache

from jsonschema import Draft202012Validator

from tests.support.outside import RECORDINGS

SPEC = RECORDINGS.parent / "open-responses" / "openapi.json"


@cache
def _schemas():
    return json.loads(SPEC.read_bytes())["components"]["schemas"]


@cache
def _validator(name):
    root = {"$ref": f"#/components/schemas/{name}", "components": {"schemas": _schemas()}}
    return Draft202012Validator(root)


def conforming(value, name):
    """`value`, which has been validated if the specification is here."""
    if SPEC.exists():
        _validator(name).validate(value)
    return value


def conforming_event(event):
    if not SPEC.exists():
        return event
    if event["type"] == "error" and "status" in event:
        return conforming(event, "WebSocketErrorEvent")
    (name,) = [
        name
        for name, schema in _schemas().items()
        if name.endswith("StreamingEvent") and event["type"] in schema["properties"]["type"]["enum"]
    ]
    return conforming(event, name)
