"""What the vendors refuse in tools and schemas. Each fake calls its vendor's check."""

import json
import re
from functools import cache

from jsonschema import Draft202012Validator

from tests.support.upstream import require

_META = Draft202012Validator(Draft202012Validator.META_SCHEMA)
_CHOICES = {"anyOf", "oneOf", "allOf"}


def check_openai(functions, *, is_chat):
    require(not is_chat or len(functions) <= 128, "tools: array too long. The maximum is 128.")
    for function in functions:
        if (root := function.get("parameters")) is None:
            continue
        _check_valid(root)
        require(root.get("type") == "object", "schema must have type 'object'")
        refused = root.keys() & {*_CHOICES, "enum", "not"}
        require(not refused, f"schema must not have {refused} at the top level")
        for schema in _all(root):
            require(not _is(schema, "object") or "properties" in schema, "missing properties")
            require(not _is(schema, "array") or "items" in schema, "array schema missing items")
            require("\\p{" not in schema.get("pattern", ""), "the pattern is not a 'regex'")


def check_anthropic(tools, answer_schema):
    strict = [answer_schema] if answer_schema else []
    for tool in tools:
        root = tool["input_schema"]
        _check_valid(root)
        message = "input_schema does not support oneOf, allOf, or anyOf at the top level"
        require(not root.keys() & _CHOICES, message)
        for key in (key for schema in _all(root) for key in schema.get("properties", ())):
            require(re.fullmatch(r"[\w.-]{1,64}", key, re.ASCII), "Property keys should match")
        strict += [root] if tool.get("strict") else []
    optional = unions = 0
    for root in strict:
        require(not _recurs(root, root, ()), "Circular reference detected in schema")
        for schema in _all(root):
            for name, value in schema.get("properties", {}).items():
                optional += name not in schema.get("required", ())
                unions += "anyOf" in value or isinstance(value.get("type"), list)
    require(optional <= 24, f"Schemas contain too many optional parameters ({optional})")
    require(unions <= 16, f"Schemas contain too many parameters with union types ({unions})")


def check_gemini(declarations, body, model):
    require(len(declarations) <= 512, "At most 512 function declarations can be specified")
    for root in filter(None, (each.get("parametersJsonSchema") for each in declarations)):
        require(root.get("type") == "object", "parameters schema should be of type OBJECT")
        _check_references(root)
    if declarations and any("googleSearch" in tool for tool in body["tools"]):
        require("gemini-2" not in model, "Tool use with function calling is unsupported")
        is_enabled = body.get("toolConfig", {}).get("includeServerSideToolInvocations")
        require(is_enabled, "Please enable tool_config.include_server_side_tool_invocations")


def _check_valid(root):
    require(_is_valid(json.dumps(root)), "JSON schema is invalid. It must match draft 2020-12")
    _check_references(root)


@cache
def _is_valid(text):
    return _META.is_valid(json.loads(text))


def _check_references(root):
    for schema in _all(root):
        if "$ref" in schema:
            require(_target(root, schema["$ref"]) is not None, "reference to undefined schema")


def _target(root, ref):
    try:
        for step in ref.split("/")[1:]:
            step = step.replace("~1", "/").replace("~0", "~")
            root = root[int(step) if isinstance(root, list) else step]
    except (LookupError, TypeError):
        return None
    return root if ref.startswith("#") else None


def _recurs(root, schema, inside):
    refs = [each["$ref"] for each in _all(schema) if "$ref" in each]
    return any(ref in inside or _recurs(root, _target(root, ref), (*inside, ref)) for ref in refs)


def _is(schema, kind):
    named = schema.get("type")
    return kind in named if isinstance(named, list) else named == kind


def _all(schema):
    if not isinstance(schema, dict):
        return
    yield schema
    inner = [schema.get("items"), schema.get("additionalProperties")]
    for keyword in ("properties", "$defs", "definitions"):
        inner += schema.get(keyword, {}).values()
    for keyword in (*_CHOICES, "prefixItems"):
        inner += schema.get(keyword, ())
    for child in inner:
        yield from _all(child)
