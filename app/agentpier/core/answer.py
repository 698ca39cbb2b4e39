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

    def _start(self, block: Block, pieces: list[str]) -> None:
        """Add a block that no delta of prose continues."""
        self._blocks.append(block)
        self._pieces.append(pieces)
        self._open = None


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
            choice = self.choices.setdefault(part.choice, Choice()) if part.choice else self.first
            if (
                type(part) is TextDelta
                or type(part) is ReasoningDelta
                or type(part) is RefusalDelta
            ):
                if choice._open is type(part):
                    choice._pieces[-1].append(part.text)
                    choice._is_joined = False
                else:
                    choice._open = type(part)
                    choice._blocks.append(_PROSE[choice._open](part.text))
                    choice._pieces.append([part.text])
                if part.logprobs is not None:
                    choice.logprobs = choice.logprobs or []
                    choice.logprobs += part.logprobs
            elif type(part) is Usage:
                self.usage = part
            elif type(part) is Finish:
                choice.finish = part
            elif type(part) is BlockEnd:
                kind = TextDelta if part.kind == "text" else ReasoningDelta
                if choice._open is not kind:
                    choice._start(_PROSE[kind](""), [""])
                choice._blocks[-1].native = part.native
                choice._open = None
            elif type(part) is CallDelta:
                choice.calls[part.index].append(part.arguments)
                choice._is_joined = False
            elif type(part) is CallStart:
                pieces = choice.calls[part.index] = []
                call = ToolCall(
                    part.id, part.name, "", part.namespace, part.is_text, native=part.native
                )
                choice._start(call, pieces)
            elif type(part) is OpaquePart:
                choice._start(Opaque(native=part.native), [])
