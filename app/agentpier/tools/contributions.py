"""What code, rather than the config, adds to the runtime."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

from agentpier.config.schema import McpServerConfig
from agentpier.tools.files.workspace import Workspace
from agentpier.tools.gates import FunctionGate, GateFunction
from agentpier.tools.prompts import PromptSource
from agentpier.tools.skills import Skill

T = TypeVar("T")
Remove = Callable[[], None]
ToolFactory = Callable[[Workspace | None], Iterable[Callable[..., Any]]]


@dataclass(frozen=True)
class Tools:
    toolset: str
    factory: ToolFactory


@dataclass(frozen=True)
class Prompt:
    source: PromptSource


@dataclass(frozen=True)
class McpServer:
    id: str
    config: McpServerConfig


class Contributions:
    """Each `add_…` rebuilds the runtime, and returns a function that takes the addition back.

    The default model gets all of them. A profile gets the prompt blocks and the gates, and the
    tools that its patterns name.
    """

    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self._on_change = on_change
        self._items: dict[int, object] = {}
        self._numbers = count()

    def add_tools(self, *functions: Callable[..., Any], toolset: str = "python") -> Remove:
        return self._add(Tools(toolset, lambda _: functions))

    def add_tool_factory(self, factory: ToolFactory, *, toolset: str = "python") -> Remove:
        """`factory` gets the files view (None without a `workspace`) at each rebuild."""
        return self._add(Tools(toolset, factory))

    def add_skill(self, name: str, description: str, body: str) -> Remove:
        return self._add(Skill(name, description, body))

    def add_prompt(self, block: PromptSource) -> Remove:
        """Text, or a sync or async function of the run's context. Blocks keep their order."""
        return self._add(Prompt(block))

    def add_mcp_server(self, id: str, **config: Any) -> Remove:
        """`config` is as under `mcp_servers:`. For a repeated id, the last one wins."""
        return self._add(McpServer(id, McpServerConfig.model_validate(config)))

    def add_gate(self, function: GateFunction) -> Remove:
        return self._add(FunctionGate(function))

    def of_kind(self, kind: type[T]) -> list[T]:
        return [item for item in list(self._items.values()) if isinstance(item, kind)]

    def _add(self, item: object) -> Remove:
        number = next(self._numbers)
        self._items[number] = item
        self._on_change()

        def remove() -> None:
            if self._items.pop(number, None) is not None:
                self._on_change()

        return remove
