"""How one model name is run: its route, with the live objects that the route names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from agentpier.config.profile import Profile
from agentpier.core.context import Limits, Runner
from agentpier.core.errors import InvalidRequest, Unsupported
from agentpier.core.messages import Json, Message, Text
from agentpier.core.models import Model
from agentpier.core.request import ForcedTool, Request
from agentpier.routing.route import Route
from agentpier.tools.gates import Gate
from agentpier.tools.loop_tools import LoopTools
from agentpier.tools.prompts import PromptSource
from agentpier.tools.tool_list import ToolList
from agentpier.tools.toolkit import ProfileTools


@dataclass(frozen=True)
class Plan:
    route: Route
    runner: Runner
    models: list[Model]
    profile: Profile
    params: Json
    options: Json
    prompt: list[PromptSource]
    tools: ProfileTools | None
    beginnings: Counter[tuple[bytes, int]] = field(default_factory=Counter)
    """Recent requests by their first words and length, where there are deployments."""
    # Only a run of the library has the rest.
    gates: Sequence[Gate] = ()
    context: object = field(default=None, repr=False)
    """The caller's own object, for its tools, gates and prompt functions."""
    remembers: bool = True
    """False where the caller keeps the server's turns, so that the store need not."""

    @cached_property
    def limits(self) -> Limits:
        own = self.profile
        return Limits(own.max_turns, own.token_budget, own.turn_timeout, own.max_repeats)

    def shape(self, request: Request, messages: list[Message], prompt: str) -> Request:
        """The request as the profile wants it. A client's own system message follows ours."""
        if not (prompt or self.params or self.options or messages is not request.messages):
            return request
        if prompt:
            messages = [Message("system", [Text(prompt)]), *messages]
        params = self.params | request.params
        return replace(request, messages=messages, params=params, options=self.options)

    def without_client_tools(self, request: Request) -> Request:
        choice = request.tool_choice
        names = {tool.name for tool in request.tools}
        is_for_them = isinstance(choice, ForcedTool) and choice.name in names
        is_void = is_for_them or (choice == "required" and bool(names))
        return replace(request, tools=[], tool_choice=None if is_void else choice)


def check_tools(
    request: Request, tool_list: ToolList | None = None, own: LoopTools | None = None
) -> None:
    names = [tool.name for tool in (*request.tools, *(tool_list.tools if tool_list else ()))]
    names += own.items if own else ()
    choice = request.tool_choice
    if isinstance(choice, ForcedTool) and choice.name not in names:
        raise InvalidRequest(
            f"`tool_choice` names `{choice.name}`, which is not among the tools.",
            param="tool_choice",
        )
    if choice == "required" and not names:
        raise InvalidRequest(
            "`tool_choice` requires a tool, but none is given.", param="tool_choice"
        )
    if tool_list and request.params.get("n", 1) > 1:
        raise Unsupported(
            "`n` above 1 would run server tools once for each choice. Leave it out, or send "
            "`x-agentpier-tools: off`.",
            param="n",
        )
