"""Tools that the gateway adds by itself. They see the run, and decide what each turn is offered.

They act on nothing outside of the run, so they pass no gate and are safe to repeat.
"""

from abc import ABC, abstractmethod
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agentpier.core.messages import Image, Json, Text
from agentpier.core.request import Request, Tool
from agentpier.core.run import Span
from agentpier.tools.tool_list import checker_for

if TYPE_CHECKING:
    from agentpier.tools.arguments import Checker
    from agentpier.tools.executor import ToolExecutor

TOOLSET = "agentpier"
"""What events name as the toolset of these tools."""


@dataclass(frozen=True)
class LoopCall:
    id: str
    arguments: Json
    """They fit the tool's schema."""
    span: Span
    executor: "ToolExecutor"


class LoopTool(ABC):
    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        """As the model sees it. It is renamed if another tool has its name."""
        self.name = f"{TOOLSET}.{tool.name}"

    @cached_property
    def checker(self) -> "Checker":
        return checker_for(self.tool.parameters)

    def offer(self, tools: list[Tool], request: Request) -> list[Tool]:
        """The server tools for the turn that `request` asks for, given those chosen so far."""
        return [*tools, self.tool]

    @abstractmethod
    async def call(self, call: LoopCall) -> list[Text | Image]:
        """No time limit applies. A `ToolError` goes to the model, and any other fails the run."""


class LoopTools:
    """The loop tools of one run. One that is not offered on a turn can still be called."""

    def __init__(self, *taken: Container[str]) -> None:
        self.items: dict[str, LoopTool] = {}
        self._taken = taken

    def add(self, item: LoopTool) -> None:
        name = item.tool.name
        while any(name in names for names in self._taken):
            name = f"{TOOLSET}__{name}"
        if name != item.tool.name:
            item.tool = replace(item.tool, name=name)
        self.items[name] = item

    def offer(self, tools: list[Tool], request: Request) -> list[Tool]:
        for item in self.items.values():
            tools = item.offer(tools, request)
        return tools
