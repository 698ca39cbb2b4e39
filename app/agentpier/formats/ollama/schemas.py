"""JSON schemas, rewritten for the two things that Ollama makes of them: prompts and grammars."""

from collections.abc import Callable
from typing import Any

from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import Json

_MAX_NODES = 20_000
_MAX_DEPTH = 64
_MAX_REPEATS = 1000
_REPEATS = ("minLength", "maxLength", "minItems", "maxItems")
_DEFINITIONS = ("$defs", "definitions")
_NAMED_SCHEMAS = ("properties", *_DEFINITIONS)
_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")


def for_prompt(root: Json) -> Json:
    """Ollama shows a model `{}` for `$ref`, `oneOf`, `allOf` and `const`, so spell them out."""
    nodes = 0

    def spell(schema: Any, depth: int, inside: frozenset[str]) -> Any:
        nonlocal nodes
        nodes += 1
        _check_size(depth, nodes)
        if not isinstance(schema, dict):
            return {}  # Ollama refuses `true` as the schema of a property.
        own = {key: value for key, value in schema.items() if key not in _DEFINITIONS}
        if isinstance(ref := own.pop("$ref", None), str):
            target = {"type": "object"} if ref in inside else _follow(root, ref)
            return spell(target | own, depth + 1, inside | {ref})
        match own.get("allOf"):
            case [dict(only)]:
                del own["allOf"]
                return spell(only | own, depth + 1, inside)
        if "oneOf" in own:
            own["anyOf"] = own.pop("oneOf")
        if "const" in own:
            own["enum"] = [own.pop("const")]
        own.pop("additionalProperties", None)
        return _each_child(own, lambda child: spell(child, depth + 1, inside))

    spelled: Json = spell(root, 0, frozenset({"#"}))
    return spelled


def for_grammar(schema: Any, at: str, left_out: set[str], depth: int = 0) -> Any:
    """`schema` as it must read at the JSON pointer `at` within `format`.

    A pattern such as `^\\d+$`, or a bound in the thousands, crashes the process that runs the
    model (Ollama 0.24), so these keywords are removed and added to `left_out`.
    """
    _check_size(depth)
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


def _follow(root: Json, ref: str) -> Json:
    node: Any = root if ref.startswith("#/") else None
    for step in ref.split("/")[1:]:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        name = step.replace("~1", "/").replace("~0", "~")
        node = node.get(name) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _check_size(depth: int, nodes: int = 0) -> None:
    if depth > _MAX_DEPTH or nodes > _MAX_NODES:
        raise InvalidRequest(
            f"A JSON schema is over {_MAX_DEPTH} levels deep, or has over {_MAX_NODES} parts "
            "with its references written out. Simplify it."
        )
