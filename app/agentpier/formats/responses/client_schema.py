"""The body of `POST /v1/responses`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from agentpier.core.messages import Json
from agentpier.formats.chat.client_schema import Count, Name


class InputPart(Struct):
    """`type` is `input_text`, `input_image`, `input_file`, `output_text` or `refusal`."""

    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    detail: str | None = None
    file_data: str | None = None
    file_url: str | None = None
    file_id: str | None = None
    filename: str | None = None
    cache_control: Json | None = None


class InputItem(Struct):
    """A message, reasoning, or the call or output of a function or a custom tool."""

    type: str | None = None
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[Json] | None = None
    phase: Annotated[str, Meta(max_length=64)] | None = None
    call_id: Annotated[str, Meta(min_length=1)] | None = None
    name: Name | None = None
    namespace: Name | None = None
    arguments: str | None = None
    input: str | None = None
    output: str | list[Json] | None = None
    summary: list[InputPart] | None = None
    encrypted_content: str | None = None


class InputFormat(Struct):
    definition: str | None = None
    syntax: str | None = None


class ResponsesTool(Struct):
    """`type` is `function` or `custom`."""

    type: str
    name: Name
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: InputFormat | None = None
    cache_control: Json | None = None


class ToolGroup(Struct):
    name: Name
    tools: list[Json]
    description: str | None = None


class SearchFilters(Struct):
    allowed_domains: list[str] | None = None
    blocked_domains: list[str] | None = None


class SearchTool(Struct):
    filters: SearchFilters | None = None
    user_location: dict[str, str | None] | None = None
    search_context_size: str | None = None
    external_web_access: bool | None = None


class ToolName(Struct):
    type: Name
    name: Name | None = None
    namespace: Name | None = None


class ChosenTools(ToolName):
    """`type` is that of a tool, or `allowed_tools`, with `mode` and `tools`."""

    mode: Literal["auto", "none", "required"] = "auto"
    tools: list[ToolName] = []


class TextFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    name: str = "response"
    description: str | None = None
    schema: Json | None = None
    strict: bool | None = None


class TextOptions(Struct):
    format: TextFormat | None = None
    verbosity: Literal["low", "medium", "high"] | None = None


class ReasoningOptions(Struct):
    effort: Annotated[str, Meta(max_length=32)] | None = None
    summary: Literal["auto", "concise", "detailed"] | None = None


class ResponsesRequest(Struct, kw_only=True):
    """Fields that are not listed here pass through to upstreams on the Responses wire."""

    model: Annotated[str, Meta(max_length=256)] | None = None
    input: str | list[Json] | None = None
    instructions: str | None = None
    previous_response_id: Name | None = None
    store: bool | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    tools: list[Json] | None = None
    tool_choice: Literal["auto", "none", "required"] | ChosenTools | None = None
    parallel_tool_calls: bool | None = None
    text: TextOptions | None = None
    reasoning: ReasoningOptions | None = None
    include: list[str] | None = None
    max_output_tokens: Count | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    presence_penalty: Annotated[float, Meta(ge=-2, le=2)] | None = None
    frequency_penalty: Annotated[float, Meta(ge=-2, le=2)] | None = None
    top_logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None
    truncation: Literal["auto", "disabled"] | None = None
    metadata: dict[str, str] | None = None
    user: Annotated[str, Meta(max_length=512)] | None = None
    background: bool | None = None
