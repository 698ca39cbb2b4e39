"""Writes the request for an upstream that speaks Responses. Nothing is ever stored there."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from agentpier.core.errors import Unsupported, UpstreamError
from agentpier.core.memo import remembered, translated
from agentpier.core.messages import (
    Block,
    File,
    Image,
    Json,
    Message,
    Opaque,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    fields_of,
    text_of,
)
from agentpier.core.models import ModelInfo
from agentpier.core.request import ForcedTool, JsonFormat, Request, Tool
from agentpier.formats.chat.quirks import FORMAT as CHAT
from agentpier.formats.chat.quirks import Quirks
from agentpier.formats.codec import present
from agentpier.formats.history import safe_id
from agentpier.formats.openai_rules import refused_params
from agentpier.formats.options import forwarded, with_defaults
from agentpier.formats.responses import FORMAT

_GPT_VERSION = re.compile(r"(?:ft:)?gpt-([12]?\d)(?:\.(\d+))?", re.IGNORECASE)
_CHAT_ONLY = frozenset({"top_k", "seed", "presence_penalty", "frequency_penalty", "logit_bias"})
_SAME_AS_IN_CHAT = frozenset({
    "metadata", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
    "safety_identifier", "service_tier",
})  # fmt: skip
_ENCRYPTED_REASONING = "reasoning.encrypted_content"
_LEAST_OUTPUT_TOKENS = 16


def needs_responses(model: ModelInfo, request: Request) -> bool:
    """Whether chat completions would refuse this request, or could not give what it asks for."""
    facts = model.facts
    if facts.get("mode") == "responses" or facts.get("supported_endpoints") == ["/v1/responses"]:
        return True
    if translated(request.memo, request.messages, _FileAddresses).found:
        return True  # Chat completions take only a file's content.
    if not model.supports("reasoning"):
        return False
    asked = fields_of(request.verbatim, FORMAT), fields_of(request.native, FORMAT), request.options
    if any("reasoning" in fields for fields in asked):
        return True  # Summaries, for one, exist only on Responses.
    effort = request.params.get("reasoning_effort")
    if "reasoning_effort" in refused_params(request.params, model):
        effort = None
    if effort == "max":
        return True
    if not request.tools or not (named := _GPT_VERSION.match(model.name)):
        return False
    # From GPT-5.4, chat completions refuse tools with reasoning; from 5.6 that includes the
    # reasoning that a model does unasked.
    version = (int(named[1]), int(named[2] or 0))
    if effort:
        return version >= (5, 4) and effort != "none"
    return version >= (5, 6) and facts.get("default_reasoning_effort") != "none"


class _FileAddresses(Struct):
    found: bool = False

    def extend(self, messages: list[Message]) -> None:
        for message in messages:
            for block in message.content:
                if type(block) is File and _is_address(block.url or ""):
                    self.found = True


def encode_request(request: Request, model: ModelInfo, quirks: Quirks, dropped: set[str]) -> Json:
    body = _params(request, model, quirks, dropped)
    body["model"] = model.name
    body["input"] = translated(request.memo, request.messages, _Input).items
    if request.tools:
        body["tools"] = remembered(request.memo, _tools, request.tools)
        if isinstance(choice := request.tool_choice, ForcedTool):
            body["tool_choice"] = {"type": "function", "name": choice.name}
        elif choice:
            body["tool_choice"] = choice
    if request.response_format:
        body.setdefault("text", {})["format"] = _text_format(request.response_format)
    if request.stream:
        body["stream"] = True
    with_defaults(body, _passed_through(request, dropped))
    with_defaults(body, fields_of(request.verbatim, FORMAT))
    with_defaults(body, request.options)
    body.setdefault("store", False)
    if model.supports("reasoning") is not False:
        body["include"] = list(dict.fromkeys([*body.get("include", ()), _ENCRYPTED_REASONING]))
        if request.params.get("reasoning_effort") != "none" and "reasoning" in body:
            body["reasoning"] = {"summary": "auto"} | body["reasoning"]
    elif body.pop("reasoning", None):
        dropped.add("reasoning")
    return body


def withdraw(body: Json, refusal: UpstreamError) -> str | None:
    """Take out of `body` an extra that the upstream has refused, and return its name."""
    # OpenAI gives summaries to verified organisations only.
    if refusal.param == "reasoning.summary" and body.get("reasoning", {}).pop("summary", None):
        return "reasoning.summary"
    # The catalogue may not know that a model, such as an Azure deployment, cannot reason.
    if refusal.param == "include" and _ENCRYPTED_REASONING in body.get("include", ()):
        body["include"].remove(_ENCRYPTED_REASONING)
        return _ENCRYPTED_REASONING
    # Only the organisation that encrypted it can read it, and a provider may have several keys.
    if refusal.code == "invalid_encrypted_content":
        items = [item for item in body["input"] if item.get("type") != "reasoning"]
        if len(items) < len(body["input"]):
            body["input"] = list(_without_ids(items))
            return "reasoning_history"
    return None


def _params(request: Request, model: ModelInfo, quirks: Quirks, dropped: set[str]) -> Json:
    # The API has no `stop`; the decoder applies it.
    params = {name: value for name, value in request.params.items() if name != "stop"}
    if params.pop("n", 1) > 1:
        raise Unsupported("This model gives one choice at a time: leave out `n`.", param="n")
    for name in refused_params(params, model) | (params.keys() & (_CHAT_ONLY | quirks.refuses)):
        dropped.add(name)
        del params[name]
    if not request.tools:
        params.pop("parallel_tool_calls", None)
    if limit := params.pop("max_tokens", None):
        params["max_output_tokens"] = max(limit, _LEAST_OUTPUT_TOKENS)
    if effort := params.pop("reasoning_effort", None):
        params["reasoning"] = {"effort": effort}
    if verbosity := params.pop("verbosity", None):
        params["text"] = {"verbosity": verbosity}
    if params.pop("logprobs", None):
        params["include"] = ["message.output_text.logprobs"]
    return params


def _passed_through(request: Request, dropped: set[str]) -> Json:
    if fields := fields_of(request.native, CHAT):
        dropped |= fields.keys() - _SAME_AS_IN_CHAT
        return {name: fields[name] for name in fields.keys() & _SAME_AS_IN_CHAT}
    return forwarded(request.native, FORMAT, dropped)


def _tools(tools: list[Tool]) -> list[Json]:
    return [_tool(tool) for tool in tools]


def _tool(tool: Tool) -> Json:
    return present(
        type="function",
        name=tool.name,
        description=tool.description,
        parameters=tool.parameters or {"type": "object", "properties": {}},
        # Left out, it means true here, which makes every optional argument a required one.
        strict=bool(tool.strict),
    )


def _text_format(format: JsonFormat) -> Json:
    if format.schema is None:
        return {"type": "json_object"}
    return present(
        type="json_schema",
        name=format.name,
        description=format.description,
        schema=format.schema,
        strict=bool(format.strict),
    )


class _Input(Struct):
    items: list[Json] = []

    def extend(self, messages: list[Message]) -> None:
        for message in messages:
            if message.role == "assistant":
                self.items += _turn(message)
            elif message.role == "tool":
                self.items += [_result(b) for b in message.content if type(b) is ToolResult]
            else:
                content = _content(message.content)
                self.items.append({"type": "message", "role": message.role, "content": content})


def _turn(message: Message) -> list[Json]:
    """By their ids, the API checks that reasoning comes back together with what it led to.

    So a turn keeps its ids only if it is whole, and reasoning that led to nothing is left out.
    """
    items = list(_output_items(message.content))
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    if items and items[0].get("type") == "reasoning" and all("id" in item for item in items):
        return items
    return list(_without_ids(items))


def _output_items(blocks: list[Block]) -> Iterator[Json]:
    for block in blocks:
        own = fields_of(block.native, FORMAT)
        if type(block) is ToolCall:
            yield own | {
                "type": "function_call",
                "call_id": safe_id(block.id),
                "name": block.name,
                "arguments": block.arguments or "{}",
            }
        elif isinstance(block, (Text, Refusal)) and block.text:
            part = {"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}
            yield present(
                type="message",
                role="assistant",
                id=own.get("id"),
                phase=own.get("phase"),
                status="completed",
                content=[part],
            )
        elif isinstance(block, (Reasoning, Opaque)) and own:
            yield own


def _without_ids(items: list[Json]) -> Iterator[Json]:
    """The call of a hosted tool cannot do without its id, so it is left out."""
    for item in items:
        bare = {name: value for name, value in item.items() if name not in ("id", "status")}
        if item.get("role") == "assistant" and isinstance(item["content"], list):
            yield bare | {"content": item["content"][0]["text"]}
        elif item.get("type") in ("message", "reasoning", "function_call", "function_call_output"):
            yield bare


def _result(result: ToolResult) -> Json:
    is_plain = all(type(block) is Text for block in result.content)
    output = text_of(result.content) if is_plain else _content(result.content)
    return {"type": "function_call_output", "call_id": safe_id(result.call_id), "output": output}


def _content(blocks: Iterable[Block]) -> str | list[Json]:
    parts = [_part(block) for block in blocks]
    if len(parts) == 1 and parts[0]["type"] == "input_text":
        text: str = parts[0]["text"]
        return text
    return parts or ""


def _is_address(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def _part(block: Block) -> Json:
    if isinstance(block, (Text, Refusal)):
        return {"type": "input_text", "text": block.text}
    if type(block) is Image:
        return {"type": "input_image", "image_url": block.url, "detail": block.detail or "auto"}
    if type(block) is File:
        if block.url is None:
            return {"type": "input_file", "file_id": block.file_id}
        if _is_address(block.url):
            return {"type": "input_file", "file_url": block.url}
        name = block.filename or "document.pdf"
        return {"type": "input_file", "file_data": block.url, "filename": name}
    kind = block.native.fields.get("type") if block.native else type(block).__name__
    raise Unsupported(f"This model cannot take content of type `{kind}`.", param="messages")
