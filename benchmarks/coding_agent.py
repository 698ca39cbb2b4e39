"""A coding agent's usual request, shaped as Codex and Claude Code send it: 300 KB, 40 tools."""

import msgspec

from benchmarks.script import Script
from benchmarks.work import CHAT, MESSAGES, RESPONSES, Dialect, Json, asking, prose

_TOOLS = 40
_IN_NAMESPACE = 10
_ROUNDS = 40
_INSTRUCTIONS = prose(15_000)
_TASK = "Make the failing test pass."
_REMARK = prose(200)
_RESULT = prose(5_000)
_CACHED = {"cache_control": {"type": "ephemeral"}}


def requests(script: Script) -> list[tuple[Dialect, Json]]:
    """Plain chat of the same size, with no tools, and then the agent's request in two dialects."""
    [question] = asking(script)
    turns = [{"role": role, "content": prose(9_750)} for role in ("user", "assistant") * 15]
    return [
        (CHAT, CHAT.body([*turns, question])),
        (RESPONSES, _codex(question["content"])),
        (MESSAGES, _claude_code(question["content"])),
    ]


def _codex(question: str) -> Json:
    def message(role: str, text: str) -> Json:
        kind = "output_text" if role == "assistant" else "input_text"
        return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}

    tools = [{"type": "function", "strict": False, **tool} for tool in _tools("parameters")]
    namespace = {"type": "namespace", "name": "mcp__notes", "description": "Notes."}
    items = [message("developer", _REMARK), message("user", _TASK)]
    for number in range(_ROUNDS):
        link = {"call_id": f"call_{number}"}
        call = {"name": "tool_0", "arguments": msgspec.json.encode(_arguments(number)).decode()}
        items += [
            message("assistant", _REMARK) | {"id": f"msg_{number}"},
            {"type": "function_call", "id": f"fc_{number}", **call, **link},
            {"type": "function_call_output", "id": f"fco_{number}", "output": _RESULT, **link},
        ]
    return RESPONSES.body([*items, message("user", question)]) | {
        "instructions": _INSTRUCTIONS,
        "tools": [*tools[:-_IN_NAMESPACE], namespace | {"tools": tools[-_IN_NAMESPACE:]}],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "session",
    }


def _claude_code(question: str) -> Json:
    def text(words: str) -> Json:
        return {"type": "text", "text": words}

    turns: list[Json] = [
        {"role": "user", "content": [text(_TASK)]},
        {"role": "system", "content": _REMARK},
    ]
    for number in range(_ROUNDS):
        id = f"toolu_{number}"
        call = {"type": "tool_use", "id": id, "name": "tool_0", "input": _arguments(number)}
        result = {"type": "tool_result", "tool_use_id": id, "content": _RESULT}
        turns += [
            {"role": "assistant", "content": [text(_REMARK), call]},
            {"role": "user", "content": [result]},
        ]
    turns[-1]["content"].append(text(question) | _CACHED)
    stamp = "x-anthropic-billing-header: cc_version=2.1.358; cc_entrypoint=cli;"
    return MESSAGES.body(turns) | {
        "system": [text(stamp), text(_INSTRUCTIONS) | _CACHED],
        "tools": _tools("input_schema"),
        "metadata": {"user_id": "session"},
    }


def _tools(schema_field: str) -> list[Json]:
    about = {"description": prose(80)}
    properties = {
        "path": {"type": "string", **about},
        "limit": {"type": "integer", "minimum": 1, **about},
        "mode": {"type": "string", "enum": ["content", "names", "count"], **about},
        "globs": {"type": "array", "items": {"type": "string"}, **about},
    }
    schema = {"type": "object", "required": ["path"], "additionalProperties": False}
    return [
        {
            "name": f"tool_{number}",
            "description": prose(800),
            schema_field: schema | {"properties": properties, "title": f"Arguments {number}"},
        }
        for number in range(_TOOLS)
    ]


def _arguments(number: int) -> Json:
    return {"path": f"src/harbour/module_{number}.py", "limit": 200}
