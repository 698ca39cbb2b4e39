"""A toolset is a named group of tools with two methods: list and call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from agentpier.core.messages import Image, Json, Text
from agentpier.core.request import Caller, Tool

if TYPE_CHECKING:
    from agentpier.tools.files.workspace import Workspace


class ToolError(Exception):
    """A failure whose message is meant for the model."""


@dataclass(frozen=True)
class ToolContext:
    """What a tool, a gate or a prompt function can know about the run that uses it."""

    run_id: str
    caller: Caller
    conversation_id: str | None = None
    files: "Workspace | None" = None
    """The workspace, without the files that the gateway hides."""
    on_progress: Callable[[str | None, float | None, float | None], None] | None = None
    user: str | None = None
    """The request's `user` field: the caller's own name for its end user."""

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
