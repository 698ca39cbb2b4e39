"""Mends a server's list of tools before the SDK reads it, since it refuses all for one odd tool."""

import logging
from functools import lru_cache
from typing import Any

from mcp.client import MCPMessage, SendNext

from agentpier.core.annotations import MCP_HINTS
from agentpier.core.messages import Json
from agentpier.formats.tools.rules import SchemaRules
from agentpier.formats.tools.schemas import Unusable, repair

logger = logging.getLogger(__name__)

_AS_WRITTEN = SchemaRules(plain_root=False)


async def mend_listing(message: MCPMessage[Any], call_next: SendNext) -> Json:
    result = await call_next(message)
    if message.method == "tools/list" and type(listed := result.get("tools")) is list:
        return result | {"tools": [tool for raw in listed if (tool := _mended(raw))]}
    return result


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
