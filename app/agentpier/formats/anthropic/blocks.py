"""Reads the content that a Messages client sends, keeping what only Anthropic understands."""

from collections.abc import Iterable, Set

from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import (
    Block,
    File,
    Image,
    Json,
    Native,
    Opaque,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from agentpier.formats.anthropic import client_schema as schema
from agentpier.formats.anthropic.names import FORMAT
from agentpier.formats.codec import encode, required, set_fields, validate
from agentpier.formats.media import data_url
from agentpier.formats.options import names_remote

NO_WIRE = "none"
"""No provider has this format, so whatever is in it is left out and reported."""
_PLACES = {
    "tool_use": "assistant",
    "thinking": "assistant",
    "redacted_thinking": "assistant",
    "tool_result": "user",
}
_OF_TEXT = frozenset(schema.TextBlock.__struct_fields__)
_OF_CALL = frozenset(schema.ToolUseBlock.__struct_fields__)
_OF_RESULT = frozenset(schema.ToolResultBlock.__struct_fields__)
_TRANSLATED = frozenset({"type", "source", "title", "content", "tool_name"})


def read_content(content: str | list[Json] | None, role: str, at: str) -> list[Block]:
    """`content` is valid as a list of `schema.AnyBlock`, if it is a list."""
    if isinstance(content, str):
        return [Text(content)]
    return [_block(raw, role, f"{at}[{index}]") for index, raw in enumerate(content or ())]


def note_own_fields(blocks: Iterable[Block], own: set[str]) -> None:
    """Add the blocks' fields that no other format has. Whole blocks are reported elsewhere."""
    for block in blocks:
        if type(block) is ToolResult:
            note_own_fields(block.content, own)
        if block.native is None or type(block) is Opaque:
            continue
        if type(block) is Reasoning:
            own.add("messages.thinking")
        else:
            own.update(f"messages.{name}" for name in block.native.fields.keys() - _TRANSLATED)


def unknown(raw: Json, known: Set[str]) -> Native | None:
    fields = None if raw.keys() <= known else set_fields(raw, known)
    return Native(FORMAT, fields) if fields else None


def whole(raw: Json) -> Native | None:
    """The whole block as Anthropic's own, which is sent in place of our translation.

    Its cache marker is kept separately.
    """
    return unknown(raw, {"cache_control"})


def is_barred(tool: Json) -> bool:
    """Whether it names a server, a credential, or a model that the key was not checked for."""
    if (kind := tool.get("type")) in (None, "custom"):
        return False
    return "model" in tool or kind == "mcp_toolset" or names_remote(tool)


def changes_in(raw: Json) -> list[Json]:
    """A block and its `tool_changes`: a `compaction` can hold blocks such as `tool_addition`."""
    inner = raw.get("tool_changes")
    return [raw, *(each for each in inner if type(each) is dict)] if type(inner) is list else [raw]


def definition_in(change: Json) -> Json:
    """A `tool_addition` can hold any tool."""
    match change:
        case {"tool": {"definition": dict(tool)}}:
            return tool
    return {}


def _block(raw: Json, role: str, at: str) -> Block:
    kind = raw["type"]
    if _PLACES.get(kind, role) != role:
        raise InvalidRequest(
            f"`{at}` is a `{kind}` block, which belongs in a message from the {_PLACES[kind]}.",
            param=at,
        )
    block: Block
    match kind:
        case "text":
            text = validate(raw, schema.TextBlock, at)
            block = Text(text.text, native=unknown(raw, _OF_TEXT))
        case "tool_use":
            use = validate(raw, schema.ToolUseBlock, at)
            native = unknown(raw, _OF_CALL)
            block = ToolCall(use.id, use.name, encode(use.input).decode(), native=native)
        case "tool_result":
            block = _result(raw, at)
        case "thinking":
            # Reasoning that we relayed from another provider comes back without a signature.
            thought = validate(raw, schema.ThinkingBlock, at)
            native = unknown(raw, {"type", "thinking", "cache_control"})
            block = Reasoning(thought.thinking, native=native if thought.signature else None)
        case "redacted_thinking":
            block = Reasoning("", native=whole(raw))
        case "image" | "document":
            block = _media(validate(raw, schema.MediaBlock, at), whole(raw), at)
        case "search_result":
            found = validate(raw, schema.SearchResultBlock, at)
            lines = (found.title, found.source, *(passage.text for passage in found.content))
            block = Text("\n".join(lines), native=whole(raw))
        case "tool_reference":
            name = validate(raw, schema.ToolReferenceBlock, at).tool_name
            block = Text(f"Found the tool `{name}`, which you can now call.", native=whole(raw))
        case _ if any(is_barred(definition_in(change)) for change in changes_in(raw)):
            block = Opaque(native=Native(NO_WIRE, {"type": kind}))
        case _:
            block = Opaque(native=whole(raw))
    block.cache = raw.get("cache_control")
    return block


def _result(raw: Json, at: str) -> ToolResult:
    result = validate(raw, schema.ToolResultBlock, at)
    blocks = read_content(raw.get("content"), "tool", f"{at}.content")
    return ToolResult(
        result.tool_use_id,
        [block for block in blocks if isinstance(block, (Text, Image, File, Opaque))],
        bool(result.is_error),
        native=unknown(raw, _OF_RESULT),
    )


def _media(media: schema.MediaBlock, native: Native | None, at: str) -> Block:
    source = media.source
    if source.type == "text":
        return Text(source.data, native=native)
    if source.type not in ("base64", "url"):
        return Opaque(native=native)
    for name in ("url",) if source.type == "url" else ("media_type", "data"):
        required(getattr(source, name) or None, f"{at}.source.{name}")
    url = source.url or data_url(source.media_type, source.data)
    if media.type == "image":
        return Image(url, native=native)
    return File(url, media.title, native=native)
