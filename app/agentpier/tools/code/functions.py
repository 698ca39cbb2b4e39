"""Tools as the Python functions that a program calls."""

import builtins
import keyword
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from agentpier.core.messages import Json
from agentpier.core.request import Tool
from agentpier.tools.code.values import unwrapped

_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "null": "None",
    "array": "list",
    "object": "dict",
}
_DEPTHS = (4, 2, 0)
_MAX_STEPS = 100
_MAX_ITEMS = 24
_MAX_TYPE_CHARS = 400


def function_names(names: Collection[str]) -> dict[str, str]:
    """Each tool's name in a program, which must not be a built-in's either."""
    return _identifiers(names, dir(builtins))


def signature(name: str, tool: Tool) -> str:
    schema = tool.parameters or {}
    properties, required = _properties(schema), _required(schema)
    parameters = [
        f"{spelling}: {_type(properties[key], schema)}{'' if key in required else ' = ...'}"
        for key, spelling in _parameters(schema).items()
    ]
    line = f"{name}({', '.join(parameters)})"
    if not (output := tool.output_schema):
        return line
    return f"{line} -> {_type(unwrapped(_properties(output), output), output)}"


def bind(name: str, tool: Tool, args: Sequence[Any], kwargs: Json) -> Json:
    """A call's arguments as the tool takes them. The executor checks them against its schema."""
    schema = tool.parameters or {}
    parameters = _parameters(schema)
    if len(args) == 1 and type(args[0]) is dict and not kwargs and args[0].keys() <= {*parameters}:
        return args[0]  # Models often pass the arguments as they would in a direct call.
    keys = {spelling: key for key, spelling in parameters.items()}
    arguments = dict(zip(parameters, args, strict=False))
    arguments |= {keys.get(spelling, spelling): value for spelling, value in kwargs.items()}
    if len(arguments) != len(args) + len(kwargs):
        raise TypeError(f"Too many or repeated arguments for {signature(name, tool)}.")
    return arguments


def _parameters(schema: Json) -> dict[str, str]:
    """Each property's name in Python, the required ones first."""
    required = _required(schema)
    return _identifiers(sorted(_properties(schema), key=lambda key: key not in required))


def _identifiers(names: Collection[str], reserved: Iterable[str] = ()) -> dict[str, str]:
    barred = {*reserved, *keyword.kwlist}
    plain = {name for name in names if name.isidentifier() and name not in barred}
    taken, spellings = barred | plain, {}
    for name in names:
        spelling = name
        if name not in plain:
            spelling = re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
            while spelling in taken:
                spelling += "_"
            taken.add(spelling)
        spellings[name] = spelling
    return spellings


def _properties(schema: Json) -> Json:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def _required(schema: Json) -> list[Any]:
    required = schema.get("required")
    return required if isinstance(required, list) else []


def _type(schema: object, root: Json) -> str:
    """As much detail as fits on a line."""
    texts = (_spell(schema, root, depth, iter(range(_MAX_STEPS))) for depth in _DEPTHS)
    return next((text for text in texts if len(text) <= _MAX_TYPE_CHARS), "Any")


def _spell(schema: object, root: Json, depth: int, steps: Iterator[int]) -> str:
    """References can form circles, so each schema takes one of a limited number of `steps`."""
    if not isinstance(schema, dict) or next(steps, None) is None:
        return "Any"
    if isinstance(reference := schema.get("$ref"), str):
        return _spell(_target(reference, root), root, depth, steps)
    if isinstance(values := schema.get("enum"), list) and 0 < len(values) <= _MAX_ITEMS:
        return " | ".join(map(repr, values))
    kind, choices = schema.get("type"), schema.get("anyOf") or schema.get("oneOf")
    if isinstance(kind, list):
        choices = [schema | {"type": each} for each in kind[:_MAX_ITEMS]]
    if isinstance(choices, list) and choices:
        spelled = (_spell(each, root, depth, steps) for each in choices[:_MAX_ITEMS])
        return " | ".join(dict.fromkeys(spelled))
    if depth and kind == "array" and "items" in schema:
        return f"list[{_spell(schema['items'], root, depth - 1, steps)}]"
    if depth and 0 < len(fields := _properties(schema)) <= _MAX_ITEMS:
        pairs = (f"{key!r}: {_spell(each, root, depth - 1, steps)}" for key, each in fields.items())
        return f"{{{', '.join(pairs)}}}"
    return _TYPES.get(str(kind), "Any")


def _target(reference: str, root: Json) -> object:
    target: object = root
    for key in reference.split("/")[1:]:
        target = target.get(key) if isinstance(target, dict) else None
    return target
