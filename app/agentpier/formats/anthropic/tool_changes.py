"""The tools that a conversation adds and removes halfway, in blocks that only Anthropic reads."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from agentpier.core.messages import Block, Json, Message, Native, Opaque, fields_of
from agentpier.core.request import Tool
from agentpier.formats.anthropic import client_schema as schema
from agentpier.formats.anthropic.blocks import changes_in, definition_in
from agentpier.formats.anthropic.client_tools import typed_tool
from agentpier.formats.anthropic.names import FORMAT
from agentpier.formats.codec import validate

_AT = "tool_addition.tool.definition"

Limit = Callable[[Tool], Tool | None]
"""Gives a tool with the `max_uses` that its search may have, or None to leave the tool out."""


def added_tools(messages: list[Message]) -> Iterator[Tool]:
    """Anthropic's own tools that these messages define, in their order."""
    for message in messages:
        for block in message.content:
            if type(block) is Opaque:
                yield from filter(None, map(_tool_in, changes_in(fields_of(block.native, FORMAT))))


def limit_added_tools(messages: list[Message], limit: Limit, left_out: set[str]) -> list[Message]:
    """`left_out` names the listed tools that are not sent. A block that named one is refused."""
    absent = set(left_out)

    def limited(change: Json) -> Json | None:
        match change:
            case {"tool": {"type": "tool_reference", "name": str(name)}} if name in absent:
                return None
        if (tool := _tool_in(change)) is None:
            return change
        if (kept := limit(tool)) is None:
            absent.add(tool.name)
            return None
        if kept.search is None:
            return change
        definition = change["tool"]["definition"] | {"max_uses": kept.search.max_uses}
        return change | {"tool": change["tool"] | {"definition": definition}}

    def with_limits(block: Block) -> Block:
        if type(block) is not Opaque or not (fields := fields_of(block.native, FORMAT)):
            return block
        own, *inner = map(limited, changes_in(fields))
        if own and inner:
            own = own | {"tool_changes": list(filter(None, inner))}
        return replace(block, native=Native(FORMAT, own) if own else None)

    return [
        replace(message, content=list(map(with_limits, message.content)))
        if Opaque in map(type, message.content)
        else message
        for message in messages
    ]


def _tool_in(change: Json) -> Tool | None:
    raw = definition_in(change)
    if raw.get("type") in (None, "custom"):
        return None
    return typed_tool(validate(raw, schema.MessagesTool, _AT), raw, _AT)
