"""Tools and their results, as an MCP client gets them."""

from collections.abc import Iterable

from agentpier.core.annotations import MCP_HINTS
from agentpier.core.messages import Block, Image, Json, Text
from agentpier.core.request import Tool
from agentpier.formats.codec import present, set_fields
from agentpier.formats.media import image_url, split_data_url

_SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}
"""The first version that has each of the later kinds of content."""
_ANY_STRUCTURE_SINCE = "2026-07-28"


def definition(tool: Tool) -> Json:
    notes = tool.annotations
    hints = {name: getattr(notes, field) for field, name in MCP_HINTS.items()}
    return present(
        name=tool.name,
        title=notes.title,
        description=tool.description or "",
        inputSchema=tool.parameters or {"type": "object"},
        outputSchema=tool.output_schema,
        annotations=set_fields({"title": notes.title, **hints}) or None,
    )


def content_of(blocks: Iterable[Block], version: str) -> list[Json]:
    content = []
    for block in blocks:
        if isinstance(block, Text):
            content.append({"type": "text", "text": block.text})
        elif isinstance(block, Image):
            content.append(for_version(_image(block.url), version))
    return content


def for_version(item: Json, version: str) -> Json:
    """A client refuses a whole result over one item of a kind that its version lacks."""
    if version >= _SINCE.get(item["type"], ""):
        return item
    if "uri" in item:
        return {"type": "text", "text": f"[{item['name']}]({item['uri']})"}
    return {"type": "text", "text": f"[Audio left out: MCP {version} cannot carry it.]"}


def structure_for(value: object, version: str) -> Json:
    """The `structuredContent` field, if the version can carry this value in it."""
    fits = type(value) is dict or (value is not None and version >= _ANY_STRUCTURE_SINCE)
    return {"structuredContent": value} if fits else {}


def _image(url: str) -> Json:
    if inline := split_data_url(image_url(url)):
        return {"type": "image", "mimeType": inline[0], "data": inline[1]}
    return {"type": "resource_link", "name": "image", "uri": url}
