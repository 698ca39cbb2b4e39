"""JSON schemas, rewritten for the two things that Ollama makes of them: prompts and grammars."""

from collections.abc import Callable
from typing import Any

from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import Json
from agentpier.formats.codec import encode, too_large
from agentpier.formats.tools.schemas import MAX_DEPTH, follow

_MAX_KEYWORDS = 80_000
"""At four tokens each, more than the largest context that Ollama is given."""
_MAX_COPIED_BYTES = 8 * 1024 * 1024
_MAX_REPEATS = 1000
_REPEATS = ("minLength", "maxLength", "minItems", "maxItems")
_DEFINITIONS = ("$defs", "definitions")
_LEFT_OUT = (*_DEFINITIONS, "additionalProperties")
_NAMED_SCHEMAS = ("properties", *_DEFINITIONS)
_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")


class PromptSchemas:
    """Ollama shows a model `{}` for `$ref`, `oneOf`, `allOf` and `const`, so spell them out.

    References multiply what they point to, so the schemas of one request share one allowance.
    """

    def __init__(self) -> None:
        self._keywords = self._copied_bytes = 0
        self._root: Json = {}
        self._targets: dict[str, tuple[Json, int]] = {}

    def write_out(self, root: Json) -> Json:
        self._root, self._targets = root, {}
        return self._write_out(root, 0, ("#",))

    def _write_out(self, schema: Any, depth: int, inside: tuple[str, ...]) -> Json:
        _check_depth(depth)
        if not isinstance(schema, dict):
            schema = {}  # Ollama refuses `true` as the schema of a property.
        self._keywords += len(schema) or 1
        if self._keywords > _MAX_KEYWORDS:
            raise _too_much(f"{_MAX_KEYWORDS:,} keywords")
        own = schema.copy()
        for keyword in _LEFT_OUT:
            own.pop(keyword, None)
        if isinstance(ref := own.pop("$ref", None), str):
            target = {"type": "object"} if ref in inside else self._copy_of(ref)
            return self._write_out(target | own, depth + 1, (*inside, ref))
        match own.get("allOf"):
            case [dict(only)]:
                del own["allOf"]
                return self._write_out(only | own, depth + 1, inside)
        if "oneOf" in own:
            own["anyOf"] = own.pop("oneOf")
        if "const" in own:
            own["enum"] = [own.pop("const")]
        return _each_child(own, lambda child: self._write_out(child, depth + 1, inside))

    def _copy_of(self, ref: str) -> Json:
        if ref not in self._targets:
            target = follow(self._root, ref) or {}
            self._targets[ref] = target, len(encode(target))
        target, size = self._targets[ref]
        self._copied_bytes += size
        if self._copied_bytes > _MAX_COPIED_BYTES:
            raise _too_much(f"{_MAX_COPIED_BYTES >> 20} MB")
        return target


def for_grammar(schema: Any, at: str, left_out: set[str], depth: int = 0) -> Any:
    """`schema` as it must read at the JSON pointer `at` within `format`.

    A pattern such as `^\\d+$`, or a bound in the thousands, crashes the process that runs the
    model (Ollama 0.24), so these keywords are removed and added to `left_out`.
    """
    _check_depth(depth)
    if not isinstance(schema, dict):
        return {} if schema is True else schema  # They mean the same, but Ollama refuses `true`.
    unsafe = {k for k in _REPEATS if isinstance(n := schema.get(k), int) and n > _MAX_REPEATS}
    unsafe |= schema.keys() & {"pattern"}
    left_out |= unsafe
    kept = {key: value for key, value in schema.items() if key not in unsafe}
    if isinstance(ref := kept.get("$ref"), str) and ref.startswith("#"):
        kept["$ref"] = at + ref[1:]
    return _each_child(kept, lambda child: for_grammar(child, at, left_out, depth + 1))


def _each_child(schema: Json, change: Callable[[Any], Any]) -> Json:
    """Only schemas are visited, so a property that is named like a keyword survives."""
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            schema[key] = {name: change(child) for name, child in value.items()}
        elif key in _SCHEMAS:
            schema[key] = list(map(change, value)) if isinstance(value, list) else change(value)
    return schema


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InvalidRequest(f"A JSON schema is over {MAX_DEPTH} levels deep. Simplify it.")


def _too_much(limit: str) -> InvalidRequest:
    return too_large(
        f"With their references written out, as this provider needs them, the tools' schemas "
        f"pass the limit of {limit}. Simplify them, or send fewer tools.",
        param="tools",
    )
