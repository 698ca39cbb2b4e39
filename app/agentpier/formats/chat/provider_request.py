"""Writes the request for an upstream that speaks chat completions."""

import hashlib
import re
from base64 import b32encode
from collections.abc import Sequence

from msgspec import Struct

from agentpier.core.errors import Unsupported
from agentpier.core.memo import remembered, translated
from agentpier.core.messages import (
    Block,
    File,
    Image,
    Json,
    Message,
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
from agentpier.formats.chat.quirks import FORMAT, SIGNED_REASONING, Quirks
from agentpier.formats.codec import present
from agentpier.formats.history import attachments_of, safe_id
from agentpier.formats.openai_rules import is_openai_reasoner, refused_params
from agentpier.formats.options import forwarded, with_defaults

_NINE_CHARACTERS = re.compile(r"[A-Za-z0-9]{9}")


def encode_request(request: Request, model: ModelInfo, quirks: Quirks, dropped: set[str]) -> Json:
    body = forwarded(request.native, FORMAT, dropped) if request.native else {}
    for name in quirks.refuses.intersection(body):
        del body[name]
        dropped.add(name)
    if request.params:
        body |= _params(request, model, quirks, dropped)
    body["model"] = model.name
    history = translated(request.memo, request.messages, _Messages, quirks, bool(request.tools))
    body["messages"] = history.entries
    if request.tools:
        body["tools"] = remembered(request.memo, _tools, request.tools, quirks)
        if isinstance(choice := request.tool_choice, ForcedTool):
            body["tool_choice"] = {"type": "function", "function": {"name": choice.name}}
        elif choice:
            body["tool_choice"] = choice
    if request.response_format:
        body["response_format"] = _response_format(request.response_format, quirks)
    if request.stream:
        body["stream"] = True
        if quirks.supports_stream_options:
            body["stream_options"] = {"include_usage": True}
    return with_defaults(body, request.options) if request.options else body


def _params(request: Request, model: ModelInfo, quirks: Quirks, dropped: set[str]) -> Json:
    params = request.params
    if params.get("n", 1) > 1 and not quirks.supports_n:
        raise Unsupported("This provider gives one choice at a time: leave out `n`.", param="n")
    refused = refused_params(params, model) | quirks.refuses.intersection(params)
    effort = params.get("reasoning_effort")
    if effort and effort not in model.facts.get("reasoning_effort_levels", (effort,)):
        refused.add("reasoning_effort")
    dropped |= refused
    if not request.tools:
        refused.add("parallel_tool_calls")
    kept = {}
    for name, value in params.items():
        if name not in refused:
            kept[quirks.renames.get(name, name)] = value
    if "max_tokens" in kept and is_openai_reasoner(model):
        kept["max_completion_tokens"] = kept.pop("max_tokens")
    if quirks.reasoning_off and kept.get("reasoning_effort") == "none":
        del kept["reasoning_effort"]
        kept |= quirks.reasoning_off
    return kept


def _tools(tools: list[Tool], quirks: Quirks) -> list[Json]:
    return [_tool(tool, quirks) for tool in tools]


def _tool(tool: Tool, quirks: Quirks) -> Json:
    function = present(
        name=tool.name, description=tool.description, parameters=tool.parameters, strict=tool.strict
    )
    entry = {"type": "function", "function": function | fields_of(tool.native, FORMAT)}
    return _marked(entry, tool.cache, quirks)


def _response_format(format: JsonFormat, quirks: Quirks) -> Json:
    if format.schema is None:
        return {"type": "json_object"}
    if not quirks.supports_json_schema:
        raise Unsupported(
            "This provider cannot follow a JSON schema. Use `json_object`, or a tool.",
            param="response_format",
        )
    schema = present(
        name=format.name, description=format.description, schema=format.schema, strict=format.strict
    )
    return {"type": "json_schema", "json_schema": schema}


class _Messages(Struct):
    quirks: Quirks
    has_tools: bool
    entries: list[Json] = []

    def extend(self, messages: list[Message]) -> None:
        quirks, entries = self.quirks, self.entries
        for message in messages:
            if message.role == "tool":
                entries += [_result(b, quirks) for b in message.content if type(b) is ToolResult]
                if not (attachments := attachments_of(message)):
                    continue
                message = Message("user", attachments)
            if message.role == "assistant":
                entry = _assistant(message, quirks)
                field = quirks.requires_reasoning_with_tools and quirks.reasoning_replay
                if field and (self.has_tools or "tool_calls" in entry):
                    entry.setdefault(field, "")
            else:
                if quirks.requires_answer_after_tools and entries and entries[-1]["role"] == "tool":
                    entries.append({"role": "assistant", "content": "I have the results."})
                is_plain = message.role != "developer" or quirks.supports_developer_role
                role = message.role if is_plain else "system"
                entry = {"role": role, "content": _content(message.content, quirks)}
            if message.name and quirks.supports_message_names:
                entry["name"] = message.name
            entries.append(fields_of(message.native, FORMAT) | entry if message.native else entry)


def _assistant(message: Message, quirks: Quirks) -> Json:
    texts = [block for block in message.content if type(block) is Text]
    is_joined = len(texts) > 1 and not (
        quirks.supports_cache_control and any(text.cache for text in texts)
    )
    entry: Json = {
        "role": "assistant",
        "content": text_of(texts, separator="") if is_joined else _content(texts, quirks),
    }
    if len(texts) == len(message.content):
        return entry
    if refusal := "".join(block.text for block in message.content if type(block) is Refusal):
        entry["content"] = entry["content"] or refusal
    if calls := message.calls:
        entry["tool_calls"] = [_call(call, quirks) for call in calls]
        entry["content"] = entry["content"] or None
    return entry | _reasoning(message, quirks) if Reasoning in map(type, message.content) else entry


def _reasoning(message: Message, quirks: Quirks) -> Json:
    blocks = [block for block in message.content if type(block) is Reasoning]
    text = "".join(block.text for block in blocks)
    signed = {
        name: pieces
        for name in SIGNED_REASONING
        if (pieces := [p for b in blocks for p in fields_of(b.native, FORMAT).get(name, ())])
    }
    if signed:
        return signed
    if text and quirks.reasoning_replay == "thinking_chunk":
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": text}]}
        answer = [{"type": "text", "text": message.text}] if message.text else []
        return {"content": [thinking, *answer]}
    return {quirks.reasoning_replay: text} if text and quirks.reasoning_replay else {}


def _call(call: ToolCall, quirks: Quirks) -> Json:
    function = {"name": call.name, "arguments": call.arguments or "{}"}
    entry = {"id": _call_id(call.id, quirks), "type": "function", "function": function}
    return fields_of(call.native, FORMAT) | entry


def _result(result: ToolResult, quirks: Quirks) -> Json:
    text = Text(text_of(result.content), cache=result.cache)
    call_id = _call_id(result.call_id, quirks)
    return {"role": "tool", "tool_call_id": call_id, "content": _content([text], quirks)}


def _call_id(id: str, quirks: Quirks) -> str:
    if quirks.call_ids == "nine_characters" and not _NINE_CHARACTERS.fullmatch(id):
        return b32encode(hashlib.sha256(id.encode()).digest())[:9].decode()
    return safe_id(id) if quirks.call_ids == "short" or len(id) > 40 else id


def _content(blocks: Sequence[Block], quirks: Quirks) -> str | list[Json]:
    only = blocks[0] if len(blocks) == 1 else None
    if type(only) is Text and not (only.cache and quirks.supports_cache_control):
        return only.text
    return [_marked(_part(block, quirks), block.cache, quirks) for block in blocks] or ""


def _part(block: Block, quirks: Quirks) -> Json:
    if type(block) is Text:
        return {"type": "text", "text": block.text}
    if type(block) is Image:
        return {"type": "image_url", "image_url": present(url=block.url, detail=block.detail)}
    if type(block) is File and block.url and quirks.documents == "document_url":
        return present(type="document_url", document_url=block.url, document_name=block.filename)
    if type(block) is File:
        name = block.filename or (None if block.file_id else "document.pdf")
        file = present(file_data=block.url, file_id=block.file_id, filename=name)
        return {"type": "file", "file": file}
    if part := fields_of(block.native, FORMAT):
        return part
    kind = block.native.fields.get("type") if block.native else type(block).__name__
    raise Unsupported(f"This provider cannot take content of type `{kind}`.", param="messages")


def _marked(entry: Json, cache: Json | None, quirks: Quirks) -> Json:
    return entry | {"cache_control": cache} if cache and quirks.supports_cache_control else entry
