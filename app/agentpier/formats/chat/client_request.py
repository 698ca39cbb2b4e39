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
from agentpier.core.request import PARAMS, JsonFormat, Request
from agentpier.formats.anthropic.blocks import read_content
from agentpier.formats.anthropic.client_schema import AnyBlock
from agentpier.formats.chat import client_schema as schema
from agentpier.formats.chat import responses_body
from agentpier.formats.chat.client_answer import ChatEncoder
from agentpier.formats.chat.client_tools import read_tools
from agentpier.formats.chat.quirks import FORMAT
from agentpier.formats.codec import encode, required, set_fields, validate
from agentpier.formats.media import file_url, image_url

_REQUEST_FIELDS = frozenset(schema.ChatRequest.__struct_fields__)
# SDKs send their own copy of an answer back, with fields that no upstream takes as input.
_MESSAGE_FIELDS = frozenset(schema.ChatMessage.__struct_fields__) | {
    "annotations", "parsed", "provider_specific_fields",
}  # fmt: skip
_PART_FIELDS = frozenset(schema.ContentPart.__struct_fields__) | {"annotations"}
# Cursor sends these to a model with "claude" in its name. Each is known by one of its fields.
_ANTHROPIC_BLOCKS = {
    "tool_use": "id", "tool_result": "tool_use_id", "image": "source", "document": "source",
    "thinking": "thinking", "redacted_thinking": "data",
}  # fmt: skip


def decode(body: Json, headers: Mapping[str, str]) -> tuple[Request, ChatEncoder]:
    if "input" in body and not body.get("messages"):
        return responses_body.decode(body, headers)
    chat = validate(body, schema.ChatRequest)
    if body.get("functions"):
        raise Unsupported("`functions` is deprecated: send `tools`.", param="functions")
    request = Request(
        model=chat.model or "auto",
        messages=_messages(chat.messages, body["messages"]),
        stream=bool(chat.stream),
        params=params_of(body),
        native=None if _REQUEST_FIELDS.issuperset(body) else _unknown(body, _REQUEST_FIELDS),
    )
    if request.native and "system" in body:
        _add_system(request, body)
    if chat.tools or chat.tool_choice or chat.web_search_options:
        request.tools, request.tool_choice = read_tools(chat, body)
    if chat.response_format:
        request.response_format = _response_format(chat.response_format)
    return request, ChatEncoder(bool(chat.stream_options and chat.stream_options.include_usage))


def _results_first(message: Message) -> list[Message]:
    """In Anthropic's shape, results stand in the user's message."""
    results: list[Block] = [block for block in message.content if type(block) is ToolResult]
    if not results:
        return [message]
    message.content = [block for block in message.content if type(block) is not ToolResult]
    return [Message("tool", results), message] if message.content else [Message("tool", results)]


def _add_system(request: Request, body: Json) -> None:
    """In Anthropic's shape, the system prompt stands beside the messages."""
    request.native = _unknown(body, _REQUEST_FIELDS | {"system"})
    if system := body["system"]:
        if not isinstance(system, str):
            validate(system, list[AnyBlock], "system")
        request.messages.insert(0, Message("system", read_content(system, "system", "system")))


def params_of(body: Json) -> Json:
    """The tuning parameters of a body that is valid as `schema.Tuning`."""
    params = {}
    for name in PARAMS.intersection(body):
        if body[name] is not None:
            params[name] = body[name]
    if limit := body.get("max_completion_tokens"):
        params["max_tokens"] = limit
    if "stop" in params and isinstance(params["stop"], str):
        params["stop"] = [params["stop"]]
    return params


def _unknown(raw: Json, known: frozenset[str]) -> Native | None:
    fields = set_fields(raw, known)
    return Native(FORMAT, fields) if fields else None


def _messages(checked: list[schema.ChatMessage], raws: list[Json]) -> list[Message]:
    messages = []
    for index, sent in enumerate(checked):
        raw = raws[index]
        if isinstance(sent.content, str):
            message = Message(sent.role, [Text(sent.content)])
            if len(raw) > 2 or sent.role == "tool":  # Most have only `role` and `content`.
                _add_fields(message, sent, raw, index)
            messages.append(message)
        else:
            message = Message(sent.role, _blocks(sent, raw, index))
            _add_fields(message, sent, raw, index)
            messages += _results_first(message) if sent.role == "user" else [message]
    return messages


