"""Reads a server's list of tools."""

import itertools
import logging
from functools import lru_cache

import msgspec
from mcp import Client, types
from mcp.shared.exceptions import MCPError

from agentpier.core.annotations import MCP_HINTS, Annotations
from agentpier.core.messages import Json
from agentpier.core.request import Tool
from agentpier.formats.tools.rules import SchemaRules
from agentpier.formats.tools.schemas import Unusable, repair
from agentpier.tools.mcp.transport import MAX_MESSAGE_BYTES

logger = logging.getLogger(__name__)

_MAX_PAGES = 1000
_AS_WRITTEN = SchemaRules(plain_root=False)


async def list_tools(client: Client) -> list[Tool]:
    tools: dict[str, Tool] = {}
    cursor, size = None, 0
    for pages in itertools.count(1):
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND and not client.server_capabilities.tools:
                break  # It may have resources only.
            raise
        for listed in page.tools:
            if listed.execution and listed.execution.task_support == "required":
                continue  # It refuses a plain call, so a model would only waste a turn on it.
            tool = _tool_of(listed)
            tools.setdefault(tool.name, tool)
            size += len(msgspec.json.encode(tool))
        if not (cursor := page.next_cursor):
            break
        if pages == _MAX_PAGES or size > MAX_MESSAGE_BYTES:
            raise ValueError("its list of tools does not end")
    return list(tools.values())


def _tool_of(listed: types.Tool) -> Tool:
    hints = listed.annotations or types.ToolAnnotations()
    annotations = Annotations(
        title=listed.title or hints.title,
        read_only=hints.read_only_hint,
        destructive=hints.destructive_hint,
        idempotent=hints.idempotent_hint,
        open_world=hints.open_world_hint,
    )
    description = listed.description or listed.title
    return Tool(
        listed.name,
        description,
        listed.input_schema,
        annotations=annotations,
        output_schema=listed.output_schema,
    )


def mend_listing(result: Json) -> None:
    """It sees each result before the SDK does, since that refuses a list for one odd tool."""
    is_of_a_call = "content" in result  # Such a result may have any other field.
    if type(listed := result.get("tools")) is list and not is_of_a_call:
        result["tools"] = [tool for raw in listed if (tool := _mended(raw))]


def _mended(raw: object) -> Json | None:
    """Only the fields that the gateway reads are kept, so no other can be at fault."""
    if type(raw) is not dict or type(name := raw.get("name")) is not str:
        _warn("", "it has no name")
        return None
    schema = raw.get("inputSchema") or {}
    try:
        if type(schema) is not dict:
            raise Unusable("is not an object")
        if not _is_well_formed(schema):
            schema = repair(schema, _AS_WRITTEN).schema
    except Unusable as problem:
        _warn(name[:200], f"its schema {problem}")
        return None
    tool = {key: raw[key] for key in ("name", "title", "description") if type(raw.get(key)) is str}
    if (
        type(execution := raw.get("execution")) is dict
        and execution.get("taskSupport") == "required"
    ):
        tool["execution"] = {"taskSupport": "required"}
    if type(output := raw.get("outputSchema")) is dict and _is_well_formed(output):
        tool["outputSchema"] = output
    return tool | {"inputSchema": schema, "annotations": _annotations(raw.get("annotations"))}


def _annotations(raw: object) -> Json:
    """A hint that is not a boolean says nothing, so that `"false"` cannot be read as true."""
    kinds: dict[str, type] = {"title": str} | dict.fromkeys(MCP_HINTS.values(), bool)
    given = raw if type(raw) is dict else {}
    return {key: given[key] for key, kind in kinds.items() if type(given.get(key)) is kind}


def _is_well_formed(schema: Json) -> bool:
    """At its top, which is all that the protocol defines."""
    properties, required = schema.get("properties", {}), schema.get("required", [])
    return (
        schema.get("type") == "object"
        and type(schema.get("$schema", "")) is str
        and type(properties) is dict
        and all(type(each) in (dict, bool) for each in properties.values())
        and type(required) is list
        and all(type(name) is str for name in required)
    )


@lru_cache(maxsize=256)
def _warn(name: str, problem: str) -> None:
    """The cache keeps each new listing from saying it again."""
    logger.warning("The MCP tool %r is left out: %s.", name, problem)
