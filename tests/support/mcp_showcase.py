"""A real MCP server with the tools that the conformance suite calls, and one of each odd result."""

import asyncio
import sys

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="  # noqa: E501
SHOWCASE = {"command": sys.executable, "args": [__file__]}

_IMAGE = {"type": "image", "mimeType": "image/png", "data": PNG}
_RESOURCE = {
    "type": "resource",
    "resource": {"uri": "test://note", "mimeType": "text/plain", "text": "A note."},
}
_TEXT = {"type": "text", "text": "This is a simple text response for testing."}
_ADDRESS = {"type": "object", "properties": {"street": {"type": "string"}}}

RESULTS = {
    "test_simple_text": {"content": [_TEXT]},
    "test_image_content": {"content": [_IMAGE]},
    "test_audio_content": {
        "content": [{"type": "audio", "mimeType": "audio/wav", "data": "UklGRiQAAABXQVZF"}]
    },
    "test_embedded_resource": {"content": [_RESOURCE]},
    "test_multiple_content_types": {"content": [_TEXT, _IMAGE, _RESOURCE]},
    "test_error_handling": {"content": [_TEXT, _IMAGE], "isError": True},
    "test_tool_with_progress": {"content": [_TEXT]},
    "test_reconnection": {"content": [_TEXT]},
    "json_schema_2020_12_tool": {"content": []},
    "weather": {
        "content": [
            {"type": "text", "text": "Mild.", "annotations": {"audience": ["user"]}},
            {"type": "resource_link", "name": "map", "uri": "test://map"},
        ],
        "structuredContent": {"degrees": 12, "wind": None},
        "_meta": {"example/station": 7},
    },
}
DEFINITIONS = {
    "json_schema_2020_12_tool": {
        "inputSchema": {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "$defs": {"address": _ADDRESS},
            "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
            "additionalProperties": False,
        }
    },
    "weather": {
        "title": "The weather",
        "inputSchema": {
            "type": "object",
            "properties": {"city": {"type": "string", "x-mcp-header": "City"}},
        },
        "outputSchema": {"type": "object", "required": ["degrees"]},
        "annotations": {"title": "The weather", "readOnlyHint": True, "openWorldHint": False},
    },
}


async def serve():
    from mcp import types
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server

    async def list_tools(context, params):
        plain = {"description": "For tests.", "inputSchema": {"type": "object"}}
        tools = [{"name": name, **plain, **DEFINITIONS.get(name, {})} for name in RESULTS]
        return types.ListToolsResult.model_validate({"tools": tools})

    async def call_tool(context, params):
        for done in (0, 50, 100) if params.name == "test_tool_with_progress" else ():
            await context.session.report_progress(done, 100)
            await asyncio.sleep(0.05)
        return types.CallToolResult.model_validate(RESULTS[params.name])

    server = Server("showcase", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(serve())
