"""Narrows a JSON schema to the subset that Anthropic can enforce, within its limits."""

from graphlib import CycleError, TopologicalSorter
from typing import Any

from msgspec import Struct

from agentpier.core.messages import Json
from agentpier.formats.tools.schemas import describe, follow, has_type, subschemas

_KEPT = frozenset({"type", "description", "title", "enum", "const", "required", "default", "$ref"})
_IGNORED = frozenset({"$schema", "additionalProperties"})
_FORMATS = (
    "date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid",
)  # fmt: skip


class StrictLimits(Struct):
    """What all the strict schemas of one request may hold together."""

    tools: int = 20
    optional: int = 24
    unions: int = 16

    def take(self, root: Json, *, is_tool: bool) -> bool:
        """Whether `root`, which has been repaired, can be enforced as well."""
        optional = unions = 0
        schemas, inside = [root], {}
        for schema in schemas:
            if _is_map(schema, is_arguments=is_tool and schema is root):
                return False
            properties = schema.get("properties", {})
            optional += len(properties.keys() - schema.get("required", ()))
            unions += sum(map(_is_union, properties.values()))
            children = list(subschemas(schema))
            schemas += children
            if "$ref" in schema:
                if (target := follow(root, schema["$ref"])) is None:
                    return False
                children.append(target)
            inside[id(schema)] = list(map(id, children))
        if is_tool > self.tools or optional > self.optional or unions > self.unions:
            return False
        try:
            TopologicalSorter(inside).prepare()
        except CycleError:
            return False
        self.tools -= is_tool
        self.optional -= optional
        self.unions -= unions
        return True


def strict_schema(schema: Any) -> Any:
    """Objects are closed, and other constraints move to the description, as in Anthropic's SDK."""
    if not isinstance(schema, dict):
        return schema
    strict: Json = {}
    unenforced: Json = {}
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs", "definitions"):
            strict[keyword] = {name: strict_schema(child) for name, child in value.items()}
        elif keyword in ("anyOf", "oneOf", "allOf"):
            strict["anyOf" if keyword == "oneOf" else keyword] = list(map(strict_schema, value))
        elif keyword == "items":
            strict[keyword] = strict_schema(value)
        elif _is_enforced(keyword, value):
            strict[keyword] = value
        elif keyword not in _IGNORED:
            unenforced[keyword] = value
    if has_type(schema, "object"):
        strict["additionalProperties"] = False
    if unenforced:
        describe(strict, unenforced)
    return strict


def _is_enforced(keyword: str, value: object) -> bool:
    if keyword == "format":
        return value in _FORMATS
    return value in (0, 1) if keyword == "minItems" else keyword in _KEPT


def _is_map(schema: Json, *, is_arguments: bool) -> bool:
    """Whether closing it would take away the keys that the model was meant to choose."""
    others = schema.get("additionalProperties")
    if others or others == {} or schema.get("patternProperties"):
        return True
    is_open = others is None and has_type(schema, "object") and not is_arguments
    return is_open and not schema.keys() & {"properties", "anyOf", "oneOf", "allOf"}


def _is_union(schema: object) -> bool:
    return type(schema) is dict and (
        type(schema.get("type")) is list or "anyOf" in schema or "oneOf" in schema
    )
