"""The server tools that one profile offers, under the names that the model sees."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from agentpier.config.profile import ToolRule
from agentpier.core.annotations import UNANNOTATED, Annotations
from agentpier.core.messages import Json
from agentpier.core.request import Tool
from agentpier.tools.toolset import FileToolset, Locate, Toolset

if TYPE_CHECKING:
    from agentpier.tools.arguments import Checker

# The strictest of the providers' rules: Gemini's for the first character, OpenAI's for the rest.
_ACCEPTED_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether `toolset.tool` fits a pattern, in any letter case. `files` means `files.*`."""
    return _matches(name, tuple(patterns))


@lru_cache(maxsize=16_384)
def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), in_full(pattern)) for pattern in patterns)


def in_full(pattern: str) -> str:
    """The one spelling of a pattern that is compared: in lower case, and with both its parts."""
    return (pattern if "." in pattern else f"{pattern}.*").lower()


def covers(rule: ToolRule, name: str, annotations: Annotations) -> bool:
    """Whether a rule of `approve` or `deny` is about the tool with this `toolset.tool` name."""
    return (
        _matches(name, (rule.tool,))
        and rule.read_only in (None, annotations.is_read_only)
        and rule.destructive in (None, annotations.is_destructive)
        and rule.idempotent in (None, annotations.is_repeatable)
        and rule.open_world in (None, annotations.is_open_world)
    )


def checker_for(schema: Json | None) -> "Checker":
    # It is slow to import, so a runtime's build does that, and only if it has tools.
    from agentpier.tools.arguments import Checker

    return Checker(schema)


@dataclass
class ServerTool:
    toolset_name: str
    toolset: Toolset
    tool: Tool
    is_listed: bool
    """A denied tool is not shown to the model, but a call to it is still refused by name."""
    instructions: str = ""
    """Its toolset's."""

    @cached_property
    def name(self) -> str:
        return f"{self.toolset_name}.{self.tool.name}"

    def is_under(self, rules: Iterable[ToolRule]) -> bool:
        return any(covers(rule, self.name, self.tool.annotations) for rule in rules)

    @cached_property
    def locate(self) -> Locate | None:
        toolset = self.toolset
        return toolset.locators.get(self.tool.name) if isinstance(toolset, FileToolset) else None

    @cached_property
    def checker(self) -> "Checker":
        return checker_for(self.tool.parameters)


@dataclass(frozen=True)
class InstructedTools(Sequence[Tool]):
    """A listing that comes with advice for the model."""

    tools: Sequence[Tool]
    instructions: str

    def __len__(self) -> int:
        return len(self.tools)

    def __getitem__(self, index: Any) -> Any:
        return self.tools[index]


class ToolList:
    def __init__(self, items: Sequence[ServerTool], taken: Collection[str] = ()) -> None:
        counts = Counter(item.tool.name for item in items)
        self.items: dict[str, ServerTool] = {}
        for item in items:
            name = item.tool.name
            if item.tool.wire:
                # A harness's own tool cannot be renamed, so it gives way to a client's.
                self.items |= {} if name in taken else {name: item}
                continue
            if counts[name] > 1 or name in taken:
                name = f"{item.toolset_name}__{name}"
            is_clash = name != item.tool.name and name in counts
            if (
                is_clash
                or name in taken
                or name in self.items
                or not _ACCEPTED_NAME.fullmatch(name)
            ):
                name = _sanitised(name, item.name)
            self.items[name] = item
        listed = ((name, item) for name, item in self.items.items() if item.is_listed)
        self.tools = [
            replace(item.tool, name=name, annotations=UNANNOTATED, output_schema=None)
            for name, item in listed
        ]

    @cached_property
    def instructions(self) -> list[str]:
        """Those of each toolset that the model is shown a tool of."""
        given = {i.toolset_name: i.instructions for i in self.items.values() if i.is_listed}
        return [
            f"Instructions for the tools of `{n}`:\n{text}" for n, text in given.items() if text
        ]

    def beside(self, client_tools: Sequence[Tool]) -> "ToolList":
        """The list with room made for the client's tools, which keep their names."""
        taken = {tool.name for tool in client_tools}
        return self if taken.isdisjoint(self.items) else ToolList(list(self.items.values()), taken)


def _sanitised(name: str, identity: str) -> str:
    legal = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)
    return f"{legal[:55]}_{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
