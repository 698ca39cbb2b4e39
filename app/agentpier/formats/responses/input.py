"""Reads a client's input items as messages."""

from collections.abc import Iterable
from mimetypes import types_map
from pathlib import PurePath

from agentpier.core.errors import Unsupported
from agentpier.core.messages import (
    Block,
    File,
    Image,
    Message,
    Native,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
)
from agentpier.formats.codec import required
from agentpier.formats.media import data_url
from agentpier.formats.responses import FORMAT
from agentpier.formats.responses.client_schema import InputItem, InputPart
from agentpier.formats.responses.output import response_id_of, unlabel


def add_items(messages: list[Message], items: Iterable[InputItem]) -> None:
    """A model's reasoning, text and calls are separate items, which together are one turn."""
    for index, item in enumerate(items):
        message = _message(item, f"input[{index}]")
        if not message.content:
            continue
        if item.id and message.role == "assistant":
            message.response_id = response_id_of(item.id)
        if message.role == "assistant" and messages and messages[-1].role == "assistant":
            messages[-1].content += message.content
            messages[-1].origin = message.origin or messages[-1].origin
            messages[-1].response_id = message.response_id or messages[-1].response_id
        else:
            messages.append(message)


def _message(item: InputItem, at: str) -> Message:
    match item.type:
        case "message" | None:
            role = required(item.role, f"{at}.role")
            content = _content(item.content, f"{at}.content")
            if item.phase:
                for block in content:
                    block.native = Native(FORMAT, {"phase": item.phase})
            return Message(role, content)
        case "function_call":
            call_id = required(item.call_id, f"{at}.call_id")
            name = required(item.name, f"{at}.name")
            return Message("assistant", [ToolCall(call_id, name, item.arguments or "{}")])
        case "function_call_output":
            call_id = required(item.call_id, f"{at}.call_id")
            blocks = _content(item.output, f"{at}.output")
            output = [block for block in blocks if isinstance(block, (Text, Image, File))]
            return Message("tool", [ToolResult(call_id, [*output])])
        case "reasoning":
            return _reasoning(item)
    raise Unsupported(
        f"Items of type `{item.type}` are not served. Send messages, function calls, their "
        "outputs and reasoning.",
        param=f"{at}.type",
    )


def _reasoning(item: InputItem) -> Message:
    parts = item.summary or (item.content if isinstance(item.content, list) else ())
    text = "\n\n".join(part.text for part in parts if part.text)
    if not item.encrypted_content:
        return Message("assistant", [Reasoning(text)] if text else [])
    origin, encrypted = unlabel(item.encrypted_content)
    summary = [{"type": "summary_text", "text": text}] if text else []
    fields = {"type": "reasoning", "summary": summary, "encrypted_content": encrypted}
    return Message("assistant", [Reasoning(text, native=Native(FORMAT, fields))], origin=origin)


def _content(content: str | list[InputPart] | None, at: str) -> list[Block]:
    if isinstance(content, str):
        return [Text(content)]
    return [_block(part, f"{at}[{n}]") for n, part in enumerate(required(content, at))]


def _media_type(filename: str | None, base64: str) -> str:
    if base64.startswith("JVBER"):  # %PDF
        return "application/pdf"
    return types_map.get(PurePath(filename or "").suffix.lower(), "text/plain")


def _block(part: InputPart, at: str) -> Block:
    cache = part.cache_control
    match part.type:
        case "input_text" | "output_text" | "text":
            return Text(required(part.text, f"{at}.text"), cache=cache)
        case "refusal":
            return Refusal(required(part.refusal, f"{at}.refusal"))
        case "input_image":
            if part.file_id and not part.image_url:
                raise Unsupported(
                    "An image cannot be named by `file_id`. Send a data URL in `image_url`.",
                    param=f"{at}.file_id",
                )
            url = required(part.image_url or None, f"{at}.image_url")
            return Image(url, part.detail, cache=cache)
        case "input_file":
            data = part.file_data
            if data and data[:5].lower() != "data:":
                data = data_url(_media_type(part.filename, data), data)  # Bare base64 is allowed.
            required(data or part.file_url or part.file_id or None, f"{at}.file_data")
            return File(data or part.file_url or None, part.filename, part.file_id, cache=cache)
    raise Unsupported(
        f"Content of type `{part.type}` is not served. Send `input_text`, `input_image` or "
        "`input_file`.",
        param=f"{at}.type",
    )
