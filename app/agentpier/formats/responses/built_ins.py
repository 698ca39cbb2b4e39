"""OpenAI's own tools that the client runs. To every other model, each is a plain function."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import Json, fields_of
from agentpier.core.request import Tool
from agentpier.formats.codec import read_object
from agentpier.formats.responses import FORMAT

_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_COUNT = {"type": "integer"}


class BuiltIn(Struct, frozen=True):
    name: str
    """The tool's type, and the function's name."""
    description: str
    parameters: Json
    field: str
    """The field of a call that holds the function's arguments."""
    result_type: str
    implied: Json = {}
    """What clients require of those arguments, and a model need not write."""
    marks: Json = {}
    """Further fields of each call."""


def _object(*required: str, **properties: object) -> Json:
    return {"type": "object", "properties": properties, "required": list(required)}


_ALL = (
    BuiltIn(
        "local_shell",
        "Run one command on the user's machine. `command` is the program and its arguments.",
        _object("command", command=_TEXTS, working_directory=_TEXT, timeout_ms=_COUNT),
        "action",
        "local_shell_call_output",
        implied={"type": "exec", "env": {}},
    ),
    BuiltIn(
        "shell",
        "Run shell commands on the user's machine, one after the other.",
        _object("commands", commands=_TEXTS, timeout_ms=_COUNT, max_output_length=_COUNT),
        "action",
        "shell_call_output",
    ),
    BuiltIn(
        "apply_patch",
        "Create, update or delete one file. To create it, `diff` is its lines, each after a `+`. "
        "To update it, `diff` is hunks that each begin with a line `@@`, followed by unchanged "
        "lines after a space, removed lines after a `-` and added lines after a `+`.",
        _object(
            "type",
            "path",
            type=_TEXT | {"enum": ["create_file", "update_file", "delete_file"]},
            path=_TEXT,
            diff=_TEXT,
        ),
        "operation",
        "apply_patch_call_output",
    ),
    BuiltIn(
        "tool_search",
        "Search for further tools. Those that are found can then be called.",
        _object("query", query=_TEXT),
        "arguments",
        "tool_search_output",
        marks={"execution": "client"},
    ),
)
BY_TOOL = {built_in.name: built_in for built_in in _ALL}
BY_CALL = {f"{built_in.name}_call": built_in for built_in in _ALL}
RESULT_TYPES = frozenset(built_in.result_type for built_in in _ALL)


def is_run_by_client(tool_or_call: Json) -> bool:
    """The provider can also run a search for tools, or a shell in a container."""
    if tool_or_call["type"].startswith("tool_search"):
        return tool_or_call.get("execution") == "client"
    place = tool_or_call.get("environment")
    return not isinstance(place, dict) or place.get("type") == "local"


def offered_in(tools: Iterable[Tool]) -> dict[str, BuiltIn]:
    return {
        tool.name: BY_TOOL[tool.name]
        for tool in tools
        if tool.native and not tool.wire and fields_of(tool.native, FORMAT).get("type") in BY_TOOL
    }


def arguments_in(call: Json) -> str:
    return msgspec.json.encode(call.get(BY_CALL[call["type"]].field) or {}).decode()


def as_call(built_in: BuiltIn, arguments: str) -> Json:
    """The fields of the item for a call of the function."""
    try:
        given: Any = read_object(arguments.encode())
    except InvalidRequest:
        given = {}
    # A client cannot even read an item that lacks one of these, but can refuse an empty one.
    required, properties = built_in.parameters["required"], built_in.parameters["properties"]
    empty = {name: [] if properties[name] is _TEXTS else "" for name in required}
    defaults = {} if built_in.field == "arguments" else empty | built_in.implied
    return {"type": f"{built_in.name}_call", built_in.field: defaults | given, **built_in.marks}
