"""A Python function's parameters, as a JSON Schema for the model and as a converter."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from inspect import Parameter
from typing import Annotated, Any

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


class _LeanSchema(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # A title repeats the name, and costs tokens in every request.


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        import docstring_parser

        self._signature = inspect.signature(function, eval_str=True)
        source = function.func if isinstance(function, partial) else function
        self._context_names: list[str] = []
        fields: dict[str, Any] = {}
        for name, parameter in self._signature.parameters.items():
            if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
                raise TypeError(f"`{parameter}` has no schema; name each parameter")
            if isinstance(function, partial) and name in function.keywords:
                continue  # What the author bound, such as a key, is not the model's to see.
            hint = Any if parameter.annotation is Parameter.empty else parameter.annotation
            if hint in (ToolContext, ToolContext | None):
                self._context_names.append(name)
                continue
            default = ... if parameter.default is Parameter.empty else parameter.default
            # The prefix lets a parameter be called `schema`, `_id` or `model_config`.
            fields[f"arg_{name}"] = (Annotated[hint, Field(alias=name)], default)
        self._model = create_model(
            "Arguments",
            __config__=ConfigDict(extra="forbid"),
            __module__=source.__module__,
            **fields,
        )

        docstring = inspect.getdoc(source) or ""
        # The parser's own description ends at the first section, losing any advice after it.
        self.description = _PARAMETERS.sub("", f"{docstring}\n").strip() or None
        self.schema: Json = self._model.model_json_schema(schema_generator=_LeanSchema)
        del self.schema["title"]
        for entry in docstring_parser.parse(docstring).params:
            if entry.description and entry.arg_name in self.schema["properties"]:
                described = self.schema["properties"][entry.arg_name]
                described.setdefault("description", " ".join(entry.description.split()))

    def bind(self, arguments: Json, context: ToolContext) -> inspect.BoundArguments:
        """The model's arguments as the annotated types, with the context where it is asked for."""
        try:
            # As JSON, so that even a strict model takes a date from a string.
            converted = self._model.model_validate_json(to_json(arguments))
        except ValidationError as error:
            problems = [
                f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
                for problem in error.errors()[:10]
            ]
            raise ToolError(f"Invalid arguments. {'; '.join(problems)}") from None
        bound = self._signature.bind_partial()
        bound.arguments.update({name.removeprefix("arg_"): value for name, value in converted})
        bound.arguments.update(dict.fromkeys(self._context_names, context))
        return bound
