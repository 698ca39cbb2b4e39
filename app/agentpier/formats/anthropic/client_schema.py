"""The body of `POST /v1/messages`. Fields and blocks that are not listed pass through."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from agentpier.core.messages import Json

MAX_NAME = 256
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]
Fraction = Annotated[float, Meta(ge=0, le=1)]


class AnyBlock(Struct):
    """Each known `type` is then checked against its own shape."""

    type: str
    cache_control: Json | None = None


class TextBlock(AnyBlock, kw_only=True):
    text: str


class ThinkingBlock(AnyBlock, kw_only=True):
    thinking: str
    signature: str | None = None


class MediaSource(Struct):
    type: str
    media_type: str = ""
    data: str = ""
    url: str = ""


class MediaBlock(AnyBlock, kw_only=True):
    source: MediaSource
    title: str | None = None


class Passage(Struct):
    text: str = ""


class SearchResultBlock(AnyBlock, kw_only=True):
    source: str
    title: str
    content: list[Passage]


class ToolReferenceBlock(AnyBlock, kw_only=True):
    tool_name: Name


class ToolUseBlock(AnyBlock, kw_only=True):
    id: Annotated[str, Meta(min_length=1)]
    name: Name
    input: Json


class ToolResultBlock(AnyBlock, kw_only=True):
    tool_use_id: Annotated[str, Meta(min_length=1)]
    content: str | list[AnyBlock] | None = None
    is_error: bool | None = None


class MessagesTurn(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[AnyBlock] | None = None


class MessagesTool(Struct):
    """Without a `type`, or with `custom`, it is the client's own. Others are Anthropic's."""

    type: str | None = None
    name: Name | None = None
    description: str | None = None
    input_schema: Json | None = None
    strict: bool | None = None
    cache_control: Json | None = None


class WebSearchTool(Struct):
    allowed_domains: list[str] | None = None
    blocked_domains: list[str] | None = None
    user_location: dict[str, str | None] | None = None
    max_uses: Annotated[int, Meta(ge=1, le=2**31)] | None = None


class ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: Name | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(Struct):
    type: str
    budget_tokens: int = 0
    block_binding: Json | None = None


class OutputFormat(Struct):
    type: Literal["json_schema"]
    schema: Json


class OutputConfig(Struct):
    effort: Annotated[str, Meta(max_length=32)] | None = None
    format: OutputFormat | None = None


class Metadata(Struct):
    user_id: Annotated[str, Meta(max_length=512)] | None = None


class MessagesRequest(Struct, kw_only=True):
    """Fields that are not listed here pass through to upstreams on the Anthropic wire."""

    messages: Annotated[list[MessagesTurn], Meta(min_length=1)]
    model: Annotated[str, Meta(max_length=256)] | None = None
    max_tokens: Annotated[int, Meta(ge=0, le=2**31)] | None = None
    system: str | list[TextBlock] | None = None
    stream: bool | None = None
    temperature: Fraction | None = None
    top_p: Fraction | None = None
    top_k: int | None = None
    stop_sequences: list[str] | None = None
    tools: list[MessagesTool] | None = None
    tool_choice: ToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: OutputFormat | None = None
    """The spelling of `output_config.format` while it was a beta."""
    metadata: Metadata | None = None
