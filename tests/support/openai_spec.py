"""Checks our output against OpenAI's published spec."""

from functools import cache

import yaml
from jsonschema import Draft202012Validator

from tests.support.outside import recording


@cache
def _components():
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return _or_null(yaml.load(recording("openai-openapi.yaml"), loader)["components"])


def _or_null(node):
    """The spec still says `nullable: true`, which JSON Schema does not know."""
    if isinstance(node, list):
        return [_or_null(item) for item in node]
    if not isinstance(node, dict):
        return node
    rewritten = {key: _or_null(value) for key, value in node.items()}
    return {"anyOf": [rewritten, {"type": "null"}]} if node.get("nullable") is True else rewritten


def assert_valid(value, schema):
    root = {"$ref": f"#/components/schemas/{schema}", "components": _components()}
    Draft202012Validator(root).validate(value)
