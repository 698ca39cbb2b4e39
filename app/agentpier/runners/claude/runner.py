"""Runs a request on Claude Code.

To our own loop, Claude Code is one more model. Hooks hold it before each tool call and before
each further model call, so gates, guards, budgets and retries are the `agent` runner's own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from agentpier.config.schema import Config
from agentpier.config.setup import Setup
from agentpier.core.context import RunContext
from agentpier.core.events import IterationEnd, IterationStart, LlmEnd, LlmStart
from agentpier.core.messages import ToolCall, ToolResult
from agentpier.core.models import ModelCall, ModelInfo
from agentpier.core.parts import Write
from agentpier.core.request import Request
from agentpier.core.run import Span
from agentpier.providers import catalogue
from agentpier.providers.provider import Provider, ProviderModel
from agentpier.providers.spec import Endpoint
from agentpier.runners.agent import AgentRunner
from agentpier.runners.claude.hooks import Hooks
from agentpier.runners.claude.launch import Launch
from agentpier.runners.claude.session import Session
from agentpier.runners.claude.slots import Slots
from agentpier.runners.claude.spending import UNMETERED, PaddedMeter
from agentpier.runners.claude.start_options import split
from agentpier.tools.claude import CLAUDE_CODE


@dataclass(frozen=True)
class ClaudeRunner:
    provider: Provider
    model: ModelInfo
    uses_login: bool
    workspace: Path | None
    setup: Setup
    slots: Slots
    mark: str
    """This deployment's name in a `Via` header."""

    async def run(self, request: Request, context: RunContext) -> None:
        # We do not see Claude Code's requests leave, and the first waits for it to start.
        context.run.inferred = (IterationStart, IterationEnd, LlmStart, LlmEnd)
        async with self.slots.take(self.setup.settings, context.limits.turn_timeout):
            key = self.setup.config.keys.get(context.run.caller.name)
            has_budget = key is not None and key.budget_usd is not None
            child = _Child(self, request, context, has_budget=has_budget)
            inner = replace(context, models=[child], executor=context.executor and child)
            if has_budget and context.meter:
                inner.meter = PaddedMeter(context.meter, has_own_prompt=bool(self.workspace))
            try:
                await AgentRunner().run(request, inner)
            finally:
                await child.aclose()


class _Child(ProviderModel):
    """The model and the executor of one run, both by way of its Claude Code process."""

    def __init__(
        self, runner: ClaudeRunner, request: Request, context: RunContext, *, has_budget: bool
    ) -> None:
        super().__init__(runner.provider, runner.model, CLAUDE_CODE)
        self._runner = runner
        self._context = context
        self._client_tools = {tool.name for tool in request.tools}
        self._session: Session | None = None
        listed = catalogue.describe(runner.provider.spec, runner.model.name, Config())
        self._has_own_price = runner.model.rates != listed.rates
        # A budget allows no model call that cannot be reserved first.
        self._may_compact = bool(runner.workspace) and not has_budget
        offered = context.executor.tools if context.executor else ()
        withheld = {t.name for t in offered if has_budget and t.wire and t.name in UNMETERED}
        context.run.dropped.update(f"claude.{name}" for name in withheld)
        self.tools = [tool for tool in offered if tool.name not in withheld]

    async def execute(self, calls: Sequence[ToolCall], span: Span) -> list[ToolResult]:
        assert self._session
        return await self._session.calls.execute(calls, span)

    async def complete(self, call: ModelCall, write: Write) -> None:
        self._fit(call, self.info)
        try:
            await self.host.attempt(self.info.name, call, partial(self._turn, call, write))
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        if self._session:
            await self._session.aclose()
            self._session = None

    async def _turn(self, call: ModelCall, write: Write, endpoint: Endpoint) -> None:
        """A process goes on while it would send what we would. Otherwise a new one takes over."""
        runner, context, session = self._runner, self._context, self._session
        options, turns = split(call.request, self.info, call.dropped)
        via = ", ".join(filter(None, [call.request.hints.via, f"1.1 {runner.mark}"]))
        endpoint = replace(endpoint, headers={**endpoint.headers, "via": via})
        if not (session and session.launch.options == options and await session.calls.resume()):
            await self.aclose()
            launch = Launch(
                options=options,
                history=turns[:-1],
                endpoint=endpoint,
                uses_login=runner.uses_login,
                environment=runner.setup.environment,
                workspace=runner.workspace,
                may_compact=self._may_compact,
                turn_timeout=context.limits.turn_timeout,
            )
            calls = Hooks(options, context.executor, self._client_tools, context.run.span)
            session = self._session = Session(launch, turns[-1], calls, context.run)
        await session.read_turn(self.info, write, has_own_price=self._has_own_price)
