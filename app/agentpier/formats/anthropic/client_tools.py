"""Reads the tools that a Messages client sends."""

from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import Json
from agentpier.core.request import Tool, WebSearch
from agentpier.formats.anthropic import client_schema as schema
from agentpier.formats.anthropic.blocks import NO_WIRE, is_barred, unknown, whole
from agentpier.formats.anthropic.names import FORMAT
from agentpier.formats.codec import set_fields, validate

_KNOWN = frozenset({"name", "description", "input_schema", "cache_control"})
_TEXT: Json = {"type": "string"}
_LINES: Json = {
    "type": "array",
    "items": {"type": "integer"},
    "description": "First and last line.",
}
_EDITING = {
    "path": _TEXT,
    "view_range": _LINES,
    "file_text": _TEXT,
    "old_str": _TEXT,
    "new_str": _TEXT,
    "insert_line": {"type": "integer", "description": "The line to insert after, or 0."},
    "insert_text": _TEXT,
}
_EDITS = (
    "`view` shows the file or folder at `path`. `create` writes `file_text` there. `str_replace` "
    "replaces `old_str`, which must occur exactly once, with `new_str`. `insert` adds "
    "`insert_text` after `insert_line`."
)


def _commands(*more: str, **properties: Json) -> Json:
    command = {"type": "string", "enum": ["view", "create", "str_replace", "insert", *more]}
    properties = {"command": command, **_EDITING, **properties}
    return {"type": "object", "properties": properties, "required": ["command"]}


# The client runs these, and Claude knows them by heart. Any other model must be told.
_AS_FUNCTIONS: dict[str, tuple[str, Json]] = {
    "bash": (
        "Runs `command` in a bash session that keeps its state. `restart` starts a new session.",
        {"type": "object", "properties": {"command": _TEXT, "restart": {"type": "boolean"}}},
    ),
    "text_editor": (f"Views and edits text files. {_EDITS}", _commands()),
    "memory": (
        "Keeps notes between conversations, as files under /memories. View that folder before "
        f"you start a task. {_EDITS} `delete` removes `path`. `rename` moves `old_path` to "
        "`new_path`.",
        _commands("delete", "rename", old_path=_TEXT, new_path=_TEXT),
    ),
}


def read_tools(tools: list[schema.MessagesTool], raws: list[Json], own: set[str]) -> list[Tool]:
    """`own` gains the names of the fields that only this format has."""
    read: list[Tool] = []
    for tool, raw in zip(tools, raws, strict=True):
        if tool.type not in (None, "custom"):
            read.append(typed_tool(tool, raw, f"tools[{len(read)}]"))
        elif tool.name is None or tool.input_schema is None:
            at = f"tools[{len(read)}]"
            raise InvalidRequest(f"`{at}` needs a `name` and an `input_schema`.", param=at)
        else:
            native = None if raw.keys() <= _KNOWN else unknown(raw, _KNOWN)
            parameters, cache = tool.input_schema, tool.cache_control
            read.append(Tool(tool.name, tool.description, parameters, tool.strict, cache, native))
        if (last := read[-1]).native and last.parameters is not None:
            fields = last.native.fields
            said = ("type", "name") if last.wire else ("type", "strict")
            own.update(f"tools.{name}" for name in fields if fields[name] and name not in said)
    return read


def typed_tool(tool: schema.MessagesTool, raw: Json, at: str) -> Tool:
    kind = str(tool.type)
    name, family = tool.name or kind, kind.rpartition("_")[0]
    if is_barred(raw):
        return Tool(name, wire=NO_WIRE)
    typed = Tool(name, cache=tool.cache_control, native=whole(raw), wire=FORMAT)
    if family == "web_search":
        search = validate(raw, schema.WebSearchTool, at)
        place = set_fields(search.user_location or {}, ("type",)) or None
        typed.search = WebSearch(
            search.allowed_domains, search.blocked_domains, place, search.max_uses
        )
    elif family in _AS_FUNCTIONS:
        typed.description, typed.parameters = _AS_FUNCTIONS[family]
    return typed
