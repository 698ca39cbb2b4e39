"""Which tools a conversation has found.

They are read from the conversation itself. So they need no store of their own, and are the same on
a later user message, on another replica and after a restart.
"""

import re
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from agentpier.core.messages import Message, ToolCall, ToolResult, text_of

MAX_RESULTS = 8

_LINE = re.compile(r"^- ([\w-]+)", re.MULTILINE)


class Room(Struct, frozen=True):
    """What found tools may take of a prompt."""

    tools: int
    tokens: int


def result_text(lines: Iterable[str]) -> str:
    """Each line starts with a tool's name."""
    return "\n".join(["You can now call these tools:", *(f"- {line}" for line in lines)])


@dataclass
class FoundTools:
    """A new tool joins the end, and the one that was longest unused makes room for it."""

    sizes: Mapping[str, int]
    """The tokens of each tool that can be found."""
    search_name: str
    room: Room
    finders: dict[str, str] = field(default_factory=dict)
    """The id of the call that brought each tool, in the order that they came."""
    _by_use: OrderedDict[str, None] = field(default_factory=OrderedDict)
    _tokens: int = 0
    _searches: set[str] = field(default_factory=set)

    def extend(self, messages: list[Message]) -> None:
        for message in messages:
            if message.role == "assistant":
                self._searches.clear()  # Some models use the same ids on every turn.
            for block in message.content:
                if type(block) is ToolCall and block.name == self.search_name:
                    self._searches.add(block.id)
                elif type(block) is ToolCall:
                    self._add([block.name], block.id)
                elif type(block) is ToolResult and block.call_id in self._searches:
                    self._add(_LINE.findall(text_of(block.content))[:MAX_RESULTS], block.call_id)

    def _add(self, names: list[str], call_id: str) -> None:
        names = [name for name in names if name in self.sizes]
        for name in names:
            if name not in self.finders:
                self.finders[name], self._by_use[name] = call_id, None
                self._tokens += self.sizes[name]
        for name in reversed(names):  # The best match is the last to go.
            self._by_use.move_to_end(name)
        while names and self._is_over_room():
            oldest, _ = self._by_use.popitem(last=False)
            del self.finders[oldest]
            self._tokens -= self.sizes[oldest]

    def _is_over_room(self) -> bool:
        """What one search gives can always stay, however many tokens it has."""
        count = len(self.finders)
        return count > self.room.tools or (count > MAX_RESULTS and self._tokens > self.room.tokens)
