"""Remembers the server tool turns behind an answer, of which a client keeps only the text.

Under an answer's words is a short list of the runs that gave it, with their sizes. The turns are
stored apart, so a request reads only those that it has room for.
"""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from agentpier.core.errors import StateUnavailable
from agentpier.core.messages import INSTRUCTION_ROLES, Message, Refusal, Text, ToolCall, fields_of
from agentpier.core.models import estimate_tokens
from agentpier.core.per_loop import per_loop
from agentpier.core.run import Run
from agentpier.core.threads import LARGE_BYTES, in_thread_if
from agentpier.formats.codec import encode
from agentpier.formats.responses import FORMAT as RESPONSES
from agentpier.runs import recognition
from agentpier.runs.recognition import AnswerPlace, PastRun
from agentpier.state.interface import Values

MAX_BYTES = 4 << 20
MAX_ANSWERS = 1000

_read_past_runs = msgspec.msgpack.Decoder(list[PastRun]).decode
_read_turns = msgspec.json.Decoder(list[Message]).decode

Found = tuple[AnswerPlace, PastRun]


class Memory(msgspec.Struct):
    place: AnswerPlace
    turns: list[Message]
    """What goes in place of the client's copy."""
    copy: list[Message]


async def remember(values: Values, run: Run, turns: list[Message], ttl: float) -> None:
    """An answer that used no tool is listed too, so that it is not taken for one that did."""
    is_large = recognition.is_large(run.request.messages + run.transcript)
    place = await in_thread_if(is_large, recognition.place_of_answer, run)
    past = PastRun(run.id.removeprefix("run_"), place.context, time.time() + ttl)
    owner, key = run.caller.name, _past_runs_key(place)
    with suppress(StateUnavailable):  # The answer has been paid for, and can do without.
        if len(run.transcript) > 1:
            data = await in_thread_if(is_large, _describe, run, turns, past)
            if past.size <= MAX_BYTES:
                await values.put(_turns_key(run, past), data, ttl, owner)
        async with per_loop(key, asyncio.Lock):
            (listed,) = await values.get([key])
            past_runs = recognition.with_past_run(_read_past_runs(listed) if listed else [], past)
            await values.put(key, msgspec.msgpack.encode(past_runs), ttl, owner)


async def recall(values: Values, run: Run, messages: list[Message], room: int) -> list[Memory]:
    """The turns behind the answers in `messages`, oldest first, in up to `room` tokens."""
    if sum(message.role not in INSTRUCTION_ROLES for message in messages) < 2:
        return []
    is_large = recognition.is_large(messages)
    places = (await in_thread_if(is_large, recognition.places_in, run, messages))[-MAX_ANSWERS:]
    keys = list({_past_runs_key(place) for place in places})
    try:
        listed = dict(zip(keys, await values.get(keys), strict=True)) if keys else {}
        found = await in_thread_if(is_large, _recognise, run, places, listed)
        if not (kept := _latest_within(found, room)):
            return []
        stored = await values.get([_turns_key(run, past) for _, past in kept])
    except StateUnavailable:
        return []
    is_whole = len(kept) == len(found) and all(stored)
    is_large = sum(past.size for _, past in kept) > LARGE_BYTES
    return await in_thread_if(is_large, _memories, kept, stored, messages, _setting(run), is_whole)


def forget_older(memories: list[Memory], messages: list[Message]) -> list[Message] | None:
    """Put the client's own copies back for the older half of `memories`, and drop those."""
    if not memories:
        return None
    count = (len(memories) + 1) // 2
    instead: dict[int, list[Message]] = {}
    for memory in memories[:count]:
        instead |= {id(turn): [] for turn in memory.turns} | {id(memory.turns[0]): memory.copy}
    fewer = [new for message in messages for new in instead.get(id(message), [message])]
    del memories[:count]
    for memory in memories:
        _unsign_after_gap(memory.turns)
    return fewer


def _describe(run: Run, turns: list[Message], past: PastRun) -> bytes:
    data = encode(turns)
    past.calls_digest, past.setting = recognition.digest_calls(run.transcript), _setting(run)
    past.size, past.tokens = len(data), estimate_tokens(turns)
    return data


def _recognise(
    run: Run, places: Sequence[AnswerPlace], listed: dict[str, bytes | None]
) -> list[Found]:
    """A run that fits several places is put in the last, so none is expanded twice."""
    past_runs = {key: _read_past_runs(data) for key, data in listed.items() if data}
    found: dict[str, Found] = {}
    for place in places:
        past = recognition.choose(run, place, past_runs.get(_past_runs_key(place), ()))
        if past and past.calls_digest:
            found.pop(past.token, None)
            found[past.token] = place, past
    return list(found.values())


def _latest_within(found: Sequence[Found], room: int) -> list[Found]:
    """Old turns go half the room at a time, so that most requests begin as the last one did."""

    def share(past: PastRun) -> float:
        return max(past.size / MAX_BYTES, past.tokens / max(room, 1))

    kept: deque[Found] = deque()
    used = 0.0
    for place, past in found:
        if share(past) > 1:
            continue
        kept.append((place, past))
        if (used := used + share(past)) > 1:
            while used > 0.5 and len(kept) > 1:
                used -= share(kept.popleft()[1])
    return list(kept)


def _memories(
    kept: Sequence[Found],
    stored: Sequence[bytes | None],
    messages: list[Message],
    setting: bytes,
    is_whole: bool,
) -> list[Memory]:
    memories = []
    for (place, past), data in zip(kept, stored, strict=True):
        if data is None:
            continue
        *turns, last = _read_turns(data)
        copy = messages[place.start : place.end]
        # The last turn's calls were cut off and never ran, and some providers refuse an empty turn.
        last.content = [block for block in last.content if type(block) is not ToolCall]
        if any(isinstance(block, (Text, Refusal)) and block.text for block in last.content):
            turns.append(last)
        if past.setting != setting or past.context != place.context:
            _unsign(turns)
        elif not is_whole:
            _unsign_after_gap(turns)
        memories.append(Memory(place, turns, copy))
    return memories


def _unsign(turns: list[Message]) -> None:
    """A signature may hold only after the same prompt. Reasoning of no provider is sent to none."""
    for turn in turns:
        if turn.role == "assistant":
            turn.origin = ""


def _unsign_after_gap(turns: list[Message]) -> None:
    """OpenAI's reasoning holds whatever has gone before it, and belongs with its calls."""
    _unsign([t for t in turns if not any(fields_of(b.native, RESPONSES) for b in t.content)])


def _setting(run: Run) -> bytes:
    tools = [replace(tool, cache=None) for tool in run.request.tools]
    return recognition.digest(encode([run.request.model, tools]))


def _past_runs_key(place: AnswerPlace) -> str:
    return f"answer:{place.words}"


def _turns_key(run: Run, past: PastRun) -> str:
    return f"turns:{past.token}:{run.caller.name}"
