"""What code, rather than the config, adds to the runtime."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

from pydantic import ValidationError

from agentpier.config.file import describe
from agentpier.config.mcp_server import McpServerConfig
from agentpier.core.errors import ConfigError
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
    uses_files: bool = True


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
        self.version = object()
        """Another object after each change."""
        self.toolset_names: set[str] = set()
        """Every toolset that code has added, even if it has taken it back since."""

    def add_tools(self, *functions: Callable[..., Any], toolset: str = "python") -> Remove:
        return self._add(Tools(toolset, lambda _: functions, uses_files=False), toolset)

    def add_tool_factory(self, factory: ToolFactory, *, toolset: str = "python") -> Remove:
        """`factory` gets the files view (None without a `workspace`) at each rebuild.

        If each key has its own workspace, it is called for each key, at that key's first run.
        """
        return self._add(Tools(toolset, factory), toolset)

    def add_skill(self, name: str, description: str, body: str) -> Remove:
        return self._add(Skill(name, description, body), "skills")

    def add_prompt(self, block: PromptSource) -> Remove:
        """Text, or a sync or async function of the run's context. Blocks keep their order."""
        if not (isinstance(block, str) or callable(block)):
            raise TypeError(f"A prompt block is text or a function, not {type(block).__name__}.")
        return self._add(Prompt(block))

    def add_mcp_server(self, id: str, **config: Any) -> Remove:
        """`config` is as under `mcp_servers:`. For a repeated id, the last one wins."""
        try:
            return self._add(McpServer(id, McpServerConfig.model_validate(config)), id)
        except ValidationError as error:
            problems = (describe(f"The MCP server `{id}`", found) for found in error.errors())
            raise ConfigError("\n".join(problems)) from None

    def add_gate(self, function: GateFunction) -> Remove:
        return self._add(FunctionGate(function))

    def of_kind(self, kind: type[T]) -> list[T]:
        return [item for item in list(self._items.values()) if isinstance(item, kind)]

    def _add(self, item: object, toolset: str | None = None) -> Remove:
        number = next(self._numbers)
        self._items[number] = item
        self.toolset_names.update(filter(None, [toolset]))
        self._changed()

        def remove() -> None:
            if self._items.pop(number, None) is not None:
                self._changed()

        return remove

    def _changed(self) -> None:
        self.version = object()
        self._on_change()
