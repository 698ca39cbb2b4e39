"""Two tools through which a model lists and reads a server's resources."""

import anyio
import msgspec
from mcp import Client, types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from agentpier.core.annotations import Annotations
from agentpier.core.messages import Image, Json, Text
from agentpier.core.request import Tool
from agentpier.tools.mcp.content import block_of_resource

_PROBE_SECONDS = 5.0
_LIST, _READ = "list_resources", "read_resource"
_SHOWN = {"uri", "uri_template", "name", "title", "description", "mime_type", "size"}


def resource_tools(server: str) -> list[Tool]:
    cursor = {"type": "string", "description": "The `next_cursor` of the page before."}
    uri = {
        "type": "string",
        "description": "A resource's URI, or a template with its parts filled.",
    }
    return [
        Tool(
            _LIST,
            f"List the resources, such as documents, that the server `{server}` offers.",
            {"type": "object", "properties": {"cursor": cursor}},
            annotations=Annotations("List resources", read_only=True),
        ),
        Tool(
            _READ,
            f"Read a resource of the server `{server}`.",
            {"type": "object", "properties": {"uri": uri}, "required": ["uri"]},
            annotations=Annotations("Read a resource", read_only=True),
        ),
    ]


async def has_resources(client: Client) -> bool:
    """Servers on some SDKs all claim to, and idle tools would cost every prompt tokens."""
    if client.server_capabilities.resources is None:
        return False
    try:
        with anyio.fail_after(_PROBE_SECONDS):
            return bool(await _page(client, None))
    except (TimeoutError, OAuthError):
        return True  # It may well have some. A call will say what is in the way.
    except (MCPError, ValidationError):
        return False


async def use_resources(client: Client, tool: str, arguments: Json) -> list[Text | Image]:
    if tool == _LIST:
        return [Text(msgspec.json.encode(await _page(client, arguments.get("cursor"))).decode())]
    result = await client.read_resource(arguments["uri"])
    return [block_of_resource(each) for each in result.contents] or [Text("It is empty.")]


async def _page(client: Client, cursor: str | None) -> Json:
    try:
        page = await client.list_resources(cursor=cursor or None)
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:
            raise
        page = types.ListResourcesResult(resources=[])
    found = {
        "next_cursor": page.next_cursor,  # First, because a long result is cut at its end.
        "templates": None if cursor else await _templates(client),
        "resources": [_described(each) for each in page.resources],
    }
    return {name: value for name, value in found.items() if value}


async def _templates(client: Client) -> list[Json]:
    try:
        page = await client.list_resource_templates()
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:
            raise
        return []
    return [_described(each) for each in page.resource_templates]


def _described(entry: types.Resource | types.ResourceTemplate) -> Json:
    return entry.model_dump(mode="json", include=_SHOWN, exclude_none=True, by_alias=False)
