"""Checks a call's arguments against the tool's JSON Schema, within a limit of time."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from itertools import islice
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for
from referencing import Registry

from agentpier.core.messages import Json
from agentpier.tools.checks import Deadline, bounded
from agentpier.tools.files.patterns import compile_regex

_PROBLEMS_SHOWN = 5
_PROBLEM_CHARS = 300
_NOTES = {"title", "description", "default", "examples", "$schema"}
"""Keywords that ask nothing of a value."""
_TESTS = ("if", "not", "oneOf")
"""Under these, a schema that asks less can make the whole ask more."""
_SCALARS = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,)}

Errors = Iterator[ValidationError]
Keyword = Callable[[Any, Any, Any, Json], Iterable[ValidationError] | None]

_deadline: ContextVar[Deadline] = ContextVar("deadline")


class Checker:
    def __init__(self, schema: Json | None) -> None:
        schema = schema or {}
        draft = _bounded_draft(validator_for(schema, Draft202012Validator))
        # An empty registry, because the default one would fetch a remote `$ref`.
        self._validator = draft(_prepared(schema), registry=Registry())
        self._plain_types = _plain_types(schema)
        self._required = _needed(schema)

    async def problem(self, arguments: Json, key: str, *, is_small: bool = False) -> str | None:
        """What is wrong with some arguments that a key sent, or None."""
        try:
            if self._is_plainly_right(arguments):
                return None
            return await bounded(key, partial(self._check, arguments), is_small=is_small)
        except TimeoutError:
            return "checking them against the schema takes too long. Send less, or simpler text."
        except RecursionError:
            return "they are nested too deeply."
        except Exception:
            return None  # The schema itself is broken, so only the tool can judge.

    def _is_plainly_right(self, arguments: Json) -> bool:
        """Most calls are a few scalars, and the library would be half of what they cost."""
        types = self._plain_types
        return (
            types is not None
            and all(type(value) in types.get(name, ()) for name, value in arguments.items())
            and all(name in arguments for name in self._required)
        )

    def _check(self, arguments: Json, deadline: Deadline) -> str | None:
        _deadline.set(deadline)
        found = islice(self._validator.iter_errors(arguments), _PROBLEMS_SHOWN)
        return "; ".join(f"{e.json_path[:_PROBLEM_CHARS]}: {e.message}" for e in found) or None


def _plain_types(schema: Json) -> dict[str, tuple[type, ...]] | None:
    """The properties that only need a type, or None if more is asked of the object itself."""
    properties = schema.get("properties", {})
    is_plain = schema.keys() - _NOTES <= {"type", "properties", "required", "additionalProperties"}
    if not (is_plain and schema.get("type") == "object" and isinstance(properties, dict)):
        return None
    return {
        name: _SCALARS.get(str(inner["type"]), ())
        for name, inner in properties.items()
        if isinstance(inner, dict) and inner.keys() - _NOTES == {"type"}
    }


def _prepared(schema: Json) -> Any:
    """The schema without the parts for which `jsonschema` would leave our keywords for its own."""
    has_patterns = "'patternProperties': {" in repr(schema)

    def is_kept(name: str, value: object) -> bool:
        if name in ("$schema", "$ref") and isinstance(value, str):
            return name == "$ref" and "//json-schema.org/" not in value
        return not (has_patterns and name == "unevaluatedProperties")

    def copy(node: Any, is_test: bool = False) -> Any:
        if not isinstance(node, dict):
            return [copy(item, is_test) for item in node] if isinstance(node, list) else node
        if "required" in node and not is_test:
            node = node | {"required": _needed(node)}
        kept = ((name, value) for name, value in node.items() if is_kept(name, value))
        return {name: copy(value, is_test or name in _TESTS) for name, value in kept}

    return copy(schema)


def _needed(schema: Json) -> Any:
    """`required`, less what has a default: Zod lists such a property, though it may be left out."""
    required, properties = schema.get("required", []), schema.get("properties")
    if not (isinstance(required, list) and isinstance(properties, dict)):
        return required
    filled = {name for name, of in properties.items() if isinstance(of, dict) and "default" in of}
    return [name for name in required if str(name) not in filled]


@cache
def _bounded_draft(draft: type[Validator]) -> Any:
    stock: dict[str, Keyword] = draft.VALIDATORS
    own: dict[str, Keyword] = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": partial(_additional_properties, stock["additionalProperties"]),
        "uniqueItems": _unique_items,
    }
    timed = {name: partial(_in_time, keyword) for name, keyword in (stock | own).items()}
    return extend(draft, timed)  # type: ignore[no-untyped-call]


def _in_time(keyword: Keyword, validator: Any, value: Any, instance: Any, schema: Json) -> Errors:
    _deadline.get().left()
    for error in keyword(validator, value, instance, schema) or ():
        # A message quotes the whole value, and `anyOf` keeps those of all its branches.
        error.message = error.message[:_PROBLEM_CHARS]
        yield error


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> regex.Pattern[str]:
    return compile_regex(pattern)


def _matches(pattern: str, text: str) -> bool:
    return _deadline.get().search(_compiled(pattern), text) is not None


def _pattern(validator: Any, pattern: str, instance: Any, schema: Json) -> Errors:
    if isinstance(instance, str) and not _matches(pattern, instance):
        yield ValidationError(f"{instance[:100]!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Json, instance: Any, schema: Json) -> Errors:
    for pattern, inner in patterns.items() if isinstance(instance, dict) else ():
        for name, value in instance.items():
            if _matches(pattern, name):
                yield from validator.descend(value, inner, path=name, schema_path=pattern)


def _additional_properties(
    stock: Keyword, validator: Any, allowed: Any, instance: Any, schema: Json
) -> Iterable[ValidationError] | None:
    if isinstance(instance, dict) and (patterns := schema.get("patternProperties")):
        matched = {name: True for name in instance if any(_matches(p, name) for p in patterns)}
        schema = {"properties": schema.get("properties", {}) | matched}
    return stock(validator, allowed, instance, schema)


def _unique_items(validator: Any, is_asked: bool, instance: Any, schema: Json) -> Errors:
    """`jsonschema` compares each object with every other."""
    if is_asked and isinstance(instance, list) and len({*map(_identity, instance)}) < len(instance):
        yield ValidationError("the array has non-unique elements")


def _identity(value: Any) -> str:
    """The same text for values that JSON Schema holds equal, as it does 1 and 1.0."""
    _deadline.get().left()
    if isinstance(value, dict):
        return "{" + ",".join(f"{name!r}:{_identity(value[name])}" for name in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_identity, value)) + "]"
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)
