"""Writes the request for an upstream that speaks Responses. Nothing is ever stored there."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

from msgspec import Struct

from agentpier.core.errors import Unsupported
from agentpier.core.memo import translated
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
from agentpier.core.request import JsonFormat, Request
from agentpier.formats.chat.quirks import FORMAT as CHAT
from agentpier.formats.chat.quirks import Quirks
from agentpier.formats.codec import present
from agentpier.formats.history import safe_id
from agentpier.formats.openai_rules import refused_params
from agentpier.formats.options import forwarded, with_defaults
from agentpier.formats.responses import ENCRYPTED_REASONING, FORMAT, built_ins
from agentpier.formats.responses.choosing import SAME_AS_IN_CHAT, is_address, is_openais
from agentpier.formats.responses.provider_tools import add_tools
from agentpier.formats.responses.remote import without_remote

_CHAT_ONLY = frozenset({"top_k", "seed", "presence_penalty", "frequency_penalty", "logit_bias"})
_LEAST_OUTPUT_TOKENS = 16
_native_of = attrgetter("native")
_NEED_NO_ID = (
    "message", "reasoning", "function_call", "function_call_output", "custom_tool_call",
    "custom_tool_call_output",
)  # fmt: skip


def encode_request(request: Request, model: ModelInfo, quirks: Quirks, dropped: set[str]) -> Json:
    body = _params(request, model, quirks, dropped)
    body["model"] = model.name
    history = translated(request.memo, request.messages, _Input, is_openais(model))
    body["input"] = history.items
    dropped |= history.dropped
    if request.tools or (request.verbatim and "added_tools" in request.verbatim.fields):
        add_tools(body, request, model, dropped)
    if request.response_format:
        body.setdefault("text", {})["format"] = _text_format(request.response_format)
    if request.stream:
        body["stream"] = True
    passed = _passed_through(request, dropped)
    if "include" in body and "include" in passed:
        body["include"] += passed["include"]
    with_defaults(body, passed)
    with_defaults(body, fields_of(request.verbatim, FORMAT))
    body.pop("added_tools", None)
    with_defaults(body, request.options)
    body.setdefault("store", False)
    if model.supports("reasoning") is not False:
        body["include"] = list(dict.fromkeys([*body.get("include", ()), ENCRYPTED_REASONING]))
        if request.params.get("reasoning_effort") != "none" and "reasoning" in body:
            body["reasoning"] = {"summary": "auto"} | body["reasoning"]
    elif body.pop("reasoning", None):
        dropped.add("reasoning")
    return body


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
    if (limit := params.pop("max_tokens", None)) is not None:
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
        dropped |= fields.keys() - SAME_AS_IN_CHAT
        return {name: fields[name] for name in fields.keys() & SAME_AS_IN_CHAT}
    fields = forwarded(request.native, FORMAT, dropped)
    return {name: value for name, value in fields.items() if "." not in name}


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
    has_built_ins: bool
    """Whether the model knows OpenAI's own tools, so that their calls need not be functions'."""
    items: list[Json] = []
    dropped: set[str] = set()
    _call_types: dict[str, str] = {}
    _result_types: dict[str, object] | None = None

    def extend(self, messages: list[Message]) -> None:
        items, self._result_types = self.items, None
        for message in messages:
            if message.role == "assistant":
                if any(map(_native_of, message.content)):
                    if self._result_types is None:
                        self._result_types = _result_types(messages)
                    items += _turn(list(self._output_items(message.content)))
                else:
                    items += self._output_items(message.content)
            elif message.role == "tool":
                items += [self._result(b) for b in message.content if type(b) is ToolResult]
            else:
                own = fields_of(message.native, FORMAT)
                said = {
                    "type": "message",
                    "role": message.role,
                    "content": _content(message.content),
                }
                items.append(own if "type" in own else own | said)

    def _output_items(self, blocks: list[Block]) -> Iterator[Json]:
        for block in blocks:
            own = fields_of(block.native, FORMAT) if block.native else {}
            if type(block) is ToolCall:
                item = self._call(block, own)
                self._call_types[block.id] = item["type"]
                yield item
            elif isinstance(block, (Text, Refusal)) and block.text:
                bare = {"type": "message", "role": "assistant", "content": block.text}
                yield _answer(block.text, own) if own else bare
            elif type(block) is Reasoning and own:
                yield own
            elif type(block) is Reasoning:
                self.dropped.add("input.reasoning")
            elif type(block) is Opaque and own:
                yield from without_remote([own], self.dropped)

    def _call(self, call: ToolCall, own: Json) -> Json:
        id = {"call_id": safe_id(call.id)}
        if built_in := built_ins.BY_CALL.get(own.get("type", "")):
            # Only `local_shell` can also be answered as a function is.
            is_answered = (self._result_types or {}).get(call.id) == built_in.result_type
            if self.has_built_ins and (is_answered or built_in.name == "local_shell"):
                return own | id | {"status": "completed"}
            own = {}
        item = {**own, **id, "name": call.name}
        if call.namespace:
            item["namespace"] = call.namespace
        if call.is_text:
            item["type"], item["input"] = "custom_tool_call", call.arguments
        else:
            item["type"], item["arguments"] = "function_call", call.arguments or "{}"
        return item

    def _result(self, result: ToolResult) -> Json:
        own, id = fields_of(result.native, FORMAT), {"call_id": safe_id(result.call_id)}
        call_type = self._call_types.get(result.call_id, "function_call")
        built_in = built_ins.BY_CALL.get(call_type)
        if built_in and own.get("type") == built_in.result_type:
            item: Json = without_remote([own], self.dropped)[0]
            # The output of `local_shell` names its call in `id`.
            return item | (id if "call_id" in item else {"id": id["call_id"]})
        blocks = result.content
        if len(blocks) == 1 and type(blocks[0]) is Text and not blocks[0].native:
            output: str | list[Json] = blocks[0].text
        else:
            is_plain = all(type(block) is Text and not block.native for block in blocks)
            output = text_of(blocks) if is_plain else _content(blocks)
        kind = "function_call_output" if built_in else f"{call_type}_output"
        return {**({} if "type" in own else own), **id, "type": kind, "output": output}


def _result_types(messages: list[Message]) -> dict[str, object]:
    """By call id, the type of output that each result came as, if it was a built-in tool's."""
    results = (block for m in messages for block in m.content if type(block) is ToolResult)
    return {result.call_id: fields_of(result.native, FORMAT).get("type") for result in results}


