"""Keeps the summary of a history for a client whose dialect has no item to hold it in.

Such a client sends its whole history each time, and would otherwise pay for a summary each time.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from agentpier.core.answer import Answer
from agentpier.core.context import RunContext, Runner
from agentpier.core.errors import StateUnavailable
from agentpier.core.messages import INSTRUCTION_ROLES, Message, Native
from agentpier.core.request import Request
from agentpier.core.threads import in_thread_if
from agentpier.formats.codec import encode
from agentpier.formats.context import asking, summary_items
from agentpier.runs import recognition
from agentpier.state.interface import Values

_MAX_ANSWERS = 1000


def needs_keeping(native: Native) -> bool:
    return native.format not in summary_items.FORMATS and asking.is_asked(native.fields)


@dataclass
class SummaryKeeper:
    """A runner that puts a kept summary in place of the messages that it was made of."""

    runner: Runner
    values: Values
    ttl: float

    async def run(self, request: Request, context: RunContext) -> Answer:
        assert request.native
        if not (asked := asking.read(request.native.fields).summary):
            return await self.runner.run(request, context)
        run, messages = context.run, request.messages
        who = encode([run.caller.name, request.model, asked.instructions])
        keys = await in_thread_if(recognition.is_large(messages), _keys, who, messages)
        whole = keys.pop(len(messages))
        shorter = await self._shortened(messages, keys)
        answer = await self.runner.run(replace(request, messages=shorter), context)
        if summary := run.compaction.history_summary:
            with suppress(StateUnavailable):  # The next request makes another.
                await self.values.put(whole, summary.encode(), self.ttl, run.caller.name)
        return answer

    async def _shortened(self, messages: list[Message], keys: dict[int, str]) -> list[Message]:
        ends = [*reversed(keys)][:_MAX_ANSWERS]
        with suppress(StateUnavailable):
            found = await self.values.get([keys[end] for end in ends]) if ends else []
            for end, summary in zip(ends, found, strict=True):
                if summary:
                    kept = [
                        message for message in messages[:end] if message.role in INSTRUCTION_ROLES
                    ]
                    return [*kept, summary_items.message_of(summary.decode()), *messages[end:]]
        return messages


def _keys(who: bytes, messages: Sequence[Message]) -> dict[int, str]:
    """For each length that the history had at a request, a key that depends on all its words."""
    digest, keys = hashlib.sha256(who), {}
    for index, message in enumerate(messages):
        if message.role == "assistant":
            keys[index] = f"summary:{digest.hexdigest()}"
        if message.role not in INSTRUCTION_ROLES:  # They are not summarised, and may hold the time.
            digest.update(f"\n{message.role} ".encode() + recognition.words_of(message.content))
    return keys | {len(messages): f"summary:{digest.hexdigest()}"}