def _blocks(sent: schema.ChatMessage, raw: Json, index: int) -> list[Block]:
    if sent.content is None and sent.role in ("assistant", "tool"):
        return []
    assert not isinstance(sent.content, str)
    at = f"messages[{index}].content"
    pairs = enumerate(zip(required(sent.content, at), raw["content"], strict=True))
    return [_block(part, raw_part, sent.role, f"{at}[{n}]") for n, (part, raw_part) in pairs]


def _add_fields(message: Message, sent: schema.ChatMessage, raw: Json, index: int) -> None:
    """Add what the client sent beside the role and the content."""
    if sent.role == "assistant":
        _add_answer_fields(message.content, sent, index)
    elif sent.role == "tool":
        call_id = required(sent.tool_call_id, f"messages[{index}].tool_call_id")
        blocks = [b for b in message.content if isinstance(b, (Text, Image, File, Opaque))]
        cache = None
        for block in blocks:
            cache, block.cache = cache or block.cache or None, None
        message.content = [ToolResult(call_id, blocks, cache=cache)]
    if sent.cache_control and message.content:
        message.content[-1].cache = sent.cache_control
    message.name = sent.name
    if not _MESSAGE_FIELDS.issuperset(raw):
        message.native = _unknown(raw, _MESSAGE_FIELDS)


def _add_answer_fields(content: list[Block], message: schema.ChatMessage, index: int) -> None:
    thought = message.reasoning_content or (type(message.reasoning) is str and message.reasoning)
    if thought or message.reasoning_details:
        details = message.reasoning_details
        native = Native(FORMAT, {"reasoning_details": details}) if details else None
        content.insert(0, Reasoning(thought or "", native=native))
    if message.refusal:
        content.append(Refusal(message.refusal))
    for n, call in enumerate(message.tool_calls or ()):
        if call.custom:
            content.append(ToolCall(call.id, call.custom.name, call.custom.input, is_text=True))
            continue
        function = required(call.function, f"messages[{index}].tool_calls[{n}].function")
        arguments = function.arguments or "{}"
        text = arguments if isinstance(arguments, str) else encode(arguments).decode()
        extra = call.extra_content
        native = Native(FORMAT, {"extra_content": extra}) if extra else None
        content.append(ToolCall(call.id, function.name, text, native=native))


def _block(part: schema.ContentPart, raw: Json, role: str, at: str) -> Block:
    block: Block
    match part.type:
        case "text" | "input_text" | "output_text":
            block = Text(required(part.text, f"{at}.text"))
        case "image_url" | "input_image":
            image = required(part.image_url, f"{at}.image_url")
            block = Image(image) if isinstance(image, str) else Image(image.url, image.detail)
            block.url = image_url(block.url)
        case "file":
            file = required(part.file, f"{at}.file")
            required(file.file_data or file.file_id, f"{at}.file.file_data")
            url = file_url(file.file_data, file.filename) if file.file_data else None
            block = File(url, file.filename, file.file_id)
        case "refusal":
            return Refusal(required(part.refusal, f"{at}.refusal"))
        case kind if _ANTHROPIC_BLOCKS.get(kind) in raw and not isinstance(
            raw.get("thinking"), list
        ):
            validate(raw, AnyBlock, at)
            return read_content([raw], role, at)[0]
        case _:
            return Opaque(native=Native(FORMAT, raw))
    block.cache = part.cache_control
    if len(raw) > 2:
        block.native = _unknown(raw, _PART_FIELDS)
    return block


def _response_format(format: schema.ResponseFormat) -> JsonFormat | None:
    if format.type == "text":
        return None
    if format.type == "json_object":
        return JsonFormat()
    spec = required(format.json_schema, "response_format.json_schema")
    return JsonFormat(spec.schema, spec.name, spec.description, spec.strict)
