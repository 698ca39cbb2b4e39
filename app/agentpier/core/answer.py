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
    calls: dict[int, list[str]] = {}
    """By each call's index, the pieces of its arguments."""
    _blocks: list[Block] = []
    _pieces: list[list[str]] = []
    """Those of each block."""
    _is_joined: bool = True
    """Whether each block holds all of its pieces."""
    _open: type | None = None
    """The kind of delta that would continue the last block."""

    def add(self, part: Part) -> None:
        if type(part) is TextDelta or type(part) is ReasoningDelta or type(part) is RefusalDelta:
            if self._open is type(part):
                self._pieces[-1].append(part.text)
                self._is_joined = False
            else:
                self._start(_PROSE[type(part)](part.text), [part.text], type(part))
            if part.logprobs is not None:
                self.logprobs = self.logprobs or []
                self.logprobs += part.logprobs
        elif type(part) is Finish:
            self.finish = part
        elif type(part) is BlockEnd:
            kind = TextDelta if part.kind == "text" else ReasoningDelta
            if self._open is not kind:
                self.add(kind(""))
            self._blocks[-1].native, self._open = part.native, None
        elif type(part) is CallDelta:
            self.calls[part.index].append(part.arguments)
            self._is_joined = False
        elif type(part) is CallStart:
            pieces = self.calls[part.index] = []
            call = ToolCall(
                part.id, part.name, "", part.namespace, part.is_text, native=part.native
            )
            self._start(call, pieces)
        elif type(part) is OpaquePart:
            self._start(Opaque(native=part.native), [])

    def count_pieces(self) -> int:
        """How many pieces of text, reasoning or arguments it has had, and how many calls."""
        return sum(map(len, self._pieces)) + len(self.calls)

    def message(self, origin: str | None = None) -> Message:
        if not self._is_joined:
            self._is_joined = True
            for block, pieces in zip(self._blocks, self._pieces, strict=True):
                if type(block) is ToolCall:
                    block.arguments = "".join(pieces)
                elif isinstance(block, (Text, Refusal, Reasoning)):
                    block.text = "".join(pieces)
        return Message("assistant", self._blocks.copy(), origin=origin)

    def _start(self, block: Block, pieces: list[str], continued_by: type | None = None) -> None:
        self._blocks.append(block)
        self._pieces.append(pieces)
        self._open = continued_by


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
            else:
                if part.choice not in self.choices:
                    self.choices[part.choice] = Choice()
                self.choices[part.choice].add(part)
