"""Collects a stream of parts into whole messages."""

from collections.abc import Iterable

from msgspec import Struct

from agentpier.core.messages import (
    Block,
    Json,
    Message,
    Opaque,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
)
from agentpier.core.parts import (
    BlockEnd,
    CallDelta,
    CallStart,
    Finish,
    OpaquePart,
    Part,
    ReasoningDelta,
    RefusalDelta,
    TextDelta,
    Usage,
)

_PROSE: dict[type, type[Text | Refusal | Reasoning]] = {
    TextDelta: Text,
    RefusalDelta: Refusal,
    ReasoningDelta: Reasoning,
}


class Choice(Struct, eq=False):
    """One alternative of an answer. Pieces are joined on reading, which keeps the work linear."""

    finish: Finish | None = None
    logprobs: list[Json] | None = None
    _blocks: list[tuple[Block, list[str]]] = []
    _open: type | None = None
    """The kind of delta that would continue the last block."""
    calls: dict[int, list[str]] = {}
    """By each call's index, the pieces of its arguments."""

    def add(self, part: Part) -> None:
        if type(part) is TextDelta or type(part) is ReasoningDelta or type(part) is RefusalDelta:
            if self._open is not type(part):
                self._open = type(part)
                self._blocks.append((_PROSE[self._open](""), []))
            self._blocks[-1][1].append(part.text)
            if (scores := getattr(part, "logprobs", None)) is not None:
                self.logprobs = self.logprobs or []
                self.logprobs += scores
        elif type(part) is Finish:
            self.finish = part
        elif type(part) is CallDelta:
            self.calls[part.index].append(part.arguments)
        elif type(part) is CallStart:
            pieces = self.calls[part.index] = []
            call = ToolCall(
                part.id, part.name, "", part.namespace, part.is_text, native=part.native
            )
            self._blocks.append((call, pieces))
            self._open = None
        elif type(part) is BlockEnd:
            kind = TextDelta if part.kind == "text" else ReasoningDelta
            if self._open is not kind:
                self.add(kind(""))
            self._blocks[-1][0].native = part.native
            self._open = None
        elif type(part) is OpaquePart:
            self._blocks.append((Opaque(native=part.native), []))
            self._open = None

    def count_pieces(self) -> int:
        """How many pieces of text, reasoning or arguments it has had, and how many calls."""
        return sum(len(pieces) for _, pieces in self._blocks) + len(self.calls)

    def message(self, origin: str | None = None) -> Message:
        content = []
        for block, pieces in self._blocks:
            content.append(block)
            if type(block) is ToolCall:
                block.arguments = "".join(pieces)
            elif isinstance(block, (Text, Refusal, Reasoning)):
                block.text = "".join(pieces)
        return Message("assistant", content, origin=origin)


class Answer:
    __slots__ = ("choices", "first", "usage")

    def __init__(self, parts: Iterable[Part] = ()) -> None:
        self.first = Choice()
        self.choices = {0: self.first}
        self.usage: Usage | None = None
        if parts:
            self.add(parts)

    def add(self, parts: Iterable[Part]) -> None:
        for part in parts:
            if type(part) is Usage:
                self.usage = part
            elif index := getattr(part, "choice", 0):
                if index not in self.choices:
                    self.choices[index] = Choice()
                self.choices[index].add(part)
            else:
                self.first.add(part)
