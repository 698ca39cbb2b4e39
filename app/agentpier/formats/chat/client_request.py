"""Reads what a chat-completions client sends."""

from collections.abc import Mapping

from agentpier.core.errors import Unsupported
from agentpier.core.messages import (
    Block,
    File,
    Image,
    Json,
    Message,
    Native,
    Opaque,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
)
from agentpier.core.request import PARAMS, ForcedTool, JsonFormat, Request, Tool, ToolChoice
from agentpier.formats.chat import client_schema as schema
from agentpier.formats.chat.client_answer import ChatEncoder
from agentpier.formats.chat.quirks import FORMAT
from agentpier.formats.codec import encode, required, set_fields, validate

_REQUEST_FIELDS = frozenset(schema.ChatRequest.__struct_fields__)
# SDKs send their own copy of an answer back, with fields that no upstream takes as input.
_MESSAGE_FIELDS = frozenset(schema.ChatMessage.__struct_fields__) | {
    "annotations", "parsed", "reasoning", "provider_specific_fields",
}  # fmt: skip


def decode(body: Json, headers: Mapping[str, str]) -> tuple[Request, ChatEncoder]:
    chat = validate(body, schema.ChatRequest)
    if body.get("functions"):
        raise Unsupported("`functions` is deprecated: send `tools`.", param="functions")
    messages: list[Message] = []
    for message, raw in zip(chat.messages, body["messages"], strict=True):
        messages.append(_message(message, raw, len(messages)))
    request = Request(
        model=chat.model or "auto",
        messages=messages,
        stream=bool(chat.stream),
        params=params_of(body),
        native=None if _REQUEST_FIELDS.issuperset(body) else _unknown(body, _REQUEST_FIELDS),
    )
    if chat.tools or chat.tool_choice:
        request.tools, request.tool_choice = _tools(chat)
    if chat.response_format:
        request.response_format = _response_format(chat.response_format)
    return request, ChatEncoder(bool(chat.stream_options and chat.stream_options.include_usage))


def params_of(body: Json) -> Json:
    """The tuning parameters of a body that is valid as `schema.Tuning`."""
    params = {}
    for name in PARAMS.intersection(body):
        if body[name] is not None:
            params[name] = body[name]
    if limit := body.get("max_completion_tokens"):
        params["max_tokens"] = limit
    if isinstance(params.get("stop"), str):
        params["stop"] = [params["stop"]]
    return params


def _unknown(raw: Json, known: frozenset[str]) -> Native | None:
    fields = set_fields(raw, known)
    return Native(FORMAT, fields) if fields else None


def _message(message: schema.ChatMessage, raw: Json, index: int) -> Message:
    content: list[Block]
    if isinstance(message.content, str):
        content = [Text(message.content)]
    elif message.content is None and message.role in ("assistant", "tool"):
        content = []
    else:
        at = f"messages[{index}].content"
        pairs = enumerate(zip(required(message.content, at), raw["content"], strict=True))
        content = [_block(part, raw_part, f"{at}[{n}]") for n, (part, raw_part) in pairs]
    if message.role == "assistant":
        content = _assistant_content(message, content)
    elif message.role == "tool":
        call_id = required(message.tool_call_id, f"messages[{index}].tool_call_id")
        blocks = [b for b in content if isinstance(b, (Text, Image, File, Opaque))]
        cache = next((block.cache for block in blocks if block.cache), None)
        for block in blocks:
            block.cache = None
        content = [ToolResult(call_id, blocks, cache=cache)]
    if message.cache_control and content:
        content[-1].cache = message.cache_control
    native = None if _MESSAGE_FIELDS.issuperset(raw) else _unknown(raw, _MESSAGE_FIELDS)
    return Message(message.role, content, message.name, native=native)


def _assistant_content(message: schema.ChatMessage, content: list[Block]) -> list[Block]:
    if message.reasoning_content or message.reasoning_details:
        details = message.reasoning_details
        native = Native(FORMAT, {"reasoning_details": details}) if details else None
        content.insert(0, Reasoning(message.reasoning_content or "", native=native))
    if message.refusal:
        content.append(Refusal(message.refusal))
    for call in message.tool_calls or ():
        arguments = call.function.arguments or "{}"
        text = arguments if isinstance(arguments, str) else encode(arguments).decode()
        extra = call.extra_content
        native = Native(FORMAT, {"extra_content": extra}) if extra else None
        content.append(ToolCall(call.id, call.function.name, text, native=native))
    return content


def _block(part: schema.ContentPart, raw: Json, at: str) -> Block:
    cache = part.cache_control
    match part.type:
        case "text":
            return Text(required(part.text, f"{at}.text"), cache=cache)
        case "image_url":
            image = required(part.image_url, f"{at}.image_url")
            if isinstance(image, str):
                return Image(image, cache=cache)
            return Image(image.url, image.detail, cache=cache)
        case "file":
            file = required(part.file, f"{at}.file")
            required(file.file_data or file.file_id, f"{at}.file.file_data")
            return File(file.file_data, file.filename, file.file_id, cache=cache)
        case "refusal":
            return Refusal(required(part.refusal, f"{at}.refusal"))
        case _:
            return Opaque(native=Native(FORMAT, raw))


def _tools(chat: schema.ChatRequest) -> tuple[list[Tool], ToolChoice | None]:
    tools = [
        Tool(f.name, f.description, f.parameters, f.strict, tool.cache_control)
        for tool in chat.tools or ()
        for f in (tool.function,)
    ]
    choice = chat.tool_choice
    if isinstance(choice, schema.NamedTool):
        return tools, ForcedTool(choice.function.name)
    if isinstance(choice, schema.AllowedTools):
        allowed = {tool.function.name for tool in choice.allowed_tools.tools}
        return [tool for tool in tools if tool.name in allowed], choice.allowed_tools.mode
    return tools, choice


def _response_format(format: schema.ResponseFormat) -> JsonFormat | None:
    if format.type == "text":
        return None
    if format.type == "json_object":
        return JsonFormat()
    spec = required(format.json_schema, "response_format.json_schema")
    return JsonFormat(spec.schema, spec.name, spec.description, spec.strict)
