"""The server's tool calls as `mcp_call` items, on their way to a client and back.

One that comes back stays a single block of its answer at first, so that the answer is recognised
as any other is. Only where the gateway no longer has that answer's turns is it `unfolded`.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import (
    Block,
    Json,
    Message,
    Native,
    Opaque,
    Text,
    ToolCall,
    ToolResult,
    text_of,
)
from agentpier.formats.codec import encode, read_object, required, validate
from agentpier.formats.responses.client_schema import InputItem

TYPE = "mcp_call"

_RETURNED = "server_call"
_NO_RESULT = "The result of this call is not known."


def started(id: str, toolset: str, call: ToolCall) -> Json:
    return {
        "id": id,
        "type": TYPE,
        "server_label": toolset,
        "name": call.name,
        "arguments": _as_object(call.arguments),
        "approval_request_id": None,
        "output": None,
        "error": None,
        "status": "in_progress",
    }


def finished(item: Json, result: ToolResult) -> Json:
    text = text_of(result.content)
    if not result.is_error:
        return item | {"output": text, "status": "completed"}
    error = {"type": "mcp_tool_execution_error", "content": [{"type": "text", "text": text}]}
    return item | {"error": error, "status": "failed"}


def read(raw: Json, at: str) -> Opaque:
    item, error = validate(raw, InputItem, at), raw.get("error")
    output = None if item.output is None else validate(item.output, str, f"{at}.output")
    fields = {
        "id": item.id or TYPE,
        "name": required(item.name, f"{at}.name"),
        "arguments": item.arguments or "{}",
        "result": _said(error) if error else output,
        "is_error": bool(error),
    }
    return Opaque(native=Native(_RETURNED, fields))


def has_results(answer: Message) -> bool:
    """Whether it holds calls, each with its result. Some clients send back the call alone."""
    results = _results_in([answer])
    return bool(results) and None not in results


def were_edited(copy: Sequence[Message], turns: Sequence[Message]) -> bool:
    """Whether a client has changed a result, as one does that shortens its history."""
    if not (returned := set(_results_in(copy)) - {None}):
        return False
    blocks = (block for turn in turns for block in turn.content)
    return not returned <= {text_of(b.content) for b in blocks if type(b) is ToolResult}


def unfolded(messages: Sequence[Message]) -> list[Message]:
    """The conversation with each returned item as a call and its result."""
    return [turn for message in messages for turn in _turns_of(message)]


def _turns_of(answer: Message) -> Iterator[Message]:
    start = 0
    for index, block in enumerate(answer.content):
        if fields := _returned(block):
            id, text = fields["id"], fields["result"]
            call = ToolCall(id, fields["name"], fields["arguments"])
            yield replace(answer, content=[*answer.content[start:index], call])
            content = Text(_NO_RESULT if text is None else text)
            yield Message("tool", [ToolResult(id, [content], fields["is_error"])])
            start = index + 1
    if not start:
        yield answer
    elif rest := answer.content[start:]:
        yield replace(answer, content=rest)


def _returned(block: Block) -> Json | None:
    return block.native.fields if block.native and block.native.format == _RETURNED else None


def _results_in(messages: Sequence[Message]) -> list[str | None]:
    blocks = (block for message in messages for block in message.content)
    return [fields["result"] for block in blocks if (fields := _returned(block))]


def _as_object(arguments: str) -> str:
    """Clients parse these, and fail on what a model wrote badly. The error says what was wrong."""
    try:
        read_object(arguments.encode())
    except InvalidRequest:
        return "{}"
    return arguments


def _said(error: object) -> str:
    match error:
        case str(text) | {"content": [{"text": str(text)}]} | {"message": str(text)}:
            return text
    return encode(error).decode()
