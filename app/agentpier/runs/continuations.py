"""Keeps what a stock client would lose of a turn, and puts it back when the client returns."""

from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.call_ids import ContinuationId, continuation_id_of
from agentpier.core.compaction import Shelf
from agentpier.core.errors import ContinuationExpired, StateUnavailable
from agentpier.core.messages import Message, ToolCall, ToolResult
from agentpier.core.run import Run
from agentpier.core.threads import LARGE_BYTES, in_thread_if
from agentpier.formats.responses import server_calls
from agentpier.runners.compaction.kept_turns import kept_turns
from agentpier.runners.compaction.window import USUAL_WINDOW
from agentpier.runs import remembered_turns
from agentpier.runs.remembered_turns import Memory
from agentpier.runtime.plan import Plan
from agentpier.state.interface import Values

MAX_BYTES = 32 << 20
"""How much one request may bring back. Beyond it, older continuations count as expired."""
_READ_AT_ONCE = 32


class Continuation(Struct):
    turns: list[Message]
    upstream_ids: dict[str, str]
    """The model's own id for each id that the client got."""


_DECODER = msgspec.json.Decoder(Continuation)


async def store(
    values: Values,
    run: Run,
    ttl: float,
    plan: Plan,
    shelf: Shelf | None,
    upstream_ids: dict[str, str],
) -> None:
    turns = await kept_turns(run, shelf, _room(plan))
    if not upstream_ids:
        await remembered_turns.remember(values, run, turns, ttl)
        return
    id = continuation_id_of(next(iter(upstream_ids)))
    assert id
    data = msgspec.json.encode(Continuation(turns, upstream_ids))
    if id.holds_server_calls:
        await values.put_durably(_key(run, id), data, ttl, run.caller.name)
    else:
        with suppress(StateUnavailable):  # Only reasoning is at stake, and its loss is reported.
            await values.put(_key(run, id), data, ttl, run.caller.name)


async def restore(
    values: Values,
    run: Run,
    messages: list[Message],
    *,
    has_server_tools: bool,
    plan: Plan,
) -> list[Message]:
    """Replace the client's copy of each turn that we have kept by the verbatim turns."""
    places = _places(messages)
    stored = await _read(values, run, messages, places) if places else {}
    memories: list[Memory] = []
    if has_server_tools and plan.remembers:
        memories = await remembered_turns.recall(values, run, messages, _room(plan))
        if run.request.returns_server_calls:
            memories = [m for m in memories if not server_calls.were_edited(m.copy, m.turns)]
        run.forget = partial(remembered_turns.forget_older, memories)
    if stored or memories:
        is_large = run.request.is_large or sum(map(len, stored.values())) > LARGE_BYTES
        messages = await in_thread_if(is_large, _put_back, messages, stored, memories)
    if run.request.returns_server_calls:
        messages = await in_thread_if(run.request.is_large, server_calls.unfolded, messages)
    return messages


async def _read(
    values: Values, run: Run, messages: list[Message], places: dict[int, ContinuationId]
) -> dict[int, bytes]:
    """The latest first, and a few at a time, because a short id may stand for megabytes."""
    last_turn = max(index for index, message in enumerate(messages) if message.role == "assistant")
    answered = places.get(last_turn)
    stored: dict[int, bytes] = {}
    waiting, size = list(places)[::-1], 0
    try:
        while waiting and size < MAX_BYTES:
            batch, waiting = waiting[:_READ_AT_ONCE], waiting[_READ_AT_ONCE:]
            found = await values.get([_key(run, places[index]) for index in batch])
            for index, data in zip(batch, found, strict=True):
                if data and ((size := size + len(data)) <= MAX_BYTES or index == last_turn):
                    stored[index] = data
    except StateUnavailable:
        if answered and answered.holds_server_calls and last_turn not in stored:
            raise
    if answered and last_turn not in stored:
        if answered.holds_server_calls and not server_calls.has_results(messages[last_turn]):
            raise ContinuationExpired(
                "The server's part of the last tool turn is no longer stored, and going on without "
                "it could run its tools again. Remove that turn and its results, and ask anew.",
                param="messages",
            )
        run.dropped.add("reasoning")
    return stored


def _put_back(
    messages: list[Message], stored: dict[int, bytes], memories: list[Memory]
) -> list[Message]:
    remembered = {memory.place.start: memory for memory in memories}
    restored: list[Message] = []
    ids: dict[str, str] = {}
    for index, message in enumerate(messages):
        if index in stored:
            continuation = _DECODER.decode(stored[index])
            ids |= continuation.upstream_ids
            restored += _as_restored(continuation.turns, [message])
        elif memory := remembered.get(index):
            restored += _as_restored(memory.turns, memory.copy)
            restored += [] if memory.copy else [message]
        elif message.role == "tool":
            results = (block for block in message.content if type(block) is ToolResult)
            content = [replace(r, call_id=ids.get(r.call_id, r.call_id)) for r in results]
            restored.append(replace(message, content=content))
        else:
            restored.append(message)
    return restored


def _room(plan: Plan) -> int:
    """The tokens that remembered turns may take. A budget pays for them on every turn."""
    window = plan.models[0].info.facts.get("max_input_tokens") if plan.models else None
    room, budget = (window or USUAL_WINDOW) // 2, plan.limits.token_budget
    return min(room, budget // 8) if budget else room


def _places(messages: list[Message]) -> dict[int, ContinuationId]:
    """Where each continuation first appears. A repeat is left alone, so none is expanded twice."""
    first: dict[ContinuationId, int] = {}
    for index, message in enumerate(messages):
        for block in message.content if message.role == "assistant" else ():
            if type(block) is ToolCall and (id := continuation_id_of(block.id)):
                first.setdefault(id, index)
                break
    return {index: id for id, index in first.items()}


def _as_restored(turns: list[Message], copy: list[Message]) -> list[Message]:
    """Mark the turns as the gateway's own, and give them the cache marker of the client's copy."""
    for turn in turns:
        turn.is_restored = True
    if marker := next((block.cache for m in copy for block in m.content if block.cache), None):
        turns[-1].content[-1].cache = marker
    return turns


def _key(run: Run, id: ContinuationId) -> str:
    return f"continuation:{id.token}:{run.caller.name}"
