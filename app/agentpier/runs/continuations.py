"""Keeps what a stock client would lose of a turn, and puts it back when the client returns."""

from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.call_ids import ContinuationId, continuation_id_of
from agentpier.core.errors import ContinuationExpired, StateUnavailable
from agentpier.core.messages import Message, ToolCall, ToolResult
from agentpier.core.run import Run
from agentpier.state.interface import Values


class Continuation(Struct):
    turns: list[Message]
    upstream_ids: dict[str, str]
    """The model's own id for each id that the client got."""


_DECODER = msgspec.json.Decoder(Continuation)


async def store(values: Values, run: Run, ttl: float, upstream_ids: dict[str, str]) -> None:
    if not upstream_ids:
        return
    id = continuation_id_of(next(iter(upstream_ids)))
    assert id
    data = msgspec.json.encode(Continuation(run.transcript, upstream_ids))
    if id.holds_server_calls:
        await values.put_durably(_key(run, id), data, ttl, run.caller.name)
    else:
        with suppress(StateUnavailable):  # Only reasoning is at stake, and its loss is reported.
            await values.put(_key(run, id), data, ttl, run.caller.name)


async def restore(
    values: Values, run: Run, messages: list[Message], *, has_server_tools: bool
) -> list[Message]:
    """Replace the client's copy of each handed-back turn by the verbatim turns."""
    places = _places(messages)
    if not places:
        return messages
    last_turn = max(index for index, message in enumerate(messages) if message.role == "assistant")
    answered = places.get(last_turn)
    try:
        found = await values.get([_key(run, id) for id in places.values()])
    except StateUnavailable:
        if answered and answered.holds_server_calls:
            raise
        found = [None] * len(places)
    stored = {index: data for index, data in zip(places, found, strict=True) if data}
    if answered and last_turn not in stored:
        if answered.holds_server_calls:
            raise ContinuationExpired(
                "The server's part of the last tool turn is no longer stored, and going on without "
                "it could run its tools again. Remove that turn and its results, and ask anew.",
                param="messages",
            )
        run.dropped.add("reasoning")

    restored: list[Message] = []
    ids: dict[str, str] = {}
    for index, message in enumerate(messages):
        if index in stored:
            continuation = _DECODER.decode(stored[index])
            ids |= continuation.upstream_ids
            restored += _with_marker(continuation.turns, message)
        elif message.role == "tool":
            results = (block for block in message.content if type(block) is ToolResult)
            content = [replace(r, call_id=ids.get(r.call_id, r.call_id)) for r in results]
            restored.append(replace(message, content=content))
        else:
            restored.append(message)
    return restored


def _places(messages: list[Message]) -> dict[int, ContinuationId]:
    """Where each ticket first appears. A repeat is left alone, so none is expanded twice."""
    first: dict[ContinuationId, int] = {}
    for index, message in enumerate(messages):
        for block in message.content if message.role == "assistant" else ():
            if type(block) is ToolCall and (id := continuation_id_of(block.id)):
                first.setdefault(id, index)
                break
    return {index: id for id, index in first.items()}


def _with_marker(turns: list[Message], copy: Message) -> list[Message]:
    if marker := next((block.cache for block in copy.content if block.cache), None):
        turns[-1].content[-1].cache = marker
    return turns


def _key(run: Run, id: ContinuationId) -> str:
    return f"continuation:{id.token}:{run.caller.name}"
