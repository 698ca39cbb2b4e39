"""A Python function's parameters, as a JSON Schema for the model and as a converter."""

import inspect
import re
from collections.abc import Callable
from functools import lru_cache, partial
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from weakref import WeakValueDictionary

from pydantic import ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from agentpier.core.messages import Json
from agentpier.tools.toolset import ToolContext, ToolError

_PARAMETERS = re.compile(
    r"^(?:Args|Arguments|Parameters|Params):\n(?:[ \t].*\n|\n)+"  # Google
    r"|^[:@](?:param|type) .*\n(?:[ \t].*\n)*"  # Sphinx and Epydoc
    r"|^Parameters\n-+\n(?:.+\n)*\n?",  # NumPy
    re.MULTILINE,
)
_SCALARS = (str, int, float, bool, NoneType)

Fields = dict[str, tuple[Any, Any]]
"""Each parameter's annotation and default."""


class _LeanSchema(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # A title repeats the name, and costs tokens in every request.


class _Shape:
    """Making one is most of what a tool costs to load."""

    def __init__(self, fields: Fields, module: str) -> None:
        # The prefix lets a parameter be called `schema`, `_id` or `model_config`.
        prefixed: dict[str, Any] = {
            f"arg_{name}": (Annotated[hint, Field(alias=name)], default)
            for name, (hint, default) in fields.items()
        }
        config = ConfigDict(extra="forbid")
        self.model = create_model("Arguments", __config__=config, __module__=module, **prefixed)
        self.schema: Json = self.model.model_json_schema(schema_generator=_LeanSchema)
        del self.schema["title"]


_shapes: WeakValueDictionary[str, _Shape] = WeakValueDictionary()
"""Those in use, so that a rebuild finds the ones of the runtime that it replaces."""


def _shape(fields: Fields, module: str) -> _Shape:
    # An edit can change a user's class or default without changing how it prints.
    if all(_is_plain(hint) and _is_constant(default) for hint, default in fields.values()):
        key = repr(fields)
        return _shapes.get(key) or _shapes.setdefault(key, _Shape(fields, module))
    return _Shape(fields, module)


def _is_context(hint: Any) -> bool:
    """`ToolContext`, with or without the type of the caller's object, and perhaps optional."""
    kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    return [get_origin(kind) or kind for kind in kinds if kind is not NoneType] == [ToolContext]


def _is_plain(hint: Any) -> bool:
    if (origin := get_origin(hint)) is Literal:
        return all(map(_is_constant, get_args(hint)))
    if origin in (list, dict, Union, UnionType):
        return all(map(_is_plain, get_args(hint)))
    return hint in (*_SCALARS, list, dict, Any)


def _is_constant(value: object) -> bool:
    return value is ... or type(value) in _SCALARS


@lru_cache(maxsize=10_000)
def _described_parameters(docstring: str) -> list[tuple[str, str]]:
    import docstring_parser

    entries = docstring_parser.parse(docstring).params
    return [(e.arg_name, " ".join(e.description.split())) for e in entries if e.description]


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function, eval_str=True).parameters
        self._by_position = [n for n, p in parameters.items() if p.kind != Parameter.KEYWORD_ONLY]
        source = function.func if isinstance(function, partial) else function
        self._context_names: list[str] = []
        fields: Fields = {}
        for name, parameter in parameters.items():
            if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
                raise TypeError(f"`{parameter}` has no schema; name each parameter")
            if isinstance(function, partial) and name in function.keywords:
                continue  # What the author bound, such as a key, is not the model's to see.
            hint = Any if parameter.annotation is Parameter.empty else parameter.annotation
            if _is_context(hint):
                self._context_names.append(name)
                continue
            default = ... if parameter.default is Parameter.empty else parameter.default
            fields[name] = (hint, default)
        self._shape = _shape(fields, source.__module__)

        docstring = inspect.getdoc(source) or ""
        # The parser's own description ends at the first section, losing any advice after it.
        self.description = _PARAMETERS.sub("", f"{docstring}\n").strip() or None
        properties = dict(self._shape.schema["properties"])
        for name, description in _described_parameters(docstring):
            if name in properties and "description" not in properties[name]:
                properties[name] = properties[name] | {"description": description}
        self.schema = self._shape.schema | {"properties": properties}

    def bind(self, arguments: Json, context: ToolContext) -> tuple[list[Any], Json]:
        """The model's arguments as the annotated types, with the context where it is asked for."""
        try:
            # As JSON, so that even a strict model takes a date from a string.
            converted = self._shape.model.model_validate_json(to_json(arguments))
        except ValidationError as error:
            problems = [
                f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
                for problem in error.errors()[:10]
            ]
            raise ToolError(f"Invalid arguments. {'; '.join(problems)}") from None
        values = {name.removeprefix("arg_"): value for name, value in vars(converted).items()}
        values |= dict.fromkeys(self._context_names, context)
        return [values.pop(name) for name in self._by_position], values
