"""Narrows a JSON schema to the subset that Anthropic can enforce."""

from typing import Any

from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import Json
from agentpier.formats.codec import encode

_MAX_DEPTH = 64
_KEPT = frozenset({"type", "description", "title", "enum", "const", "required", "default", "$ref"})
_IGNORED = frozenset({"$schema", "additionalProperties"})
_FORMATS = (
    "date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid",
)  # fmt: skip


def strict_schema(schema: Any, depth: int = 0) -> Any:
    """Objects are closed, and other constraints move to the description, as in Anthropic's SDK."""
    if not isinstance(schema, dict):
        return schema
    if depth > _MAX_DEPTH:
        raise InvalidRequest(f"A JSON schema is nested more than {_MAX_DEPTH} levels deep.")
    strict: Json = {}
    unenforced: Json = {}
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs", "definitions") and isinstance(value, dict):
            strict[keyword] = {name: strict_schema(s, depth + 1) for name, s in value.items()}
        elif keyword in ("anyOf", "oneOf", "allOf") and isinstance(value, list):
            variants = [strict_schema(variant, depth + 1) for variant in value]
            strict["anyOf" if keyword == "oneOf" else keyword] = variants
        elif keyword == "items":
            strict[keyword] = strict_schema(value, depth + 1)
        elif _is_enforced(keyword, value):
            strict[keyword] = value
        elif keyword not in _IGNORED:
            unenforced[keyword] = value
    kind = schema.get("type")
    if kind == "object" or (isinstance(kind, list) and "object" in kind):
        strict["additionalProperties"] = False
    if unenforced:
        note = f"Must also satisfy {encode(unenforced).decode()}"
        strict["description"] = f"{strict.get('description', '')}\n{note}".lstrip()
    return strict


def _is_enforced(keyword: str, value: object) -> bool:
    if keyword == "format":
        return value in _FORMATS
    return value in (0, 1) if keyword == "minItems" else keyword in _KEPT
