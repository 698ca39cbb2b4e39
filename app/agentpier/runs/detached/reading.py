"""A detached run's answer in no dialect, for those who may see the run in history."""

from msgspec import Struct

from agentpier.core.answer import Answer
from agentpier.core.messages import Reasoning, Refusal, Text
from agentpier.core.parts import Part
from agentpier.runs.detached.output import LogReader


class ClientCall(Struct):
    name: str
    arguments: str


class RunAnswer(Struct):
    text: str
    reasoning: str
    tool_calls: list[ClientCall]
    """Those that are left for the client to make."""


async def answer_so_far(reader: LogReader, scope: str | None) -> RunAnswer | None:
    """None if it is not kept, is another key's, or was asked for with `store: false`."""
    first = await reader.read(1)
    if not (first and (opening := first[0].opening)) or scope not in (None, opening.key):
        return None
    if opening.response and not opening.response.is_stored:
        return None
    answer, unsure = Answer(), list[Part]()
    while entries := await reader.read():
        for entry in entries:
            unsure += entry.parts
            if entry.mark:
                answer.add(unsure if entry.mark == "kept" else ())
                unsure = []
        if reader.is_at_end or entries[-1].ending:
            break
    answer.add(unsure)
    message = answer.first.message()
    return RunAnswer(
        text="".join(b.text for b in message.content if isinstance(b, Text | Refusal)),
        reasoning="".join(b.text for b in message.content if isinstance(b, Reasoning)),
        tool_calls=[ClientCall(call.name, call.arguments) for call in message.calls],
    )
