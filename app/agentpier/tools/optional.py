"""A toolset that a profile can do without."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agentpier.core.errors import AgentpierError, SignInRequired
from agentpier.core.events import ToolsetSkipped
from agentpier.core.messages import Image, Json, Text
from agentpier.core.request import Tool
from agentpier.core.run import Run
from agentpier.tools.toolset import ToolContext, ToolError, Toolset


@dataclass(frozen=True)
class OptionalToolset:
    name: str
    toolset: Toolset

    async def list_tools(self, context: ToolContext | None = None) -> Sequence[Tool]:
        try:
            return await self.toolset.list_tools(context)
        except AgentpierError as error:
            if context is not None:
                context.on_skipped(self.name, error)
            return ()

    async def call(self, name: str, arguments: Json, context: ToolContext) -> list[Text | Image]:
        try:
            return await self.toolset.call(name, arguments, context)
        except SignInRequired as error:
            context.on_skipped(self.name, error)
            raise ToolError(f"The tool did not run. {_note(self.name, error)}") from None


@dataclass(slots=True)
class Absences:
    """Tells the client, the run's watchers and the model what the run goes on without."""

    run: Run
    notes: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, error: AgentpierError) -> None:
        self.notes[name] = _note(name, error)
        self.run.headers["x-agentpier-skipped-toolsets"] = ", ".join(sorted(self.notes))
        if self.run.is_recorded:
            self.run.emit(ToolsetSkipped(name, error.code, error.message))


def _note(name: str, error: AgentpierError) -> str:
    """What the model is told. It never gets a link, which it could be tricked into passing on."""
    why = (
        "the user must sign in to it" if isinstance(error, SignInRequired) else "it is unavailable"
    )
    return f"The tools of `{name}` cannot be used now, because {why}."
