"""Collects a stream of parts into whole messages."""

from collections.abc import Iterable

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

_Prose = Text | Refusal | Reasoning


class Choice:
    """One alternative of an answer. Pieces are joined on reading, which keeps the work linear."""

    __slots__ = ("_blocks", "_calls", "_open", "finish", "logprobs")

    def __init__(self) -> None:
        self.finish: Finish | None = None
        self.logprobs: list[Json] | None = None
        self._blocks: list[tuple[Block, list[str]]] = []
        self._open: tuple[_Prose, list[str]] | None = None
        self._calls: dict[int, list[str]] = {}

    def add(self, part: Part) -> None:
        if type(part) is TextDelta or type(part) is RefusalDelta:
            self._extend(Text if type(part) is TextDelta else Refusal, part.text)
            if part.logprobs is not None:
                self.logprobs = self.logprobs or []
                self.logprobs += part.logprobs
        elif type(part) is Finish:
            self.finish = part
        elif type(part) is ReasoningDelta:
            self._extend(Reasoning, part.text)
        elif type(part) is CallDelta:
            self._calls[part.index].append(part.arguments)
        elif type(part) is CallStart:
            call = ToolCall(part.id, part.name, "", native=part.native)
            self._calls[part.index] = self._begin(call)
        elif type(part) is BlockEnd:
            self._extend(Text if part.kind == "text" else Reasoning, "").native = part.native
            self._open = None
        elif type(part) is OpaquePart:
            self._begin(Opaque(native=part.native))

    def message(self, origin: str | None = None) -> Message:
        content = []
        for block, pieces in self._blocks:
            content.append(block)
            if type(block) is ToolCall:
                block.arguments = "".join(pieces)
            elif isinstance(block, _Prose):
                block.text = "".join(pieces)
        return Message("assistant", content, origin=origin)

    def _begin(self, block: Block) -> list[str]:
        pieces: list[str] = []
        self._blocks.append((block, pieces))
        self._open = None
        return pieces

    def _extend(self, kind: type[_Prose], text: str) -> _Prose:
        if self._open is None or type(self._open[0]) is not kind:
            block = kind("")
            self._open = (block, self._begin(block))
        self._open[1].append(text)
        return self._open[0]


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
