"""What an MCP client gets in place of a long list: one tool that finds, and one that calls.

A client lets its model call only what is listed, and a list that grew with each search would have
to be kept for every session. So what is found is called through a tool that is always there.
"""

from contextlib import suppress

from msgspec.structs import replace

from agentpier.core.annotations import Annotations
from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import Image, Json, Text
from agentpier.core.request import Tool
from agentpier.formats.codec import encode, read_object
from agentpier.formats.mcp.tools import definition
from agentpier.runs.server_tools import ServerTools
from agentpier.runs.side_runs import meaning_for
from agentpier.tools.loop_tools import LoopCall, LoopTool
from agentpier.tools.search.catalog import Catalog, catalog_of
from agentpier.tools.search.tool import SearchTools
from agentpier.tools.toolset import ToolError

_MAX_TOOLS = 100
"""Editors pass at most 128 to a model, and have some of their own."""
_MAX_TOKENS = 12_800
"""This is a tenth of the usual window, as in a chat, since we cannot know the client's model."""

_CALL_TOOL = Tool(
    "call_tool",
    "Call a tool that a search has found.",
    {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "The tool's name."},
            "arguments": {
                "type": "object",
                "description": "They must fit the tool's `inputSchema`.",
                "additionalProperties": True,
            },
        },
        "required": ["name"],
    },
)


def is_many(catalog: Catalog, setting: str) -> bool:
    is_long = len(catalog.hidden) > _MAX_TOOLS or catalog.tokens > _MAX_TOKENS
    return bool(catalog.hidden) and (setting == "on" or (setting == "auto" and is_long))


class CallFound(LoopTool):
    """A call that it can `unwrap` never gets here: it goes to the executor as that tool's own."""

    def unwrap(self, arguments: Json) -> tuple[str, Json] | None:
        name, inner = arguments.get("name"), arguments.get("arguments") or {}
        if isinstance(inner, str):  # Models often write an object that has no schema as text.
            with suppress(InvalidRequest):
                inner = read_object(inner.encode())
        return (name, inner) if isinstance(name, str) and isinstance(inner, dict) else None

    async def call(self, call: LoopCall) -> list[Text | Image]:
        raise ToolError(f"There is no tool named `{call.arguments['name'][:200]}`. Search for one.")


class FindDefinitions(SearchTools):
    async def call(self, call: LoopCall) -> list[Text | Image]:
        names = await self.find(call.arguments["query"], call.executor.run.dropped)
        found = [definition(replace(self.catalog.items[name].tool, name=name)) for name in names]
        return [Text(encode({"tools": found}).decode())]


def add_search(tools: ServerTools) -> CallFound:
    caller = CallFound(_CALL_TOOL)
    search = FindDefinitions(catalog_of(tools.listed), tools.is_denied, meaning_for(tools.job))
    tools.loop_tools.add(search)
    tools.loop_tools.add(caller)
    about = f"{search.tool.description}\nCall what you find with `{caller.tool.name}`."
    search.tool = replace(search.tool, description=about, annotations=Annotations(read_only=True))
    return caller