def _answer(text: str, own: Json) -> Json:
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    inner = {name: own[name] for name in own.keys() & {"annotations", "prompt_cache_breakpoint"}}
    item = {
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": [part | inner],
    }
    return {name: own[name] for name in own.keys() - inner.keys()} | item


def _turn(items: list[Json]) -> list[Json]:
    """By their ids, the API checks that reasoning comes back together with what it led to.

    So a turn keeps its ids only if it is whole, and reasoning that led to nothing is left out.
    """
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    if items and items[0].get("type") == "reasoning" and all("id" in item for item in items):
        return items
    return list(without_ids(items))


def without_ids(items: list[Json]) -> Iterator[Json]:
    """The calls of hosted tools cannot do without their ids, except for a web search."""
    has_reasoning = False
    for item in items:
        kind = item.get("type")
        has_reasoning = has_reasoning or kind == "reasoning"
        if kind in _NEED_NO_ID:
            item = {name: value for name, value in item.items() if name not in ("id", "status")}
        elif kind in built_ins.BY_CALL or (kind == "web_search_call" and has_reasoning):
            item = {name: value for name, value in item.items() if name != "id"}
        if kind == "message" and item["role"] == "assistant" and isinstance(item["content"], list):
            part = item["content"][0]
            if not part["annotations"] and "prompt_cache_breakpoint" not in part:
                item["content"] = part["text"]
        yield item


def _content(blocks: Iterable[Block]) -> str | list[Json]:
    parts = [_part(block) | fields_of(block.native, FORMAT) for block in blocks]
    if len(parts) == 1 and parts[0]["type"] == "input_text" and len(parts[0]) == 2:
        text: str = parts[0]["text"]
        return text
    return parts or ""


def _part(block: Block) -> Json:
    if isinstance(block, (Text, Refusal)):
        return {"type": "input_text", "text": block.text}
    if type(block) is Image:
        return {"type": "input_image", "image_url": block.url, "detail": block.detail or "auto"}
    if type(block) is File:
        if block.url is None:
            return present(type="input_file", file_id=block.file_id, filename=block.filename)
        if is_address(block.url):
            return {"type": "input_file", "file_url": block.url}
        name = block.filename or "document.pdf"
        return {"type": "input_file", "file_data": block.url, "filename": name}
    if part := fields_of(block.native, FORMAT):
        return part
    kind = block.native.fields.get("type") if block.native else type(block).__name__
    raise Unsupported(f"This model cannot take content of type `{kind}`.", param="messages")
