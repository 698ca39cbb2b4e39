"""Writes a conversation as Anthropic's `system` and `messages`."""

from base64 import b64decode
from collections.abc import Iterable

from agentpier.core.errors import InvalidRequest, Unsupported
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
)
from agentpier.core.models import ModelInfo
from agentpier.formats.anthropic.names import FORMAT, THINKING_BLOCKS
from agentpier.formats.codec import arguments_of
from agentpier.formats.history import safe_id
from agentpier.formats.media import split_data_url

_SYSTEM_ROLES = ("system", "developer")


def encode_turns(messages: list[Message], model: ModelInfo) -> tuple[list[Json], list[Json]]:
    """Only leading system messages are hoisted: moving a later one would spoil the cache."""
    start = 0
    while start < len(messages) - 1 and messages[start].role in _SYSTEM_ROLES:
        start += 1
    system = _blocks([block for message in messages[:start] for block in message.content], [])
    turns: list[Json] = []
    for message in messages[start:]:
        blocks = _blocks(message.content, turns[-1]["content"] if turns else system)
        fields = fields_of(message.native, FORMAT)
        if message.role in _SYSTEM_ROLES:
            if blocks or fields:
                _append(turns, "system", blocks, fields)
        elif blocks:
            _append(turns, "assistant" if message.role == "assistant" else "user", blocks, fields)
    if any(turn["role"] == "system" for turn in turns):
        turns = _place_system_turns(turns, model)
    _end_validly(turns, is_prefill=messages[-1].role == "assistant")
    return system, turns


def _append(turns: list[Json], role: str, blocks: list[Json], fields: Json) -> None:
    if turns and turns[-1]["role"] == role:
        turns[-1]["content"] += blocks
        turns[-1] |= fields
    else:
        turns.append({**fields, "role": role, "content": blocks})


def _place_system_turns(turns: list[Json], model: ModelInfo) -> list[Json]:
    """New models take the role just before an assistant's turn. Elsewhere it is user text."""
    roles = [None, *(turn["role"] for turn in turns), "assistant"]
    placed: list[Json] = []
    for before, turn, after in zip(roles, turns, roles[2:], strict=False):
        role, blocks = turn.pop("role"), turn.pop("content")
        fits = (before, after) == ("user", "assistant")
        if role != "system" or (fits and model.supports("mid_conversation_system")):
            _append(placed, role, blocks, turn)
        elif blocks:
            _append(placed, "user", blocks, {})
    return placed


def _end_validly(turns: list[Json], *, is_prefill: bool) -> None:
    if turns and turns[-1]["role"] != "assistant":
        return
    if not (turns and is_prefill):
        # Dropping a blank last message must not turn the answer before it into a prefill.
        turns.append({"role": "user", "content": [{"type": "text", "text": "(empty message)"}]})
    elif (last := turns[-1]["content"][-1])["type"] == "text":
        last["text"] = last["text"].rstrip()


def _blocks(content: Iterable[Block], earlier: list[Json]) -> list[Json]:
    """The marker of a block that is left out moves to the next one, or else to the last."""
    blocks = []
    marker = None
    for block in content:
        marker = block.cache or marker
        if (entry := _block(block)) is None:
            continue
        if marker and entry["type"] not in THINKING_BLOCKS:
            entry["cache_control"], marker = marker, None
        blocks.append(entry)
    if marker and (nearest := blocks or earlier) and nearest[-1]["type"] not in THINKING_BLOCKS:
        nearest[-1].setdefault("cache_control", marker)
    return blocks


def _block(block: Block) -> Json | None:
    """A fresh object, which later passes may mark; None for a block that would be refused."""
    fields = fields_of(block.native, FORMAT)
    if "type" in fields:
        return dict(fields)
    if type(block) is Text or type(block) is Refusal:
        is_blank = not block.text or block.text.isspace()
        return None if is_blank else {"type": "text", "text": block.text, **fields}
    if type(block) is ToolCall:
        id, input = safe_id(block.id), arguments_of(block)
        return {"type": "tool_use", "id": id, "name": block.name, "input": input, **fields}
    if type(block) is ToolResult:
        return _result(block) | fields
    if type(block) is Reasoning:
        return {"type": "thinking", "thinking": block.text, **fields} if fields else None
    if type(block) is Image:
        return {"type": "image", "source": _source(block.url)}
    if type(block) is File:
        title = {"title": block.filename} if block.filename else {}
        return {"type": "document", "source": _document_source(block), **title}
    if block.native and (kind := block.native.fields.get("type")):
        raise Unsupported(f"This provider cannot take content of type `{kind}`.", param="messages")
    return None


def _result(result: ToolResult) -> Json:
    entry: Json = {"type": "tool_result", "tool_use_id": safe_id(result.call_id)}
    if content := _blocks(result.content, [entry]):
        entry["content"] = content
    if result.is_error:
        entry["is_error"] = True
        entry.setdefault("content", [{"type": "text", "text": "The tool failed."}])
    return entry


def _source(url: str) -> Json:
    if (inline := split_data_url(url)) is None:
        return {"type": "url", "url": url}
    media_type = "image/jpeg" if inline[0] == "image/jpg" else inline[0]
    return {"type": "base64", "media_type": media_type, "data": inline[1]}


def _document_source(file: File) -> Json:
    if file.url is None:
        return {"type": "file", "file_id": file.file_id}
    source = _source(file.url)
    media_type = source.get("media_type", "application/pdf")
    if media_type == "application/pdf":
        return source
    if not media_type.startswith("text/"):
        raise Unsupported(
            f"This provider reads PDFs and text files, not `{media_type}`.", param="messages"
        )
    try:
        return {
            "type": "text",
            "media_type": "text/plain",
            "data": b64decode(source["data"]).decode(),
        }
    except ValueError as error:
        raise InvalidRequest("A text file must be UTF-8 in base64.", param="messages") from error
