"""A tool's result, as the blocks that a model can read."""

import base64
from typing import Any

import msgspec
from mcp import types

from agentpier.core.messages import Image, Text, text_of
from agentpier.formats.media import data_url
from agentpier.tools.toolset import ToolError

_VIEWABLE = {"image/png", "image/jpeg", "image/gif", "image/webp"}
"""Providers refuse the whole request over an image of another type."""


def blocks_of(result: types.CallToolResult) -> list[Text | Image]:
    """Raises `ToolError` for a result that is marked as a failure."""
    blocks = [_block(item) for item in result.content]
    structured = result.structured_content
    if structured is not None and not _is_repeated(structured, result.content):
        blocks.append(Text(msgspec.json.encode(structured).decode()))
    if result.is_error:
        raise ToolError(text_of(blocks) or "The tool failed and gave no reason.")
    return blocks


def _block(item: types.ContentBlock) -> Text | Image:
    match item:
        case types.TextContent():
            return Text(item.text)
        case types.ImageContent() | types.AudioContent():
            return _binary(item.type, item.mime_type, item.data)
        case types.ResourceLink():
            description = f": {item.description}" if item.description else ""
            return Text(f"[{item.title or item.name}]({item.uri}){description}")
    return block_of_resource(item.resource)


def block_of_resource(
    resource: types.TextResourceContents | types.BlobResourceContents,
) -> Text | Image:
    if isinstance(resource, types.TextResourceContents):
        return Text(f"Resource {resource.uri}:\n{resource.text}")
    return _binary(f"resource {resource.uri}", resource.mime_type, resource.blob)


def _binary(what: str, media_type: str | None, encoded: str) -> Text | Image:
    media_type = (media_type or "unknown type").partition(";")[0].strip().lower()
    if media_type == "image/jpg":
        media_type = "image/jpeg"
    encoded = "".join(encoded.split())  # Some encoders wrap their lines.
    try:
        data = base64.b64decode(encoded, validate=True)
    except ValueError:
        return Text(f"[{what} left out: not valid base64]")
    if data and media_type in _VIEWABLE:
        return Image(data_url(media_type, encoded))
    if media_type.startswith("text/"):
        return Text(data.decode(errors="replace"))
    return Text(f"[{what} left out: {media_type}, {len(data)} bytes]")


def _is_repeated(structured: Any, content: list[types.ContentBlock]) -> bool:
    """Servers are asked to send structured content as text too. The model needs it once."""
    texts = [item.text for item in content if isinstance(item, types.TextContent)]
    if texts and isinstance(structured, dict) and len(structured) == 1:
        # The SDKs wrap a result that is not an object, and send a list as one block an item.
        [value] = structured.values()
        items = value if isinstance(value, list) and len(value) == len(texts) else [value]
        if len(items) == len(texts) and all(map(_says, texts, items)):
            return True
    return any(_says(text, structured) for text in texts)


def _says(text: str, value: Any) -> bool:
    try:
        return bool(text == value or msgspec.json.decode(text) == value)
    except (msgspec.DecodeError, RecursionError):
        return False
