"""A toolset is a named group of tools with two methods: list and call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, cast, runtime_checkable

from typing_extensions import TypeVar

from agentpier.core.errors import AgentpierError
from agentpier.core.messages import Image, Json, Message, Text
from agentpier.core.request import Caller, Tool
from agentpier.tools.errors import ToolError
from agentpier.tools.files.places import Place
from agentpier.tools.files.workspace import Workspace
from agentpier.tools.questions import Ask

__all__ = ["FileToolset", "Locate", "ToolContext", "ToolError", "Toolset"]

T_co = TypeVar("T_co", covariant=True, default=Any)


@dataclass(frozen=True)
class ToolContext(Generic[T_co]):
    """What a tool, a gate or a prompt function can know about the run that uses it."""

    run_id: str
    caller: Caller
    conversation_id: str | None = None
    files: Workspace | None = None
    """The caller's workspace, without the files that the gateway hides."""
    on_progress: Callable[[str | None, float | None, float | None], None] | None = None
    user: str | None = None
    """The request's `user` field: the caller's own name for its end user."""
    is_denied: Callable[[Place], bool] | None = None
    """For a built-in tool that opens more files than it was given: whether a rule covers one."""
    on_mcp_result: Callable[[Json], None] | None = None
    """Gets an MCP server's result as it came, for a caller that speaks MCP itself."""
    ask: Ask | None = None
    """During a call: puts a question to a person. The tool's time limit waits meanwhile."""
    on_skipped: Callable[[str, AgentpierError], None] = lambda name, error: None
    """Hears of an optional toolset that the run goes on without."""
    is_for_program: bool = False
    """A program of `run_code` gets the result, so a toolset gives it as one block of JSON."""
    callers_object: object = field(default=None, repr=False)
    read_messages: Callable[[], Sequence[Message]] = tuple

    @property
    def context(self) -> T_co:
        """What a program passed as `run(context=…)`, or None."""
        return cast(T_co, self.callers_object)

    @property
    def messages(self) -> Sequence[Message]:
        """The conversation so far: what the caller sent, and then this run's turns."""
        return self.read_messages()

    def progress(
        self, message: str | None = None, done: float | None = None, total: float | None = None
    ) -> None:
        """Report progress as `agent.tool.progress`. Safe to call from any thread."""
        if self.on_progress is not None:
            self.on_progress(message, done, total)


class Toolset(Protocol):
    async def list_tools(self, context: ToolContext | None = None) -> Sequence[Tool]:
        """The tools, as the same object until they change. Raises `ToolsetUnavailable`.

        Without a `context` they are wanted for a report, not for a run.
        """

    async def call(self, name: str, arguments: Json, context: ToolContext) -> list[Text | Image]:
        """Run one tool, whose arguments fit its schema. Cancelling this stops the tool."""


Locate = Callable[[Json, ToolContext], Mapping[str, Place]]
"""Where each path among a call's arguments leads, by the argument's name. It blocks."""


@runtime_checkable
class FileToolset(Protocol):
    """A toolset whose paths the gateway understands."""

    @property
    def locators(self) -> Mapping[str, Locate]:
        """By the tool's name."""
