"""Which tools a conversation has found.

They are read from the conversation itself. So they need no store of their own, and are the same on
a later user message, on another replica and after a restart.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.messages import Message, ToolCall, ToolResult, text_of
from agentpier.core.models import estimate_prompt
from agentpier.core.request import Request, Tool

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

    hidden: Mapping[str, Tool]
    search_name: str
    room: Room
    tools: dict[str, Tool] = field(default_factory=dict)
    _tokens: dict[str, int] = field(default_factory=dict)
    """Of each tool, the latest used last."""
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
        names = [name for name in names if name in self.hidden]
        for name in names:
            if name not in self.tools:
                tool = self.hidden[name]
                self.tools[name] = replace(tool, found_by=call_id)
                self._tokens[name] = estimate_prompt(Request(messages=[], tools=[tool]))
        for name in reversed(names):  # The best match is the last to go.
            self._tokens[name] = self._tokens.pop(name)
        while names and self._is_over_room(len(names)):
            oldest = next(iter(self._tokens))
            del self._tokens[oldest], self.tools[oldest]

    def _is_over_room(self, newest: int) -> bool:
        """What the model has just been told that it can call stays, however large it is."""
        count = len(self.tools)
        is_too_large = count > newest and sum(self._tokens.values()) > self.room.tokens
        return count > self.room.tools or is_too_large
