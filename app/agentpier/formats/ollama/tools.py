"""Tools, `tool_choice` and `response_format`.

Ollama ignores `tool_choice`, and its `format` leaves a model no way to write a call. So where a
call is demanded, or must stay possible beside a JSON answer, `format` describes the call as well,
and the decoder turns that JSON back into a call.
"""

from collections.abc import Collection

import msgspec
from msgspec import Struct

from agentpier.core.memo import remembered
from agentpier.core.messages import Json
from agentpier.core.request import ForcedTool, Request, Tool
from agentpier.formats.codec import present
from agentpier.formats.ollama.schemas import PromptSchemas, for_grammar

_NO_ARGUMENTS: Json = {"type": "object", "properties": {}}


class WrittenCall(Struct, forbid_unknown_fields=True):
    name: str
    arguments: Json


def offered(request: Request) -> list[Tool]:
    choice = request.tool_choice
    if isinstance(choice, ForcedTool):
        return [tool for tool in request.tools if tool.name == choice.name]
    return [] if choice == "none" else request.tools


def demands_call(request: Request) -> bool:
    return bool(request.tools) and request.tool_choice not in (None, "auto", "none")


def encode_tools(tools: list[Tool]) -> list[Json]:
    schemas, entries = PromptSchemas(), []
    for tool in tools:
        parameters = schemas.write_out(tool.parameters or _NO_ARGUMENTS)
        function = present(name=tool.name, description=tool.description, parameters=parameters)
        entries.append({"type": "function", "function": function})
    return entries


def encode_format(request: Request, dropped: set[str]) -> Json | str | None:
    is_demanded = demands_call(request)
    answer = None if is_demanded else request.response_format
    if answer is None and not is_demanded:
        return None
    calls = remembered(request.memo, _call_schemas, offered(request))
    if answer is None:
        return {"anyOf": calls}
    if answer.schema is None and not calls:
        return "json"
    left_out: set[str] = set()
    at = f"#/anyOf/{len(calls)}" if calls else "#"
    schema: Json = for_grammar(answer.schema or {"type": "object"}, at, left_out)
    dropped.update(f"response_format.{keyword}" for keyword in left_out)
    return {"anyOf": [*calls, schema]} if calls else schema


def read_call(text: str, names: Collection[str]) -> WrittenCall | None:
    """The call that a whole answer under `encode_format` stands for, if it is one."""
    try:
        call = msgspec.json.decode(text, type=WrittenCall)
    except (msgspec.DecodeError, RecursionError):
        return None
    return call if call.name in names else None


def _call_schemas(tools: list[Tool]) -> list[Json]:
    return [_call_schema(tool, f"#/anyOf/{n}") for n, tool in enumerate(tools)]


def _call_schema(tool: Tool, at: str) -> Json:
    arguments = for_grammar(tool.parameters or _NO_ARGUMENTS, f"{at}/properties/arguments", set())
    return {
        "type": "object",
        "properties": {"name": {"const": tool.name}, "arguments": arguments},
        "required": ["name", "arguments"],
        "additionalProperties": False,
    }
