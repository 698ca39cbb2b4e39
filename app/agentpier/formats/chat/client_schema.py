"""The body of `POST /v1/chat/completions`. Fields that are not listed pass through."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from agentpier.core.messages import Json
from agentpier.formats.limits import MAX_CHOICES

Name = Annotated[str, Meta(min_length=1, max_length=256)]
Count = Annotated[int, Meta(ge=1, le=2**31)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]


class ImageUrl(Struct):
    url: Annotated[str, Meta(min_length=1)]
    detail: str | None = None


class FileInput(Struct):
    file_data: str | None = None
    file_id: str | None = None
    filename: str | None = None


class ContentPart(Struct):
    """`type` is `text`, `image_url`, `file`, `refusal`, or one that the upstream knows."""

    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: ImageUrl | str | None = None
    file: FileInput | None = None
    cache_control: Json | None = None


class ChatFunctionCall(Struct):
    name: Name
    arguments: str | Json | None = None


class CustomCall(Struct):
    name: Name
    input: str = ""


class ChatToolCall(Struct):
    id: Annotated[str, Meta(min_length=1)]
    function: ChatFunctionCall | None = None
    custom: CustomCall | None = None
    extra_content: Json | None = None


class ChatMessage(Struct, gc=False):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[ContentPart] | None = None
    name: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[ChatToolCall] | None = None
    tool_call_id: str | None = None
    cache_control: Json | None = None


class Function(Struct):
    name: Name
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class Grammar(Struct):
    definition: str | None = None
    syntax: str | None = None


class CustomFormat(Grammar):
    grammar: Grammar | None = None


class CustomTool(Struct):
    name: Name | None = None
    description: str | None = None
    format: CustomFormat | None = None


class ChatTool(CustomTool):
    """A `function` or a `custom` tool. Their fields may also stand directly in the tool."""

    type: Name | None = None
    function: Function | None = None
    custom: CustomTool | None = None
    parameters: Json | None = None
    input_schema: Json | None = None
    strict: bool | None = None
    cache_control: Json | None = None


class FunctionName(Struct):
    name: Name


class ChatToolName(Struct, kw_only=True):
    function: FunctionName | None = None
    custom: FunctionName | None = None
    name: Name | None = None


class ToolSubset(Struct):
    mode: Literal["auto", "required"]
    tools: list[ChatToolName]


class ChosenTool(ChatToolName, kw_only=True):
    type: Literal["function", "custom", "allowed_tools", "tool", "auto", "any", "none"]
    allowed_tools: ToolSubset | None = None


class UserLocation(Struct):
    approximate: dict[str, str | None] = {}


class WebSearchOptions(Struct):
    search_context_size: str | None = None
    user_location: UserLocation | None = None


class JsonSchema(Struct):
    name: str = "response"
    description: str | None = None
    schema: Json = {}
    strict: bool | None = None


class ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None


class Tuning(Struct, kw_only=True):
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: int | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    stop: str | list[str] | None = None
    seed: int | None = None
    n: Annotated[int, Meta(ge=1, le=MAX_CHOICES)] | None = None
    logprobs: bool | None = None
    top_logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    logit_bias: dict[str, Any] | None = None
    reasoning_effort: Annotated[str, Meta(max_length=32)] | None = None
    verbosity: str | None = None
    parallel_tool_calls: bool | None = None
    user: Annotated[str, Meta(max_length=512)] | None = None


class StreamedTuning(Tuning, kw_only=True):
    stream_options: StreamOptions | None = None


class ChatRequest(StreamedTuning, kw_only=True):
    """Fields that are not listed here pass through to upstreams on the OpenAI wire."""

    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    model: Annotated[str, Meta(max_length=256)] | None = None
    stream: bool | None = None
    tools: list[ChatTool] | None = None
    tool_choice: Literal["auto", "none", "required"] | ChosenTool | None = None
    web_search_options: WebSearchOptions | None = None
    response_format: ResponseFormat | None = None
