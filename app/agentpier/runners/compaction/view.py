"""Makes the model's view from a run's record: notes, cut results and a summary in their places.

Only the gateway's own turns are touched: the transcript, and what it has put back in the history.
"""

from collections.abc import Container, Iterator, Sequence
from typing import Self

from msgspec.structs import replace

from agentpier.core.compaction import Compaction, Shelf
from agentpier.core.messages import Block, Message, Reasoning, Text, ToolResult, text_of
from agentpier.core.models import estimate_tokens

NOTE_TOKENS = 50
"""About the size of a note."""

_OPENING_CHARS = 60


def unsigned(message: Message) -> Message:
    """A turn's reasoning goes only to the provider in `origin`, so clearing that leaves it out."""
    has_reasoning = Reasoning in map(type, message.content)
    return replace(message, origin="") if has_reasoning else message


def refers_to_shelf(message: Message) -> bool:
    """Whether it has a note or a cut result, or is a summary."""
    if message.role == "tool":
        return any(type(block) is ToolResult and block.kept_as for block in message.content)
    return message.is_restored and message.role == "user"


def tokens_of(result: ToolResult) -> int:
    return estimate_tokens([Message("tool", [result])])


def fair_share(sizes: Sequence[int], room: float) -> int:
    """The most that each may keep so that all fit in `room`. The small ones stay whole."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := room / (len(sizes) - done)):
            return max(int(share), 0)
        room -= size
    return max(sizes, default=0)


class RunMessages:
    """A run's messages by their positions, which `Compaction` explains."""

    def __init__(self, history: list[Message]) -> None:
        self.messages = dict(enumerate(history, -len(history)))
        self.end = 0

    def __iter__(self) -> Iterator[tuple[int, Message]]:
        return iter(self.messages.items())

    def catch_up(self, transcript: list[Message]) -> Self:
        self.messages.update(enumerate(transcript[self.end :], self.end))
        self.end = len(transcript)
        return self

    def drop_summarised(self, state: Compaction) -> None:
        """So no later compaction walks them again. The last turn marks the summary's place."""
        for position in list(self.tool_turns(state.summarised))[:-2]:
            del self.messages[position]

    def is_ours(self, position: int) -> bool:
        return position >= 0 or self.messages[position].is_restored

    def results(self, first: int, end: int) -> Iterator[ToolResult]:
        for position, message in self:
            if first <= position < end and message.role == "tool" and self.is_ours(position):
                yield from (block for block in message.content if type(block) is ToolResult)

    def tool_turns(self, end: int) -> dict[int, Message]:
        """What a summary can stand for: turns whose calls were all ours, and earlier summaries."""
        found: dict[int, Message] = {}
        for position, message in self:
            if position >= end or not self.is_ours(position):
                continue
            if message.role == "user":
                found[position] = message
            elif message.role == "assistant" and (after := self.messages.get(position + 1)):
                is_answered = after.role == "tool" and len(after.content) == len(message.calls)
                if is_answered and self.is_ours(position + 1):
                    found |= {position: message, position + 1: after}
        return found


class Editor:
    """Without a shelf, compaction is off, and no result is ever replaced."""

    def __init__(self, shelf: Shelf | None) -> None:
        self._shelf = shelf
        self._notes: dict[int, tuple[ToolResult, ToolResult]] = {}
        """By the identity of the result, which is kept alive beside its note."""

    def view(
        self, record: RunMessages, state: Compaction, spared: Container[int] = ()
    ) -> list[Message]:
        summed = [p for p in record.tool_turns(state.summarised) if p not in spared]
        left_out, view = set(summed), []
        for position, message in record:
            if position in left_out:
                if position == summed[-1]:
                    view.append(self._summary(state))
                continue
            if message.role == "tool" and record.is_ours(position) and position not in spared:
                if position < state.noted:
                    message = self.with_notes(message)
                elif position < state.cut:
                    content = [self._cut(block, state.cut_tokens) for block in message.content]
                    message = replace(message, content=content)
            view.append(unsigned(message) if position < state.unsigned else message)
        return view

    def with_notes(self, message: Message) -> Message:
        return replace(message, content=[self._note(block) for block in message.content])

    def _note(self, result: Block) -> Block:
        if type(result) is not ToolResult:
            return result
        if id(result) not in self._notes:
            note = result
            if tokens_of(result) > 2 * NOTE_TOKENS:
                opening = " ".join(text_of(result.content)[:_OPENING_CHARS].split())
                kept_as, call = self._set_aside(result)
                text = f"[Set aside to save room. {call}) reads it again. It began: {opening}]"
                note = replace(result, content=[Text(text)], kept_as=kept_as)
            self._notes[id(result)] = result, note
        return self._notes[id(result)][1]

    def _cut(self, result: Block, most: int) -> Block:
        if type(result) is not ToolResult or (tokens := tokens_of(result)) <= most + NOTE_TOKENS:
            return result
        text = text_of(result.content)
        size = len(text) * most // tokens
        kept_as, call = self._set_aside(result)
        note = f"[The result was cut to fit the context. {call}, offset={size}) reads on.]"
        return replace(result, content=[Text(f"{text[:size]}\n{note}")], kept_as=kept_as)

    def _set_aside(self, result: ToolResult) -> tuple[str, str]:
        kept_as = result.kept_as or self.shelf.add(result.content)
        return kept_as, f'{self.shelf.tool.name}(id="{kept_as}"'

    def _summary(self, state: Compaction) -> Message:
        note = (
            "[This is not from the user. Your earlier tool turns were set aside to save room, and "
            f'{self.shelf.tool.name}(id="{state.summary_id}") lists them. Carry on with the task.]'
        )
        text = f"{note}\n\nYour summary of them:\n{state.summary}" if state.summary else note
        return Message("user", [Text(text)], is_restored=True)

    @property
    def shelf(self) -> Shelf:
        assert self._shelf
        return self._shelf
