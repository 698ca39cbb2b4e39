"""Knows a conversation again, so that it can stay on the deployment that has its prompt cached.

Without an id, it is known by its first exchange, or by its latest if the client cuts off old
messages. System prompts are left out, because clients put the time and the like in them.
"""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from agentpier.core.messages import INSTRUCTION_ROLES, Message, ToolCall
from agentpier.core.run import Run
from agentpier.formats.codec import encode
from agentpier.runs.recognition import digest, words_of


class Affinity(Struct):
    seed: bytes
    """The same on each of the conversation's turns, as far as that can be told with no store."""
    marks: list[bytes]
    """What an earlier turn may have noted its deployment under, the surest first."""
    last_asked: bytes | None = None
    """A digest of the latest message. None for a conversation that has an id."""

    @classmethod
    def of(cls, run: Run) -> "Affinity":
        request = run.request
        own = request.native.fields if request.native else {}
        if id := request.hints.conversation_id or own.get("prompt_cache_key"):
            seed = digest(encode([run.caller.name, id]))
            return cls(seed, [seed])
        said = [message for message in request.messages if message.role not in INSTRUCTION_ROLES]
        answers = [n for n in range(1, len(said)) if said[n].role == "assistant"]
        ends = dict.fromkeys(answers[:1] + answers[-1:])
        marks = [_exchange(_asked(run, said[:n]), [said[n]]) for n in ends]
        last = _asked(run, said)
        return cls(_asked(run, said[: answers[0]]) if answers else last, marks, last)

    def marks_after(self, run: Run) -> list[bytes]:
        """What the next turn will look under, now that `run` has answered."""
        if self.last_asked is None:
            return self.marks
        # Only the last turn's text is shown when it has to be JSON.
        turns = run.transcript[-1:] if run.request.response_format else run.transcript
        answer = (turn for turn in turns if turn.role == "assistant")
        return [*self.marks[:1], _exchange(self.last_asked, answer)]


def _asked(run: Run, before: Sequence[Message]) -> bytes:
    return digest(run.caller.name.encode() + (words_of(before[-1].content) if before else b""))


def _exchange(asked: bytes, answer: Iterable[Message]) -> bytes:
    """Calls are left out, because the client may have them under other ids."""
    blocks = (block for turn in answer for block in turn.content if type(block) is not ToolCall)
    return digest(asked + words_of(blocks))
