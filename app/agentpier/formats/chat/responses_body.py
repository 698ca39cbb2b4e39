"""Reads the Responses request that Cursor posts to the chat route, and expects chat chunks for."""

from collections.abc import Iterator, Mapping

from agentpier.core.errors import Unsupported
from agentpier.core.messages import Json
from agentpier.core.request import Request
from agentpier.formats.chat import client_schema as schema
from agentpier.formats.chat.client_answer import ChatEncoder
from agentpier.formats.codec import encode, set_fields, validate
from agentpier.formats.responses import client_request as responses

_CHAT_NAMES = (
    "stream_options",
    "max_tokens",
    "max_completion_tokens",
    "reasoning_effort",
    "messages",
)


def decode(body: Json, headers: Mapping[str, str]) -> tuple[Request, ChatEncoder]:
    if body.get("previous_response_id"):
        raise Unsupported(
            "This route stores no responses. Send the history in `input`, or use `/v1/responses`.",
            param="previous_response_id",
        )
    if body.get("background"):
        raise Unsupported("Send a `background` request to `/v1/responses`.", param="background")
    chat = validate(body, schema.StreamedTuning)
    asked = set_fields(body, _CHAT_NAMES)
    if isinstance(items := body["input"], list):
        asked["input"] = [new for n, item in enumerate(items) for new in _items(item, n)]
    if isinstance(tools := body.get("tools"), list):
        asked["tools"] = list(map(_flat, tools))
    if "tool_choice" in asked:
        asked["tool_choice"] = _flat(asked["tool_choice"])
    request, _ = responses.decode(asked, headers)
    limit = chat.max_completion_tokens or chat.max_tokens
    tuning = set_fields({"max_tokens": limit, "reasoning_effort": chat.reasoning_effort})
    request.params = tuning | request.params
    _restore_calls(request)
    wants_usage = bool(chat.stream_options and chat.stream_options.include_usage)
    return request, ChatEncoder(wants_usage, knows_only_functions=True)


def _flat(tool: object) -> object:
    if isinstance(tool, dict) and isinstance(inner := tool.get("function"), dict):
        return {"type": "function", **inner}
    return tool


def _items(item: object, index: int) -> Iterator[object]:
    """Our answers are chat messages, so a follow-up may hold some among its items."""
    if not isinstance(item, dict) or not (item.get("role") == "tool" or item.get("tool_calls")):
        yield item
        return
    message = validate(item, schema.ChatMessage, f"input[{index}]")
    if message.role == "tool":
        output = item.get("content") or ""
        yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": output}
    elif message.content:
        yield {"role": message.role, "content": item["content"]}
    for call in message.tool_calls or ():
        if function := call.function:
            given = function.arguments or "{}"
            text = given if isinstance(given, str) else encode(given).decode()
            yield {
                "type": "function_call",
                "call_id": call.id,
                "name": function.name,
                "arguments": text,
            }


def _restore_calls(request: Request) -> None:
    """A chat chunk has no place for a call's namespace, or to say that its input is plain text."""
    special = {tool.name: tool for tool in request.tools if tool.text_input or tool.namespace}
    for name in [tool.name for tool in request.tools if not (tool.text_input or tool.namespace)]:
        special.pop(name, None)
    for message in request.messages if special else ():
        for call in message.calls:
            if not call.namespace and (tool := special.get(call.name)):
                call.is_text = tool.text_input is not None
                call.namespace = tool.namespace.name if tool.namespace else None
