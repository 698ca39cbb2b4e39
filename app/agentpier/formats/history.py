"""Passes that make any history acceptable to the provider that gets it next."""

import hashlib
import re
from collections.abc import Iterator

from msgspec.structs import replace

from agentpier.core.messages import (
    Block,
    File,
    Image,
    Message,
    Opaque,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

_SAFE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_MEDIA = frozenset({Image, File})
_NO_RESULT = Text("This call was interrupted and has no result.")


def repair(messages: list[Message], provider: str, seen: set[str] | None = None) -> list[Message]:
    """Give every wire a history that it can rely on.

    Another provider's reasoning and signatures are gone. Call ids are unique, also against those
    in `seen`, to which they are added. A turn with calls is followed by exactly one `tool`
    message, which answers each call in order.
    """
    repaired: list[Message] = []
    seen = set() if seen is None else seen
    position = 0
    while position < len(messages):
        message = messages[position]
        position += 1
        if message.role == "tool":
            repaired.append(_as_user_text(_results([message])))
            continue
        if message.origin is not None and message.origin != provider:
            message = _without_foreign(message)
        if message.role != "assistant" or ToolCall not in map(type, message.content):
            repaired.append(message)
            continue
        start = position
        while position < len(messages) and messages[position].role != "assistant":
            position += 1
        if position == start + 1 and _is_answered(message, messages[start], seen):
            repaired += message, messages[start]
        else:
            repaired += _answer_calls(message, messages[start:position], seen)
    return repaired


def attachments_of(message: Message) -> list[Block]:
    """The images and files in a `tool` message, for formats that take them only from the user."""
    blocks: list[Block] = []
    for result in message.content:
        if type(result) is ToolResult and not _MEDIA.isdisjoint(map(type, result.content)):
            found = [block for block in result.content if type(block) in _MEDIA]
            blocks += [Text("Attached to the tool result above:"), *found]
    return blocks


def safe_id(id: str) -> str:
    """At most 40 of the characters that every provider allows. Distinct ids stay distinct."""
    if _SAFE_ID.fullmatch(id):
        return id
    return f"{_UNSAFE.sub('_', id)[:27]}_{hashlib.sha256(id.encode()).hexdigest()[:12]}"


def _is_answered(turn: Message, after: Message, seen: set[str]) -> bool:
    """Whether a turn's one call has a new id and its result, as nearly all of an agent's have."""
    call, results = turn.content[-1], after.content
    if type(call) is not ToolCall or len(results) != 1 or call.id in seen or after.native:
        return False
    if type(results[0]) is not ToolResult or results[0].call_id != call.id or after.name:
        return False
    if ToolCall in map(type, turn.content[:-1]):
        return False
    seen.add(call.id)
    return True


def _answer_calls(turn: Message, after: list[Message], seen: set[str]) -> Iterator[Message]:
    unclaimed = dict(enumerate(_results(after)))
    waiting: dict[str, list[int]] = {}
    for position, result in reversed(unclaimed.items()):
        waiting.setdefault(result.call_id, []).append(position)
    content: list[Block] = []
    results: list[Block] = []
    for block in turn.content:
        if type(block) is ToolCall:
            if positions := waiting.get(block.id):
                result = unclaimed.pop(positions.pop())
            else:
                result = ToolResult(block.id, [_NO_RESULT], True)
            while block.id in seen:
                block = replace(block, id=f"{block.id}_{len(seen)}")
                result = replace(result, call_id=block.id)
            seen.add(block.id)
            results.append(result)
        content.append(block)
    yield replace(turn, content=content)
    yield Message("tool", results)
    if unclaimed:
        yield _as_user_text(list(unclaimed.values()))
    yield from [message for message in after if message.role != "tool"]


def _results(messages: list[Message]) -> list[ToolResult]:
    return [b for message in messages for b in message.content if type(b) is ToolResult]


def _as_user_text(results: list[ToolResult]) -> Message:
    """Providers refuse a result whose call is gone, as happens when a client trims history."""
    content: list[Block] = []
    for result in results:
        content += [Text("Result of an earlier tool call:"), *result.content]
    return Message("user", content)


def _without_foreign(message: Message) -> Message:
    kept = [block for block in message.content if not isinstance(block, (Reasoning, Opaque))]
    return Message(message.role, [replace(block, native=None) for block in kept], message.name)
